"""Gaussian elimination, and what comes from it. The pivot is the first of a column's largest magnitudes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pkc.torch.block.operators.linear_algebra.matrices import (
    check,
    diagonal,
    first_failure,
    identity,
    wide,
    with_batch_of,
)
from pkc.torch.block.operators.linear_algebra.triangular import substitute
from pkc.torch.block.replacements import replaces, require


class _Factors(NamedTuple):
    lu: Tensor  # in float64
    pivots: Tensor  # as in LAPACK: the row that each step exchanged its own with, counted from 1
    info: Tensor

    def rounded(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.lu.to(like.dtype), self.pivots, self.info

    def sign(self) -> Tensor:
        """Of the permutation."""
        exchanges = (self.pivots != torch.arange(1, self.pivots.shape[-1] + 1, device=self.lu.device)).sum(-1)
        return 1 - 2 * (exchanges & 1)


def _exchange(rows: Tensor, own: int, other: Tensor) -> None:
    places = other[..., None, None].expand(*rows.shape[:-2], 1, rows.shape[-1])
    taken = rows.gather(-2, places)
    rows.scatter_(-2, places, rows[..., own : own + 1, :].clone())
    rows[..., own : own + 1, :] = taken


def _factors(a: Tensor) -> _Factors:
    lu = wide(a)
    pivots = lu.new_empty(*a.shape[:-2], min(a.shape[-2:]), dtype=torch.int32)
    for j in range(pivots.shape[-1]):
        row = lu[..., j:, j].abs().argmax(-1) + j
        pivots[..., j] = row + 1
        _exchange(lu, j, row)
        pivot, below = lu[..., j : j + 1, j : j + 1], lu[..., j + 1 :, j : j + 1]
        below /= pivot.masked_fill(pivot == 0, 1)
        lu[..., j + 1 :, j + 1 :].addcmul_(below.clone(), lu[..., j : j + 1, j + 1 :].clone(), value=-1)
    return _Factors(lu, pivots, first_failure(diagonal(lu) == 0))


def _solved(lu: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False) -> Tensor:
    """In float64."""
    if not left:
        return _solved(lu, pivots, b.mT, True, not adjoint).mT
    x = with_batch_of(b, lu)
    steps = list(enumerate((pivots.long() - 1).unbind(-1)))
    if adjoint:
        substitute(lu.mT, substitute(lu.mT, x, False), True, unit=True)
    for own, other in reversed(steps) if adjoint else steps:
        _exchange(x, own, other)
    return x if adjoint else substitute(lu, substitute(lu, x, False, unit=True), True)


@replaces("linalg_lu_factor_ex")
def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    require(pivot, "linalg.lu_factor: LU without pivoting is not implemented")
    factors = _factors(a)
    if check_errors:
        check(factors.info, "torch.linalg.lu_factor_ex", a)
    return factors.rounded(a)


@replaces("linalg_lu")
def unpacked_lu(a: Tensor, *, pivot: bool = True) -> Any:
    lu, pivots, _ = lu_factor(a, pivot=pivot)
    return tuple(torch.lu_unpack(lu, pivots))


@replaces("linalg_lu_solve")
def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    require(
        bool(((pivots >= 1) & (pivots <= lu.shape[-2])).all()),
        "Pivots given to lu_solve must all be from 1 to LU.size(-2)",
    )
    return _solved(wide(lu), pivots, b, left, adjoint).to(b.dtype)


@replaces("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    factors = _factors(a)
    if check_errors:
        check(factors.info, "torch.linalg.solve_ex", a)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x = _solved(factors.lu, factors.pivots, b[..., None] if is_vector else b, left).to(b.dtype)
    return x[..., 0] if is_vector else x, *factors.rounded(a)


@replaces("linalg_inv_ex")
def inverse(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factors = _factors(a)
    if check_errors:
        check(factors.info, "linalg.inv_ex", a)
    return _solved(factors.lu, factors.pivots, identity(a, *a.shape[-2:])).to(a.dtype), factors.info


# The derivatives of these two expect the factors of the transpose.


@replaces("_linalg_det")
def determinant(a: Tensor) -> tuple[Tensor, ...]:
    factors = _factors(a.mT)
    return (diagonal(factors.lu).prod(-1) * factors.sign()).to(a.dtype), *factors.rounded(a)[:2]


@replaces("_linalg_slogdet")
def log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    factors = _factors(a.mT)
    pivots = diagonal(factors.lu)
    sign = pivots.sign().prod(-1) * factors.sign()
    return sign.to(a.dtype), pivots.abs().log().sum(-1).to(a.dtype), *factors.rounded(a)[:2]
