"""Sums, norms, moments and softmaxes."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.record import Function
from pkc.torch.block.operators.functions import log_of_sum
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.block.replacements import (
    COMPLEX,
    NARROW,
    Unsupported,
    converted,
    guards,
    holds_floats,
    on_host,
    replaces,
    require,
    widened,
)

Dims = list[int] | None


def _reduced(kernel: Function, x: Tensor, dim: Dims, keepdim: bool, dtype: torch.dtype | None) -> Any:
    dtype = dtype or x.dtype
    if not (dtype == torch.float32 and x.dtype in NARROW):
        x = converted(x, dtype)
    if not dtype.is_floating_point:
        return x.sum(dim, keepdim, dtype=dtype)
    return converted(kernel(x, dim if dim and x.ndim else None, keepdims=keepdim), dtype)


@replaces("sum")
def total(x: Tensor, dim: Dims, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    if dtype in COMPLEX:
        return x.to(dtype).sum(dim, keepdim)
    return _reduced(pkc.sum, x, dim, keepdim, dtype)


@replaces("nansum")
def nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    return total(x.masked_fill(x.isnan(), 0), dim, keepdim, dtype=dtype)


@replaces("mean")
def mean(x: Tensor, dim: Dims, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    return _reduced(pkc.mean, x, dim, keepdim, dtype)


@replaces("linalg__powsum")
def powsum(x: Tensor, p: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return total(widened(x.to(dtype or x.dtype)).abs() ** p, dim, keepdim).to(dtype or x.dtype)


@replaces("linalg_vector_norm", "norm")
def norm(x: Tensor, p: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    if p in (2, None):
        return _reduced(pkc.norm, x, dim, keepdim, dtype)
    dtype = dtype or x.dtype
    sizes = widened(x.to(dtype)).abs()
    if abs(p) == math.inf:
        result = (sizes.amax if p > 0 else sizes.amin)(dim or (), keepdim)
    elif p == 0:
        result = total((sizes != 0).to(sizes.dtype), dim, keepdim)
    else:
        result = powsum(sizes, p, dim, keepdim) ** (1 / p)
    return result.to(dtype)


def _moments(x: Tensor, dim: Dims, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The variance and the mean. In float64, the mean's rounding does not reach a float32 result."""
    x = x.double()
    centre = mean(x, dim, True)
    squares = total((x - centre).square_(), dim, keepdim)
    count = x.numel() // max(centre.numel(), 1)
    return squares / max(count - (1 if correction is None else correction), 0), centre.reshape(squares.shape)


def _replace_moments(name: str, finish: Function) -> None:
    @replaces(f"{name}_mean")
    def with_mean(x: Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False) -> Any:
        variance, centre = _moments(x, dim, correction, keepdim)
        return converted(finish(variance), x.dtype), converted(centre, x.dtype)

    replaces(name)(lambda *arguments, **keywords: with_mean(*arguments, **keywords)[0])


_replace_moments("var", lambda variance: variance)
_replace_moments("std", pkc.sqrt)


@replaces("prod")
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    """In order, as the last of the running products."""
    rows = (x.flatten() if dim is None else torch.atleast_1d(x).movedim(dim, -1)).to(dtype or x.dtype)
    result = torch.nn.functional.pad(rows, (1, 0), value=1).cumprod(-1, dtype=rows.dtype)[..., -1].clone()
    return result.unsqueeze(dim) if keepdim and dim is not None and x.ndim else result


@guards("cumsum", "cumprod", "bincount")
def in_order(original: OriginalKernel, *arguments: Any, **keywords: Any) -> Any:
    """The CPU's kernel goes through the elements in order, where a GPU's makes a tree or uses atomics."""
    if not holds_floats(*arguments, *keywords.values()):
        return original.on_tensors(*arguments, **keywords)
    return on_host(original, *arguments, **keywords)


@replaces("_logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """In float64. Each round doubles how far back a result reaches, so -inf on either side changes no bit."""
    y = torch.atleast_1d(x).movedim(dim, -1).to(torch.float64, copy=True)
    for reach in (1 << step for step in range(max(y.shape[-1] - 1, 0).bit_length())):
        y[..., reach:] = log_of_sum(y[..., reach:], y[..., :-reach])
    return converted(y.add_(0.0), x.dtype).movedim(-1, dim).reshape(x.shape)


@replaces("histc")
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    values = widened(x).flatten()
    if low == high and x.numel():
        low, high = values.min().item(), values.max().item()
    if low == high:
        low, high = low - 1, high + 1
    require(math.isfinite(high - low), f"histc: the range must be finite, got [{low}, {high}]")
    places = (values[(values >= low) & (values <= high)] - low) * bins / (high - low)
    return places.long().clamp_max(bins - 1).bincount(minlength=bins).to(x.dtype)


def _replace_softmax(name: str) -> None:
    kernel = getattr(pkc, name)

    @replaces(f"_{name}")
    def function(x: Tensor, dim: int, half_to_float: bool) -> Any:
        dtype = torch.float32 if half_to_float else x.dtype
        return kernel(x, dim, dtype=dtype).contiguous() if x.numel() else x.new_empty(x.shape, dtype=dtype)


_replace_softmax("softmax")
_replace_softmax("log_softmax")


@replaces("_softmax_backward_data")
def softmax_backward(dy: Tensor, y: Tensor, dim: int, input_type: torch.dtype) -> Tensor:
    dy, y = widened(dy), widened(y)
    products = y * dy
    return torch.sub(dy, total(products, [dim], True), out=products).mul_(y).to(input_type).contiguous()


@replaces("_log_softmax_backward_data")
def log_softmax_backward(dy: Tensor, y: Tensor, dim: int, input_type: torch.dtype) -> Tensor:
    dy, p = widened(dy), widened(y).exp()
    return torch.addcmul(dy, p, total(dy, [dim], True), value=-1, out=p).to(input_type).contiguous()


@guards("allreduce", "allreduce_coalesced", "reduce", "reduce_scatter", "_reduce_scatter_base")
@guards("reduce_scatter_tensor_coalesced")
def across_ranks(original: OriginalKernel, *arguments: Any, **keywords: Any) -> Any:
    """A collective adds in an order of its own, which two ranks cannot show."""
    named = dict(zip([each.name for each in original.schema.arguments], arguments, strict=False))
    group = torch.distributed.ProcessGroup.unbox(named["process_group"])
    kinds: Any = torch.distributed.ReduceOp
    is_selection = named["reduce_op"].op() in (int(kinds.MAX), int(kinds.MIN))
    tensors = arguments[0] if isinstance(arguments[0], list) else [arguments[0]]
    if group.size() > 2 and not is_selection and any(each.is_floating_point() or each.is_complex() for each in tensors):
        raise Unsupported("for more than two ranks, but for DistributedDataParallel's hook pkc.torch.ordered_allreduce")
    return original.on_tensors(*arguments, **keywords)
