"""Beam search, and beam sampling from a seed for each prompt."""

import contextvars
import math
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import allowed
from pkc.torch.models.generation.draw import new_seeds
from pkc.torch.models.generation.padding import padding_of
from pkc.torch.models.generation.refusals import without_tripwire
from pkc.torch.models.generation.sampler import sampler_in
from pkc.torch.ops.sampling import sample

# The step that draws gets no config to hold them.
_seeds: contextvars.ContextVar[list[int]] = contextvars.ContextVar("pkc_beam_seeds")


def beam_search(
    original: Function,
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **keywords: Any,
) -> Any:
    config = generation_config
    if sampler_in(logits_processor):
        raise ValueError("beam search cannot use a Sampler: pass do_sample=True, after torch.manual_seed")
    padding = padding_of(config)
    if padding and len(set(padding.limits)) > 1 and config.early_stopping == "never":
        allowed.refuse(
            "generate",
            "early_stopping='never' reads max_length, which counts a prompt's padding. Pass max_new_tokens instead",
        )
    returned = len(input_ids) // config.num_beams * config.num_return_sequences
    # A prompt's beams are drawn together, from the seed of its first returned sequence.
    token = _seeds.set(new_seeds(returned)[:: config.num_return_sequences] if config.do_sample else [])
    try:
        return original(model, input_ids, without_tripwire(logits_processor), stopping_criteria, config, **keywords)
    finally:
        _seeds.reset(token)


def continuations(original: Function, model: Any, accumulated_log_probs: Tensor, **step: Any) -> Any:
    """Draws without replacement, and leaves `generate` to rank what was drawn."""
    if not step["do_sample"]:
        return original(model, accumulated_log_probs, **step)
    count = step["beams_to_keep"]
    first = (step["cur_len"] - step["decoder_prompt_len"]) * count
    # When fewer continuations are possible than are needed, impossible ones fill the places.
    left = accumulated_log_probs.clamp(min=torch.finfo(accumulated_log_probs.dtype).min)
    for offset in range(first, first + count):
        left.scatter_(-1, sample(left, _seeds.get(), offset=offset)[:, None], -math.inf)
    drawn = accumulated_log_probs.masked_fill(left != -math.inf, -math.inf)
    return original(model, drawn, **step | {"do_sample": False})
