"""Cross-entropy."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc import _kernels
from pkc.torch.core.batching import Rows
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.modes import may_overwrite
from pkc.torch.core.registry import Operator, define, like, row_shape, saving, statistic_type
from pkc.torch.ops.activations import soft_capped
from pkc.torch.ops.losses.options import (
    SCHEMA,
    Options,
    along,
    divisor_of,
    fake_loss,
    keywords,
    options_for,
    per_element,
    stock_loss,
    target_gradient,
)
from pkc.torch.ops.softmax import log_softmax

_ROWS = Rows(
    ("logits",),
    ("targets", "dloss"),
    lambda arguments: (arguments["axis"],) if arguments["reduction"] == "none" else None,
)


_logits_gradient = define(
    f"cross_entropy_backward(Tensor dloss, Tensor logits, Tensor targets, {SCHEMA}) -> Tensor",
    lambda dloss, logits, targets, *options: pkc.cross_entropy_backward(dloss, logits, targets, **keywords(options)),
    like(1),
    formula=gradient_of(lambda logits, targets, *options: stock_loss(logits, targets, Options(*options))),
    rows=_ROWS,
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


def _backward(ctx: Any, dloss: Tensor) -> list[Tensor | None]:
    logits, targets, *tensors = ctx.saved_tensors
    options, overwrite = [*tensors, *ctx.options[:-1]], ctx.options[-1]
    needed = ctx.needs_input_grad[1:4]
    others = other_gradients(needed, dloss, logits, targets, Options(*options)) if any(needed) else []
    if not ctx.needs_input_grad[0]:
        return [None, *others]
    if overwrite and may_overwrite(logits):
        return [pkc.cross_entropy_backward(dloss, logits, targets, **keywords(options), out=logits.detach()), *others]
    return [_logits_gradient(dloss, logits, targets, *options), *others]


def _eager_backward(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad
    if any(needed[1:4]):
        found = _backward(ctx, dloss)
    else:
        logits, *others = ctx.saved_tensors
        *options, overwrite = ctx.options
        out = logits.detach() if overwrite and may_overwrite(logits) else None
        found = [_kernels._cross_entropy_recalling(ctx.statistics, dloss, logits, *others, *options, out)]
    return (*found, *[None] * (len(needed) - len(found)))


_loss: Operator = define(
    f"cross_entropy(Tensor logits, Tensor targets, {SCHEMA}, bool overwrite) -> Tensor",
    lambda logits, targets, *options: pkc.cross_entropy(logits, targets, **keywords(options[:-1])),
    lambda logits, targets, *options: fake_loss(logits, Options(*options[:-1])),
    saving(4),
    _backward,
    formula=lambda logits, targets, *options: stock_loss(logits, targets, Options(*options[:-1])),
    rows=_ROWS,
    saving_kernel=lambda *arguments: _kernels._cross_entropy_saving(*arguments[:-1]),
    eager_backward=_eager_backward,
)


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

    With `overwrite_logits`, the backward pass writes the gradient over `input`, which saves memory of its size.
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
