"""Distances between rows. A pair's distance depends on those two rows alone."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.replacements import converted, replaces, splits, widened
from pkc.torch.core import private_api

_CHUNK = {"cpu": 1 << 18, "cuda": 1 << 26}  # differences or products at a time
_LEAST_SHARE = 2.0**-14  # of the two squared norms, below which a squared distance has lost too many digits


@splits("cdist")
def cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Any:
    """From 26 rows on, PyTorch would take a formula that cancels."""
    return private_api.distances(a, b, p, 2)


def _blocks(a: Tensor, b: Tensor, width: int, whole_rows: bool = False) -> Iterator[tuple[slice, slice]]:
    """Of the rows of each, so that a block has about a chunk of values, at so many for each pair."""
    pairs = max(_CHUNK[a.device.type] // max(width * math.prod(a.shape[:-2]), 1), 1)
    columns = max(
        b.shape[-2] if whole_rows else min(b.shape[-2], max(math.isqrt(pairs), pairs // max(a.shape[-2], 1))), 1
    )
    rows = max(pairs // columns, 1)
    for row in range(0, a.shape[-2], rows):
        for column in range(0, b.shape[-2], columns):
            yield slice(row, row + rows), slice(column, column + columns)


def _with_one_batch(a: Tensor, b: Tensor) -> list[Tensor]:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [widened(each).expand(*batch, *each.shape[-2:]) for each in (a, b)]


def _norms(differences: Tensor, p: float) -> Any:
    """Another power than 2 could overflow or lose digits in float32."""
    return torch.linalg.vector_norm(differences if p in (0, 1, 2, math.inf) else differences.double(), p, -1)


def _squared_norms(left: Tensor, right: Tensor) -> Any:
    """The sum of the two rows', for each pair."""
    return pkc.sum(left * left, -1)[..., None] + pkc.sum(right * right, -1)[..., None, :]


def _euclidean(a: Tensor, b: Tensor) -> Any:
    """For float32, from products in float64. A pair that is too close for that has its differences taken."""
    left, right = a.double(), b.double()
    sizes = _squared_norms(left, right)
    squares = pkc.matmul(left, right.mT).mul_(-2.0).add_(sizes)
    is_close = ~(squares > sizes.mul_(_LEAST_SHARE))
    distances = squares.sqrt_().float()
    for pairs in is_close.nonzero().split(max(_CHUNK[a.device.type] // a.shape[-1], 1)) if is_close.any() else ():
        *batch, row, column = pairs.unbind(1)
        distances[*batch, row, column] = pkc.norm(a[*batch, row] - b[*batch, column], -1)
    return distances


def _euclidean_backward(dy: Tensor, a: Tensor, b: Tensor, distances: Tensor) -> Any:
    """Likewise."""
    left, right, found = a.double(), b.double(), distances.double()
    is_close = ~(found * found > _squared_norms(left, right).mul_(_LEAST_SHARE))
    weights = (dy / found).masked_fill_(is_close, 0)
    da = left * pkc.sum(weights, -1, keepdims=True) - pkc.matmul(weights, right)
    is_close &= distances != 0
    for row in is_close.any(-1).nonzero().tolist():
        near = is_close[*row]
        da[*row] += pkc.matmul(dy[*row][near] / found[*row][near], left[*row] - right[*row[:-1]][near])
    return da


@replaces("_cdist_forward")
def distances(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    a, b = _with_one_batch(x1, x2)
    result = a.new_zeros(*a.shape[:-1], b.shape[-2])
    by_products = p == 2 and a.dtype == torch.float32
    for rows, columns in _blocks(a, b, 1 if by_products else a.shape[-1]) if a.numel() else ():
        left, right = a[..., rows, :], b[..., columns, :]
        result[..., rows, columns] = (
            _euclidean(left, right) if by_products else _norms(left[..., None, :] - right[..., None, :, :], p)
        )
    return converted(result, x1.dtype)


def _slopes(differences: Tensor, distances: Tensor, p: float) -> Tensor:
    """Of each distance by each difference. It is 0 where either is."""
    if p == 1:
        return differences.sign()
    if p == math.inf:
        return differences.sign() * (differences.abs() == differences.abs().amax(-1, keepdim=True))
    shares = differences / distances
    slopes = shares if p == 2 else shares.abs().pow(p - 1).copysign(shares)
    return slopes.masked_fill_((distances == 0) | (differences == 0), 0)


@replaces("_cdist_backward")
def distances_backward(dy: Tensor, x1: Tensor, x2: Tensor, p: float, found: Tensor) -> Tensor:
    """For x1. Each of its rows is one product over the rows of x2."""
    a, b = _with_one_batch(x1, x2)
    dy, found = widened(dy), widened(found)
    da = a.new_zeros(a.shape)
    by_products = p == 2 and a.dtype == torch.float32
    for rows, _ in _blocks(a, b, 1 if by_products else a.shape[-1], whole_rows=True) if p and a.numel() else ():
        if by_products:
            da[..., rows, :] = _euclidean_backward(dy[..., rows, :], a[..., rows, :], b, found[..., rows, :])
            continue
        slopes = _slopes(a[..., rows, None, :] - b[..., None, :, :], found[..., rows, :, None], p)
        da[..., rows, None, :] = pkc.matmul(dy[..., rows, None, :], slopes)
    return da.to(x1.dtype)


def _above_diagonal(x: Tensor) -> Tensor:
    return x.new_ones(len(x), len(x), dtype=torch.bool).triu_(1)


@replaces("_pdist_forward")
def own_distances(x: Tensor, p: float = 2) -> Tensor:
    return distances(x, x, p)[_above_diagonal(x)]


@replaces("_pdist_backward")
def own_distances_backward(dy: Tensor, x: Tensor, p: float, found: Tensor) -> Tensor:
    dy, found = (x.new_zeros(len(x), len(x)).masked_scatter_(_above_diagonal(x), each) for each in (dy, found))
    return distances_backward(dy + dy.T, x, x, p, found + found.T)
