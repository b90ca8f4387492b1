"""Sampling an image at a grid's points. Places and weights are found in float64, and taps are added in order."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.images.taps import cubic
from pkc.torch.block.replacements import replaces, widened

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
_CUBIC_A = -0.75


class _Tap(NamedTuple):
    """Along one axis, for each point."""

    place: Tensor  # as a float, which may lie outside
    weight: Any
    slope: Any  # of the weight, by the grid's coordinate


def _padded(place: Tensor, length: int, padding: int, aligns_corners: bool) -> tuple[Tensor, Any]:
    """The place within the image that stands for this one, and its slope."""
    if padding == ZEROS:
        return place, 1.0
    slope = torch.ones_like(place)
    low, span = (0.0, length - 1.0) if aligns_corners else (-0.5, float(length))
    if padding == REFLECTION and span:
        turn = (place - low) - ((place - low) / (2 * span)).floor() * (2 * span)
        slope = slope.masked_fill_(turn >= span, -1)
        place = torch.where(turn >= span, 2 * span - turn, turn) + low
    place = place.nan_to_num(0)
    return place.clamp(0, length - 1), slope.masked_fill_((place <= 0) | (place >= length - 1), 0)


def _cubic_taps(place: Tensor, scale: float, length: int, *padding: Any) -> Iterator[_Tap]:
    first = place.floor()
    for offset in range(-1, 3):
        sign, is_near = 1.0 if offset <= 0 else -1.0, offset in (0, 1)
        distance = ((place - first) - offset) * sign
        near, far = cubic(distance, _CUBIC_A)
        if is_near:
            slope = (3 * (_CUBIC_A + 2) * distance - 2 * (_CUBIC_A + 3)) * distance
        else:
            slope = ((3 * distance - 10) * distance + 8) * _CUBIC_A
        yield _Tap(_padded(first + offset, length, *padding)[0], near if is_near else far, slope * (sign * scale))


def _taps_along(coordinate: Tensor, length: int, mode: int, padding: int, aligns_corners: bool) -> list[_Tap]:
    scale = (length - 1) / 2 if aligns_corners else length / 2
    place = (coordinate.double() + 1.0) * scale - (0.0 if aligns_corners else 0.5)
    if mode == CUBIC:
        return list(_cubic_taps(place, scale, length, padding, aligns_corners))
    place, slope = _padded(place, length, padding, aligns_corners)
    if mode == NEAREST:
        return [_Tap(place.round(), torch.ones_like(place), 0.0)]
    first = place.floor()
    return [_Tap(first, (first + 1.0) - place, -scale * slope), _Tap(first + 1.0, place - first, scale * slope)]


def _each_tap(x: Tensor, grid: Tensor, *options: Any) -> Iterator[tuple[Tensor, tuple[_Tap, ...]]]:
    """With its row in `_rows_of(x)`. A grid's coordinates are in the reverse order of the axes."""
    space = x.shape[2:]
    coordinates = grid.flatten(1, -2).unbind(-1)[::-1]
    starts = torch.arange(len(x), device=x.device)[:, None].double()
    for taps in itertools.product(*[_taps_along(*each, *options) for each in zip(coordinates, space, strict=True)]):
        row, is_inside = starts, torch.ones_like(starts, dtype=torch.bool)
        for tap, length in zip(taps, space, strict=True):
            row = row * length + tap.place
            is_inside = is_inside & (tap.place >= 0) & (tap.place < length)
        yield torch.where(is_inside, row, len(x) * math.prod(space)).long(), taps


def _rows_of(x: Tensor) -> Tensor:
    """A row of channels for each place of each sample, and a last one of zeros for all that lies outside."""
    rows = widened(x.new_empty(len(x) * math.prod(x.shape[2:]) + 1, x.shape[1]))
    rows[:-1].view(x.movedim(1, -1).shape).copy_(x.movedim(1, -1))
    rows[-1] = 0
    return rows


def _product(factors: Any, dtype: torch.dtype) -> Any:
    return functools.reduce(operator.mul, factors).to(dtype)


@replaces("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    rows = _rows_of(x)
    y = rows.new_zeros(len(x), math.prod(grid.shape[1:-1]), x.shape[1])
    for row, taps in _each_tap(x, grid, *options):
        y.addcmul_(torch.embedding(rows, row), _product([tap.weight for tap in taps], rows.dtype)[..., None])
    return y.view(*grid.shape[:-1], x.shape[1]).movedim(-1, 1).to(x.dtype)


@replaces("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(dy: Tensor, x: Tensor, grid: Tensor, *others: Any) -> tuple[Any, Tensor]:
    *options, (needs_x, _) = others
    rows = _rows_of(x)
    dy = widened(dy).flatten(2).mT.contiguous()
    drows = torch.zeros_like(rows) if needs_x else None
    dgrid = rows.new_zeros(*dy.shape[:2], grid.shape[-1])
    for row, taps in _each_tap(x, grid, *options):
        weights = [tap.weight for tap in taps]
        if drows is not None:
            drows += pkc.embedding_backward(dy * _product(weights, rows.dtype)[..., None], row, len(rows))
        if options[0] != NEAREST:
            agreement = pkc.sum(torch.embedding(rows, row).mul_(dy), -1)
            for axis, tap in enumerate(taps):
                dgrid[..., -1 - axis].addcmul_(
                    agreement, _product([*weights[:axis], tap.slope, *weights[axis + 1 :]], rows.dtype)
                )
    dx = None if drows is None else drows[:-1].view(x.movedim(1, -1).shape).movedim(-1, 1).to(x.dtype)
    return dx, dgrid.view(grid.shape).to(grid.dtype)
