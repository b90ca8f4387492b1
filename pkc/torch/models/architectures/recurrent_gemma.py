"""RecurrentGemma, whose convolution has another formula for one token, and reaches into the padding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block.replacements import widened
from pkc.torch.models.architectures.cures import cures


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
    **unused: Any,
) -> tuple[Tensor, None]:
    """This model keeps its states in its modules. Position 0 clears them, so those of another call do no harm."""
    x, before = block.linear_x(input_states), block.conv1d_width - 1
    state = block.conv1d_state
    if use_cache and state is not None and state.shape == (len(x), x.shape[2], before):
        inputs = torch.cat([state.mT.to(x), x], 1)
    else:
        inputs = F.pad(x, (0, 0, before, 0))
        block.rg_lru.recurrent_states = None
    block.conv1d_state = inputs[:, x.shape[1] :].mT.detach() if use_cache else None
    y = block.rg_lru(_convolved(inputs, block.conv_1d, position_ids), position_ids)
    return block.linear_out(y * block.act_fn(block.linear_y(input_states))), None
