"""Convolution, as an unfold and a product whose k is a window's channels and then its places, in C order."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pkc
from pkc.torch.block.replacements import Unsupported, replaces, widened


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


def _by_group(weight: Tensor, groups: int) -> Any:
    return weight.flatten(1).unflatten(0, (groups, -1))


@replaces("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    windows = _windows(x, weight, *geometry)
    rows, places = windows.rows(x)
    y: Tensor = pkc.matmul(widened(rows), _by_group(weight, windows.groups).mT)
    if bias is not None:
        y.add_(bias.view(windows.groups, 1, -1))
    y = y.unflatten(1, (len(x), math.prod(places))).permute(1, 0, 3, 2)
    return y.reshape(len(x), len(weight), *places).to(x.dtype).contiguous()


def _input_gradient(dy: Tensor, x: Tensor, weight: Tensor, windows: _Windows, places: torch.Size) -> Tensor:
    """Windows overlap, so each place in a window is added in its turn."""
    terms = pkc.matmul(widened(dy), _by_group(weight, windows.groups))
    terms = terms.view(windows.groups, len(x), *places, *weight.shape[1:]).transpose(0, 1).movedim(x.ndim, 2)
    padded = windows.padded(x.new_zeros(x.shape, dtype=terms.dtype))
    sums = windows.of(padded).unflatten(1, (windows.groups, -1))
    for place in itertools.product(*map(range, windows.size)):
        sums[(..., *place)].add_(terms[(..., *place)])
    inner: list[Any] = [slice(gap, gap + length) for gap, length in zip(windows.padding, x.shape[2:], strict=True)]
    return padded[(..., *inner)].to(x.dtype).contiguous()


@replaces("convolution_backward")
def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *options: Any) -> tuple[Any, ...]:
    *geometry, (needs_x, needs_weight, needs_bias) = options
    windows = _windows(x, weight, *geometry)
    by_row = dy.flatten(2).unflatten(1, (windows.groups, -1)).permute(1, 0, 3, 2).flatten(1, 2)
    dx = _input_gradient(by_row, x, weight, windows, dy.shape[2:]) if needs_x else None
    dweight = pkc.matmul(by_row.mT, windows.rows(x)[0]).view(weight.shape) if needs_weight else None
    return dx, dweight, dy.sum([0, *range(2, dy.ndim)]) if needs_bias else None
