"""References in mpmath, for float64. Only the tests and the tool that stores their values import this."""

from types import SimpleNamespace
from typing import Any

import mpmath
import numpy as np

from pkc import contracts
from pkc.contracts import stored
from pkc.contracts.formats import FORMATS, Array
from pkc.contracts.model import Maths
from pkc.contracts.tester import targets_of

_context = mpmath.mp.clone()
_context.prec = 120


_FUNCTIONS = ["cos", "erf", "erfinv", "exp", "expm1", "log", "log1p", "power", "sin", "sqrt", "tanh"]


def _elementwise(function: Any) -> Any:
    return lambda *values: np.asarray(np.frompyfunc(function, len(values), 1)(*values), object)


MPMATH = Maths(
    _elementwise(_context.mpf),
    SimpleNamespace(**{name: _elementwise(getattr(_context, name)) for name in _FUNCTIONS}),
)


def float64_values() -> dict[str, Array]:
    """What `stored.float64_values` should hold."""
    values = {}
    for op in contracts.CONTRACTS:
        for number, case in enumerate(contracts.cases(op, "float64")):
            small = case.size <= stored.LARGEST_STORED_CASE
            for i, target in enumerate(targets_of(op, case, FORMATS["float64"], MPMATH) if small else []):
                if target.rest is not None and target.allowed is not None:
                    # A ten-thousandth of an ULP is fine enough, and keeps the file small.
                    parts = (
                        target.nearest,
                        np.rint(target.rest * 2**14) / 2**14,
                        target.allowed - target.allowed % 2**-14,
                    )
                    values[f"{op}/{number}/{i}"] = np.stack(np.broadcast_arrays(*parts))
    return values
