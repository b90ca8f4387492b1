"""JAX, with jit."""

from typing import Any

import jax
import jax.numpy as jnp

import pkc.jax
from pkc.bench.workloads import Cell, Contender


def pick(x: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.take_along_axis(x, labels[..., None], -1)[..., 0]


def jit(cell: Cell, arrays: dict[str, Any]) -> Contender:
    return _jitted(cell, arrays, cell.formula("jax"))


def through_pkc(cell: Cell, arrays: dict[str, Any]) -> Contender:
    """pkc's own side."""
    return _jitted(cell, arrays, cell.workload.forward.format("").replace("_with_grad", "").replace("pkc.", "pkc.jax."))


def _jitted(cell: Cell, arrays: dict[str, Any], formula: str) -> Contender:
    workload = cell.workload
    with_grad = cell.op.endswith("_with_grad")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", cell.type == "float64")
    # An aligned array is taken with no copy.
    names: dict[str, Any] = {name: jax.device_put(array) for name, array in arrays.items() if name != "out"}
    names |= cell.constants() | {
        "pkc": pkc,
        "jax": jax,
        "jnp": jnp,
        "nn": jax.nn,
        "pick": pick,
        "key": jax.random.key(7),
    }
    parameters = ", ".join(workload.inputs.split() + ["key"] * workload.random)
    body = f"jax.value_and_grad(lambda x: {formula})(x)" if with_grad else formula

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
    several = isinstance(eval(f"function({parameters})", names), tuple)
    return Contender(
        f"jax.block_until_ready(function({parameters}))" if several else f"function({parameters}).block_until_ready()",
        names,
        body,
    )
