"""Where a call's prompts are padded, and so how long each sequence may grow."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import allowed


class Lengths(NamedTuple):
    """What `generate` knew before it turned its options into widths of `input_ids`."""

    width: int  # of input_ids, which is 0 for prompts that are only embeddings
    counted: int  # the columns of the prompts that count towards min_length and max_length
    min_length: int
    widest: int  # that input_ids may become, however much padding there is


@dataclass
class Padding:
    lengths: Lengths
    mask: Tensor  # True at a prompt's own tokens
    limits: list[int]  # for each row of the mask, the width of input_ids at which it has max_length tokens

    def row(self, index: int, count: int) -> int:
        """The mask's row for one of `count` sequences. Beam search has several for each."""
        return index * len(self.mask) // count

    def count(self, row: int, width: int) -> int:
        """How many of the prompts' last `width` columns are this row's own tokens."""
        return int(last_columns(self.mask[row], width).sum())

    def own_tokens(self, row: int, tokens: Tensor) -> Tensor:
        """From a row of input_ids, with any tokens that it has gained."""
        width = self.lengths.width
        return torch.cat([tokens[:width][last_columns(self.mask[row], width)], tokens[width:]])


def last_columns(mask: Tensor, width: int) -> Tensor:
    """A mask may also cover a cache or embeddings, which come before input_ids."""
    return mask[..., mask.shape[-1] - width :]


def _has_padding(mask: Any) -> bool:
    return isinstance(mask, Tensor) and mask.ndim == 2 and not bool(mask.all())


def prepare_length(
    original: Function,
    model: Any,
    generation_config: Any,
    has_default_max_length: bool,
    has_default_min_length: bool,
    model_input_name: str,
    input_ids_length: int,
    inputs_tensor: Tensor,
) -> Any:
    min_length, max_length = generation_config.min_length, generation_config.max_length
    defaults = has_default_max_length, has_default_min_length
    config = original(model, generation_config, *defaults, model_input_name, input_ids_length, inputs_tensor)
    is_embedded = model_input_name == "inputs_embeds" and not model.config.is_encoder_decoder
    counted = inputs_tensor.shape[1] if is_embedded else input_ids_length
    if config.max_new_tokens is not None:
        widest = config.max_length
    elif has_default_max_length:
        widest = max_length + input_ids_length  # it counts new tokens, but stops at the model's last position
    else:
        widest = config.max_length + counted
    config._pkc_lengths = Lengths(input_ids_length, counted, min_length or 0, widest)
    config._pkc_padding = None
    return config


def padding_of(config: Any) -> Padding | None:
    return getattr(config, "_pkc_padding", None)


def find(model: Any, config: Any, model_kwargs: dict[str, Any]) -> None:
    """Notes the padding, and lifts max_length to make room for the sequence that has most of it."""
    lengths = vars(config).pop("_pkc_lengths", None)
    if lengths is None or config.is_assistant:  # an assistant only guesses
        return
    mask = model_kwargs.get("attention_mask")
    if model.config.is_encoder_decoder:
        if _has_padding(model_kwargs.get("decoder_attention_mask")):
            allowed.refuse(
                "generate",
                "generate counts the padding of decoder_input_ids among their tokens. "
                "Batch only decoder prompts of one length",
            )
        return
    if mask is None or not _has_padding(mask):
        return
    if not mask[:, -1].all():
        allowed.refuse(
            "generate",
            "a prompt is padded on the right, so generate would continue its padding. "
            "Pad on the left, with the tokenizer's padding_side='left'",
        )
    pads = (last_columns(mask, lengths.counted) == 0).sum(1).tolist()
    limits = [min(config.max_length + count, lengths.widest) for count in pads]
    config._pkc_padding = Padding(lengths, mask != 0, limits)
    config.max_length = max(limits)


def prepare_cache(
    original: Function,
    model: Any,
    generation_config: Any,
    model_kwargs: dict[str, Any],
    generation_mode: Any,
    batch_size: int,
    max_cache_length: int,
) -> Any:
    """This is the first step to get both the lengths and the mask, and a static cache needs the added room."""
    before = generation_config.max_length
    find(model, generation_config, model_kwargs)
    if padding_of(generation_config):
        max_cache_length += generation_config.max_length - before
    return original(model, generation_config, model_kwargs, generation_mode, batch_size, max_cache_length)
