"""The operators on quantised weights. Each takes a weight as its panels, its format and its count of outputs."""

from typing import Any

import torch
from torch import Tensor

from pkc._kernels import _dequantize, _inputs_in_panels, _quantized_linear, _quantized_linear_backward
from pkc.records.rows import along_last_axis
from pkc.torch.core.conversions import as_autocast_would
from pkc.torch.core.define import define_by_schema
from pkc.torch.core.modes import is_exporting
from pkc.torch.core.recorded_gradients import OPS

_WEIGHT = "Tensor panels, str format, int outputs"


def _fake_rows(panels: Tensor, format: str, outputs: int, index: Tensor | None) -> Tensor:
    rows = (*panels.shape[:-2], outputs) if index is None else index.shape
    return panels.new_empty((*rows, _inputs_in_panels(panels.shape[-1], format)), dtype=torch.float32)


dequantize = define_by_schema(f"dequantize({_WEIGHT}, Tensor? index) -> Tensor", _dequantize, _fake_rows)


def _save_weight(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.description = inputs[2:4]


def _formula(x: Tensor, panels: Tensor, format: str, outputs: int, bias: Tensor | None) -> Any:
    """It gives the forward-mode derivative. An export keeps the kernel, since nothing else has its bits."""
    if is_exporting():
        return torch.ops.pkc.quantized_linear(x, panels, format, outputs, bias)
    y = x @ dequantize(panels, format, outputs, None).to(x.dtype).T
    return y if bias is None else y + bias.to(x.dtype)


def _backward_formula(dy: Tensor, panels: Tensor, format: str, outputs: int) -> Any:
    return dy @ dequantize(panels, format, outputs, None).to(dy.dtype)


_linear_backward = define_by_schema(
    f"quantized_linear_backward(Tensor dy, {_WEIGHT}) -> Tensor",
    _quantized_linear_backward,
    lambda dy, panels, format, outputs: dy.new_empty((*dy.shape[:-1], _inputs_in_panels(panels.shape[-1], format))),
    formula=_backward_formula,
    rows=along_last_axis("dy"),
)


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    """That of the dequantised weights. The rounding of x counts as no change."""
    needs_x, *others = ctx.needs_input_grad
    dx = _linear_backward(dy, *ctx.saved_tensors, *ctx.description) if needs_x else None
    return dx, None, None, None, OPS.bias_add_backward(dy) if any(others) else None


quantized_linear = define_by_schema(
    f"quantized_linear(Tensor x, {_WEIGHT}, Tensor? bias) -> Tensor",
    _quantized_linear,
    lambda x, panels, format, outputs, bias: x.new_empty((*x.shape[:-1], outputs)),
    _save_weight,
    _backward,
    formula=_formula,
    rows=along_last_axis("x"),
)


def panels_of(weight: Any) -> Tensor:
    """Of a pkc.QuantizedWeight. If NumPy holds them, the tensor shares their memory."""
    panels = weight._panels
    return panels if isinstance(panels, Tensor) else torch.as_tensor(panels)


def times(x: Tensor, weight: Any, bias: Tensor | None) -> Any:
    """x @ weight.T + bias, for a pkc.QuantizedWeight."""
    x, bias = as_autocast_would(x, bias)
    return quantized_linear(x, panels_of(weight), weight.format, weight.shape[-2], bias)
