"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc.torch.core.checks import require_floats
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator
from pkc.torch.core.derivatives import gradient_of, pulled_back

Steps = int | Sequence[int]


def _listed(steps: Steps, x: Tensor) -> list[int]:
    """With one for each axis of space."""
    values: list[Any] = list(steps) if isinstance(steps, Sequence) and not isinstance(steps, str) else [steps]
    return values * max(x.ndim - 2, 1) if len(values) == 1 else values


def _convolution_formula(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, groups, transposed, extra = options
    bias = None if bias is None else bias.to(x.dtype)
    return torch.convolution(x, weight.to(x.dtype), bias, stride, padding, dilation, transposed, extra, groups)


def _convolution_gradient(place: int) -> Any:
    def gradient(dy: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Any:
        return pulled_back(_convolution_formula, (x, weight, None, *options), [place], dy)[0]

    return gradient


def _max_pool_formula(
    x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, adaptive: bool
) -> Any:
    if adaptive:
        return getattr(F, f"adaptive_max_pool{x.ndim - 2}d")(x, size)
    return getattr(F, f"max_pool{x.ndim - 2}d")(x, size, stride, padding, dilation, ceil_mode)


def _avg_pool_formula(x: Tensor, size: Any, stride: Any, padding: Any, *options: Any) -> Any:
    *others, adaptive = options
    if adaptive:
        return getattr(F, f"adaptive_avg_pool{x.ndim - 2}d")(x, size)
    if x.ndim == 3:  # PyTorch's form for one axis takes no divisor
        return F.avg_pool2d(x[:, :, None], [1, *size], [1, *(stride or size)], [0, *padding], *others)[:, :, 0]
    return getattr(F, f"avg_pool{x.ndim - 2}d")(x, size, stride, padding, *others)


_convolution: Operator = define("convolution", _convolution_formula)
_max_pool: Operator = define("max_pool", _max_pool_formula)
_avg_pool: Operator = define("avg_pool", _avg_pool_formula)
define("convolution_input_backward", _convolution_gradient(0))
define("convolution_weight_backward", _convolution_gradient(1))
define("max_pool_backward", gradient_of(_max_pool_formula))
define("avg_pool_backward", gradient_of(_avg_pool_formula))


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Steps = 0,
) -> Tensor:
    """As pkc.convolution. Autocast changes no type."""
    require_floats(x, "x")
    require_floats(weight, "weight")
    steps = [_listed(each, x) for each in (stride, padding, dilation)]
    return _convolution(x, weight, bias, *steps, groups, transposed, _listed(output_padding, x))


def max_pool(
    x: Tensor,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
    adaptive: bool = False,
) -> Tensor:
    """As pkc.max_pool."""
    require_floats(x, "x")
    steps = [None if each is None else _listed(each, x) for each in (size, stride, padding, dilation)]
    return _max_pool(x, *steps, ceil_mode, adaptive)


def avg_pool(
    x: Tensor,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    adaptive: bool = False,
) -> Tensor:
    """As pkc.avg_pool."""
    require_floats(x, "x")
    steps = [None if each is None else _listed(each, x) for each in (size, stride, padding)]
    return _avg_pool(x, *steps, ceil_mode, count_include_pad, divisor_override, adaptive)
