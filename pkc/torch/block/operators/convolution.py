"""Convolution, as an unfold and a product whose k is a window's channels and then its places, in C order.

Where each group has one channel, passes over the elements take the same steps much faster.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pkc
from pkc._kernels import _RUN, _fused_arithmetic
from pkc.torch.block.replacements import NARROW, Unsupported, replaces, widened

_LEAST_ROW = 64  # elements that repay the start of a loop


@dataclass
class _Windows:
    """How a kernel moves over an input of (batch, channels, *space)."""

    size: torch.Size
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    def padded(self, x: Tensor) -> Tensor:
        return F.pad(x, [each for each in reversed(self.padding) for _ in range(2)]) if any(self.padding) else x

    def zeros_around(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Zeros in the padded shape of x. Loops run along the axis that is last in memory, so that one is long."""
        space = [length + 2 * gap for length, gap in zip(x.shape[2:], self.padding, strict=True)]
        if space[-1] < _LEAST_ROW:
            return x.new_zeros(len(x), *space, x.shape[1], dtype=dtype).movedim(-1, 1)
        return x.new_zeros(*x.shape[:2], *space, dtype=dtype)

    def inner(self, padded: Tensor) -> Tensor:
        """A view without the padding."""
        for axis, gap in enumerate(self.padding, 2):
            padded = padded.narrow(axis, gap, padded.shape[axis] - 2 * gap)
        return padded

    def places(self) -> list[Any]:
        """The index of each place in a window, in C order."""
        return [(..., *place) for place in itertools.product(*map(range, self.size))]

    def factors(self, weight: Tensor) -> Tensor:
        """For each place, the depthwise weights in a shape that broadcasts over the space."""
        return widened(weight).flatten(1).T.contiguous().view(-1, len(weight), *[1] * len(self.size))

    def of(self, padded: Tensor) -> Tensor:
        """A view of (batch, channels, *places, *size)."""
        for axis, (size, stride, dilation) in enumerate(zip(self.size, self.stride, self.dilation, strict=True)):
            padded = padded.unfold(2 + axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
        return padded

    def rows(self, x: Tensor) -> tuple[Tensor, torch.Size]:
        """(groups, batch and places, a group's channels and size), and the shape of the places."""
        windows = self.of(self.padded(x))
        places = windows.shape[2 : x.ndim]
        by_group = windows.unflatten(1, (self.groups, -1)).movedim(2, x.ndim).transpose(0, 1)
        return by_group.flatten(x.ndim).flatten(1, x.ndim - 1), places


def _windows(x: Tensor, weight: Tensor, *geometry: Any) -> _Windows:
    *steps, is_transposed, _, groups = geometry
    if is_transposed:
        raise Unsupported("for a transposed convolution")
    stride, padding, dilation = (each * (x.ndim - 2) if len(each) == 1 else each for each in steps)
    return _Windows(weight.shape[2:], stride, padding, dilation, groups)


def _is_depthwise(weight: Tensor, windows: _Windows) -> bool:
    return weight.shape[1] == 1 and windows.groups > 1


def _by_group(weight: Tensor, groups: int) -> Any:
    return weight.flatten(1).unflatten(0, (groups, -1))


def _as_product(x: Tensor, weight: Tensor, bias: Tensor | None, windows: _Windows) -> Tensor:
    rows, places = windows.rows(x)
    y: Tensor = pkc.matmul(widened(rows), _by_group(weight, windows.groups).mT)
    if bias is not None:
        y.add_(bias.view(windows.groups, 1, -1))
    y = y.unflatten(1, (len(x), math.prod(places))).permute(1, 0, 3, 2)
    return y.reshape(len(x), len(weight), *places).to(x.dtype).contiguous()


def _depthwise(x: Tensor, weight: Tensor, bias: Tensor | None, windows: _Windows) -> Tensor:
    """One pass of fused multiply-adds for each place in a window."""
    if len(weight) > windows.groups:
        x = x.repeat_interleave(len(weight) // windows.groups, 1)
    wide = torch.promote_types(x.dtype, torch.float32)
    padded = windows.zeros_around(x, wide)
    windows.inner(padded).copy_(x)
    in_windows = windows.of(padded)
    factors = windows.factors(weight)
    terms = [(in_windows[place], factor) for place, factor in zip(windows.places(), factors, strict=True)]
    runs = []
    for first in range(0, len(terms), _RUN):
        chain = _fused_arithmetic("multiply", *terms[first], None, 1)
        for values, factor in terms[first + 1 : first + _RUN]:
            _fused_arithmetic("product", chain, values, factor, 1, out=chain)
        runs.append(chain)
    y: Tensor = functools.reduce(Tensor.add_, runs)
    # A product's sum starts at +0, so it is never -0. Adding that 0 to the bias saves a pass.
    y.add_(0.0 if bias is None else (widened(bias) + 0.0).view(factors.shape[1:]))
    return y.to(x.dtype)


@replaces("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    windows = _windows(x, weight, *geometry)
    # The product reads the windows of one sequence of 32 or 64 bits where they lie, in one pass. It copies any others.
    copies_windows = len(x) > 1 or x.ndim > 3 or x.dtype in NARROW
    route = _depthwise if copies_windows and _is_depthwise(weight, windows) else _as_product
    return route(x, weight, bias, windows)


def _input_gradient(dy: Tensor, x: Tensor, weight: Tensor, windows: _Windows, places: torch.Size) -> Tensor:
    """Windows overlap, so each place in a window is added in its turn."""
    terms = pkc.matmul(widened(dy), _by_group(weight, windows.groups))
    terms = terms.view(windows.groups, len(x), *places, *weight.shape[1:]).transpose(0, 1).movedim(x.ndim, 2)
    padded = windows.padded(x.new_zeros(x.shape, dtype=terms.dtype))
    sums = windows.of(padded).unflatten(1, (windows.groups, -1))
    for place in windows.places():
        sums[place].add_(terms[place])
    return windows.inner(padded).to(x.dtype).contiguous()


def _depthwise_input_gradient(dy: Tensor, x: Tensor, weight: Tensor, windows: _Windows) -> Tensor:
    """With one output for each channel, each of the terms above is a single product."""
    factors = windows.factors(weight)
    padded = windows.zeros_around(x, factors.dtype)
    sums = windows.of(padded)
    terms = torch.empty_like(sums[windows.places()[0]])
    dy = torch.empty_like(terms).copy_(dy)
    for place, factor in zip(windows.places(), factors, strict=True):
        sums[place].add_(torch.mul(dy, factor, out=terms))
    return windows.inner(padded).to(x.dtype).contiguous()


@replaces("convolution_backward")
def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *options: Any) -> tuple[Any, ...]:
    *geometry, (needs_x, needs_weight, needs_bias) = options
    windows = _windows(x, weight, *geometry)
    by_row = dy.flatten(2).unflatten(1, (windows.groups, -1)).permute(1, 0, 3, 2).flatten(1, 2)
    if not needs_x:
        dx = None
    elif _is_depthwise(weight, windows) and len(weight) == windows.groups:
        dx = _depthwise_input_gradient(dy, x, weight, windows)
    else:
        dx = _input_gradient(by_row, x, weight, windows, dy.shape[2:])
    dweight = pkc.matmul(by_row.mT, windows.rows(x)[0]).view(weight.shape) if needs_weight else None
    return dx, dweight, dy.sum([0, *range(2, dy.ndim)]) if needs_bias else None
