"""The loss of logits that are split by columns across processes."""

import math
import zlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import pkc
from pkc.records.losses import LOSS_OPTIONS
from pkc.records.record import like, row_shape
from pkc.torch.core import private_api
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.define import define_by_schema
from pkc.torch.core.results import fake_from, statistic, statistic_type
from pkc.torch.ops.losses.options import (
    Options,
    divisor_of,
    fake_loss,
    keywords,
    options_for,
    per_element,
    target_gradient,
)


def _gather(own: Tensor, group: Any) -> list[Tensor]:
    parts = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, own, group)
    return parts


_REFUSALS = (IndexError, TypeError, ValueError)


def _agree(own: list[int], refusal: Exception | None, device: torch.device, group: Any) -> list[list[int]]:
    """Each of the numbers, from every rank. If any rank has a refusal, all raise, so that none is left waiting."""
    code = next((1 + i for i, kind in enumerate(_REFUSALS) if isinstance(refusal, kind)), 0)
    codes, *numbers = torch.stack(_gather(torch.tensor([code, *own], device=device), group)).T.tolist()
    if refusal is not None:
        raise refusal
    for rank, code in enumerate(codes):
        if code:
            raise _REFUSALS[code - 1](f"rank {rank} refused its target or options; its own error says why")
    return numbers


def _agreed_place(logits: Tensor, place: list[int], axis: int, group: Any, refusal: Exception | None) -> list[int]:
    """This shard's start and the number of classes, once the ranks' shards are known to make up whole rows."""
    own = [0] * 5
    if refusal is None and not -logits.ndim <= axis < logits.ndim:
        refusal = ValueError(f"axis must be one of the {logits.ndim} of logits_shard, got {axis}")
    if refusal is None:
        own = [logits.size(axis), math.prod(row_shape(logits, axis)), bool(place), *(place or (0, 0))]
    widths, rows, given, starts, classes = _agree(own, refusal, logits.device, group)
    if len(set(rows)) > 1:
        raise ValueError(f"logits_shard must have as many rows on every rank, got {rows}")
    total = sum(widths)
    if any(is_given and count != total for is_given, count in zip(given, classes, strict=True)):
        raise ValueError(f"classes must be the {total} columns that the ranks hold in all, got {classes}")
    starts = [start if given[rank] else sum(widths[:rank]) for rank, start in enumerate(starts)]
    end = 0
    for start, width in sorted(zip(starts, widths, strict=True)):
        if width and start != end:
            raise ValueError(f"start must lay the ranks' {widths} columns end to end, got {starts}")
        end += width
    return [starts[dist.get_rank(group)], total]


def _digest(logits: Tensor, targets: Tensor, options: Options) -> int:
    """Of what enters the numbers that the ranks exchange, and so must be the same on all."""
    soft = targets.is_floating_point()
    cap = None if options.softcap is None else float(options.softcap)
    digest = zlib.crc32(repr((statistic_type(logits), soft, float(options.label_smoothing), cap)).encode())
    labels = None if soft else torch.where(targets.long() == options.ignore_index, -1, targets.long())
    for tensor in (labels, options.weight):
        if tensor is not None:
            digest = zlib.crc32(tensor.detach().cpu().double().numpy().tobytes(), digest)
    return digest


def _ranks_check(logits: Tensor, has_place: bool) -> bool:
    """On a GPU, asking the others makes the host wait, which a caller avoids by giving the place."""
    return not (has_place and logits.is_cuda)


def _agreed_shard(
    logits: Tensor, targets: Tensor, place: list[int], group: Any, options: Options
) -> tuple[Any, list[int]]:
    if not _ranks_check(logits, bool(place)):
        return pkc.loss_shard(logits, targets, *place, **keywords(options)), place
    place = _agreed_place(logits, place, options.axis, group, None)
    shard, refusal, digest = None, None, 0
    try:
        shard = pkc.loss_shard(logits, targets, *place, **keywords(options))
        digest = _digest(logits, targets, options)
    except _REFUSALS as error:
        refusal = error
    (digests,) = _agree([digest], refusal, logits.device, group)
    if len(set(digests)) > 1:
        raise ValueError("target, weight, label_smoothing, softcap and the logits' type must be the same on every rank")
    return shard, place


