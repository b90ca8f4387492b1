"""Activations, the elementary functions, the bias and dropout."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

import pkc
from pkc.jax.arithmetic import over, times
from pkc.jax.ffi import Arrays, Function, launch
from pkc.jax.registry import Call, as_floats, define, lined_up
from pkc.jax.seeds import seeds


def _with_backward(name: str, arrays: str = "x") -> Function:
    def gradient(call: Call, dy: Any) -> Arrays:
        found = call.backward(getattr(pkc, f"{name}_backward"), dy=dy)
        return dict(zip(arrays.split(), found if isinstance(found, tuple) else [found], strict=True))

    return define(getattr(pkc, name), arrays, gradient, rows=lined_up(arrays))


sigmoid = _with_backward("sigmoid")
silu = _with_backward("silu")
gelu = _with_backward("gelu")
softcap = _with_backward("softcap")
silu_mul = _with_backward("silu_mul", "gate up")
gelu_mul = _with_backward("gelu_mul", "gate up")


def _unary(kernel: Function, gradient: Callable[[Any, Any, Any], Any]) -> Function:
    """`gradient` takes dy, x and the result. Its steps are those of pkc.torch."""
    return define(kernel, "x", lambda call, dy: {"x": gradient(dy, call["x"], call.result)}, rows=lined_up("x"))


def _tanh_gradient(dy: Any, x: Any, y: Any) -> Any:
    return times(launch(pkc.sigmoid_backward, {"x": times(x, 2), "dy": dy}, {}, ("x", "dy")), 4)


exp = _unary(pkc.exp, lambda dy, x, y: times(dy, y))
log: Function = _unary(pkc.log, lambda dy, x, y: over(dy, x))
tanh = _unary(pkc.tanh, _tanh_gradient)
sin: Function = _unary(pkc.sin, lambda dy, x, y: times(dy, cos(x)))
cos: Function = _unary(pkc.cos, lambda dy, x, y: times(dy, -1, sin(x)))
sqrt = _unary(pkc.sqrt, lambda dy, x, y: over(dy, times(y, 2)))
rsqrt = _unary(pkc.rsqrt, lambda dy, x, y: times(dy, -0.5, y, y, y))


def _pow_gradient(call: Call, dy: Any) -> Arrays:
    """x^0 has no slope in x, and 0^y none in y where y is 0 or more."""
    x, y = call["x"], call["y"]
    base = jnp.where((x == 0) & (y >= 0), 1, x)
    return {
        "x": times(dy, times(_pow(x, jnp.where(y == 0, 0, y - 1)), y)),
        "y": times(dy, times(_pow(base, y), log(base))),
    }


_pow: Function = define(pkc.pow, "x y", _pow_gradient, rows=lined_up("x y"))


def pow(x: Any, y: Any) -> Any:
    """As pkc.pow, with JAX's broadcasting and its type for the result."""
    x, y = (each if type(each) in (int, float) else as_floats(each, name) for each, name in ((x, "x"), (y, "y")))
    dtype = jnp.result_type(x, y, float)
    x, y = (jnp.asarray(each, jnp.promote_types(dtype, jnp.float32)) for each in (x, y))
    return _pow(jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, y.shape)), y).astype(dtype)


def column_sums(dy: Any) -> Any:
    return launch(pkc.bias_add_backward, {"dy": dy}, {})


def _bias_gradient(call: Call, dx: Any, sums: Any) -> Any:
    """A bias that broadcasts in another way than along the last axis is summed as any array is."""
    return sums if call["bias"].shape == dx.shape[-1:] else dx


def _bias_add_gradient(call: Call, dy: Any) -> Arrays:
    return {"x": dy, "bias": _bias_gradient(call, dy, column_sums(dy))}


def _bias_silu_gradient(call: Call, dy: Any) -> Arrays:
    dx, sums = call.backward(pkc.bias_silu_backward, dy=dy, sums_rows=True)
    return {"x": dx, "bias": _bias_gradient(call, dx, sums)}


bias_add = define(pkc.bias_add, "x bias", _bias_add_gradient, rows=lined_up("x"))
bias_silu = define(pkc.bias_silu, "x bias", _bias_silu_gradient, rows=lined_up("x"))


def _masked_gradient(call: Call, dy: Any) -> Arrays:
    return {"x": dropout_train(dy, call["mask"], call["p"]), "mask": dropout_train(dy, call["x"], call["p"])}


def _dropout_gradient(call: Call, upstream: Any) -> Arrays:
    return {"x": call.backward(pkc.dropout_backward, dy=upstream[0] if call["return_mask"] else upstream)}


def _fusion_gradient(call: Call, dy: Any) -> Arrays:
    dx, sums = call.backward(pkc.bias_dropout_add_backward, dy=dy)
    return {"x": dx, "bias": _bias_gradient(call, dx, sums), "residual": dy}


_SEEDED = {"seed": lambda seed, x: seeds(seed)}
dropout_train: Function = define(pkc.dropout_train, "x mask", _masked_gradient, rows=lined_up("x mask"))
dropout_eval = define(pkc.dropout_eval, "x", lambda call, dy: {"x": dy}, rows=lined_up("x"))
dropout = define(pkc.dropout, "x seed", _dropout_gradient, readers=_SEEDED)
bias_dropout_add = define(pkc.bias_dropout_add, "x bias residual seed", _fusion_gradient, readers=_SEEDED)
