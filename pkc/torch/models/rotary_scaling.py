"""Refuses rotary scaling that follows the batch's longest sequence, from the length at which it starts to."""

from typing import Any

from torch import Tensor, nn

from pkc.records.record import Function
from pkc.torch.block import allowed, changes, registration
from pkc.torch.core.open_blocks import entries
from pkc.torch.models import adapting

_watched: set[type] = set()


def limits_of(rotary: Any) -> dict[str, int]:
    """For each such kind of scaling that the module has, the most positions that it leaves as they are."""
    kinds = getattr(rotary, "rope_type", None)
    limits = {}
    for layer_type, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
        if kind not in ("longrope", "dynamic"):
            continue
        options = rotary.config.rope_parameters[layer_type] if layer_type else rotary.config.rope_parameters
        if kind == "longrope":
            limits[kind] = options["original_max_position_embeddings"]
            continue
        # After a longer sequence, only one that is shorter than the original length puts the frequencies back.
        grown_to = getattr(rotary, f"{layer_type}_max_seq_len_cached", rotary.max_seq_len_cached)
        limits[kind] = rotary.original_max_seq_len - int(grown_to > rotary.original_max_seq_len)
    return limits


def _forward(original: Function, rotary: Any, /, *arguments: Any, **keywords: Any) -> Any:
    position_ids: Any = keywords.get("position_ids", arguments[1] if len(arguments) > 1 else None)
    for kind, limit in limits_of(rotary).items() if isinstance(position_ids, Tensor) else ():
        if position_ids.numel() and position_ids.max() >= limit:
            allowed.refuse(
                "architecture",
                f"beyond {limit} tokens, {kind!r} rotary scaling follows the longest sequence in the batch, "
                "so a token's result would depend on the others. Keep to that length",
            )
    return original(rotary, *arguments, **keywords)


def watch(model: nn.Module) -> None:
    kinds = {type(each) for each in model.modules() if "rope_type" in vars(each) and limits_of(each)}
    with registration.lock:
        for kind in kinds - _watched if entries else ():
            changes.make([changes.Change(lambda put, kind=kind: put(kind), _watched.add, _watched.discard)])
            changes.make([adapting.wrapped(kind, "forward", _forward)])
