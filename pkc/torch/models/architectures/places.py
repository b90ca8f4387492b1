"""Layers that count places in the padded batch, where they should count a sequence's own tokens."""

import functools
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.models import padding
from pkc.torch.models.architectures.cures import cures, with_attributes


def _places(hidden_states: Tensor, cache: Any, layer: int) -> Tensor:
    cached = 0 if cache is None else cache.get_seq_length(layer)
    return torch.arange(hidden_states.shape[1], device=hidden_states.device) + cached


@cures("MptAttention.forward", "self hidden_states position_bias cache attention_mask", "mpt")
def _mpt(
    original: Function,
    layer: Any,
    hidden_states: Tensor,
    position_bias: Tensor,
    cache: Any = None,
    attention_mask: Any = None,
    **options: Any,
) -> Any:
    """Its bias counts back from the last key. Counted from the query, it gives the same softmax at any length."""
    queries = _places(hidden_states, cache, layer.layer_idx)
    keys = torch.arange(attention_mask.shape[-1], device=queries.device)
    for_one_step = position_bias[:, :, -2:-1]
    return original(layer, hidden_states, for_one_step * (queries[:, None] - keys), cache, attention_mask, **options)


@cures("Llama4TextAttention.forward", "self hidden_states position_embeddings attention_mask cache", "llama4")
def _llama_4(
    original: Function,
    layer: Any,
    hidden_states: Tensor,
    position_embeddings: Any,
    attention_mask: Any,
    cache: Any = None,
    **options: Any,
) -> Any:
    """A layer with no rotary positions scales each query by its position, which here leaves out the masked keys."""
    if layer.attn_temperature_tuning and not layer.use_rope and isinstance(attention_mask, Tensor):
        places = _places(hidden_states, cache, layer.layer_idx)
        is_masked = ~attention_mask[:, 0] if attention_mask.dtype == torch.bool else attention_mask[:, 0] != 0
        is_earlier = torch.arange(is_masked.shape[-1], device=places.device) < places[:, None]
        positions = places - (is_masked & is_earlier).sum(-1)
        scales = ((positions.float() + 1.0) / layer.floor_scale).floor().log1p() * layer.attn_scale + 1.0
        project = layer.q_proj

        def scaled_queries(x: Tensor) -> Any:
            queries = project(x)
            return (queries * scales[..., None]).to(queries.dtype)

        layer = with_attributes(layer, attn_temperature_tuning=False, q_proj=scaled_queries)
    return original(layer, hidden_states, position_embeddings, attention_mask, cache, **options)


@cures("RoFormerLayer.forward", "self hidden_states attention_mask sinusoidal_pos", "roformer")
def _roformer(
    original: Function,
    layer: Any,
    hidden_states: Tensor,
    attention_mask: Any = None,
    sinusoidal_pos: Any = None,
    *others: Any,
    **options: Any,
) -> Any:
    """Its encoder expects one table for the batch, and so puts two axes before those of each sequence."""
    if sinusoidal_pos is not None and sinusoidal_pos.ndim == 5:
        sinusoidal_pos = sinusoidal_pos[0, 0, :, None]
    return original(layer, hidden_states, attention_mask, sinusoidal_pos, *others, **options)


@functools.lru_cache(4)
def _sines(make: Function, rows: int, columns: int, padding_row: int, device: torch.device, dtype: torch.dtype) -> Any:
    return make(rows, columns, padding_row).to(device, dtype)


@cures("TrOCRSinusoidalPositionalEmbedding.forward", "self input_ids cache_length", "trocr")
def _trocr(original: Function, table: Any, input_ids: Tensor, cache_length: Any = 0) -> Any:
    """It counts the padding in its cache. Its table is no buffer, and may have been computed before the block."""
    own = padding.current.get()
    if own is not None and own.moves_tokens:
        cache_length = own.is_token[:, : own.cached].sum(1, keepdim=True)
    rows, columns = table.weights.shape
    weights = _sines(table.get_embedding, rows, columns, table.padding_idx, input_ids.device, table.weights.dtype)
    return original(with_attributes(table, weights=weights), input_ids, cache_length)
