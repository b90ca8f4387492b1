"""RecurrentGemma, whose convolution has another formula for one token, and reaches into the padding."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import changes
from pkc.torch.block.changes import Change
from pkc.torch.block.replacements import widened
from pkc.torch.models import adapting
from pkc.torch.models.architectures.cures import cures, with_attributes


def _convolved(inputs: Tensor, convolution: Any, position_ids: Tensor) -> Tensor:
    """The inputs begin with those before the first token. A token takes none from before its sequence's start."""
    weights = widened(convolution.weight)[:, 0]
    width, length = weights.shape[1], position_ids.shape[1]
    total = widened(convolution.bias)
    for place in range(width):
        is_own = position_ids[..., None] >= width - 1 - place
        taken = torch.where(is_own, widened(inputs[:, place : place + length]), 0)
        total = torch.addcmul(total, taken, weights[:, place])
    return total.to(inputs.dtype)


@cures(
    "RecurrentGemmaRecurrentBlock.forward", "self input_states position_ids attention_mask use_cache", "recurrent_gemma"
)
def _recurrent_block(
    original: Function,
    block: Any,
    input_states: Tensor,
    position_ids: Tensor,
    attention_mask: Any,
    use_cache: bool = True,
    cache: Any = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """transformers keeps both states in the modules, where other calls would change them. So the cache has them."""
    states = vars(cache).setdefault("_pkc_states", {}) if use_cache and cache is not None else {}
    x = block.linear_x(input_states)
    earlier, state = states.get(id(block), (x.new_zeros(len(x), block.conv1d_width - 1, x.shape[2]), None))
    inputs = torch.cat([earlier, x], 1)
    recurrence = with_attributes(block.rg_lru, recurrent_states=state)
    y = recurrence(_convolved(inputs, block.conv_1d, position_ids), position_ids)
    states[id(block)] = inputs[:, x.shape[1] :].detach(), recurrence.recurrent_states.detach()
    return block.linear_out(y * block.act_fn(block.linear_y(input_states))), None


def _reorder_cache(model: Any, cache: Any, beams: Tensor) -> Any:
    cache.reorder_cache(beams)
    states = vars(cache).get("_pkc_states", {})
    states.update({key: tuple(each[beams.to(each.device)] for each in pair) for key, pair in states.items()})
    return cache


@adapting.adapts(r"transformers\.models\.recurrent_gemma\.modeling_recurrent_gemma")
def _in_beam_search(module: Any) -> Iterator[Change]:
    if hasattr(module, "RecurrentGemmaForCausalLM"):
        yield changes.attribute(module.RecurrentGemmaForCausalLM, "_reorder_cache", _reorder_cache)
