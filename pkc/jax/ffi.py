"""Runs a function of pkc's kernels as one of XLA's custom calls.

While JAX traces, the function runs on arrays that have only a type and a shape. That checks its arguments, and records
its kernels in a program. The program is an attribute of the call, so no Python runs afterwards.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pkc import _kernels
from pkc.jax.meshes import on_any_mesh

Function = Callable[..., Any]
Arrays = dict[str, Any]  # by the name of the argument

# A program is in one release's words, so another release must not find it in a cache or an export.
_TARGET = f"pkc_{_kernels.__version__}"
for _platform, _handler in _kernels._xla_handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unsigned64:
    """Integers as a last axis of two uint32, the low one first. JAX has no wider ones by default."""

    halves: Any

    @property
    def ndim(self) -> int:
        return int(self.halves.ndim) - 1


def _buffer_for(program: Any, name: str, array: Any) -> Any:
    if not all(isinstance(length, int) for length in getattr(array, "halves", array).shape):
        raise ValueError(f"{name} must have a known shape, since pkc.jax plans its kernels as JAX traces")
    if isinstance(array, Unsigned64):
        return program.buffer("uint64", array.halves.shape[:-1], name)
    return program.buffer(array.dtype.name, array.shape, name)


def _allocated(layout: tuple[str, tuple[int, ...]], is_result: bool) -> Any:
    element, shape = layout
    if not is_result:
        return jax.ShapeDtypeStruct((math.prod(shape), jnp.dtype(element).itemsize), np.uint8)
    if element == "int64":
        return jax.ShapeDtypeStruct((*shape, 2), np.int32)
    if jax.dtypes.canonicalize_dtype(element) != element:
        raise TypeError(f"dtype {element} needs jax_enable_x64")
    return jax.ShapeDtypeStruct(shape, element)


def _custom_call(function: Function, arrays: Arrays) -> Any:
    program = _kernels._Program(for_gpu=jax.default_backend() == "gpu" and "cuda" in _kernels.backends())
    returned = function(**{name: _buffer_for(program, name, array) for name, array in arrays.items()})
    buffers, structure = jax.tree.flatten(returned)
    wanted = [buffer.number for buffer in buffers]
    # XLA allocates each new buffer as a result. An argument that was updated in place comes after those.
    updated = [number for number in wanted if number < len(arrays)]
    numbers = [*range(len(arrays), len(program.layouts)), *updated]
    results = jax.ffi.ffi_call(
        _TARGET,
        [_allocated(program.layouts[number], number in wanted) for number in numbers],
        input_output_aliases={number: numbers.index(number) for number in updated},
    )(*[getattr(array, "halves", array) for array in arrays.values()], program=program.code())

    def result(number: int) -> Any:
        array = results[numbers.index(number)]
        return array[..., 0].astype(int) if program.layouts[number][0] == "int64" else array

    return structure.unflatten(map(result, wanted))


def _shifted(axis: Any, ndim: int) -> Any:
    """The same axes, behind a new first one."""
    if axis is None:
        return tuple(range(1, ndim + 1))
    if isinstance(axis, tuple):
        return tuple(_shifted(each, ndim) for each in axis)
    return axis + 1 if axis >= 0 else axis


def launch(function: Function, arrays: Arrays, options: dict[str, Any], rows: tuple[str, ...] = ()) -> Any:
    """function(**arrays, **options), which `vmap` can batch and nothing can differentiate.

    `rows` names the arrays, with the data first, whose leading axes are those of every result. A batch of those is
    one call. Any other batch is a loop.
    """
    names = list(arrays)

    @jax.custom_batching.custom_vmap
    def call(*values: Any) -> Any:
        return _custom_call(functools.partial(function, **options), dict(zip(names, values, strict=True)))

    @call.def_vmap
    def batched(size: int, are_batched: list[Any], *values: Any) -> Any:
        given = dict(zip(names, values, strict=True))
        varying = {
            name: given[name] for name, flag in zip(names, are_batched, strict=True) if any(jax.tree.leaves(flag))
        }
        if varying.keys() <= set(rows) and given[rows[0]].ndim > (rows[0] in varying):
            spread = {
                name: jax.tree.map(lambda each: jnp.broadcast_to(each, (size, *each.shape)), given[name])
                for name in given.keys() & rows - varying.keys()
            }
            given |= spread
            moved = {"axis": _shifted(options["axis"], given[rows[0]].ndim - 1)} if "axis" in options else {}
            results = launch(function, given, options | moved, rows)
        else:
            loop = functools.partial(jax.lax.map, lambda sample: launch(function, given | sample, options, rows))
            results = on_any_mesh(loop, varying)  # the batch's own axis may be sharded too
        return results, jax.tree.map(lambda _: True, results)

    guarded = jax.custom_jvp(call)

    @guarded.defjvp
    def refuse(*_: Any) -> Any:
        raise NotImplementedError("pkc.jax has no second derivatives, and none of adamw or embedding_backward")

    return on_any_mesh(lambda values: guarded(*values), list(arrays.values()))
