"""Seeds as arrays, so that they may be traced and a new one compiles nothing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pkc.jax.ffi import Unsigned64


def _unsigned(value: Any, name: str) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must hold integers or JAX's keys, got {type(value).__name__}")
    if not 0 <= int(value) < 2**64:
        raise ValueError(f"{name} must be in [0, 2**64), got {value}")
    return int(value)


def integers(value: Any, name: str) -> Unsigned64:
    """An array's negative ones count modulo 2^64."""
    if not isinstance(value, jax.Array | np.ndarray):
        items = np.array(value, object)
        value = np.array([_unsigned(item, name) for item in items.flat], np.uint64).reshape(items.shape)
    if not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integers or JAX's keys, got {value.dtype}")
    if isinstance(value, np.ndarray):
        return Unsigned64(value.astype(np.uint64)[..., None].copy().view(np.uint32))
    high = value >> 32 if value.dtype.itemsize == 8 else -(value < 0).astype(np.int32)
    return Unsigned64(jnp.stack([value.astype(np.uint32), high.astype(np.uint32)], -1))


def _of_keys(keys: Any) -> Unsigned64:
    """`jax.random.key(n)` is the seed n. A longer kind of key gives its last two words."""
    return Unsigned64(jax.random.key_data(keys)[..., :-3:-1])


def seeds(seed: Any, rows: tuple[int, ...] = ()) -> Unsigned64:
    """One seed, or one for each of these rows."""
    dtype = getattr(seed, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return _of_keys(seed)
    if dtype != np.uint32 or seed.shape not in ((2,), (*rows, 2)):
        return integers(seed, "seed")
    if seed.shape == rows:
        raise TypeError("seed could be one raw key or two seeds: pass jax.random.wrap_key_data(key), or int32 seeds")
    return Unsigned64(jnp.asarray(seed)[..., ::-1])
