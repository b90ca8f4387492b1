"""Sums, norms, products, attention, and the two ops of a training step."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

import pkc
from pkc import _kernels
from pkc.jax.arithmetic import over, times
from pkc.jax.elementwise import column_sums
from pkc.jax.ffi import Arrays, Function, launch
from pkc.jax.registry import Call, as_array, as_floats, define, lined_up


def _sum(kernel: Function, scaled: Callable[[Any, Any, Any], Any]) -> Function:
    """`scaled` gives the gradient from dy, x and the result, where those two have kept their axes."""

    def gradient(call: Call, dy: Any) -> Arrays:
        x, axis, y = call["x"], call["axis"], call.result
        if x.ndim and not call["keepdims"]:
            dy, y = (jnp.expand_dims(each, tuple(range(x.ndim)) if axis is None else axis) for each in (dy, y))
        return {"x": jnp.broadcast_to(scaled(dy, x, y), x.shape)}

    return define(kernel, "x", gradient, rows=lined_up("x"))


sum = _sum(pkc.sum, lambda dy, x, y: dy)
mean = _sum(pkc.mean, lambda dy, x, y: over(dy, float(x.size // max(y.size, 1))))
norm = _sum(pkc.norm, lambda dy, x, y: times(over(x.astype(y.dtype), jnp.where(y == 0, 1, y)), dy))


def _norm(name: str, arrays: str) -> Function:
    def gradient(call: Call, dy: Any) -> Arrays:
        found = call.backward(getattr(pkc, f"{name}_backward"), dy=dy, sums_rows=True)
        return dict(zip(arrays.split(), found, strict=True))

    return define(getattr(pkc, name), arrays, gradient, rows=lined_up("x"))


layer_norm = _norm("layer_norm", "x weight bias")
rms_norm = _norm("rms_norm", "x weight")


def _linear_gradient(call: Call, dy: Any) -> Arrays:
    if "weight" not in call.wanted:
        return {"x": matmul(dy, call["weight"]), "bias": column_sums(dy)}
    dx, dweight = call.backward(pkc.linear_backward, dy=dy, sums_rows=True)
    return {"x": dx, "weight": dweight, "bias": column_sums(dy)}


linear = define(pkc.linear, "x weight bias", _linear_gradient, rows=lined_up("x"))


def _summed_over_batch(left: Any, right: Any, shape: tuple[int, ...]) -> Any:
    """left @ right, summed over the axes that `shape` lacks or broadcasts. They become part of k, in C order."""
    whole = jnp.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    kept = (1,) * (len(whole) + 2 - len(shape)) + shape[:-2]
    summed = [axis for axis, length in enumerate(whole) if kept[axis] != length]
    if summed:
        others = [length for axis, length in enumerate(whole) if axis not in summed]
        depth = math.prod(whole[axis] for axis in summed) * left.shape[-1]
        left, right = (jnp.broadcast_to(each, whole + each.shape[-2:]) for each in (left, right))
        left = jnp.moveaxis(left, summed, range(-len(summed) - 1, -1)).reshape(*others, shape[-2], depth)
        right = jnp.moveaxis(right, summed, range(-len(summed) - 2, -2)).reshape(*others, depth, shape[-1])
    return matmul(left, right).reshape(shape)


def _matmul_gradient(call: Call, dy: Any) -> Arrays:
    a, b = call["a"], call["b"]
    return {"a": _summed_over_batch(dy, b.mT, a.shape), "b": _summed_over_batch(a.mT, dy, b.shape)}


_matmul = define(pkc.matmul, "a b", _matmul_gradient, rows=lined_up("a b"))


def matmul(a: Any, b: Any) -> Any:
    """As pkc.matmul, for JAX's transformations."""
    a, b = as_floats(a, "a"), as_array(b, "b")
    if a.ndim == 0 or b.ndim == 0:
        return _matmul(a, b)  # which refuses them
    right = b[:, None] if b.ndim == 1 else b
    y = _matmul(a[(None,) * max(right.ndim - a.ndim, 0)], right)
    y = y[..., 0, :] if a.ndim == 1 else y
    return y[..., 0] if b.ndim == 1 else y


def _attention_gradient(call: Call, dy: Any) -> Arrays:
    if "mask" not in call.wanted:
        return dict(zip("qkv", call.backward(pkc.attention_backward, dy=dy), strict=True))
    options = {"aligned": "last" if call["causal"] else "none", "scale": call["scale"], "with_dmask": True}
    found = launch(_kernels._attention_with_dropout_backward, call.arrays | {"dy": dy}, options | {"seed": 0, "p": 0})
    return dict(zip(("q", "k", "v", "mask"), found, strict=True))


attention = define(pkc.attention, "q k v mask", _attention_gradient)
embedding_backward = define(pkc.embedding_backward, "dy index")


def _read_step(step: Any, param: Any) -> Any:
    """As an array, so that each step does not compile again. The kernel refuses a number that is no step."""
    return jnp.asarray(step) if type(step) is int and 1 <= step < 2**31 else step


adamw = define(pkc.adamw, "param grad m v", numbers="step lr", readers={"step": _read_step})
adamw.__doc__ = "As pkc.adamw, but it returns a new param, m and v."
