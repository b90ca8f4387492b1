"""The activations that are made of a choice between two pieces."""

from typing import Any

import torch
from torch import Tensor

from pkc._kernels import _fused_arithmetic
from pkc.torch.block.replacements import NARROW, if_it_fits, replaces, widened


@replaces("relu")
def relu(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    return torch.threshold_(x, 0, 0) if out is x else torch.threshold(x, 0, 0)


@replaces("hardtanh")
def hardtanh(x: Tensor, low: float = -1, high: float = 1, *, out: Tensor | None = None) -> Any:
    if low != low or high != high:
        return x.clamp(low, high)
    return _fused_arithmetic("clamp", x, x, x, low, high=high, out=if_it_fits(out, x))


@replaces("threshold", only_on_gpu=True)
def threshold(x: Tensor, least: float, value: float) -> Any:
    """A GPU would round the threshold to 16 bits."""
    return torch.threshold(x.float(), least, value).to(x.dtype) if least and x.dtype in NARROW else NotImplemented


@replaces("threshold_backward", only_on_gpu=True)
def threshold_backward(dy: Tensor, x: Tensor, least: float) -> Any:
    return torch.where(x.float() <= least, 0, dy) if least and x.dtype in NARROW else NotImplemented


@replaces("hardtanh_backward")
def hardtanh_backward(dy: Tensor, x: Tensor, low: float, high: float) -> Any:
    above = torch.ops.aten.threshold_backward(dy, widened(x), low)
    return torch.ops.aten.threshold_backward(above, -widened(x), -high).to(dy.dtype)


@replaces("hardsigmoid")
def hardsigmoid(x: Tensor) -> Tensor:
    return _ramp(x).div_(6).to(x.dtype)


@replaces("hardswish")
def hardswish(x: Tensor) -> Tensor:
    return _ramp(x).mul_(x).div_(6).to(x.dtype)


def _ramp(x: Tensor) -> Tensor:
    return torch.nn.functional.hardtanh_(widened(x) + 3, 0, 6)


@replaces("leaky_relu")
def leaky_relu(x: Tensor, slope: float = 0.01, *, out: Tensor | None = None) -> Any:
    return _fused_arithmetic("choose", x, x, x, slope, out=if_it_fits(out, x))


@replaces("leaky_relu_backward")
def leaky_relu_backward(dy: Tensor, x: Tensor, slope: float, is_result: bool) -> Any:
    dy, x = torch.broadcast_tensors(dy, x)
    return _fused_arithmetic("choose", x, dy, dy, slope)


@replaces("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    wide = widened(x)
    below = (wide if input_scale == 1 else wide * input_scale).expm1()
    return _fused_arithmetic(
        "choose", x, wide if scale == 1 else wide * scale, below, alpha * scale, out=if_it_fits(below, x)
    )


@replaces("softplus")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    scaled = widened(x) if beta == 1 else widened(x) * beta
    y = scaled.exp().log1p_()
    return _fused_arithmetic("choose", scaled - threshold, x, y if beta == 1 else y.div_(beta), 1, out=y).to(x.dtype)


@replaces("softplus_backward")
def softplus_backward(dy: Tensor, x: Tensor, beta: float, threshold: float) -> Any:
    dy, scaled = torch.broadcast_tensors(dy, widened(x) * beta)
    z = scaled.exp()
    dx = (z * dy).div_(z.add_(1.0))
    return _fused_arithmetic("choose", torch.sub(scaled, threshold, out=z), dy, dx, 1, out=dx).to(x.dtype)


@replaces("hardshrink")
def hardshrink(x: Tensor, limit: float = 0.5) -> Tensor:
    return x.masked_fill(widened(x).abs() <= limit, 0)


@replaces("softshrink")
def softshrink(x: Tensor, limit: float = 0.5) -> Tensor:
    wide = widened(x)
    return (wide - wide.clamp(-limit, limit)).to(x.dtype)


@replaces("hardshrink_backward", "softshrink_backward")
def shrink_backward(dy: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(widened(x).abs() <= limit, 0, dy)
