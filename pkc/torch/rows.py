"""Softmax and its relatives. Each saves only its input, and in eager mode a few numbers for each row."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc import _kernels
from pkc.torch.registry import (
    Function,
    Operator,
    define,
    differentiated,
    like,
    require_floats,
    require_tensor,
    row_shape,
    saving,
    statistic,
    statistic_type,
)


def _normalising(name: str) -> Function:
    kernel = getattr(pkc, name)
    recalling = getattr(_kernels, f"_{name}_recalling")
    inverse = define(
        f"{name}_backward(Tensor dy, Tensor x, int axis) -> Tensor",
        getattr(pkc, f"{name}_backward"),
        like(1),
        saving(2),
        differentiated(getattr(torch, name), tensors=1),
    )
    return define(
        f"{name}(Tensor x, int axis, ScalarType? dtype) -> Tensor",
        lambda x, axis, dtype: kernel(x, axis, dtype=dtype),
        lambda x, axis, dtype: torch.empty_like(x, dtype=dtype),
        saving(1),
        lambda ctx, dy: (inverse(dy, *ctx.saved_tensors, ctx.options[0]),),
        saving_kernel=getattr(_kernels, f"_{name}_saving"),
        eager_backward=lambda ctx, dy: (recalling(ctx.statistics, dy, *ctx.saved_tensors, ctx.options[0]), None, None),
    )


_softmax, _log_softmax = _normalising("softmax"), _normalising("log_softmax")
_logsumexp_backward = define(
    "logsumexp_backward(Tensor dy, Tensor x, int axis) -> Tensor",
    pkc.logsumexp_backward,
    like(1),
    saving(2),
    differentiated(torch.logsumexp, tensors=1),
)
_logsumexp = define(
    "logsumexp(Tensor x, int axis) -> Tensor",
    pkc.logsumexp,
    lambda x, axis: statistic(x, row_shape(x, axis)),
    saving(1),
    lambda ctx, dy: (_logsumexp_backward(dy, *ctx.saved_tensors, *ctx.options),),
    saving_kernel=_kernels._logsumexp_saving,
    eager_backward=lambda ctx, dy: (
        _kernels._logsumexp_recalling(ctx.statistics, dy, *ctx.saved_tensors, *ctx.options),
        None,
    ),
)

_PICKS = "Tensor logits, Tensor index, float temperature"
_logprobs_backward = define(
    f"token_logprobs_backward(Tensor dy, Tensor? dentropy, {_PICKS}) -> Tensor",
    lambda dy, dentropy, logits, index, t: pkc.token_logprobs_backward(
        dy, logits, index, temperature=t, dentropy=dentropy
    ),
    like(2),
)
_logprobs = define(
    f"token_logprobs({_PICKS}) -> Tensor",
    lambda logits, index, t: pkc.token_logprobs(logits, index, temperature=t),
    lambda logits, index, t: statistic(logits, index.shape),
    saving(2),
    lambda ctx, dy: (_logprobs_backward(dy, None, *ctx.saved_tensors, *ctx.options),),
)
_logprobs_and_entropy = define(
    f"token_logprobs_and_entropy({_PICKS}) -> (Tensor, Tensor)",
    lambda logits, index, t: pkc.token_logprobs(logits, index, temperature=t, return_entropy=True),
    lambda logits, index, t: (statistic(logits, index.shape), statistic(logits, logits.shape[:-1])),
    saving(2),
    lambda ctx, dy, dentropy: (_logprobs_backward(dy, dentropy, *ctx.saved_tensors, *ctx.options),),
)


def _normalise(op: Operator, input: Tensor, dim: int | None, stacklevel: int, dtype: torch.dtype | None) -> Tensor:
    require_tensor(input, "input")
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warnings.warn(f"No dim was given, so dim={dim} is used, as in PyTorch. Pass dim.", stacklevel=stacklevel)
    if dtype is None and input.is_cuda and torch.is_autocast_enabled("cuda") and input.dtype != torch.float64:
        dtype = torch.float32
    # PyTorch converts first. From 16 bits to float32 that changes no value, so it needs no copy.
    if dtype is not None and not (dtype == torch.float32 and input.dtype in (torch.bfloat16, torch.float16)):
        input, dtype = input.to(dtype), None
    require_floats(input, "input")
    if input.numel() == 0 and input.size(dim) == 0:
        return input.to(dtype or input.dtype, copy=True)
    return op(input, dim, dtype)


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    """As torch.nn.functional.softmax."""
    return _normalise(_softmax, input, dim, _stacklevel, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.log_softmax."""
    return _normalise(_log_softmax, input, dim, _stacklevel, dtype)


def logsumexp(x: Tensor, axis: int = -1, *, keepdims: bool = False) -> Tensor:
    """As pkc.logsumexp: float32 or wider."""
    require_floats(x, "x")
    result: Tensor = _logsumexp(x, axis)
    return result.unsqueeze(axis) if keepdims and x.ndim else result


def _tempered(logits: Tensor, temperature: Tensor) -> Tensor:
    """The logits that the kernels would make, in a form that autograd can follow back to the temperature."""
    if temperature.numel() != 1:
        raise ValueError(f"temperature must be a scalar, got shape {tuple(temperature.shape)}")
    x = logits.to(statistic_type(logits))
    divisor = temperature.reshape(()).to(x.device, x.dtype)
    if not torch.compiler.is_compiling() and not x.is_meta and not 0 < divisor < math.inf:
        raise ValueError(f"temperature must be positive and finite, got {divisor.item()}")
    # A masked logit's gradient is 0, and times its infinity that would be NaN.
    finite = x.isfinite()
    return torch.where(finite, torch.where(finite, x, 0) / divisor, x / divisor.detach())


def token_logprobs(
    logits: Tensor, index: Tensor, *, temperature: float | Tensor = 1.0, return_entropy: bool = False
) -> Any:
    """As pkc.token_logprobs. The entropy is differentiable too.

    So is a temperature that is a tensor. Its gradient takes several arrays of the logits' size.
    """
    require_floats(logits, "logits")
    require_tensor(index, "index")
    if isinstance(temperature, Tensor) and (
        (temperature.requires_grad and torch.is_grad_enabled()) or torch.compiler.is_compiling()
    ):
        logits, temperature = _tempered(logits, temperature), 1.0
    return (_logprobs_and_entropy if return_entropy else _logprobs)(logits, index, temperature)
