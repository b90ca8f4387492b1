"""Singular values and symmetric eigenproblems, by Jacobi's rotations of pairs of columns until all are orthogonal.

A sweep meets the pairs in a fixed order. A pair that is orthogonal enough is left exactly as it is, so more sweeps, for
the sake of another matrix of the batch, change nothing. Each right vector has its first largest element positive.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pkc
from pkc.torch.block.operators.linear_algebra.householder import orthogonal_factor, reflectors
from pkc.torch.block.operators.linear_algebra.matrices import diagonal, identity, wide
from pkc.torch.block.replacements import replaces

_MOST_SWEEPS = 60
_NEGLIGIBLE = 2.0**-140  # a squared norm, in a matrix whose largest element is about 1


def _scaled(a: Tensor) -> tuple[Tensor, Tensor]:
    """With a largest magnitude near 1, so that no square leaves the range; and the divisor, a power of two."""
    largest = F.pad(a.abs().flatten(-2), (0, 1)).amax(-1).clamp(2.0**-1000, 2.0**1000)
    power = (largest.view(torch.int64) >> 52 << 52).view(torch.float64)
    return a / power[..., None, None], power[..., None]


def _next_round(count: int, device: torch.device) -> Tensor:
    """Neighbours are a pair. The first place stays and the others move round, as the teams of a tournament do."""
    circle = [*range(2, count, 2), *range(count - 1, 0, -2)]
    order = list(range(count))
    for place, before in zip(circle, circle[-1:] + circle[:-1], strict=True):
        order[place] = before
    return torch.tensor(order, device=device)


def _rotations(gram: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """For each pair's 2 x 2 matrix of products, and whether it is turned at all."""
    first, mixed, _, second = gram.flatten(-2).unbind(-1)
    turns = (mixed * mixed > first * second * (tolerance * tolerance)) & (first > _NEGLIGIBLE) & (second > _NEGLIGIBLE)
    cotangent = (second - first) / (mixed * 2.0)  # of twice the angle
    tangent = (cotangent + (cotangent * cotangent + 1.0).sqrt().copysign(cotangent)).reciprocal()
    tangent = torch.where(turns, tangent, 0.0)
    cos = (tangent * tangent + 1.0).rsqrt()
    sin = cos * tangent
    return torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2)), turns


