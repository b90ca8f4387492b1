"""The loss's options, in the flat form that an operator's schema needs, and its formulas in PyTorch's own ops."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc.records.losses import loss_shape
from pkc.torch.core.checks import require_constants, require_tensor
from pkc.torch.core.results import new_result, statistic_type
from pkc.torch.ops.activations import soft_capped


class Options(NamedTuple):
    """The names are those of the kernels' keywords. The tensors come first."""

    weight: Tensor | None
    denominator: Tensor | None
    axis: int
    reduction: str
    ignore_index: int
    label_smoothing: float
    z_loss: float
    softcap: float | None


def keywords(values: Any) -> dict[str, Any]:
    return dict(zip(Options._fields, values, strict=True))


def options_for(
    logits: Tensor,
    weight: Tensor | None = None,
    denominator: Any = None,
    axis: int = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
) -> Options:
    if weight is not None:
        require_tensor(weight, "weight")
    if not isinstance(reduction, str) or reduction.lower() not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    require_constants(label_smoothing=label_smoothing, z_loss=z_loss, softcap=softcap)
    if isinstance(denominator, Tensor):
        denominator = denominator.to(logits.device)
    elif denominator is not None:
        # The kernels cannot check it once it is on a GPU.
        if not torch.compiler.is_compiling() and not math.isfinite(denominator):
            raise ValueError(f"denominator must be finite, got {denominator}")
        denominator = torch.full((), denominator, dtype=torch.float64, device=logits.device)
    return Options(weight, denominator, axis, reduction.lower(), ignore_index, label_smoothing, z_loss, softcap)


def along(values: Tensor, logits: Tensor, axis: int) -> Tensor:
    """One value a class, shaped to broadcast against the logits."""
    return values.reshape([-1 if i == axis % logits.ndim else 1 for i in range(logits.ndim)])


def divisor_of(rows: int, targets: Tensor, options: Options, like: Tensor) -> Tensor:
    """What the reduction divides by, on the device. It is float64, in which no sum of float32 weights overflows."""
    if options.reduction == "mean" and options.denominator is not None:
        return options.denominator.double().reshape(())
    if options.reduction != "mean" or targets.is_floating_point():
        return like.new_full((), rows if options.reduction == "mean" else 1, dtype=torch.float64)
    labels = targets.long()
    counts = labels != options.ignore_index
    if options.weight is None:
        return counts.sum(dtype=torch.float64)
    # The kernels refuse a label out of range.
    weights = options.weight[labels.clamp(0, len(options.weight) - 1)].to(statistic_type(like))
    return torch.where(counts, weights, 0).sum(dtype=torch.float64)


def per_element(dloss: Tensor, divisor: Tensor, axis: int) -> Tensor:
    """The gradient of each row's loss, shaped to broadcast against the logits."""
    upstream = torch.where(divisor == 0, 0, dloss / divisor)
    return upstream.unsqueeze(axis) if upstream.ndim else upstream


def target_gradient(upstream: Tensor, surprise: Tensor, weight: Tensor | None, options: Options) -> Tensor:
    """Of a distribution, where `surprise` is -log p."""
    gradient = upstream * (1 - options.label_smoothing) * surprise
    return gradient if weight is None else gradient * along(weight, surprise, options.axis)


def stock_loss(logits: Tensor, targets: Tensor, options: Options) -> Tensor:
    """The loss with no kernel of pkc's, for what only PyTorch's ops support."""
    x = soft_capped(logits.to(statistic_type(logits)), options.softcap).movedim(options.axis, -1)
    rows, soft = x.shape[:-1], targets.is_floating_point()
    x = x.reshape(-1, x.shape[-1])
    targets = targets.movedim(options.axis, -1).reshape(x.shape).to(x.dtype) if soft else targets.reshape(-1).long()
    # F.cross_entropy has no derivative for the weights of class indices.
    weighted = x.log_softmax(-1) * (1 if options.weight is None else options.weight.to(x.dtype))
    if soft:
        losses = -(targets * weighted).sum(-1)
    else:
        losses = F.nll_loss(weighted, targets, ignore_index=options.ignore_index, reduction="none")
    added = torch.zeros_like(losses)
    if options.label_smoothing:
        losses = losses * (1 - options.label_smoothing)
        added = added - options.label_smoothing * weighted.mean(-1)
    if options.z_loss:
        added = added + options.z_loss * x.logsumexp(-1).square()
    losses = losses + (added if soft else torch.where(targets == options.ignore_index, 0, added))
    if options.reduction == "none":
        return losses.reshape(rows)
    divisor = divisor_of(x.shape[0], targets, options, x)
    return (losses.sum() / torch.where(divisor == 0, math.inf, divisor)).to(x.dtype)


def fake_loss(logits: Tensor, options: Options) -> Any:
    return new_result(loss_shape(logits, options.axis, options.reduction))
