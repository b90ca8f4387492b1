"""Softmax, its logarithm, and logsumexp."""

import warnings

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.results import statistic_type
from pkc.torch.ops.sums import Dim, axes_of, named_axes, with_one_axis


def _normalising(name: str) -> Function:
    formula = getattr(torch, name)
    define(f"{name}_backward", gradient_of(formula))
    return define(name, lambda x, axis, dtype: formula(x, axis, dtype=dtype))


def _logsumexp_formula(x: Tensor, axis: int) -> Tensor:
    return x.to(statistic_type(x)).logsumexp(axis)


_softmax = _normalising("softmax")
_log_softmax = _normalising("log_softmax")
_logsumexp = define("logsumexp", _logsumexp_formula)
define("logsumexp_backward", gradient_of(_logsumexp_formula))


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


def logsumexp(x: Tensor, axis: Dim = -1, keepdim: bool = False, *, keepdims: bool = False, dim: Dim = -1) -> Tensor:
    """As pkc.logsumexp, in float32 or wider. It also takes `dim` and `keepdim` as torch.logsumexp does."""
    require_floats(x, "x")
    named = named_axes(axis, dim)
    rows, along = with_one_axis(x, named)
    is_empty = rows.numel() == 0 and rows.size(along) == 0
    result: Tensor = rows.sum(along, dtype=statistic_type(x)) - torch.inf if is_empty else _logsumexp(rows, along)
    if not (keepdim or keepdims):
        return result
    axes = axes_of(x, named)
    return result.reshape([1 if each in axes else length for each, length in enumerate(x.shape)])
