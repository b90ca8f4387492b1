"""Makes a function of pkc into one of JAX, from its record."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import pkc
from pkc.jax.arithmetic import OPS, lined_up
from pkc.jax.ffi import Arrays, Function, Unsigned64, launch
from pkc.jax.meshes import on_any_mesh
from pkc.records import RECORDS, Record

Options = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A call, as its gradient sees it."""

    arrays: Arrays
    options: Options
    rows: tuple[str, ...]
    result: Any
    wanted: frozenset[str]  # the arrays that need a gradient
    saved: Any  # by a forward pass of its own, if it has one

    def __getitem__(self, name: str) -> Any:
        return self.arrays[name] if name in self.arrays else self.options[name]

    def backward(self, kernel: Function, *, sums_rows: bool = False, **upstream: Any) -> Any:
        """Runs a kernel on these arrays, and on those of the call's arguments that it takes."""
        taken = inspect.signature(kernel).parameters
        arrays = upstream | {name: array for name, array in self.arrays.items() if name in taken}
        options = {name: value for name, value in self.options.items() if name in taken}
        return launch(kernel, arrays, options, (*self.rows, *upstream) if self.rows and not sums_rows else ())


# From a call and its cotangent, at least the wanted gradients. Each may still be broadcast, or of another type.
Gradient = Callable[[Call, Any], Arrays]


def recorded_gradient(record: Record, call: Call, dy: Any) -> Arrays:
    wanted = [name in call.wanted for name in record.arrays]
    values = call.options | call.arrays | {"result": call.result, "statistics": None, "wanted": wanted}
    read = [getattr(values[name], attribute) if attribute else values[name] for name, attribute in record.reads]
    assert record.gradient is not None
    return dict(zip(record.arrays, record.gradient(OPS, dy, *read), strict=True))


def as_array(value: Any, name: str) -> Any:
    if hasattr(value, "todense"):
        raise TypeError(f"{name} is a sparse array, which pkc does not support")
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder())
    try:
        return value if isinstance(value, Unsigned64) else jnp.asarray(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} could not be read as an array: {error}") from None


def as_floats(value: Any, name: str) -> Any:
    """Integers become JAX's default float type."""
    array = as_array(value, name)
    return array.astype(float) if array.dtype.kind in "biu" else array


def _as_constant(value: Any, name: str) -> Any:
    """In a form that `jit` can hash."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} must be a constant, got a traced value: compute it in Python, or make it static in jit"
        )
    if isinstance(value, list | tuple):
        return tuple(_as_constant(each, name) for each in value)
    if isinstance(value, str):
        return value.lower()
    if isinstance(value, np.generic):
        return value.item()  # `jit` compares constants, and NumPy's scalars compare with a tuple element by element
    return _as_constant(value.tolist(), name) if isinstance(value, np.ndarray | jax.Array) else value


def _differentiable(
    kernel: Function,
    gradient: Gradient,
    saving: Function | None,
    arrays: Arrays,
    options: Options,
    rows: tuple[str, ...],
) -> Any:
    names = list(arrays)

    @jax.custom_vjp
    def call(*values: Any) -> Any:
        return launch(kernel, dict(zip(names, values, strict=True)), options, rows)

    def forward(*primals: Any) -> Any:
        given = dict(zip(names, jax.custom_derivatives.custom_vjp_primal_tree_values(primals), strict=True))
        # The keys of a dict stay constants, where a flag among the saved values would be traced.
        wanted = {name: None for name, primal in zip(names, primals, strict=True) if _is_wanted(primal)}
        result, saved = (saving and saving(given, options, wanted)) or (launch(kernel, given, options, rows), None)
        return result, (given, result, wanted, saved)

    def backward(residuals: Any, upstream: Any) -> Any:
        given, result, wanted, saved = residuals
        zero = jax.custom_derivatives.SymbolicZero
        upstream = jax.tree.map(lambda each: None if isinstance(each, zero) else each, upstream)
        if not jax.tree.leaves(upstream):
            return (None,) * len(names)
        found = gradient(Call(given, options, rows, result, frozenset(wanted), saved), upstream)
        return tuple(
            OPS.summed_to(found[name], given[name].shape).astype(given[name].dtype) if name in wanted else None
            for name in names
        )

    call.defvjp(forward, backward, symbolic_zeros=True)
    return call(*arrays.values())


def _is_wanted(primal: Any) -> bool:
    return not isinstance(primal, Unsigned64) and primal.perturbed and jnp.issubdtype(primal.value.dtype, jnp.floating)


def _signature_of(kernel: Function) -> inspect.Signature:
    parameters = inspect.signature(kernel).parameters.values()
    return inspect.Signature([each for each in parameters if each.name not in ("out", "backend", "_statistics")])


def define(
    op: str,
    gradient: Gradient | None = None,
    *,
    numbers: str = "",
    readers: dict[str, Callable[[Any, Any], Any]] | None = None,
    saving: Function | None = None,
) -> Function:
    """A function with the signature of the op's in pkc, but for `out` and `backend`.

    `gradient` is for an op whose record has none. `numbers` names the arguments that may be a number or an array.
    Those that are neither these nor the record's arrays are constants. A reader converts an argument, given the data.
    Under a gradient, `saving` may give the result and a value to save, from the arrays, options and wanted names.
    """
    record, kernel = RECORDS[op], getattr(pkc, op)
    signature = _signature_of(kernel)
    number_names = numbers.split()
    data_name, *array_names = [name for name in record.arrays if name not in number_names]
    if gradient is None and record.gradient is not None:
        gradient = functools.partial(recorded_gradient, record)

    def traced(given: Arrays, constants: tuple[Any, ...]) -> Any:
        options = {name: value for name, value, _ in constants}
        run = (
            functools.partial(_differentiable, kernel, gradient, saving)
            if gradient
            else functools.partial(launch, kernel)
        )
        return on_any_mesh(
            lambda whole: run(whole, options, lined_up(record.rows, whole, options)), given, given[data_name]
        )

    traced.__name__ = kernel.__name__
    compiled = jax.jit(traced, static_argnums=1)

    def function(*positional: Any, **named: Any) -> Any:
        bound = signature.bind(*positional, **named)
        bound.apply_defaults()
        given = {data_name: as_floats(bound.arguments.pop(data_name), data_name)}
        constants = []
        for name, value in bound.arguments.items():
            if readers and name in readers:
                value = readers[name](value, given[data_name])
            is_number = isinstance(value, int | float | np.number)
            if value is not None and (name in array_names or (name in number_names and not is_number)):
                given[name] = as_array(value, name)
            else:
                constants.append((name, _as_constant(value, name), type(value)))  # 1, 1.0 and True hash alike
        return compiled(given, tuple(constants))

    function.__name__ = function.__qualname__ = kernel.__name__
    function.__module__ = "pkc.jax"
    function.__doc__ = f"As pkc.{kernel.__name__}, for JAX's transformations."
    vars(function)["__signature__"] = signature
    return function
