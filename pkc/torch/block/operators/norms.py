"""Group, instance and batch norm. Each standardises rows with `layer_norm`, and squares nothing that could overflow."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.decomposed import decomposition
from pkc.torch.block.replacements import NARROW, replaces, widened


def deviation(rows: Tensor, mean: Tensor) -> Any:
    """Along the last axis, which it keeps."""
    return pkc.norm((rows - mean).mul_(1 / math.sqrt(max(rows.shape[-1], 1))), -1, keepdims=True)


def inverse_deviation(deviation: Tensor, eps: float) -> Tensor:
    """1 / sqrt(deviation^2 + eps)."""
    sides = torch.stack([deviation, torch.full_like(deviation, math.sqrt(eps))], -1)
    hypotenuse: Tensor = pkc.norm(sides, -1)
    return hypotenuse.reciprocal()


def _standardised(rows: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With each row's mean and deviation."""
    mean = pkc.mean(rows, -1, keepdims=True)
    return pkc.layer_norm(rows, eps=eps) if rows.numel() else rows.clone(), mean, deviation(rows, mean)


def _scaled_and_shifted(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """For (..., channels, places)."""
    if weight is not None and bias is not None:
        return torch.addcmul(bias.reshape(-1, 1), y, weight.reshape(-1, 1), out=y)
    if weight is not None:
        y.mul_(weight.reshape(-1, 1))
    return y if bias is None else y.add_(bias.reshape(-1, 1))


def _input_gradient(dy: Tensor, y: Tensor, scale: Tensor) -> Any:
    """For rows whose standardised values are y."""
    centred = dy - pkc.mean(dy, -1, keepdims=True)
    return centred.addcmul_(y, pkc.mean(dy * y, -1, keepdims=True), value=-1).mul_(scale)


def _parameter_type(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """A 16-bit input may have float32 parameters, and its statistics then have their type."""
    return next((each.dtype for each in parameters if each is not None), x.dtype)


@replaces("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    places: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, ...]:
    rows = widened(x).reshape(batch, groups, channels // groups * places)
    y, mean, spread = _standardised(rows, eps)
    y = _scaled_and_shifted(y.reshape(batch, channels, places), weight, bias)
    dtype = _parameter_type(x, weight, bias)
    return y.reshape(x.shape).to(x.dtype), mean[..., 0].to(dtype), inverse_deviation(spread, eps)[..., 0].to(dtype)


@replaces("native_group_norm_backward")
def group_norm_backward(
    dy: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *sizes: Any
) -> tuple[Any, ...]:
    batch, channels, places, groups, (needs_x, needs_weight, needs_bias) = sizes
    by_group, by_channel = (batch, groups, channels // groups * places), (batch, channels, places)
    dtype, rows = mean.dtype, widened(x).reshape(by_group)
    # A mean in 16 bits may be further off than the deviation.
    mean = pkc.mean(rows, -1, keepdims=True) if dtype in NARROW else mean.reshape(batch, groups, 1)
    scale = widened(scale).reshape(batch, groups, 1)
    y = (rows - mean).mul_(scale)
    dy = widened(dy).reshape(by_channel)
    dx = None
    if needs_x:
        weighted = dy if weight is None else dy * weight.reshape(-1, 1)
        dx = _input_gradient(weighted.reshape(by_group), y, scale).reshape(x.shape).to(x.dtype)
    dweight = (dy * y.reshape(by_channel)).sum((0, 2)).to(dtype) if needs_weight else None
    return dx, dweight, dy.sum((0, 2)).to(dtype) if needs_bias else None


def _by_channel(x: Tensor) -> Tensor:
    return widened(x).transpose(0, 1).flatten(1)


def _as_input(rows: Tensor, x: Tensor) -> Tensor:
    return torch.empty_like(x).copy_(rows.reshape(x.transpose(0, 1).shape).transpose(0, 1))


def _with_running_statistics(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    shape = (-1, *[1] * (x.ndim - 2))
    y = (widened(x) - mean.reshape(shape)).mul_((widened(variance) + eps).sqrt().reciprocal().reshape(shape))
    if weight is not None:
        y.mul_(weight.reshape(shape))
    return (y if bias is None else y.add_(bias.reshape(shape))).to(x.dtype)


@replaces("native_batch_norm")
def batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    """`mean` and `variance` are the running ones."""
    dtype = _parameter_type(x, weight, bias, mean, variance)
    if not training:
        y = _with_running_statistics(x, weight, bias, mean, variance, eps)
        return y, x.new_empty(0, dtype=dtype), x.new_empty(0, dtype=dtype)
    rows = _by_channel(x)
    y, own_mean, spread = _standardised(rows, eps)
    own_mean, spread, count = own_mean[:, 0], spread[:, 0], rows.shape[1]
    unbiased = spread.square().mul_(count / (count - 1) if count > 1 else math.nan)
    for running, own in ((mean, own_mean), (variance, unbiased)):
        if running is not None:
            running.copy_(own * momentum + widened(running) * (1 - momentum))
    y = _as_input(_scaled_and_shifted(y, weight, bias), x)
    return y, own_mean.to(dtype), inverse_deviation(spread, eps).to(dtype)


@replaces("native_batch_norm_backward")
def batch_norm_backward(dy: Tensor, x: Tensor, weight: Tensor | None, *others: Any) -> Any:
    *_, mean, scale, training, eps, (needs_x, needs_weight, needs_bias) = others
    if not training:
        return decomposition("native_batch_norm_backward")(dy, x, weight, *others)
    dtype, rows, dy = mean.dtype, _by_channel(x), _by_channel(dy)
    mean, scale = mean[:, None], scale[:, None]
    if dtype in NARROW:
        mean = pkc.mean(rows, -1, keepdims=True)
        scale = inverse_deviation(deviation(rows, mean), eps)
    y = (rows - mean).mul_(scale)
    scale = scale if weight is None else scale * weight.reshape(-1, 1)
    dx = _as_input(_input_gradient(dy, y, scale), x) if needs_x else None
    return dx, (dy * y).sum(1).to(dtype) if needs_weight else None, dy.sum(1).to(dtype) if needs_bias else None
