"""Group, instance and batch norm, and weight norm."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.decomposed import decomposition
from pkc.torch.block.replacements import NARROW, replaces, widened
from pkc.torch.core.results import statistic


def _parameter_type(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """A 16-bit input may have float32 parameters, and its statistics then have their type."""
    return next((each.dtype for each in parameters if each is not None), x.dtype)


def _flat(parameter: Tensor | None) -> Tensor | None:
    return parameter if parameter is None or parameter.ndim == 1 else parameter.flatten()


def _wanted(gradients: Any, mask: list[bool], dtype: torch.dtype) -> tuple[Any, ...]:
    dx, dweight, dbias = gradients
    return dx if mask[0] else None, dweight.to(dtype) if mask[1] else None, dbias.to(dtype) if mask[2] else None


@replaces("native_group_norm")
def group_norm(
    x: Tensor, weight: Any, bias: Any, batch: int, channels: int, places: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    mean, scale, _ = statistics = [statistic(x, batch * groups) for _ in range(3)]
    if not channels:
        mean.fill_(math.nan)
        scale.fill_(math.nan)
    y = pkc.group_norm(x.reshape(batch, channels, places), weight, bias, groups=groups, eps=eps, _statistics=statistics)
    dtype = _parameter_type(x, weight, bias)
    return y.view(x.shape), mean.view(batch, groups).to(dtype), scale.view(batch, groups).to(dtype)


@replaces("native_group_norm_backward")
def group_norm_backward(dy: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *sizes: Any) -> Any:
    batch, channels, places, groups, mask = sizes
    dtype, shape = mean.dtype, (batch, channels, places)
    if dtype in NARROW:  # such a mean may be further off than the deviation
        mean = pkc.mean(x.reshape(batch, groups, channels // groups * places), -1)
    statistics = mean.flatten(), scale.flatten()
    dx, *sums = pkc.group_norm_backward(
        dy.reshape(shape), x.reshape(shape), weight, groups=groups, _statistics=statistics
    )
    return _wanted((dx.view(x.shape), *sums), mask, dtype)


@replaces("native_batch_norm")
def batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    """`mean` and `variance` are the running ones."""
    dtype = _parameter_type(x, weight, bias, mean, variance)
    if not training:
        y = pkc.batch_norm(x, _flat(weight), _flat(bias), _flat(mean), _flat(variance), eps=eps)
        return y, x.new_empty(0, dtype=dtype), x.new_empty(0, dtype=dtype)
    own_mean, scale, deviation = statistics = [statistic(x, x.shape[1]) for _ in range(3)]
    y = pkc.batch_norm(x, _flat(weight), _flat(bias), eps=eps, _statistics=statistics)
    count = x.numel() // max(x.shape[1], 1)
    unbiased = deviation.square().mul_(count / (count - 1) if count > 1 else math.nan)
    for running, own in ((mean, own_mean), (variance, unbiased)):
        if running is not None:
            running.copy_(own * momentum + widened(running) * (1 - momentum))
    return y, own_mean.to(dtype), scale.to(dtype)


@replaces("native_batch_norm_backward")
def batch_norm_backward(dy: Tensor, x: Tensor, weight: Tensor | None, *others: Any) -> Any:
    *_, mean, scale, training, eps, mask = others
    if not training:
        return decomposition("native_batch_norm_backward")(dy, x, weight, *others)
    statistics = None if mean.dtype in NARROW else (mean, scale)
    return _wanted(pkc.batch_norm_backward(dy, x, _flat(weight), eps=eps, _statistics=statistics), mask, mean.dtype)


# Exported programs have these three.


@replaces("_native_batch_norm_legit")
def legit_batch_norm(x: Tensor, weight: Any, bias: Any, *others: Any) -> tuple[Tensor, ...]:
    options: Any = others if len(others) == 5 else (None, None, *others)  # one form has no running statistics
    return batch_norm(x, weight, bias, *options)


@replaces("_batch_norm_with_update")
def updating_batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *numbers: float) -> Any:
    return *batch_norm(x, weight, bias, mean, variance, True, *numbers), x.new_empty(0, dtype=torch.uint8)


@replaces("batch_norm_backward")
def updating_batch_norm_backward(*arguments: Any) -> Any:
    return batch_norm_backward(*arguments[:-1])


def _other_axes(v: Tensor, dim: int) -> list[int]:
    return [axis for axis in range(v.ndim) if axis != dim % v.ndim]


@replaces("_weight_norm_interface")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = pkc.norm(v, _other_axes(v, dim), keepdims=True)
    return (widened(v) * (g.reshape(norms.shape) / norms)).to(v.dtype), norms.view(g.shape)


@replaces("_weight_norm_interface_backward")
def weight_norm_backward(dw: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    dw, wide = widened(dw), widened(v)
    dg = pkc.sum(dw * wide, _other_axes(v, dim), keepdims=True)
    norms = norms.view(dg.shape)
    dg /= norms
    dv = torch.addcmul(dw, wide, dg / norms, value=-1).mul_(g.reshape(dg.shape) / norms)
    return dv.to(v.dtype), dg.view(g.shape).to(g.dtype)
