"""Matrix products. Every form of one gives the same bits, since PyTorch picks among them by the shapes.

Any of them may be attention that is written out, so each takes the order that its factors' values pick.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from pkc._kernels import _fused_arithmetic, _linear_by_values, _matmul_by_values
from pkc.torch.block.replacements import converted, replaces, require, splits, widened
from pkc.torch.core.conversions import into


def _scaled(start: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    """beta start + alpha a b, rounded once. As in PyTorch, a factor of 0 leaves out even a NaN."""
    if alpha == 0:
        a, b = a[..., :0], b.narrow(-min(b.ndim, 2), 0, 0)
    product = _matmul_by_values(widened(a), b)
    if alpha != 1:
        product.mul_(alpha)
    if beta == 0:
        return converted(product, a.dtype)
    return converted(
        _fused_arithmetic("product", product, start.expand(product.shape), None, beta, out=product), a.dtype
    )


def _as_type(dtype: torch.dtype, a: Tensor, b: Tensor, axes: int, out: Tensor | None) -> Tensor:
    """The first factor in a product's `out_dtype`. PyTorch has no such form on a CPU, to rehearse it with."""
    require(a.dtype == b.dtype, f"the factors must have the same dtype, got {a.dtype} and {b.dtype}")
    require(
        dtype in (a.dtype, widened(a[:0]).dtype), f"out_dtype must be {a.dtype}, or float32 for 16 bits, got {dtype}"
    )
    require(out is None or out.dtype == dtype, f"out must have out_dtype, {dtype}")
    fits = a.ndim == b.ndim == axes and a.shape[:-2] == b.shape[:-2]
    require(fits, f"needs factors of {axes} axes and one batch, got {tuple(a.shape)} and {tuple(b.shape)}")
    return a.to(dtype)


def _replace_product(name: str, adding_name: str | None, axes: int) -> None:
    def product(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None) -> Any:
        if out_dtype is not None:
            a = _as_type(out_dtype, a, b, axes, out)
        elif a.dtype != b.dtype and not (a.numel() and b.numel()):
            a = a.to(b.dtype)  # PyTorch lets an empty bmm mix types
        fits = out is not None and out.dtype == a.dtype and out.shape == (*a.shape[:-1], *b.shape[-1:])
        return _matmul_by_values(a, b, out=out if fits and axes > 1 else None)

    def adding(
        start: Tensor,
        a: Tensor,
        b: Tensor,
        out_dtype: Any = None,
        *,
        beta: float = 1,
        alpha: float = 1,
        out: Tensor | None = None,
    ) -> Any:
        if out_dtype is not None:
            require(
                start.dtype in (a.dtype, out_dtype),
                f"self must have the factors' dtype or out_dtype, got {start.dtype}",
            )
            a = _as_type(out_dtype, a, b, axes, out)
        if axes == 2 and beta == alpha == 1 and start.shape == b.shape[1:]:
            return _linear_by_values(a, b.T, start)
        return _scaled(start, a, b, beta, alpha)

    replaces(name)(product)
    if adding_name:
        replaces(adding_name)(adding)


_replace_product("mm", "addmm", 2)
_replace_product("bmm", "baddbmm", 3)
_replace_product("dot", None, 1)
_replace_product("vdot", None, 1)


@replaces("addmv")
def addmv(start: Tensor, matrix: Tensor, vector: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _scaled(start, matrix, vector, beta, alpha)


@replaces("addbmm")
def addbmm(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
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
