"""Layer norm and RMS norm."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pkc.torch.core.checks import require_constants, require_floats
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.results import statistic_type
from pkc.torch.core.sharding import gathered
from pkc.torch.ops.activations import summed_over_rows


def _rms_norm_formula(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """Written out, since inside `reproducible` PyTorch's norms are these very ops."""
    wide = x.to(statistic_type(x))
    y = wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (y if weight is None else y * weight).to(x.dtype)


def _layer_norm_formula(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    wide = x.to(statistic_type(x))
    y = _rms_norm_formula(wide - wide.mean(-1, keepdim=True), weight, eps)
    return (y if bias is None else y + bias).to(x.dtype)


def _or_ones(weight: Tensor | None, x: Tensor) -> Tensor:
    return x.new_ones(x.shape[-1:]) if weight is None else weight


def _rms_norm_gradients(dy: Tensor, x: Tensor, weight: Tensor | None, eps: float) -> Any:
    return gradient_of(_rms_norm_formula, 2)(dy, x, _or_ones(weight, x), eps)


def _layer_norm_gradients(dy: Tensor, x: Tensor, weight: Tensor | None, eps: float) -> tuple[Tensor, ...]:
    return *gradient_of(_layer_norm_formula, 2)(dy, x, _or_ones(weight, x), None, eps), summed_over_rows(dy)


_layer_norm: Operator = define("layer_norm", _layer_norm_formula)
_rms_norm: Operator = define("rms_norm", _rms_norm_formula)
define("layer_norm_backward", _layer_norm_gradients)
define("rms_norm_backward", _rms_norm_gradients)


def _normalised(op: Operator, input: Tensor, shape: Sequence[int], eps: float, **columns: Tensor | None) -> Tensor:
    """Over the last axes, which the kernels take as one."""
    require_constants(eps=eps)
    shape = tuple(shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(f"normalized_shape must be the last axes of input, {tuple(input.shape)}, got {shape}")
    for name, each in columns.items():
        if each is not None and each.shape != shape:
            raise ValueError(f"{name} must have normalized_shape, {shape}, got {tuple(each.shape)}")
    if len(shape) == 1:
        return op(input, *columns.values(), eps)
    flat = [None if each is None else gathered(each).flatten() for each in columns.values()]
    first = input.ndim - len(shape)
    y = op(gathered(input, first).flatten(first), *flat, eps)
    return gathered(y.reshape(input.shape), first)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.layer_norm."""
    require_floats(input, "input")
    if input.is_cuda and torch.is_autocast_enabled("cuda") and input.dtype != torch.float64:
        input = input.float()
    return _normalised(_layer_norm, input, normalized_shape, eps, weight=weight, bias=bias)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """As torch.nn.functional.rms_norm. By default, eps is the computing type's."""
    require_floats(input, "input")
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return _normalised(_rms_norm, input, normalized_shape, eps, weight=weight)
