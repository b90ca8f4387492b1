"""Exact values that carry a bound on their error through a long computation, such as a recurrence."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pkc.contracts.formats import Array
from pkc.contracts.model import Setting, size_of


@dataclass(frozen=True)
class Bounded:
    """Each operation adds one rounding of the computing type to the errors of its operands."""

    setting: Setting
    value: Any
    error: Array

    @classmethod
    def exact(cls, setting: Setting, values: Array) -> Self:
        return cls(setting, setting.maths.lift(values), np.zeros(values.shape))

    def with_error(self, error: Any) -> Self:
        return dataclasses.replace(self, error=np.broadcast_to(error, self.error.shape))

    def moved(self, move: Any) -> Self:
        """By a function that only rearranges an array."""
        return dataclasses.replace(self, value=move(self.value), error=move(self.error))

    def __getitem__(self, index: Any) -> Self:
        return self.moved(lambda array: array[index])

    def _rounded(self, value: Any, error: Array, size: Array, roundings: int) -> Self:
        format = self.setting.format.computing
        rounding = 2.0**-format.precision * (size + error) + format.smallest
        return dataclasses.replace(self, value=value, error=error + roundings * rounding)

    def __add__(self, other: Self) -> Self:
        value = self.value + other.value
        return self._rounded(value, self.error + other.error, size_of(value), 1)

    def __neg__(self) -> Self:
        return dataclasses.replace(self, value=-self.value)

    def __sub__(self, other: Self) -> Self:
        return self + -other

    def times(self, other: Self, roundings: int) -> Self:
        value = self.value * other.value
        error = self.error * (size_of(other.value) + other.error) + size_of(self.value) * other.error
        return self._rounded(value, error, size_of(value), roundings)

    def __mul__(self, other: Self) -> Self:
        return self.times(other, 1)

    def exp(self) -> Self:
        """pkc's is within 1 ULP, which is two roundings."""
        value = self.setting.maths.library.exp(self.value)
        return self._rounded(value, size_of(value) * np.expm1(self.error), size_of(value), 2)

    def sum(self, axis: int | tuple[int, ...], roundings: int) -> Self:
        """It keeps the axes. No term passes through more than so many roundings."""
        terms = self._rounded(self.value, self.error, size_of(self.value), roundings)
        return terms.moved(lambda array: array.sum(axis, keepdims=True))
