"""The four float types, with values held in float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkc._kernels import BFloat16Bits

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    name: str
    precision: int
    min_exponent: int
    max_exponent: int

    @property
    def computing(self) -> "Format":
        return self if self.name == "float64" else FORMATS["float32"]

    @property
    def largest(self) -> float:
        return (2 - 2.0 ** (1 - self.precision)) * 2.0**self.max_exponent

    @property
    def smallest(self) -> float:
        return 2.0 ** (self.min_exponent + 1 - self.precision)

    def ulp(self, values: Any) -> Array:
        size = np.clip(np.nan_to_num(np.abs(np.asarray(values, np.float64))), 2.0**self.min_exponent, self.largest)
        return np.asarray(np.ldexp(1.0, np.frexp(size)[1] - self.precision))

    def rounding_error(self, values: Any) -> Array:
        """Half an ULP, or the least float64 where that has underflowed."""
        return np.asarray(np.maximum(self.ulp(values) / 2, 5e-324))

    def encode(self, values: Any) -> Any:
        """The array that an op takes. 16-bit values are rounded from float32, as results are."""
        computed = np.asarray(values).astype(self.computing.name)
        if self.name != "bfloat16":
            return computed.astype(self.name)
        bits = computed.view(np.uint32).astype(np.int64)  # in NumPy 1, one uint64 and an int make a float
        rounded = np.where(np.isnan(computed), 0x7FC0, (bits + 0x7FFF + (bits >> 16) % 2) >> 16)
        return BFloat16Bits(rounded.astype(np.uint16))

    def round(self, values: Any) -> Array:
        return decode(self.encode(values))


FORMATS = {
    "float32": Format("float32", 24, -126, 127),
    "bfloat16": Format("bfloat16", 8, -126, 127),
    "float16": Format("float16", 11, -14, 15),
    "float64": Format("float64", 53, -1022, 1023),
}


def type_of(array: Any) -> str:
    return "bfloat16" if isinstance(array, BFloat16Bits) else str(array.dtype.name)


def decode(array: Any) -> Array:
    if isinstance(array, BFloat16Bits):
        array = np.asarray(array.bits.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return np.asarray(array, np.float64)


def canonical_bits(values: Array) -> Array:
    """A NaN's sign and payload are free."""
    return np.where(np.isnan(values), np.nan, values).astype("<f8").view("<u8")


def same_bits(a: Array, b: Array) -> bool:
    return bool(np.array_equal(canonical_bits(a), canonical_bits(b)))
