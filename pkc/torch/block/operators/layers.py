"""The operators that become one of pkc.torch's differentiable functions."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.record import Function
from pkc.torch.block.replacements import (
    FLOATS,
    converted,
    precedes,
    rehearsed,
    replaces,
    replaces_layer,
    require,
    widened,
)
from pkc.torch.core import private_api
from pkc.torch.ops import attention, norms, products
from pkc.torch.ops import dropout as dropouts
from pkc.torch.ops.losses import cross_entropy as losses

TRANSFORMS = "FuncTorchDynamicLayerFrontMode"  # the key at which torch.func splits some layers in its own way


@precedes("linear", key=TRANSFORMS)
def _linear_in_parts(original: Function, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """PyTorch adds the bias before rounding only to a contiguous input, which a batch of one often is."""
    rounds = bias is not None and x.ndim > 2 and x.layout == torch.strided and not x.is_nested
    return original(x.contiguous() if rounds else x, weight, bias)


@replaces_layer("linear", otherwise=_linear_in_parts)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    dtype = x.dtype
    if weight.dtype is not dtype or (bias is not None and bias.dtype is not dtype):
        return NotImplemented
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return products.linear_by_values(x, weight, bias)
    if bias is None:
        return NotImplemented
    # A bias that broadcasts is added before the one rounding too.
    y = products.linear_by_values(widened(x), torch.atleast_2d(weight), None)
    return ((y if weight.ndim == 2 else y.squeeze(-1)) + widened(bias)).to(dtype)


@precedes("scaled_dot_product_attention", key=TRANSFORMS)
@rehearsed
def _as_two_products(
    original: Function, q: Tensor, k: Tensor, v: Tensor, mask: Any = None, *options: Any, **keywords: Any
) -> Any:
    """PyTorch would pick a fused kernel, which is refused."""
    require(
        q.dtype == k.dtype == v.dtype, f"query, key and value must have one dtype, got {q.dtype}, {k.dtype}, {v.dtype}"
    )
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0, -torch.inf).to(q.dtype)
    return private_api.attention_in_parts(q, k, v, mask, *options, **keywords)[0]


@replaces_layer("scaled_dot_product_attention", otherwise=_as_two_products)
def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if not q.dtype is k.dtype is v.dtype:
        return NotImplemented
    return attention.scaled_dot_product_attention(q, k, v, mask, p, is_causal, scale=scale, enable_gqa=enable_gqa)


@replaces_layer("layer_norm")
def layer_norm(
    x: Tensor, shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn_enable: bool = True
) -> Tensor:
    return norms.layer_norm(x, shape, weight, bias, eps).contiguous()


def _inverse_deviation(rows: Tensor, mean: Tensor, eps: float) -> Any:
    """1 / sqrt(variance + eps), with no square that could overflow."""
    deviation = pkc.norm((rows - mean).mul_(1 / math.sqrt(max(rows.shape[-1], 1))), -1)
    return pkc.norm(torch.stack([deviation, torch.full_like(deviation, math.sqrt(eps))], -1), -1).reciprocal()


@replaces("native_layer_norm")
def native_layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """For the calls that PyTorch splits. Their backward pass reads the two statistics."""
    with torch.no_grad():
        y = layer_norm(x, shape, weight, bias, eps)
    axes = list(range(-len(shape), 0))
    variance, mean = torch.var_mean(widened(x), axes, correction=0, keepdim=True)
    rows = widened(x).flatten(axes[0])
    of_huge_values = _inverse_deviation(rows, mean.flatten(axes[0]), eps).view_as(mean)
    return y, mean, torch.where(variance.isinf(), of_huge_values, (variance + eps).rsqrt())


@replaces_layer("rms_norm")
def rms_norm(x: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    return norms.rms_norm(x, shape, weight, eps)


def _with_noise(x: Tensor, p: float, like: Tensor) -> Tensor:
    """PyTorch's steps on a CPU. On a GPU it would take a fused kernel, which draws another mask."""
    return x * like.bernoulli(1 - p).div_(1 - p)


def _dropout_in_parts(original: Function, x: Tensor, p: float, train: bool) -> Any:
    return _with_noise(x, p, torch.empty_like(x)) if train and 0 < p < 1 and x.numel() else original(x, p, train)


@precedes("dropout", key=TRANSFORMS)
def _transformed_dropout(original: Function, x: Tensor, p: float, train: bool) -> Any:
    """The noise starts from a tensor that `vmap` does not batch, so that its `randomness` decides."""
    if not (train and 0 < p < 1 and x.numel()):
        return original(x, p, train)
    return _with_noise(x, p, torch.empty((), dtype=x.dtype, device=x.device).expand(x.shape))


@replaces_layer("dropout", otherwise=_dropout_in_parts)
def dropout(x: Tensor, p: float, train: bool, inplace: bool = False) -> Tensor:
    return dropouts.dropout(x, p, train, inplace)


@replaces("native_dropout")
def native_dropout(x: Tensor, p: float, train: bool | None) -> Any:
    require(0 <= p <= 1, f"native_dropout: p must be in [0, 1], got {p}")
    if train is False or p == 1:
        return x * (train is False), torch.full_like(x, train is False, dtype=torch.bool)
    return pkc.dropout(x, p, torch.randint(2**63 - 1, (), device=x.device), return_mask=True)


@replaces_layer("cross_entropy_loss")
def cross_entropy(
    logits: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignored: int = -100, smoothing: float = 0.0
) -> Any:
    if not logits.numel() or not logits.ndim or target.dtype not in (*FLOATS, torch.int64, torch.uint8):
        return NotImplemented
    if weight is not None and weight.requires_grad and torch.is_grad_enabled() and target.dtype not in FLOATS:
        return NotImplemented  # which PyTorch refuses
    how = ("none", "mean", "sum")[reduction]
    loss = losses.cross_entropy(logits, target, weight, ignore_index=ignored, reduction=how, label_smoothing=smoothing)
    return converted(loss, torch.promote_types(logits.dtype, target.dtype))
