"""The loss's options, in the flat form that an operator's schema needs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pkc.torch.registry import require_tensor, statistic_type

SCHEMA = (
    "Tensor? weight, Tensor? denominator, int axis, str reduction, int ignore_index, float label_smoothing, "
    "float z_loss, float? softcap"
)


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
    logits: Tensor, weight: Tensor | None, denominator: Any, axis: int, reduction: str, *rest: Any
) -> Options:
    if weight is not None:
        require_tensor(weight, "weight")
    if not isinstance(reduction, str) or reduction.lower() not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if isinstance(denominator, Tensor):
        denominator = denominator.to(logits.device)
    elif denominator is not None:
        denominator = torch.full((), denominator, dtype=torch.float64, device=logits.device)
    return Options(weight, denominator, axis, reduction.lower(), *rest)


def along(values: Tensor, logits: Tensor, axis: int) -> Tensor:
    """One value a class, shaped to broadcast against the logits."""
    return values.reshape([-1 if i == axis % logits.ndim else 1 for i in range(logits.ndim)])


def divisor_of(rows: int, targets: Tensor, options: Options, like: Tensor) -> Tensor:
    """What the reduction divides by, on the device."""
    if options.reduction == "mean" and options.denominator is not None:
        return options.denominator.to(statistic_type(like)).reshape(())
    if options.reduction != "mean" or targets.is_floating_point():
        return like.new_full((), rows if options.reduction == "mean" else 1, dtype=statistic_type(like))
    labels = targets.long()
    counts = labels != options.ignore_index
    if options.weight is None:
        return counts.sum().to(statistic_type(like))
    # The kernels refuse a label out of range.
    return (options.weight[labels.clamp(0, len(options.weight) - 1)].to(statistic_type(like)) * counts).sum()


def per_element(dloss: Tensor, divisor: Tensor, axis: int) -> Tensor:
    """The gradient of each row's loss, shaped to broadcast against the logits."""
    upstream = torch.where(divisor == 0, 0, dloss / divisor)
    return upstream.unsqueeze(axis) if upstream.ndim else upstream


def target_gradient(upstream: Tensor, surprise: Tensor, weight: Tensor | None, options: Options) -> Tensor:
    """Of a distribution, where `surprise` is -log p."""
    gradient = upstream * (1 - options.label_smoothing) * surprise
    return gradient if weight is None else gradient * along(weight, surprise, options.axis)