def _orthogonalising(a: Tensor) -> Tensor:
    """For a square a: an orthogonal v for which the columns of a v are orthogonal."""
    size = a.shape[-1]
    count = size + size % 2
    # Each row holds a column of a v, and then that of v. An odd one out meets a row of zeros.
    rows = F.pad(torch.cat([a.mT, identity(a, size, size)], -1), (0, 0, 0, count - size))
    order = _next_round(count, a.device)
    for _ in range(_MOST_SWEEPS):
        has_turned = torch.zeros((), dtype=torch.bool, device=a.device)
        for _ in range(count - 1):
            pairs = rows.unflatten(-2, (count // 2, 2))
            rotations, turns = _rotations(
                pkc.matmul(pairs[..., :size], pairs[..., :size].mT), math.sqrt(size) * 2.0**-51
            )
            rows = pkc.matmul(rotations, pairs).flatten(-3, -2).index_select(-2, order)
            has_turned |= turns.any()
        if not has_turned:
            break
    return rows[..., :size, size:].mT


def _in_order(values: Tensor, vectors: Tensor, descending: bool) -> tuple[Tensor, Tensor]:
    values, order = values.sort(descending=descending, stable=True)
    vectors = vectors.take_along_dim(order[..., None, :], -1)
    return values, vectors * _signs(vectors)


def _signs(vectors: Tensor) -> Tensor:
    """Of each column's first largest element."""
    if not vectors.numel():
        return vectors.new_ones(*vectors.shape[:-2], 1, vectors.shape[-1])
    leading = vectors.take_along_dim(vectors.abs().argmax(-2, keepdim=True), -2)
    return torch.ones_like(leading).copysign(leading)


@replaces("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", with_vectors: bool = True) -> tuple[Tensor, Tensor]:
    """A shift makes every eigenvalue positive, and the eigenvectors are then singular vectors."""
    lower = wide(a if triangle.upper() == "L" else a.mT).tril_()
    matrix, power = _scaled(lower + lower.tril(-1).mT)
    shifted = matrix.clone()
    diagonal(shifted).add_(pkc.norm(matrix, (-2, -1))[..., None] * 1.5)
    vectors = _orthogonalising(shifted)
    values, vectors = _in_order(pkc.sum(pkc.matmul(matrix, vectors) * vectors, -2), vectors, False)
    is_finite = matrix.isfinite().flatten(-2).all(-1, keepdim=True)
    values = (values * power).masked_fill_(~is_finite, math.nan).to(a.dtype)
    return values, vectors.masked_fill(~is_finite[..., None], math.nan).to(a.dtype) if with_vectors else a.new_empty(0)


def _svd(a: Tensor, is_full: bool, with_vectors: bool = True) -> tuple[Any, Tensor, Any]:
    """As u, s and v, in float64. A QR of a v gives a u that is orthogonal even where a singular value is 0."""
    rows, columns = a.shape[-2:]
    if rows < columns:
        v, values, u = _svd(a.mT, is_full, with_vectors)
        if with_vectors:
            signs = _signs(v)
            u, v = u * signs[..., :rows], v * signs
        return u, values, v
    if not a.isfinite().all():
        raise torch.linalg.LinAlgError(  # type: ignore[attr-defined]
            "linalg.svd: the input matrix contained non-finite values"
        )
    matrix, power = _scaled(wide(a))
    v = _orthogonalising(reflectors(matrix)[0][..., :columns, :].triu() if rows > columns else matrix)
    values, v = _in_order(pkc.norm(pkc.matmul(matrix, v), -2), v, True)
    if not with_vectors:
        return None, values * power, None
    packed, taus = reflectors(pkc.matmul(matrix, v))
    u = orthogonal_factor(packed, taus, rows if is_full else columns)
    u[..., :columns] *= torch.ones_like(taus).copysign(diagonal(packed))[..., None, :]
    return u, values * power, v


@replaces("_linalg_svd")
def svd(a: Tensor, is_full: bool = False, with_vectors: bool = True, *, driver: str | None = None) -> Any:
    u, values, v = _svd(a, is_full, with_vectors)
    if not with_vectors:
        return a.new_empty(0), values.to(a.dtype), a.new_empty(0)
    return u.to(a.dtype), values.to(a.dtype), v.mT.to(a.dtype)


@replaces("linalg_lstsq")
def least_squares(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """The least solution, from the SVD. The driver only says which of the other results are given, as on a CPU."""
    driver = (driver or "gelsy").lower()
    rows, columns = a.shape[-2:]
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    wanted = wide(b[..., None] if is_vector else b)
    u, values, v = _svd(a, False)
    if driver == "gels" and (values <= values[..., :1] * (2.0**-50 * max(rows, columns))).any():
        raise torch.linalg.LinAlgError("linalg.lstsq: gels needs a matrix of full rank")  # type: ignore[attr-defined]
    eps = torch.finfo(a.dtype).eps
    cutoff = 0.0 if driver == "gels" else eps * max(rows, columns) if rcond is None else eps if rcond < 0 else rcond
    is_kept = values > values[..., :1] * cutoff
    x = pkc.matmul(v, pkc.matmul(u.mT, wanted) * torch.where(is_kept, values.reciprocal(), 0.0)[..., None])
    ranks = is_kept.sum(-1)
    has_residuals = rows > columns and driver != "gelsy" and (driver == "gels" or bool((ranks == columns).all()))
    residuals = (pkc.matmul(wide(a), x) - wanted).square().sum(-2) if has_residuals else a.new_empty(0)
    return (
        (x[..., 0] if is_vector else x).to(a.dtype),
        residuals.to(a.dtype),
        ranks.new_empty(0) if driver == "gels" else ranks,
        values.to(a.dtype) if driver in ("gelsd", "gelss") else a.new_empty(0),
    )
