"""Matrix products."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from pkc._kernels import QuantizedWeight, _linear_by_values
from pkc.records import RECORDS
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.conversions import as_autocast_would, checked_into
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator
from pkc.torch.core.recorded_gradients import OPS
from pkc.torch.ops.quantized import times


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _linear_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    """The products of pkc.linear_backward, each only if it is needed."""
    x, weight = ctx.saved_tensors
    needs_x, needs_weight, *needs_bias = ctx.needs_input_grad
    dweight = None
    if needs_weight:
        rows = math.prod(dy.shape[:-1])
        # A product has its first factor's type, and a float32 weight's gradient must not be rounded to 16 bits.
        transposed = dy.reshape(rows, dy.shape[-1]).T.to(torch.promote_types(dy.dtype, weight.dtype))
        dweight = _matmul(transposed, x[None].flatten(0, -2))
    return _matmul(dy, weight) if needs_x else None, dweight, OPS.bias_add_backward(dy) if any(needs_bias) else None


def _matmul_formula(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.to(a.dtype)


def linear_formula(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.nn.functional.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))


_matmul: Operator = define("matmul", _matmul_formula)
_linear: Operator = define("linear", linear_formula, _save_factors, _linear_backward)
# The block's layer. Its gradients keep their runs: many a head's columns of dy look like probabilities, and a fused
# head, which sees only a chunk of each, could not follow the order that they would pick.
linear_by_values: Operator = define(
    dataclasses.replace(RECORDS["linear"], name="linear_by_values"),
    linear_formula,
    _save_factors,
    _linear_backward,
    kernel=_linear_by_values,
)


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As torch.matmul, for floats."""
    require_floats(input, "input")
    require_tensor(other, "other")
    return _matmul(*as_autocast_would(input, other)) if out is None else checked_into(out, _matmul(input, other))


def linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Any:
    """As torch.nn.functional.linear. The weight may also be a `pkc.QuantizedWeight`, which gets no gradient."""
    require_floats(input, "input")
    if isinstance(weight, QuantizedWeight):
        return times(input, weight, bias)
    if hasattr(type(weight), "as_floats"):  # a quantised module's
        return torch.nn.functional.linear(input, weight, bias)
    require_tensor(weight, "weight")
    if bias is not None:
        require_tensor(bias, "bias")
    x, weight, bias = as_autocast_would(input, weight, bias)
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return _linear(x, weight, bias)
    # The rarer forms: a vector of weights, and a bias that broadcasts.
    y = _matmul(x, weight) if weight.ndim == 1 else _linear(x, weight, None)
    if bias is not None and bias.ndim and bias.shape[-1:] not in ((1,), y.shape[-1:]):
        raise ValueError(f"bias must broadcast to the result's shape, {tuple(y.shape)}, got {tuple(bias.shape)}")
    return y if bias is None else torch.add(y, bias)
