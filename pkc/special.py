"""Four functions of scipy.special, with its signatures, defaults and result types, and pkc's bits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import pkc
from pkc._kernels import _refuse_jax_tracer

__all__ = ["expit", "log_softmax", "logsumexp", "softmax"]

Axis = int | tuple[int, ...] | None


def _real(value: Any, name: str) -> Any:
    _refuse_jax_tracer(value, name)
    array = np.asanyarray(value)
    if array.dtype.kind in "cOSUMm":  # complex numbers, objects, text and times
        raise TypeError(f"{name} must be real, got {array.dtype}")
    return array


def _narrowed(array: Any) -> Any:
    """The kernels have no long double."""
    if array.dtype.type is not np.longdouble:
        return array
    with np.errstate(over="ignore", under="ignore"):
        return array.astype(np.float64)


def _float_type(*values: Any) -> Any:
    """By NumPy's rules, in which a Python number does not widen an array."""
    kinds = [value if type(value) in (bool, int, float) else np.asarray(value).dtype for value in values]
    promoted = np.result_type(*kinds)
    return np.dtype(np.float64) if promoted.kind in "biu" else promoted


def _as_result(array: Any, dtype: Any) -> Any:
    with np.errstate(over="ignore", under="ignore"):
        return np.asanyarray(array).astype(dtype, copy=False)[()]


def _normalised(kernel: Any, x: ArrayLike, axis: Axis) -> Any:
    values = _real(x, "x")
    return _as_result(kernel(_narrowed(values), axis), _float_type(values))


def softmax(x: ArrayLike, axis: Axis = None) -> Any:
    """exp(x) / sum(exp(x)), by default over the whole array."""
    return _normalised(pkc.softmax, x, axis)


def log_softmax(x: ArrayLike, axis: Axis = None) -> Any:
    """x - logsumexp(x), by default over the whole array.

    A +inf makes its whole row NaN, where SciPy gives -inf beside it.
    """
    return _normalised(pkc.log_softmax, x, axis)


def _log1p(x: Any) -> Any:
    """The quotient makes up for the rounding of 1 + x."""
    rounded = 1 + x
    return np.where(rounded == 1, x, pkc.log(rounded) * (x / (rounded - 1)))


@np.errstate(all="ignore")
def _weighted(a: Any, b: Any, axis: Axis) -> tuple[Any, Any]:
    """log(abs(sum(b exp(a)))) and that sum's sign, in float64 and with the axes kept. NumPy's steps are all exact."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    a = np.where(b == 0, -np.inf, a)
    largest = a.max(axis, keepdims=True, initial=-np.inf)
    leads = (a == largest) & (a > -np.inf)
    # The leaders' weight is kept apart, so that a result near 0 keeps the digits of the rest.
    lead = pkc.sum(np.where(leads, b, 0), axis, keepdims=True)
    terms = b * pkc.exp(a - np.where(np.isinf(largest), 0, largest))
    rest = pkc.sum(np.where(leads, 0, terms), axis, keepdims=True)
    total = lead + rest
    size = np.where(abs(rest) < abs(lead) / 2, pkc.log(abs(lead)) + _log1p(rest / lead), pkc.log(abs(total)))
    # Infinite terms of both signs give NaN, however their weights add up.
    infinite = pkc.sum(np.where(leads, b * np.inf, 0 * b), axis, keepdims=True)
    is_infinite = largest == np.inf
    return np.where(is_infinite, abs(infinite), size + largest), np.sign(np.where(is_infinite, infinite, total))


def logsumexp(
    a: ArrayLike, axis: Axis = None, b: ArrayLike | None = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))), by default over the whole array. A negative sum gives NaN, unless `return_sign` is set.

    An empty axis gives -inf. With `b`, it is computed in float64 from pkc's `exp`, `sum` and `log`. That has the same
    bits on every machine, but takes several passes, and terms of both signs may cancel.
    """
    values = _real(a, "a")
    weights = _real(1 if b is None else b, "b")
    dtype = _float_type(a) if b is None else _float_type(a, b)
    values = np.atleast_1d(_narrowed(values))
    if b is None and values.size:
        result = pkc.logsumexp(values, axis, keepdims=keepdims)
        sign = np.where(np.isnan(result), np.nan, result > -np.inf) if return_sign else None
    else:
        values, weights = np.broadcast_arrays(values, _narrowed(weights))
        result, sign = _weighted(values, weights, axis)
        result = result if return_sign else np.where(sign < 0, np.nan, result)
        sign = sign if values.size else np.full(sign.shape, -1)  # SciPy's sign for an empty sum
        if not keepdims:
            result, sign = result.squeeze(axis), sign.squeeze(axis)
    return (_as_result(result, dtype), _as_result(sign, dtype)) if return_sign else _as_result(result, dtype)


def expit(
    x: ArrayLike, /, out: Any = None, *, where: Any = True, dtype: DTypeLike | None = None, **ufunc_options: Any
) -> Any:
    """1 / (1 + exp(-x)). It also takes a ufunc's `casting`, `order` and `subok`.

    It is not a ufunc object, and an `np.matrix` gives a plain array.
    """
    values = _real(x, "x")
    (out,) = out if isinstance(out, tuple) else (out,)
    is_usual = where is True and dtype is None and not ufunc_options
    # As in SciPy, only float32 is computed in less than float64.
    own = np.float32 if values.dtype.type is np.float32 else np.promote_types(values.dtype, np.float64)
    dtype = np.dtype(own if dtype is None else dtype)
    if dtype.kind != "f":
        raise TypeError(f"dtype must be a real float type, got {dtype}")
    values = values.astype(dtype, casting=ufunc_options.get("casting", "same_kind"), copy=False)
    fits = type(out) is np.ndarray and out.dtype == dtype != np.longdouble and out.shape == values.shape
    result = _as_result(pkc.sigmoid(_narrowed(values), out=out if is_usual and fits else None), dtype)
    if is_usual and (fits or out is None):
        return result if out is None else out
    # A ufunc that changes no value gives the rest their meaning.
    return np.positive(result, out=out, where=where, **ufunc_options)
