"""Cross-entropy."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.record import row_shape
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator, saving, statistics_of
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.modes import may_overwrite
from pkc.torch.core.results import statistic_type
from pkc.torch.ops.activations import soft_capped
from pkc.torch.ops.losses.options import (
    Options,
    along,
    divisor_of,
    keywords,
    options_for,
    per_element,
    stock_loss,
    target_gradient,
)
from pkc.torch.ops.softmax import log_softmax

_logits_gradient = define(
    "cross_entropy_backward",
    gradient_of(lambda logits, targets, *options: stock_loss(logits, targets, Options(*options))),
)


def other_gradients(
    needed: Any, dloss: Tensor, logits: Tensor, targets: Tensor, options: Options
) -> list[Tensor | None]:
    """Of the targets, the weights and the denominator. They are rarely wanted, so PyTorch's ops make them."""
    axis, smoothing = options.axis, options.label_smoothing
    x = logits.to(statistic_type(logits))
    surprise = -log_softmax(soft_capped(x, options.softcap), axis)
    divisor = divisor_of(math.prod(row_shape(x, axis)), targets, options, x)
    upstream = per_element(dloss, divisor, axis)
    ddivisor = (
        -upstream * _loss(logits, targets, *options, False)
        if options.reduction == "mean"
        else torch.zeros_like(divisor)
    )
    dtargets = target_gradient(upstream, surprise, options.weight, options) if needed[0] else None
    dweight = None
    if needed[1]:
        share, counts = targets, torch.ones((), dtype=torch.bool, device=x.device)
        if not targets.is_floating_point():
            labels = targets.long().unsqueeze(axis)
            counts = labels != options.ignore_index
            share = (labels == along(torch.arange(x.size(axis), device=x.device), x, axis)) & counts
        mass = (share.to(x.dtype) * (1 - smoothing) + smoothing / x.size(axis)) * counts
        terms = torch.where(mass == 0, 0, upstream * mass * surprise)
        if options.denominator is None and not targets.is_floating_point():
            terms = terms + ddivisor * share
        dweight = terms.movedim(axis, -1).reshape(-1, x.size(axis)).sum(0)
    ddenominator = (
        ddivisor.reshape(options.denominator.shape) if needed[2] and options.denominator is not None else None
    )
    return [dtargets, dweight, ddenominator]


def _kernel(logits: Tensor, targets: Tensor, *options: Any, **statistics: Any) -> Any:
    """The last option is `overwrite`, which only the backward pass reads."""
    return pkc.cross_entropy(logits, targets, **keywords(options[:-1]), **statistics)


def _formula(logits: Tensor, targets: Tensor, *options: Any) -> Tensor:
    return stock_loss(logits, targets, Options(*options[:-1]))


def _backward(ctx: Any, dloss: Tensor) -> list[Tensor | None]:
    logits, targets, *options, overwrite = ctx.saved_tensors + ctx.options
    needed = ctx.needs_input_grad[1:4]
    others = other_gradients(needed, dloss, logits, targets, Options(*options)) if any(needed) else []
    if not ctx.needs_input_grad[0]:
        return [None, *others]
    statistics = statistics_of(ctx)
    if overwrite and may_overwrite(logits):
        given = keywords(options) | {"out": logits.detach(), "_statistics": statistics}
        return [pkc.cross_entropy_backward(dloss, logits, targets, **given), *others]
    return [_logits_gradient(dloss, logits, targets, *options, _statistics=statistics), *others]


_loss: Operator = define("cross_entropy", _formula, saving(4), _backward, kernel=_kernel, keeps_statistics=True)


def loss_along(logits: Tensor, targets: Tensor, options: Options, overwrite: bool = False) -> Tensor:
    return _loss(logits, targets, *options, overwrite)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Tensor | None = None,
    overwrite_logits: bool = False,
) -> Tensor:
    """As torch.nn.functional.cross_entropy, with classes on axis 1, and a float32 or wider result.

    `z_loss`, `softcap` and `denominator` are those of pkc.cross_entropy. With `overwrite_logits`, an eager backward
    pass writes the gradient over `input`, which saves memory of its size.

    The backward pass reads the logits, since a copy would cost their size again. So autograd raises an error if they
    were changed in place. Class indices may have any integer type, and one out of range gives NaN on a GPU.
    `ignore_index` has no effect on a distribution, and a loss with no classes is a ValueError.
    """
    require_floats(input, "input")
    require_tensor(target, "target")
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    if input.ndim == 1 and target.shape == (1,) and not target.is_floating_point():
        target = target[0]
    axis = 1 if input.ndim > 1 else 0
    options = options_for(input, weight, denominator, axis, reduction, ignore_index, label_smoothing, z_loss, softcap)
    return loss_along(input, target, options, overwrite_logits)


def cross_entropy_with_grad(
    logits: Tensor,
    targets: Tensor,
    *,
    axis: int = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: Tensor | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """A differentiable loss, and its gradient. It takes two passes; pkc.cross_entropy_with_grad takes one."""
    require_floats(logits, "logits")
    require_tensor(targets, "targets")
    options = options_for(logits, weight, denominator, axis, reduction, ignore_index, label_smoothing, z_loss, softcap)
    with torch.no_grad():
        gradient = _logits_gradient(logits.new_ones(()), logits, targets, *options)
    return loss_along(logits, targets, options), gradient
