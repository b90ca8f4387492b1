"""The steps of a gradient. XLA's own would flush subnormal numbers, fuse, and divide by a reciprocal."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

import pkc
from pkc import _kernels
from pkc.jax.ffi import Arrays, Function, launch
from pkc.records import RECORDS
from pkc.records.record import WIDE
from pkc.records.rows import Arguments, Rows, elementwise


def lined_up(rows: Rows | None, arrays: Arrays, options: Arguments) -> tuple[str, ...]:
    """The `rows` of `launch`. XLA would copy an array that is usually shared, once for each of a batch."""
    if rows is None:
        return ()
    return tuple(name for name in rows.lined_up(arrays | options) if name not in rows.usually_shared)


def _one_operation(form: str, a: Any, b: Any) -> Any:
    """b broadcasts to a, whose type the result has."""
    arrays = {"x": a, "a": b if hasattr(b, "dtype") else jnp.asarray(float(b), a.dtype)}
    rows = lined_up(elementwise("x", "a"), arrays, {})
    return launch(_kernels._fused_arithmetic, arrays, {"form": form, "b": None, "number": 1.0}, rows)


class JaxOps:
    """The `Ops` of pkc.records."""

    where = staticmethod(jnp.where)
    moveaxis = staticmethod(jnp.moveaxis)
    broadcast_to = staticmethod(jnp.broadcast_to)

    def times(self, a: Any, *factors: Any) -> Any:
        for factor in factors:
            a = _one_operation("multiply", a, factor)
        return a

    def over(self, a: Any, b: Any) -> Any:
        return _one_operation("divide", a, b)

    def negated(self, a: Any) -> Any:
        return self.times(a, -1)

    def cast(self, a: Any, dtype: Any) -> Any:
        return a.astype(jnp.promote_types(a.dtype, jnp.float32) if dtype is WIDE else dtype)

    def summed_to(self, gradient: Any, shape: Sequence[int]) -> Any:
        kept = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
        axes = tuple(axis for axis, length in enumerate(gradient.shape) if length != kept[axis])
        return (launch(pkc.sum, {"x": gradient}, {"axis": axes}, ("x",)) if axes else gradient).reshape(shape)

    def __getattr__(self, name: str) -> Function:
        if name not in RECORDS:
            raise AttributeError(name)
        record = RECORDS[name]

        def op(*values: Any, _statistics: None = None) -> Any:
            options = dict(zip(record.names, values, strict=True))
            arrays = {each: options.pop(each) for each in record.arrays if options[each] is not None}
            return launch(getattr(pkc, name), arrays, options, lined_up(record.rows, arrays, options))

        return op


OPS = JaxOps()
