"""JAX, with jit."""

from typing import Any

import jax
import jax.numpy as jnp

from pkc.bench.workloads import Cell, Contender, NotOffered

_PICK = "jnp.take_along_axis({}, {}[..., None], -1)[..., 0]"
_LOG_P = f"({_PICK.format('x', 'labels')} - nn.logsumexp(x, -1))"
_DROP = "jnp.where(jax.random.bernoulli(key, 1 - P, x.shape), {} * SCALE, 0)"
_SLICED = _PICK.format("y", "labels.reshape(2, -1)[:, 1:]")
_SMOOTHED = f"0.9 * {_PICK.format('x', 'labels')} + 0.1 * x.mean(-1)"
FORMULAS = {
    "sigmoid": "nn.sigmoid(x)",
    "silu": "nn.silu(x)",
    "bias_add": "x + bias",
    "dropout_train": "x * mask * SCALE",
    "dropout_train_bool": "jnp.where(keep, x * SCALE, 0)",
    "dropout": _DROP.format("x"),
    "log_softmax": "nn.log_softmax(x)",
    "log_softmax_axis0": "nn.log_softmax(x, 0)",
    "cross_entropy": f"-{_LOG_P}.mean()",
    "cross_entropy_soft": "-(soft * nn.log_softmax(x)).sum(-1).mean()",
    "cross_entropy_sliced": f"(nn.logsumexp(y := x.reshape(2, -1, width)[:, :-1], -1) - {_SLICED}).mean()",
    "cross_entropy_smoothed": f"((z := nn.logsumexp(x, -1)) - ({_SMOOTHED}) + 1e-4 * z * z).mean()",
    "softmax": "nn.softmax(x)",
    "logsumexp": "nn.logsumexp(x, -1)",
    "token_logprobs": _LOG_P,
    "token_logprobs_entropy": f"({_LOG_P}, -(nn.softmax(x) * nn.log_softmax(x)).sum(-1))",
    "silu_mul": "nn.silu(x) * other",
    "bias_silu": "nn.silu(x + bias)",
    "bias_dropout_add": "other + " + _DROP.format("(x + bias)"),
}


def jit(cell: Cell, arrays: dict[str, Any]) -> Contender:
    workload, op = cell.workload, cell.op.removesuffix("_with_grad")
    if op not in FORMULAS:
        raise NotOffered
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", cell.type == "float64")
    # An aligned array is taken with no copy.
    names: dict[str, Any] = {name: jax.device_put(array) for name, array in arrays.items() if name != "out"}
    names |= cell.constants() | {"jax": jax, "jnp": jnp, "nn": jax.nn, "key": jax.random.key(7)}
    parameters = ", ".join(workload.inputs.split() + ["key"] * workload.random)
    body = f"jax.value_and_grad(lambda x: {FORMULAS[op]})(x)" if op != cell.op else FORMULAS[op]

    if cell.differentiates:
        leaves = ", ".join(workload.gradients.split())
        names["forward"] = jax.jit(eval(f"lambda {parameters}: jax.vjp(lambda {leaves}: {body}, {leaves})", names))
        names["backward"] = jax.jit(lambda saved, dy: saved(dy))
        return Contender(f"jax.block_until_ready(((y := forward({parameters}))[0], backward(y[1], dy)))", names, body)
    # A donated buffer is how JAX reuses an output. It costs more than it saves on small arrays.
    if cell.reuses_output and not workload.reduces and cell.elements > 2**20:
        function = jax.jit(eval(f"lambda out, {parameters}: {body}", names), donate_argnums=0, keep_unused=True)
        last = [jnp.zeros_like(names["x"])]

        def reusing(*arguments: Any) -> Any:
            result = jax.block_until_ready(function(last[0], *arguments))
            last[0] = jax.tree.leaves(result)[-1]
            return result

        return Contender(f"reusing({parameters})", names | {"reusing": reusing}, body)
    names["function"] = jax.jit(eval(f"lambda {parameters}: {body}", names))
    several = op != cell.op or op == "token_logprobs_entropy"
    return Contender(
        f"jax.block_until_ready(function({parameters}))" if several else f"function({parameters}).block_until_ready()",
        names,
        body,
    )
