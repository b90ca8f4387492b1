"""Gated DeltaNet, Kimi's delta attention and MiniMax's lightning attention, each as one recurrence for any length."""

from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block.replacements import widened
from pkc.torch.models.architectures.cures import cures
from pkc.torch.models.architectures.recurrence import kept_for_backward, refuse_packing
from pkc.torch.ops.recurrences import gated_delta_rule, selective_scan

DELTA_NET = "lara_mini olmo_hybrid qwen3_5 qwen3_5_moe qwen3_next qwen4 qwen4_exp qwen4_moe"
KIMI = "bailing_hybrid glm5_next kimi_linear"
EPSILON = 1e-6  # which those models add to a query's or a key's squared length


def _of_unit_length(x: Tensor) -> Tensor:
    return x * ((x * x).sum(-1, keepdim=True) + EPSILON).rsqrt()


@cures("torch_chunk_gated_delta_rule", "query key value g beta chunk_size initial_state", DELTA_NET)
@cures("torch_recurrent_gated_delta_rule", "query key value g beta initial_state", DELTA_NET)
@cures("chunk_kimi_delta_attention", "query key value g beta chunk_size initial_state", KIMI)
@cures("recurrent_kimi_delta_attention", "query key value g beta initial_state", KIMI)
def _delta_rule(
    original: Function, query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **options: Any
) -> tuple[Tensor, Tensor | None]:
    refuse_packing(options)
    q, k = widened(query), widened(key)
    if options.get("use_qk_l2norm_in_kernel"):
        q, k = _of_unit_length(q), _of_unit_length(k)
    state = kept_for_backward(options.get("initial_state"))
    y, state = gated_delta_rule(q * q.shape[-1] ** -0.5, k, value, g, beta, state)
    return y.to(query.dtype), state if options.get("output_final_state") else None


@cures("MiniMaxLightningAttention.forward", "self hidden_states position_embeddings attention_mask cache", "minimax")
def _lightning(
    original: Function,
    layer: Any,
    hidden_states: Tensor,
    position_embeddings: Any,
    attention_mask: Tensor | None,
    cache: Any = None,
    **unused: Any,
) -> tuple[Tensor, Tensor]:
    """It is a selective scan whose time step is always 1. The cache has its state transposed."""
    mixed = layer.act_fn(layer.qkv_proj(hidden_states))
    if attention_mask is not None:
        mixed = torch.where(attention_mask[..., None] != 0, mixed, 0)
    q, k, v = mixed.unflatten(-1, (layer.num_attention_heads, 3, -1)).unbind(-2)
    decay = -widened(layer.slope_rate).flatten()
    state = None if cache is None else cache.get_linear_cache(layer.layer_idx)
    state = state.mT if isinstance(state, Tensor) else None
    y, state = selective_scan(v, decay.new_ones(v.shape[:3]), decay, k, q, state)
    if cache is not None:
        cache.set_linear_cache(layer.layer_idx, state.mT)
    return layer.out_proj(layer.output_gate(hidden_states).sigmoid() * layer.norm(y.flatten(2))), state.mT
