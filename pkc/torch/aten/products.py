"""Matrix products. Every form of one gives the same bits, since PyTorch picks among them by the shapes."""

import functools
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc._kernels import _update
from pkc.torch.aten.replacements import converted, into, replaces, require, splits, widened


def _check(a: Tensor, b: Tensor, a_axes: int, b_axes: int) -> None:
    """pkc's own product would take these."""
    if a.dtype != b.dtype:
        raise RuntimeError(f"the factors must have the same dtype, got {a.dtype} and {b.dtype}")
    if a.ndim != a_axes or b.ndim != b_axes or (a_axes == 3 and len(a) != len(b)):
        raise RuntimeError(f"needs factors of {a_axes} and {b_axes} axes and one batch, got {a.shape} and {b.shape}")


def _scaled(start: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    """beta start + alpha a b, rounded once. As in PyTorch, a beta of 0 leaves out even a NaN."""
    require(start.dtype == a.dtype, f"self must have the factors' dtype, {a.dtype}, got {start.dtype}")
    product = pkc.matmul(widened(a), b)
    start = start.expand(product.shape)
    if beta == 0:
        return converted(product.mul_(alpha), a.dtype)
    if alpha != 1:
        product.mul_(alpha)
    return converted(_update("product", product, start, None, beta, out=product), a.dtype)


def _replace_product(name: str, adding_name: str | None, a_axes: int, b_axes: int) -> None:
    def product(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
        _check(a, b, a_axes, b_axes)
        fits = out is not None and out.dtype == a.dtype and out.shape == (*a.shape[:-1], *b.shape[-1:])
        return pkc.matmul(a, b, out=out if fits and b_axes > 1 else None)

    def adding(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
        _check(a, b, a_axes, b_axes)
        if a_axes == b_axes == 2 and beta == alpha == 1 and start.shape == b.shape[1:] and start.dtype == a.dtype:
            return pkc.linear(a, b.T, start)
        return _scaled(start, a, b, beta, alpha)

    replaces(name)(product)
    if adding_name:
        replaces(adding_name)(adding)


_replace_product("mm", "addmm", 2, 2)
_replace_product("bmm", "baddbmm", 3, 3)
_replace_product("dot", None, 1, 1)
_replace_product("vdot", None, 1, 1)


@replaces("addmv")
def addmv(start: Tensor, matrix: Tensor, vector: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    _check(matrix, vector, 2, 1)
    return _scaled(start, matrix, vector, beta, alpha)


@replaces("addbmm")
def addbmm(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    _check(a, b, 3, 3)
    return _scaled(start, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta, alpha)


@replaces("_addmm_activation")
def addmm_activation(*operands: Tensor, use_gelu: bool = False, **scales: float) -> Tensor:
    y: Tensor = torch.ops.aten.addmm(*operands, **scales)
    return torch.nn.functional.gelu(y) if use_gelu else y.relu_()


# PyTorch splits these three in other ways for some shapes, and so for some batches.


@splits("linalg_multi_dot")
def multi_dot(factors: list[Tensor], *, out: Tensor | None = None) -> Tensor:
    require(len(factors) >= 2, f"multi_dot: needs at least 2 tensors, got {len(factors)}")
    return into(out, functools.reduce(torch.matmul, factors))


@splits("linalg_vecdot")
def vecdot(a: Tensor, b: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    return into(out, (a.conj() * b).sum(dim))


@splits("tensordot")
def tensordot(a: Tensor, b: Tensor, a_axes: list[int], b_axes: list[int], *, out: Tensor | None = None) -> Tensor:
    count = len(a_axes)
    left, right = a.movedim(a_axes, list(range(-count, 0))), b.movedim(b_axes, list(range(count)))
    rows, columns = left.shape[: a.ndim - count], right.shape[count:]
    summed = torch.broadcast_shapes(left.shape[a.ndim - count :], right.shape[:count])
    left = left.expand(rows + summed).reshape(rows.numel(), summed.numel())
    right = right.expand(summed + columns).reshape(summed.numel(), columns.numel())
    return into(out, (left @ right).view(rows + columns))
