"""The gradients that have no kernel, since few need them. JAX's own arithmetic makes them, from each op's formula."""

import inspect
import math
from typing import Any

import jax
import jax.numpy as jnp

from pkc.jax.ffi import Arrays, Function
from pkc.jax.registry import Call


def gradients_from(formula: Function, call: Call, upstream: Any) -> Arrays:
    """Those that are wanted, but for the logits'."""
    wanted = {name: call[name] for name in call.wanted - {"logits"}}
    if not wanted:
        return {}
    arguments = {name: call[name] for name in inspect.signature(formula).parameters}
    arguments["logits"] = call["logits"].astype(jnp.promote_types(call["logits"].dtype, jnp.float32))
    result, pull_back = jax.vjp(lambda varied: formula(**(arguments | varied)), wanted)
    return dict(pull_back(jax.tree.map(lambda dy, y: dy.astype(y.dtype), upstream, result))[0])


def _capped(x: Any, cap: float | None) -> Any:
    return x if cap is None else jnp.where(x == -jnp.inf, x, cap * jnp.tanh(x / cap))


def _unless_masked(log_p: Any) -> Any:
    """So that a weight of 0 adds nothing, to the result or to a gradient."""
    return jnp.where(log_p == -jnp.inf, 0, log_p)


def cross_entropy(
    logits: Any,
    targets: Any,
    axis: Any,
    reduction: str,
    ignore_index: int,
    weight: Any,
    label_smoothing: float,
    z_loss: float,
    softcap: float | None,
    denominator: Any,
) -> Any:
    named = range(logits.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = sorted(each % logits.ndim for each in named)
    rows = [length for each, length in enumerate(logits.shape) if each not in axes]

    def with_classes_last(array: Any) -> Any:
        return jnp.moveaxis(array, axes, range(-len(axes), 0)).reshape(*rows, math.prod(logits.shape[i] for i in axes))

    x = _capped(with_classes_last(logits), softcap)
    is_soft = jnp.issubdtype(targets.dtype, jnp.floating)
    counts = jnp.ones(rows, bool) if is_soft else targets.astype(int) != ignore_index
    shares = with_classes_last(targets) if is_soft else jax.nn.one_hot(targets, x.shape[-1], dtype=x.dtype)
    weights = 1 if weight is None else weight
    x = jnp.where(counts[..., None], x, 0)
    mass = (shares * (1 - label_smoothing) + label_smoothing / x.shape[-1]) * weights
    losses = (mass * -_unless_masked(jax.nn.log_softmax(x))).sum(-1) + z_loss * jax.nn.logsumexp(x, -1) ** 2
    losses = jnp.where(counts, losses, 0)
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    if denominator is None:
        denominator = counts.size if is_soft else (shares * weights * counts[..., None]).sum()
    return losses.sum() / jnp.where(denominator == 0, jnp.inf, denominator).reshape(())


def token_logprobs(logits: Any, index: Any, temperature: Any, softcap: float | None, ignore_index: int) -> Any:
    """With the entropy."""
    picks = (index if index.ndim == logits.ndim else index[..., None]).astype(int)
    # An ignored row may hold anything.
    is_unused = (picks == ignore_index).all(-1, keepdims=True) & ~jnp.isfinite(logits.max(-1, keepdims=True))
    x = _capped(jnp.where(is_unused, 0, logits), softcap)
    divisor = temperature.reshape(*x.shape[:-1], 1) if temperature.ndim else temperature
    log_p = jax.nn.log_softmax(jnp.where(x == -jnp.inf, x, _unless_masked(x) / divisor))
    logprobs = jnp.where(picks == ignore_index, 0, jnp.take_along_axis(log_p, picks, -1, mode="clip"))
    return logprobs.reshape(index.shape), -(jnp.exp(log_p) * _unless_masked(log_p)).sum(-1)


def kl_div(logits: Any, target_logits: Any, temperature: float) -> Any:
    log_q, log_p = (jax.nn.log_softmax(each.astype(logits.dtype) / temperature) for each in (logits, target_logits))
    return (jnp.exp(log_p) * jnp.where(log_p == -jnp.inf, 0, log_p - log_q)).sum(-1)
