"""Products and quotients for gradients. XLA's own would flush subnormal numbers, fuse, and divide by a reciprocal."""

from typing import Any

import jax.numpy as jnp

from pkc import _kernels
from pkc.jax.ffi import launch
from pkc.jax.registry import lined_up


def _one_operation(form: str, a: Any, b: Any) -> Any:
    """b broadcasts to a, whose type the result has."""
    arrays = {"x": a, "a": b if hasattr(b, "dtype") else jnp.asarray(b, a.dtype)}
    return launch(_kernels._update, arrays, {"form": form, "b": None, "number": 1.0}, lined_up("x a")(arrays, {}))


def times(a: Any, *factors: Any) -> Any:
    for factor in factors:
        a = _one_operation("multiply", a, factor)
    return a


def over(a: Any, b: Any) -> Any:
    return _one_operation("divide", a, b)
