"""Triangular systems, and Cholesky's factorisation."""

from typing import Any

from torch import Tensor

import pkc
from pkc.torch.block.operators.linear_algebra.matrices import (
    check,
    diagonal,
    first_failure,
    identity,
    wide,
    with_batch_of,
)
from pkc.torch.block.replacements import replaces


def substitute(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Overwrites b with the x of a x = b. It reads one triangle of a, and finds one half of x at a time."""
    size = a.shape[-1]
    if size <= 1:
        return b if unit or not size else b.div_(a)
    first, second = slice(size // 2), slice(size // 2, size)
    if upper:
        first, second = second, first
    substitute(a[..., first, first], b[..., first, :], upper, unit)
    b[..., second, :].sub_(pkc.matmul(a[..., second, first], b[..., first, :]))
    substitute(a[..., second, second], b[..., second, :], upper, unit)
    return b


@replaces("linalg_solve_triangular")
def solve(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    if not left:
        return solve(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    return substitute(wide(a), with_batch_of(b, a), upper, unitriangular).to(b.dtype)


@replaces("triangular_solve")
def solve_and_copy(b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False) -> Any:
    x = solve(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, a.expand(*x.shape[:-2], *a.shape[-2:]).clone()


@replaces("linalg_cholesky_ex")
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """A column at a time. It reads only the triangle that it gives."""
    lower = wide(a.mT if upper else a).tril_()
    for j in range(a.shape[-1]):
        column = lower[..., j:, j : j + 1]
        column -= pkc.matmul(lower[..., j:, :j], lower[..., j : j + 1, :j].mT)
        root = column[..., :1, :].sqrt()
        column /= root
        column[..., :1, :] = root
    info = first_failure(~(diagonal(lower) > 0))
    if check_errors:
        check(info, "linalg.cholesky_ex", a)
    return (lower.mT if upper else lower).to(a.dtype), info


@replaces("cholesky")
def checked_cholesky(a: Tensor, upper: bool = False) -> Tensor:
    factor, info = cholesky(a, upper=upper)
    check(info, "cholesky", a)
    return factor


@replaces("_cholesky_solve_helper")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = wide(factor.mT if upper else factor)
    return substitute(lower.mT, substitute(lower, with_batch_of(b, factor), False), True).to(b.dtype)


@replaces("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Any:
    check(first_failure(diagonal(factor) == 0), "cholesky_inverse", factor)
    inverse = substitute(wide(factor.mT if upper else factor), identity(factor, *factor.shape[-2:]), False)
    return pkc.matmul(inverse.mT, inverse).to(factor.dtype)
