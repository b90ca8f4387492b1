"""pkc for JAX: each forward op under its own name, for jit, grad and vmap."""

from pkc.jax import elementary as _elementary
from pkc.jax.elementary import *  # noqa: F403
from pkc.jax.elementwise import (
    bias_add,
    bias_dropout_add,
    bias_silu,
    dropout,
    dropout_eval,
    dropout_train,
    gelu,
    gelu_mul,
    sigmoid,
    silu,
    silu_mul,
    softcap,
)
from pkc.jax.elementwise import pow as pow
from pkc.jax.layers import (
    adamw,
    attention,
    embedding_backward,
    gated_delta_rule,
    layer_norm,
    linear,
    matmul,
    mean,
    norm,
    rms_norm,
    selective_scan,
)
from pkc.jax.layers import sum as sum
from pkc.jax.rows import (
    cross_entropy,
    cross_entropy_with_grad,
    entropy,
    kl_div,
    log_softmax,
    logsumexp,
    sample,
    softmax,
    token_logprobs,
)

# Without `sum` and `pow`, which `import *` must leave to Python.
__all__ = [
    "adamw",
    "attention",
    "bias_add",
    "bias_dropout_add",
    "bias_silu",
    "cross_entropy",
    "cross_entropy_with_grad",
    "dropout",
    "dropout_eval",
    "dropout_train",
    "embedding_backward",
    "entropy",
    "gated_delta_rule",
    "gelu",
    "gelu_mul",
    "kl_div",
    "layer_norm",
    "linear",
    "log_softmax",
    "logsumexp",
    "matmul",
    "mean",
    "norm",
    "rms_norm",
    "sample",
    "selective_scan",
    "sigmoid",
    "silu",
    "silu_mul",
    "softcap",
    "softmax",
    "token_logprobs",
]
__all__ += _elementary.__all__
