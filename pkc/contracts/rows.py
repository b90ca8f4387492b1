"""What the contracts of row ops share: rows that stress them, and the exact softmax with its bounds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array
from pkc.contracts.model import Setting, size_of


def logits(draws: Draws, wide: bool = True) -> Iterator[tuple[Array, bool]]:
    """Arrays with classes on the last axis, and whether each is random."""
    format = draws.format
    # One class; rows across lanes, with a group that is short; and rows along lanes, with tails.
    for shape in [(3, 1), (19, 2), (2, 5, 10), (301, 3), (37, 33), (2, 67), (5, 1031)] + [(2, 50257)] * wide:
        yield draws.bell(shape, 3), True

    for shape in [(12, 5), (24, 131)]:
        x = draws.bell(shape, 2)
        x[:, 2] += np.arange(shape[0]) * ((780 if format.name == "float64" else 130) // shape[0])
        yield format.round(x), False  # ever more confident, until the loss underflows

    for width in (7, 211):
        x = draws.bell((12, width), 2)
        x[0], x[1, 1:], x[2, ::2] = -np.inf, -np.inf, -np.inf
        x[3, -1], x[4, 0], x[5, width // 2] = np.nan, np.nan, np.inf
        x[6, :3], x[7], x[8] = 9, 0, x[8] + 1e4
        x[9, 1::2], x[10], x[11, 0] = -format.largest / 4, x[10] * format.smallest, format.largest / 2
        yield format.round(x), False

    if wide:
        x = np.full((1, 2**18 + 3), -17.0)
        x[0, :2], x[0, -1] = -3.3, 5
        yield format.round(x), False  # one rounding, repeated in every term


def total(values: Any) -> Any:
    return values.sum(axis=-1, keepdims=True)


def product(factor: Any, values: Any) -> Any:
    """In which a factor of 0 gives 0, even beside an infinity."""
    return factor * np.where(factor == 0, 0, values)


class Softmax:
    """The exact softmax of rows. Those with no finite maximum are computed as zeros, and `mark` makes them NaN."""

    def __init__(self, setting: Setting, x: Array) -> None:
        library = setting.maths.library
        self.setting, self.valid = setting, np.isfinite(x.max(axis=-1, keepdims=True))
        x = np.where(self.valid, x, 0)
        self.first = setting.maths.lift(x.max(axis=-1, keepdims=True))
        self.distance = self.first - setting.maths.lift(x)
        exponentials = library.exp(-np.minimum(self.distance, 5000))
        leads = np.arange(x.shape[-1]) == x.argmax(axis=-1)[..., None]
        rest = total(np.where(leads, 0, exponentials))
        self.log_sum = library.log1p(rest)
        self.log_p = -self.distance - self.log_sum
        self.p = exponentials / (1 + rest)
        self.miss = np.where(leads, rest / (1 + rest), 1 - self.p)  # 1 - p

        width = x.shape[-1]
        self.log_ulps = (4 if setting.random else 16) + (width / 2**17 if width > 2**18 else 0)
        self.p_ulps = self.log_ulps + 4 + np.minimum(size_of(self.distance), 5000)

    def mark(self, values: Any) -> Any:
        return np.where(self.valid, values, np.nan)

    def log_error(self, terms: Any) -> Array:
        """Of terms that are multiples of a log-probability."""
        return np.asarray(self.log_ulps * self.setting.ulp(terms))

    def p_error(self, terms: Any) -> Array:
        """Of terms that are multiples of their class's probability."""
        return np.asarray(self.p_ulps * self.setting.ulp(terms))

    def logsumexp(self) -> tuple[Any, Array]:
        error = self.log_error(self.log_sum) + self.setting.sum_error(size_of(self.first) + size_of(self.log_sum))
        return self.first + self.log_sum, error
