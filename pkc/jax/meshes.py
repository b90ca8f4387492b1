"""Arrays on several devices. A custom call knows nothing of them, so its types have to be set by hand."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def _varying_alike(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Inside `shard_map`, the arguments and results all vary along each axis of the mesh that any argument does.

    JAX's own ops see to that for their operands, and sum the gradient of one that the devices share.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return function(arrays)
    true = functools.reduce(jnp.logical_and, [jnp.ones_like(each, bool, ()) for each in jax.tree.leaves(arrays)])

    def varying(array: Any) -> Any:
        return jnp.where(true, array, jnp.zeros((), array.dtype))

    return jax.tree.map(varying, function(jax.tree.map(varying, arrays)))


def _gathered(array: Any) -> Any:
    """For a mesh whose axes are part of each array's type. XLA does this by itself for any other."""
    sharding = jax.typeof(array).sharding
    return (
        jax.sharding.reshard(array, sharding.update(spec=jax.sharding.PartitionSpec())) if any(sharding.spec) else array
    )


def on_any_mesh(function: Callable[[Any], Any], arrays: Any, data: Any = None) -> Any:
    """function(arrays), on whole arrays. A result of the data's shape is then sharded as that is."""
    results = _varying_alike(function, jax.tree.map(_gathered, arrays))
    if data is None or not any(jax.typeof(data).sharding.spec):
        return results
    sharding = jax.typeof(data).sharding
    return jax.tree.map(
        lambda each: jax.sharding.reshard(each, sharding) if each.shape == data.shape else each, results
    )