def _forward(logits: Tensor, targets: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *options, place, group_name = rest
    group = private_api.process_group_named(group_name) if group_name else None
    shard, place = _agreed_shard(logits, targets, place, group, Options(*options))
    leaders = pkc.merge_leaders(_gather(pkc.shard_leaders(shard), group))
    peaks = leaders.new_empty(0)
    if shard.needs_peaks:
        dist.all_reduce(peaks := pkc.shard_peaks(shard, leaders), dist.ReduceOp.MAX, group)
    dist.all_reduce(sums := pkc.shard_sums(shard, leaders, peaks), dist.ReduceOp.SUM, group)
    return pkc.shard_finish(shard, leaders, sums, peaks), leaders, sums, peaks, torch.tensor(place, device="cpu")


def _fake(logits: Tensor, targets: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    options = Options(*rest[:-2])
    rows, soft = row_shape(logits, options.axis), targets.is_floating_point()
    spread = soft or bool(options.label_smoothing and options.weight is not None)
    leaders, peaks = statistic(logits, [*rows, 3 if soft else 4]), statistic(logits, [*rows, 2] if spread else [0])
    sums = logits.new_empty([*rows, 9 if spread else 6 if options.label_smoothing else 3], dtype=torch.int64)
    return fake_loss(logits, options), leaders, sums, peaks, torch.empty(2, dtype=torch.int64, device="cpu")


def _logits_kernel(
    dloss: Tensor,
    leaders: Tensor,
    sums: Tensor,
    peaks: Tensor,
    place: Tensor,
    logits: Tensor,
    targets: Tensor,
    *options: Any,
) -> Any:
    return pkc.shard_backward(
        dloss, pkc.loss_shard(logits, targets, *place.tolist(), **keywords(options)), leaders, sums, peaks
    )


def _targets_kernel(
    dloss: Tensor,
    leaders: Tensor,
    sums: Tensor,
    peaks: Tensor,
    place: Tensor,
    logits: Tensor,
    targets: Tensor,
    *values: Any,
) -> Tensor:
    options, (start, classes) = Options(*values), place.tolist()
    axis, x = options.axis, logits.to(statistic_type(logits))
    x = x if options.softcap is None else pkc.softcap(x, options.softcap)
    # With the leader as its picked logit, a row's log-probability is minus the logarithm of its sum.
    any_label = torch.zeros(leaders.shape[:-1], dtype=torch.int64, device=x.device)
    shard = pkc.logprob_shard(x.movedim(axis, -1), any_label, start, classes)
    log_p = pkc.shard_finish(shard, torch.cat([leaders, leaders[..., :1]], -1), sums[..., :3])
    surprise = (leaders[..., 0].unsqueeze(axis) - x) - log_p.unsqueeze(axis)
    upstream = per_element(dloss, divisor_of(any_label.numel(), targets, options, x), axis)
    weight = None if options.weight is None else options.weight[start : start + x.size(axis)]
    return torch.empty_like(targets).copy_(target_gradient(upstream, surprise, weight, options))


_SAVED = (
    "Tensor dloss, Tensor leaders, Tensor sums, Tensor peaks, Tensor place, Tensor logits, Tensor targets, "
    f"{LOSS_OPTIONS}"
)
_logits_gradient = define_by_schema(
    f"vocab_parallel_cross_entropy_backward({_SAVED}) -> Tensor", _logits_kernel, fake_from(like(5))
)
_targets_gradient = define_by_schema(
    f"vocab_parallel_targets_backward({_SAVED}) -> Tensor", _targets_kernel, fake_from(like(6))
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:], *inputs[:4])
    ctx.mark_non_differentiable(*output[1:])
    ctx.options = inputs[4:-2]


def _backward(ctx: Any, dloss: Tensor, *_: Tensor) -> list[Tensor | None]:
    pairs = zip((_logits_gradient, _targets_gradient), ctx.needs_input_grad, strict=False)
    saved = ctx.saved_tensors  # checkpointing lets them be read only once
    return [gradient(dloss, *saved, *ctx.options) if needed else None for gradient, needed in pairs]


_loss = define_by_schema(
    f"vocab_parallel_cross_entropy(Tensor logits, Tensor targets, {LOSS_OPTIONS}, SymInt[] place, str group)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake,
    _save,
    _backward,
)


def vocab_parallel_cross_entropy(
    logits_shard: Tensor,
    target: Tensor,
    group: Any = None,
    *,
    axis: int = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: Tensor | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Tensor | None = None,
    start: int | None = None,
    classes: int | None = None,
) -> Tensor:
    """The whole rows' loss on every rank, with the bits that one process would give. Backward exchanges nothing.

    Ranks hold the columns in rank order, in shards of any widths. Class indices and `weight` are the whole row's;
    a distribution is split like the logits. On a GPU, giving this shard's `start` and the total `classes` saves
    two small exchanges that make the host wait.

    Every rank raises an error if one refuses its arguments, if the shards do not lie end to end over `classes`, or if
    the ranks differ in their labels, weights, smoothing or cap. On a GPU, `start` and `classes` skip that check.
    `weight` and `denominator` are not differentiable here. It has run on gloo, and not on NCCL.
    """
    require_tensor(logits_shard, "logits_shard")
    try:
        require_floats(logits_shard, "logits_shard")
        require_tensor(target, "target")
        if (start is None) != (classes is None):
            raise ValueError(f"start and classes must be given together, got {start} and {classes}")
        options = options_for(
            logits_shard, weight, denominator, axis, reduction, ignore_index, label_smoothing, z_loss, softcap
        )
        for name, tensor in (("weight", options.weight), ("denominator", options.denominator)):
            if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
                raise ValueError(f"{name} must not require a gradient: every rank holds a copy of it")
    except _REFUSALS as refusal:
        if dist.is_initialized() and _ranks_check(logits_shard, start is not None):
            _agreed_place(logits_shard, [], axis, group, refusal)
        raise
    place = [] if start is None else [start, classes]
    loss: Tensor = _loss(logits_shard, target, *options, place, "" if group is None else group.group_name)[0]
    return loss
