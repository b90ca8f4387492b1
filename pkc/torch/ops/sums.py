"""Sums, means and norms."""

from collections.abc import Sequence

import torch
from torch import Tensor

import pkc
from pkc.records.record import Function
from pkc.torch.core.checks import require_floats
from pkc.torch.core.conversions import checked_into
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator
from pkc.torch.core.results import statistic_type
from pkc.torch.core.sharding import gathered

Dim = int | Sequence[int] | None


def _define(name: str, formula: Function) -> Operator:
    kernel = getattr(pkc, name)
    return define(
        name,
        lambda x, axes: formula(x.to(statistic_type(x)), dim=axes, keepdim=True),
        kernel=lambda x, axes: kernel(x, axes, keepdims=True),
    )


_sum = _define("sum", torch.sum)
_mean = _define("mean", torch.mean)
_norm = _define("norm", torch.linalg.vector_norm)


def axes_of(input: Tensor, dim: Dim) -> list[int]:
    """As in PyTorch, no axis means them all."""
    given = [] if dim is None else list(dim) if isinstance(dim, Sequence) else [dim]
    rank = max(input.ndim, 1)
    if not all(-rank <= axis < rank for axis in given):
        raise IndexError(f"dim must be in [{-rank}, {rank}), got {dim}")
    axes = [axis % rank for axis in given]
    if len(set(axes)) < len(axes):
        raise ValueError(f"dim must not name an axis twice, got {dim}")
    return axes if axes and input.ndim else list(range(input.ndim))


def named_axes(axis: Dim, dim: Dim) -> Dim:
    """For a function that takes either name, with the last axis as the default."""
    if axis != -1 and dim != -1:
        raise TypeError("dim and axis must not both be given")
    return dim if axis == -1 else axis


def with_one_axis(x: Tensor, named: Dim) -> tuple[Tensor, int]:
    """Several axes become one last axis."""
    if named is not None and not isinstance(named, Sequence):
        return x, named
    axes = sorted(axes_of(x, named))
    return gathered(x).movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)), -1


def _reduced(op: Operator, input: Tensor, dim: Dim, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    # PyTorch converts first. From 16 bits to float32 that changes no value, so it needs no copy.
    if dtype is not None and not (dtype == torch.float32 and input.dtype in (torch.bfloat16, torch.float16)):
        input = input.to(dtype)
    require_floats(input, "input")
    axes = axes_of(input, dim)
    result = op(input, axes)
    for axis in () if keepdim else sorted(axes, reverse=True):
        result = result.squeeze(axis)  # PyTorch 2.11's DTensor cannot squeeze several at once
    stays_wide = op is not _mean and input.is_cuda and torch.is_autocast_enabled("cuda")
    return result.to(dtype or (result if stays_wide else input).dtype)


def sum(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.sum, for floats."""
    return checked_into(out, _reduced(_sum, input, dim, keepdim, dtype))


def mean(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As torch.mean."""
    return checked_into(out, _reduced(_mean, input, dim, keepdim, dtype))


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dim = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """As torch.norm, for the 2-norm."""
    if p not in ("fro", 2, None):
        raise ValueError(f"p must be 2 or 'fro', got {p!r}")
    return checked_into(out, _reduced(_norm, input, dim, keepdim, dtype))
