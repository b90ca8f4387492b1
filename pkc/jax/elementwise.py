"""Activations, the power, the bias and dropout."""

from typing import Any

import jax.numpy as jnp

import pkc
from pkc.jax.ffi import Arrays, Function
from pkc.jax.registry import Call, as_floats, define
from pkc.jax.seeds import seeds

sigmoid = define("sigmoid")
silu = define("silu")
gelu = define("gelu")
softcap = define("softcap")
silu_mul = define("silu_mul")
gelu_mul = define("gelu_mul")
bias_add = define("bias_add")
bias_silu = define("bias_silu")
_pow = define("pow")


def pow(x: Any, y: Any) -> Any:
    """As pkc.pow, with JAX's broadcasting and its type for the result."""
    x, y = (each if type(each) in (int, float) else as_floats(each, name) for each, name in ((x, "x"), (y, "y")))
    dtype = jnp.result_type(x, y, float)
    x, y = (jnp.asarray(each, jnp.promote_types(dtype, jnp.float32)) for each in (x, y))
    return _pow(jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, y.shape)), y).astype(dtype)


def _masked_gradient(call: Call, dy: Any) -> Arrays:
    return {"x": dropout_train(dy, call["mask"], call["p"]), "mask": dropout_train(dy, call["x"], call["p"])}


def _dropout_gradient(call: Call, upstream: Any) -> Arrays:
    return {"x": call.backward(pkc.dropout_backward, dy=upstream[0] if call["return_mask"] else upstream)}


def _fusion_gradient(call: Call, dy: Any) -> Arrays:
    dx, sums = call.backward(pkc.bias_dropout_add_backward, dy=dy)
    return {"x": dx, "bias": sums if call["bias"].shape == dx.shape[-1:] else dx, "residual": dy}


_SEEDED = {"seed": lambda seed, x: seeds(seed)}
dropout_train: Function = define("dropout_train", _masked_gradient)
dropout_eval = define("dropout_eval")
dropout = define("dropout", _dropout_gradient, readers=_SEEDED)
bias_dropout_add = define("bias_dropout_add", _fusion_gradient, readers=_SEEDED)
