"""Sums, norms, products, attention, recurrences, windows, and the two ops of a training step."""

import dataclasses
from typing import Any

import jax.numpy as jnp

import pkc
from pkc import _kernels
from pkc.jax.arithmetic import OPS
from pkc.jax.ffi import Arrays, Function, launch
from pkc.jax.registry import Call, as_array, as_floats, define, recorded_gradient
from pkc.records import RECORDS
from pkc.records.rows import listed_axes


def _sum(name: str) -> Function:
    def gradient(call: Call, dy: Any) -> Arrays:
        """The record's is for a call that keeps its axes."""
        x, y = call["x"], call.result
        axes = tuple(listed_axes(x, call["axis"])) if x.ndim else ()
        if not call["keepdims"]:
            dy, y = (jnp.expand_dims(each, axes) for each in (dy, y))
        return recorded_gradient(RECORDS[name], dataclasses.replace(call, options={"axes": axes}, result=y), dy)

    return define(name, gradient)


def _linear_gradient(call: Call, dy: Any) -> Arrays:
    """One kernel gives both products, since XLA would copy a transposed factor."""
    if "weight" not in call.wanted:
        return {"x": matmul(dy, call["weight"]), "bias": OPS.bias_add_backward(dy)}
    dx, dweight = call.backward(pkc.linear_backward, dy=dy, sums_rows=True)
    return {"x": dx, "weight": dweight, "bias": OPS.bias_add_backward(dy)}


sum = _sum("sum")
mean = _sum("mean")
norm = _sum("norm")
layer_norm = define("layer_norm")
rms_norm = define("rms_norm")
linear = define("linear", _linear_gradient)
_matmul = define("matmul")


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


attention = define("attention", _attention_gradient)
selective_scan = define("selective_scan")
gated_delta_rule = define("gated_delta_rule")
convolution = define("convolution")
max_pool = define("max_pool")
avg_pool = define("avg_pool")
batch_norm = define("batch_norm")
group_norm = define("group_norm")
embedding_backward = define("embedding_backward")


def _read_step(step: Any, param: Any) -> Any:
    """As an array, so that each step does not compile again. The kernel refuses a number that is no step."""
    return jnp.asarray(step) if type(step) is int and 1 <= step < 2**31 else step


adamw = define("adamw", numbers="step lr", readers={"step": _read_step})
adamw.__doc__ = "As pkc.adamw, but it returns a new param, m and v."
