"""Along one axis, each element of a resized image is a weighted sum of a few of the old one's, which are its taps.

The taps are found on the host, in float64. Their definitions are PyTorch's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import pkc


class Taps(NamedTuple):
    """Each array has a row for each new element."""

    indices: Any
    weights: Any  # or None, for one tap of weight 1


class Axis(NamedTuple):
    old: int
    new: int
    aligns_corners: bool
    factor: float | None

    @property
    def step(self) -> float:
        """From one new element to the next, in old ones."""
        if self.aligns_corners:
            return (self.old - 1) / (self.new - 1) if self.new > 1 else 0.0
        return 1 / self.factor if self.factor and self.factor > 0 else self.old / self.new

    def places(self) -> Any:
        """Where each new element lies among the old ones."""
        numbers = np.arange(self.new, dtype=np.float64)
        return self.step * numbers if self.aligns_corners else self.step * (numbers + 0.5) - 0.5


def cubic(distance: Any, a: float) -> Any:
    """Keys's kernel, for distances up to 2. It takes NumPy's arrays and PyTorch's."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return near, far


def linear(axis: Axis) -> Taps | None:
    """None leaves the axis as it is."""
    if axis.new == axis.old:
        return None
    places = np.maximum(axis.places(), 0)
    first = np.minimum(np.floor(places), axis.old - 1)
    share = np.minimum(places - first, 1)
    indices = np.minimum(first[:, None] + [0, 1], axis.old - 1)
    return Taps(indices.astype(np.int64), np.stack([1 - share, share], 1))


def bicubic(axis: Axis) -> Taps:
    places = axis.places()[:, None]
    indices = np.floor(places) + np.arange(-1, 3)
    distances = abs(indices - places)
    weights = np.where(distances <= 1, *cubic(distances, -0.75))
    return Taps(indices.clip(0, axis.old - 1).astype(np.int64), weights)


def _sinc(x: Any) -> Any:
    angle = math.pi * np.where(x == 0, 1e-20, x)
    return pkc.sin(angle) / angle


# For each filter: how far it reaches, and its weight at a distance within that.
_FILTERS: dict[str, tuple[int, Any]] = {
    "bilinear": (1, lambda distance: 1 - distance),
    "bicubic": (2, lambda distance: np.where(distance < 1, *cubic(distance, -0.5))),
    "lanczos": (3, lambda distance: _sinc(distance) * _sinc(distance / 3)),
}


def antialiased(name: str, axis: Axis) -> Taps | None:
    """The filter is widened by as much as the image shrinks."""
    if axis.new == axis.old:
        return None
    reach, weight_at = _FILTERS[name]
    stretch = max(axis.step, 1.0)
    centres = axis.step * (np.arange(axis.new, dtype=np.float64)[:, None] + 0.5)
    first = np.maximum(np.trunc(centres - reach * stretch + 0.5), 0)
    end = np.minimum(np.trunc(centres + reach * stretch + 0.5), axis.old)
    indices = first + np.arange(max(int((end - first).max()), 1))
    distances = abs(indices + 0.5 - centres) / stretch
    weights = np.where((indices < end) & (distances < reach), weight_at(distances), 0)
    totals = pkc.sum(weights, 1, keepdims=True)
    return Taps(np.minimum(indices, end - 1).astype(np.int64), weights / np.where(totals == 0, 1, totals))


def in_fixed_point(table: Taps) -> tuple[Any, int]:
    """For images of bytes: the weights as integers of up to 16 bits, and how many of those bits are the fraction."""
    weights = table.weights.copy()
    largest = weights[:, 0].max()
    for tap in range(1, weights.shape[1]):
        # The taps that the border has put on one element are rounded as one.
        repeats = table.indices[:, tap] == table.indices[:, tap - 1]
        weights[repeats, tap] += weights[repeats, tap - 1]
        weights[repeats, tap - 1] = 0
        largest = max(largest, weights[:, tap].max())
    bits = next((bits for bits in range(22) if largest * 2 ** (bits + 1) + 0.5 >= 2**15), 22)
    return np.trunc(weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32), bits
