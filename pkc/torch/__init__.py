"""pkc for PyTorch: `reproducible` and `patch` for whole models, differentiable functions, modules and losses."""

import torch as _torch  # noqa: F401 Under `pkc run` it opens the block, which needs the modules below whole.

from pkc.torch.block.context import reproducible
from pkc.torch.compile import backend as _backend  # noqa: F401 It adds to what the block changes.
from pkc.torch.compile.reports import CompileReport, explain
from pkc.torch.core.fallback import StockCodeWarning
from pkc.torch.core.open_blocks import NotReproducibleError, is_reproducible
from pkc.torch.distributed.allreduce import ordered_allreduce
from pkc.torch.distributed.vocab_parallel import vocab_parallel_cross_entropy
from pkc.torch.models.generation.sampler import Sampler
from pkc.torch.models.gguf.loading import load_gguf
from pkc.torch.ops import elementary as _elementary
from pkc.torch.ops.activations import (
    bias_add,
    bias_add_inplace,
    bias_silu,
    gelu,
    gelu_mul,
    sigmoid,
    silu,
    silu_mul,
    softcap,
)
from pkc.torch.ops.attention import scaled_dot_product_attention
from pkc.torch.ops.dropout import bias_dropout_add, dropout, dropout_eval, dropout_train
from pkc.torch.ops.elementary import *  # noqa: F403
from pkc.torch.ops.embeddings import embedding, embedding_backward
from pkc.torch.ops.images.norms import batch_norm, group_norm
from pkc.torch.ops.images.windows import avg_pool, convolution, max_pool
from pkc.torch.ops.losses.causal_lm import causal_lm_loss
from pkc.torch.ops.losses.cross_entropy import cross_entropy, cross_entropy_with_grad
from pkc.torch.ops.losses.kl_div import kl_div
from pkc.torch.ops.losses.linear_logprobs import linear_token_logprobs
from pkc.torch.ops.losses.linear_loss import linear_cross_entropy
from pkc.torch.ops.losses.logprobs import entropy, token_logprobs
from pkc.torch.ops.modules import (
    GELU,
    CrossEntropyLoss,
    Dropout,
    LayerNorm,
    LogSoftmax,
    RMSNorm,
    Sigmoid,
    SiLU,
    Softmax,
)
from pkc.torch.ops.norms import layer_norm, rms_norm
from pkc.torch.ops.optimizers import AdamW, adamw
from pkc.torch.ops.power import pow as pow
from pkc.torch.ops.products import linear, matmul
from pkc.torch.ops.recurrences import gated_delta_rule, selective_scan
from pkc.torch.ops.sampling import sample
from pkc.torch.ops.softmax import log_softmax, logsumexp, softmax
from pkc.torch.ops.sums import mean, norm
from pkc.torch.ops.sums import sum as sum
from pkc.torch.patching.migrations import serve_old_names as _serve_old_names
from pkc.torch.patching.quantizing import dequantize, quantize
from pkc.torch.patching.swaps import PatchReport, patch, unpatch
from pkc.torch.public_names import publish as _publish

# Without `sum` and `pow`, which `import *` must leave to Python.
__all__ = [
    "GELU",
    "AdamW",
    "CompileReport",
    "CrossEntropyLoss",
    "Dropout",
    "LayerNorm",
    "LogSoftmax",
    "NotReproducibleError",
    "PatchReport",
    "RMSNorm",
    "Sampler",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "StockCodeWarning",
    "adamw",
    "avg_pool",
    "batch_norm",
    "bias_add",
    "bias_add_inplace",
    "bias_dropout_add",
    "bias_silu",
    "causal_lm_loss",
    "convolution",
    "cross_entropy",
    "cross_entropy_with_grad",
    "dequantize",
    "dropout",
    "dropout_eval",
    "dropout_train",
    "embedding",
    "embedding_backward",
    "entropy",
    "explain",
    "gated_delta_rule",
    "gelu",
    "gelu_mul",
    "group_norm",
    "is_reproducible",
    "kl_div",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "linear_token_logprobs",
    "load_gguf",
    "log_softmax",
    "logsumexp",
    "matmul",
    "max_pool",
    "mean",
    "norm",
    "ordered_allreduce",
    "patch",
    "quantize",
    "reproducible",
    "rms_norm",
    "sample",
    "scaled_dot_product_attention",
    "selective_scan",
    "sigmoid",
    "silu",
    "silu_mul",
    "softcap",
    "softmax",
    "token_logprobs",
    "unpatch",
    "vocab_parallel_cross_entropy",
]
__all__ += _elementary.__all__

_public = {name: globals()[name] for name in (*__all__, "pow", "sum")}
_publish(_public)
_serve_old_names(_public)
