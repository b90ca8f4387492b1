"""Softmax and its relatives, the losses, and sampling."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

import pkc
from pkc.jax import formulas
from pkc.jax.ffi import Arrays, launch
from pkc.jax.registry import Call, Options, as_array, define
from pkc.jax.seeds import integers, seeds

softmax = define("softmax")
log_softmax = define("log_softmax")
logsumexp = define("logsumexp")
entropy = define("entropy")


def _loss_gradient(call: Call, dloss: Any) -> Arrays:
    others = formulas.gradients_from(formulas.cross_entropy, call, dloss)
    backward = functools.partial(call.backward, pkc.cross_entropy_backward, dloss=dloss)
    if call.saved is None:
        return others | {"logits": backward()}
    # XLA drops the other branch where dloss is a constant. Scaling the saved gradient would round twice.
    return others | {"logits": jax.lax.cond(dloss == 1, lambda out: out, lambda out: backward(out=out), call.saved)}


def _with_gradient(arrays: Arrays, options: Options, wanted: Any) -> Any:
    """A reduced loss is usually what is differentiated, so one trip through the logits can give both."""
    is_likely = options["reduction"] != "none" and "logits" in wanted
    return launch(pkc.cross_entropy_with_grad, arrays, options) if is_likely else None


def _first_gradient(call: Call, upstream: Any) -> Arrays:
    if upstream[1] is not None:
        raise NotImplementedError("pkc.jax has no second derivatives: pass the gradient through jax.lax.stop_gradient")
    return _loss_gradient(call, upstream[0])


cross_entropy = define("cross_entropy", _loss_gradient, numbers="denominator", saving=_with_gradient)
cross_entropy_with_grad = define("cross_entropy_with_grad", _first_gradient, numbers="denominator")


def _logprobs_gradient(call: Call, upstream: Any) -> Arrays:
    logits = call["logits"]
    wide = jnp.promote_types(logits.dtype, jnp.float32)
    dlogprobs, dentropy = upstream if call["return_entropy"] else (upstream, None)
    dlogprobs = jnp.zeros(call["index"].shape, wide) if dlogprobs is None else dlogprobs
    dentropy = jnp.zeros(logits.shape[:-1], wide) if dentropy is None else dentropy
    others = formulas.gradients_from(formulas.token_logprobs, call, (dlogprobs, dentropy))
    if "temperature" in others:
        others["temperature"] = others["temperature"].reshape(call["temperature"].shape)
    return others | {"logits": call.backward(pkc.token_logprobs_backward, dlogprobs=dlogprobs, dentropy=dentropy)}


def _read_temperature(temperature: Any, logits: Any) -> Any:
    """One value with no axes, or one for each row, since `vmap` would take an axis of length 1 for the rows'."""
    if isinstance(temperature, int | float):
        return temperature
    array = as_array(temperature, "temperature")
    if array.size == 1:
        return array.reshape(())
    rows = logits.shape[:-1]
    if array.ndim == logits.ndim:
        rows = (*rows, 1)
    if array.ndim != len(rows):
        return array  # for the kernel to refuse
    spread = [length if own == 1 else own for own, length in zip(array.shape, rows, strict=True)]
    return jnp.broadcast_to(array, spread)


token_logprobs = define(
    "token_logprobs", _logprobs_gradient, numbers="temperature", readers={"temperature": _read_temperature}
)


def _divergence_gradient(call: Call, dloss: Any) -> Arrays:
    others = formulas.gradients_from(formulas.kl_div, call, dloss)
    return others | {"logits": call.backward(pkc.kl_div_backward, dloss=dloss)}


kl_div = define("kl_div", _divergence_gradient)
sample = define(
    "sample",
    lambda call, dy: {},  # a token has no cotangent
    numbers="offset",
    readers={
        "seed": lambda seed, logits: seeds(seed, logits.shape[:-1]),
        "offset": lambda offset, logits: integers(offset, "offset"),
    },
)
