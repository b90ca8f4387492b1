"""Softmax and its relatives, the losses, and sampling."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

import pkc
from pkc.jax import formulas
from pkc.jax.ffi import Arrays, Function, launch
from pkc.jax.registry import Call, Options, as_array, define, lined_up
from pkc.jax.seeds import integers, seeds


def _along_an_axis(name: str, data: str = "x") -> Function:
    backward = getattr(pkc, f"{name}_backward")
    return define(
        getattr(pkc, name), data, lambda call, dy: {data: call.backward(backward, dy=dy)}, rows=lined_up(data)
    )


softmax = _along_an_axis("softmax")
log_softmax = _along_an_axis("log_softmax")
logsumexp = _along_an_axis("logsumexp")
entropy = _along_an_axis("entropy", "logits")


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


def _unless_reduced(arrays: Arrays, options: Options) -> tuple[str, ...]:
    return ("logits", "targets") if options["reduction"] == "none" else ()


_LOSS: Any = {"arrays": "logits targets weight", "numbers": "denominator", "rows": _unless_reduced}
cross_entropy = define(pkc.cross_entropy, gradient=_loss_gradient, saving=_with_gradient, **_LOSS)
cross_entropy_with_grad = define(pkc.cross_entropy_with_grad, gradient=_first_gradient, **_LOSS)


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
    pkc.token_logprobs,
    "logits index",
    _logprobs_gradient,
    rows=lined_up("logits index temperature", lacking=1),
    numbers="temperature",
    readers={"temperature": _read_temperature},
)


def _divergence_gradient(call: Call, dloss: Any) -> Arrays:
    others = formulas.gradients_from(formulas.kl_div, call, dloss)
    return others | {"logits": call.backward(pkc.kl_div_backward, dloss=dloss)}


kl_div = define(pkc.kl_div, "logits target_logits", _divergence_gradient, rows=lined_up("logits target_logits"))


def _with_own_seeds(arrays: Arrays, options: Options) -> tuple[str, ...]:
    """Rows that share a seed draw by their place."""
    return ("logits", "seed") if arrays["seed"].ndim == arrays["logits"].ndim - 1 else ()


sample = define(
    pkc.sample,
    "logits seed offset",
    lambda call, dy: {},  # a token has no cotangent
    rows=_with_own_seeds,
    readers={
        "seed": lambda seed, logits: seeds(seed, logits.shape[:-1]),
        "offset": lambda offset, logits: integers(offset, "offset"),
    },
)
