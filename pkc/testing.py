"""Comparing float arrays by their distance in units in the last place (ULP)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pkc._kernels import BFloat16Bits, _to_numpy

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["BFloat16Bits", "assert_ulp_eq", "ulp_distance"]

_INFINITY = {"bfloat16": 0x7F80, "float16": 0x7C00, "float32": 0x7F80 << 16, "float64": 0x7FF << 52}


def _ranks(values: Any, name: str) -> tuple[str, NDArray[np.int64], NDArray[np.bool_]]:
    """The type, each value's place among that type's floats, and where the NaNs are."""
    kind, array = _to_numpy(values, name)
    if kind not in _INFINITY:
        raise TypeError(f"{name} must hold floats, got {kind}")
    signed = array.view(f"i{array.itemsize}").astype(np.int64)
    size = signed & (2 ** (8 * array.itemsize - 1) - 1)
    return kind, np.where(signed < 0, -size, size), size > _INFINITY[kind]


def ulp_distance(a: Any, b: Any) -> NDArray[np.uint64]:
    """How many floats apart a and b are, element by element. They have one type, and shapes that broadcast.

    The two zeros are 0 apart, and so are two NaNs. A NaN is 2**64 - 1 from any number.

    >>> pkc.testing.ulp_distance(np.float32([1, 0]), np.float32([1 + 2**-22, -0.0]))
    array([2, 0], dtype=uint64)
    """
    (kind_a, rank_a, nan_a), (kind_b, rank_b, nan_b) = _ranks(a, "a"), _ranks(b, "b")
    if kind_a != kind_b:
        raise TypeError(f"b must have the type of a, {kind_a}, got {kind_b}")
    try:
        high, low = np.maximum(rank_a, rank_b), np.minimum(rank_a, rank_b)
    except ValueError:
        raise ValueError(f"b must broadcast with the shape of a, {rank_a.shape}, got {rank_b.shape}") from None
    apart = np.subtract(high.astype(np.uint64), low.astype(np.uint64))
    return np.where(nan_a != nan_b, np.uint64(2**64 - 1), np.where(nan_a, np.uint64(0), apart))


def assert_ulp_eq(a: Any, b: Any, max_ulp: float) -> None:
    """Raises AssertionError, naming the worst element, if any two are more than max_ulp apart.

    >>> pkc.testing.assert_ulp_eq(np.float32(1), np.float32(1 + 2**-23), max_ulp=1)
    """
    if not max_ulp >= 0:
        raise ValueError(f"max_ulp must be at least 0, got {max_ulp}")
    apart = ulp_distance(a, b)
    if beyond := np.count_nonzero(apart > max_ulp):
        worst = tuple(map(int, np.unravel_index(apart.argmax(), apart.shape)))
        summary = f"{beyond} of {apart.size} elements differ by more than {max_ulp} ULP"
        raise AssertionError(f"{summary}; the worst is {apart[worst]} ULP, at {worst}")
