"""pkc for PyTorch: `reproducible` and `patch` for whole models, differentiable functions, modules and losses."""

import torch as _torch  # noqa: F401 Under `pkc run` it opens the block, which needs the modules below whole.

from pkc.torch.allreduce import ordered_allreduce
from pkc.torch.arguments import refuse_scripting as _refuse_scripting
from pkc.torch.attention import scaled_dot_product_attention
from pkc.torch.block import reproducible
from pkc.torch.distributed import vocab_parallel_cross_entropy
from pkc.torch.distributions import kl_div, sample
from pkc.torch.dropouts import bias_dropout_add, dropout, dropout_eval, dropout_train
from pkc.torch.elementwise import (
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
from pkc.torch.embeddings import embedding, embedding_backward
from pkc.torch.functions import cos, exp, log, rsqrt, sin, sqrt, tanh
from pkc.torch.functions import pow as pow
from pkc.torch.linear_logprobs import linear_token_logprobs
from pkc.torch.linear_loss import linear_cross_entropy
from pkc.torch.logprobs import entropy, token_logprobs
from pkc.torch.losses import causal_lm_loss, cross_entropy, cross_entropy_with_grad
from pkc.torch.modules import GELU, CrossEntropyLoss, Dropout, LayerNorm, LogSoftmax, RMSNorm, Sigmoid, SiLU, Softmax
from pkc.torch.norms import layer_norm, rms_norm
from pkc.torch.open_blocks import NotReproducibleError, is_reproducible
from pkc.torch.optimizers import AdamW, adamw
from pkc.torch.patching import PatchReport, patch, unpatch
from pkc.torch.products import linear, matmul
from pkc.torch.rows import log_softmax, logsumexp, softmax
from pkc.torch.sampler import Sampler
from pkc.torch.stock import StockCodeWarning
from pkc.torch.sums import mean, norm
from pkc.torch.sums import sum as sum

# Without `sum` and `pow`, which `import *` must leave to Python.
__all__ = [
    "GELU",
    "AdamW",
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
    "bias_add",
    "bias_add_inplace",
    "bias_dropout_add",
    "bias_silu",
    "causal_lm_loss",
    "cos",
    "cross_entropy",
    "cross_entropy_with_grad",
    "dropout",
    "dropout_eval",
    "dropout_train",
    "embedding",
    "embedding_backward",
    "entropy",
    "exp",
    "gelu",
    "gelu_mul",
    "is_reproducible",
    "kl_div",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "linear_token_logprobs",
    "log",
    "log_softmax",
    "logsumexp",
    "matmul",
    "mean",
    "norm",
    "ordered_allreduce",
    "patch",
    "reproducible",
    "rms_norm",
    "rsqrt",
    "sample",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "silu_mul",
    "sin",
    "softcap",
    "softmax",
    "sqrt",
    "tanh",
    "token_logprobs",
    "unpatch",
    "vocab_parallel_cross_entropy",
]

_refuse_scripting(globals())
