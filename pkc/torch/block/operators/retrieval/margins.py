"""The losses that ask a row's targets to lead its other classes by a margin."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.losses import MEAN, NONE
from pkc.torch.block.replacements import replaces, require, widened

_CHUNK = 1 << 20  # pairs of a target and a class at a time


def _reduced(losses: Tensor, reduction: int, x: Tensor, has_rows: bool) -> Tensor:
    if reduction == NONE:
        return (losses if has_rows else losses.reshape(())).to(x.dtype)
    return (losses.mean() if reduction == MEAN else losses.sum()).to(x.dtype)


def _shares(dy: Tensor, rows: Tensor, reduction: int) -> Tensor:
    """Of the gradient, for each term of each row."""
    return widened(dy).reshape(-1, 1) / (rows.shape[1] * (len(rows) if reduction == MEAN else 1))


def _shortfalls(x: Tensor, target: Tensor, margin: float, weight: Tensor | None) -> tuple[Tensor, Tensor, Any]:
    """Of each class, which are 0 for the target; the target's column; and each row's weight."""
    rows, column = torch.atleast_2d(widened(x)), target.reshape(-1, 1)
    require(bool(((column >= 0) & (column < rows.shape[1])).all()), "target out of range")
    shortfalls = (rows + (margin - rows.gather(1, column))).clamp_min_(0).scatter_(1, column, 0)
    return shortfalls, column, 1.0 if weight is None else weight.flatten()[column]


@replaces("multi_margin_loss")
def one_target(
    x: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Any = None, reduction: int = MEAN
) -> Any:
    shortfalls, _, weights = _shortfalls(x, target, margin, weight)
    return _reduced((shortfalls**p * weights).mean(1), reduction, x, target.ndim > 0)


@replaces("multi_margin_loss_backward")
def one_target_backward(
    dy: Tensor, x: Tensor, target: Tensor, p: int, margin: float, weight: Any = None, reduction: int = MEAN
) -> Any:
    shortfalls, column, weights = _shortfalls(x, target, margin, weight)
    dx = (shortfalls.sign() if p == 1 else shortfalls * 2.0) * (_shares(dy, shortfalls, reduction) * weights)
    return dx.scatter_(1, column, -dx.sum(1, keepdim=True)).view(x.shape).to(x.dtype)


def _targets(x: Tensor, target: Tensor) -> tuple[Tensor, Iterator[tuple[Tensor, Tensor]]]:
    """Which classes are targets. Then, a few targets at a time, their shortfalls by class and their columns."""
    rows, columns = torch.atleast_2d(widened(x), target)
    require(bool(((columns >= -1) & (columns < rows.shape[1])).all()), "target is out of range")
    is_listed = (columns < 0).cumsum(1) == 0  # a row's targets end at its first -1
    longest = int(is_listed.any(0).sum())
    columns, is_listed = columns[:, :longest].clamp_min(0), is_listed[:, :longest]
    is_target = torch.zeros_like(rows, dtype=torch.int64).scatter_add_(1, columns, is_listed.long()) > 0

    def pairs(own: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        shortfalls = (rows[:, None] + (1.0 - rows.gather(1, own))[..., None]).clamp_min_(0)
        return shortfalls.masked_fill_(~counts[..., None] | is_target[:, None], 0), own

    count = max(_CHUNK // max(rows.numel(), 1), 1)
    return is_target, map(pairs, columns.split(count, 1), is_listed.split(count, 1))


@replaces("multilabel_margin_loss_forward")
def several_targets(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    is_target, parts = _targets(x, target)
    losses = pkc.sum(torch.cat([pkc.sum(shortfalls, 2) for shortfalls, _ in parts], 1), 1) / is_target.shape[1]
    return _reduced(losses, reduction, x, x.ndim > 1), is_target.view(target.shape).to(x.dtype)


@replaces("multilabel_margin_loss_backward")
def several_targets_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor) -> Tensor:
    counts = torch.zeros_like(torch.atleast_2d(widened(x)), memory_format=torch.contiguous_format)
    for shortfalls, columns in _targets(x, target)[1]:
        counts.add_(shortfalls.sign_().sum(1)).scatter_add_(1, columns, -shortfalls.sum(2))
    return (counts * _shares(dy, counts, reduction)).view(x.shape).to(x.dtype)
