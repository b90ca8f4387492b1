"""A tiny random model of any architecture, which keeps each kind of layer that the full one has."""

import copy
import dataclasses
from typing import Any

import numpy as np
import torch
import transformers

MOST_PARAMETERS = 5_000_000
DEVIATION = 0.2  # at transformers' 0.02, the residual hides a branch's last bits
VOCABULARY = 211

# Each value, and the settings that take it wherever a configuration has them. Windows, chunks and thresholds are short,
# so that the checks cross them.
_SMALL: list[tuple[Any, str]] = [
    (VOCABULARY, "vocab_size unpadded_vocab_size vocab_size_per_layer_input decoder_vocab_size ngram_vocab_size_base"),
    (1024, "max_position_embeddings n_positions n_ctx max_seq_len max_target_positions context_length"),
    (1024, "original_max_position_embeddings"),
    (32, "hidden_size d_model dim n_embd emb_dim embedding_size input_embedding_size output_embedding_size"),
    (2, "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_decoder_layers depth"),
    (4, "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads encoder_attention_heads"),
    (4, "swa_num_attention_heads linear_num_value_heads linear_num_heads index_n_heads indexer_n_heads"),
    (2, "num_key_value_heads swa_num_key_value_heads linear_num_key_heads"),
    (8, "head_dim swa_head_dim global_head_dim kv_channels v_head_dim qk_rope_head_dim qk_nope_head_dim dim_head"),
    (8, "linear_key_head_dim linear_value_head_dim linear_head_dim"),
    (16, "index_head_dim indexer_head_dim q_lora_rank kv_lora_rank o_lora_rank hc_lowrank adapter_rank laurel_rank"),
    (4, "rotary_dim"),
    (24, "intermediate_size ffn_dim decoder_ffn_dim encoder_ffn_dim ffn_hidden_size d_inner dff dim_ff hidden_dim"),
    (24, "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp"),
    (24, "moe_shared_expert_intermediate_size shared_experts_intermediate_size expert_ffn_hidden_size"),
    (24, "dense_intermediate_size first_dense_intermediate_size mlp_only_intermediate_size router_hidden_size"),
    (4, "num_experts n_routed_experts num_local_experts moe_num_experts zero_expert_num"),
    (2, "num_experts_per_tok moe_topk moe_top_k moe_k o_groups"),
    (1, "n_group topk_group n_groups first_k_dense_replace num_dense_layers"),
    (8, "state_size ssm_state_size mamba_d_state mamba_n_heads mamba_num_heads mamba_head_dim"),
    (16, "chunk_size mamba_chunk_size attention_chunk_size floor_scale log_scaling_n_floor rel_extent"),
    (6, "sliding_window sliding_window_size attention_window_size window_size"),
    (16, "index_topk indexer_budget keep_window_size hidden_size_per_layer_input"),
    (0, "pad_token_id"),
    (1, "bos_token_id decoder_start_token_id"),
    (2, "eos_token_id"),
    (True, "is_decoder"),
]
SMALL = {name: value for value, names in _SMALL for name in names.split()}
# What an architecture needs besides, by the model_type of its configuration or of a part of that.
_HYBRID = {"layer_types": ["linear_attention", "full_attention"], "num_hidden_layers": 2}
_CONVOLVING = {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2, "full_attn_idxs": None}
_SHARED = {"layers_block_type": ["linear_attention", "hybrid", "hybrid"], "num_hidden_layers": 3}
_EMBEDDED_NGRAMS = {"ple_layer_ids": [1], "ple_embed_dim": 32, "heads_per_ngram": 2, "split_ngram_parts": 2}
_LATENT = "head_dim num_attention_heads q_lora_rank kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim"
_BYTE_CODER = {"hidden_size_global": 32}
SPECIAL: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "blt": {"use_cache": False, "encoder_hash_byte_group_vocab": 101},
    "blt_local_decoder": _BYTE_CODER,
    "blt_local_encoder": _BYTE_CODER,
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
    },
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8}},
    "deepseek_v4": {"head_dim": 32},
    "dory": {"n_input_layers": 1, "n_output_layers": 0},
    "dots1": {"n_shared_experts": 1},
    "dots3_note_audio_encoder": {"downsample_hidden_size": 8, "adapter_input_size": 32, "adapter_out_dim": 32},
    "dots3_note_text": {f"swa_{name}": SMALL[name] for name in _LATENT.split()}
    | {"swa_num_key_value_heads": 4, "swa_head_dim": 16},
    "dots3_note_vision_encoder": {"adapter_in_dim": 32, "adapter_out_dim": 32},
    "falcon_h1": {"mamba_d_ssm": 64},
    "gemma3n_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0],
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": _HYBRID,
    "inkling2_loop_text": {
        "loop_layer_index_start": 1,
        "loop_layer_index_end": 2,
        "n_layers_per_attn_res_block": 1,
        "layer_types": None,
        "num_hidden_layers": 3,
        "mlp_layer_types": None,
    },
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {
        "kv_source_layers": [0, 1, 1],
        "index_layers": [1],
        "mlp_only_layers": [0],
        "index_num_heads": 2,
        "head_dim": 16,
    }
    | {"layer_types": ["sliding_attention", "indexed_attention", "indexed_attention"], "num_hidden_layers": 3}
    | {"index_pool_size": 64, "index_compression": 4, "index_num_local_tokens": 4, "index_num_sink_tokens": 2},
    "lfm2": _CONVOLVING,
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "llama4_text": {"layer_types": None, "no_rope_layers": [1, 0], "moe_layers": [1], "num_hidden_layers": 2},
    "mamba2": {"num_heads": 8, "n_groups": 2},
    "minimax_m3_vl_text": {
        "index_n_heads": 2,
        "layer_types": ["full_attention", "indexed_attention"],
        "index_block_size": 4,
        "index_topk_blocks": 2,
    },
    "phi4_multimodal_audio": dict.fromkeys(["ext_pw_out_channel", "depthwise_separable_out_channel"], 32)
    | {"num_blocks": 1, "nemo_conv_channels": 32},
    "qwen4_exp_text": _EMBEDDED_NGRAMS | {"indexer_kv_heads": 1, "indexer_compress_ratio": 4},
    "qwen4_moe_text": _EMBEDDED_NGRAMS,
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": 32},
    "reformer": {"attn_layers": ["local", "lsh"], "axial_pos_embds_dim": [8, 24], "axial_pos_shape": [32, 32]},
    "roc_bert": {"pronunciation_embed_dim": 8, "shape_embed_dim": 8},
    "xlnet": {"d_head": 8},
    "xlstm": {"hidden_size": 128, "num_heads": 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": _SHARED,
    "zamba2": _SHARED,
    "zaya": {"num_experts_per_tok": 1},
}

# Settings under which an architecture runs other code than by default.
_SCALED_QUERIES = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 64.0, "original_max_position_embeddings": 16}
VARIANTS: dict[str, dict[str, Any]] = {
    "doge with experts": {"is_moe": True},
    "falcon with ALiBi": {"alibi": True, "multi_query": False, "parallel_attn": False},
    "gemma4_text with experts": {"enable_moe_block": True, "top_k_experts": 2},
    "falcon_h1 with biases": {"mamba_proj_bias": True},
    "lfm2 with biases": {"conv_bias": True},
    "mamba with biases": {"use_bias": True},
    "mamba2 with biases": {"use_bias": True},
    "zamba with biases": {"mamba_proj_bias": True},
    "zaya with biases": {"attention_bias": True},
    "ministral3 with scaled queries": {"rope_parameters": _SCALED_QUERIES | {"llama_4_scaling_beta": 0.1}},
    "trocr with sines": {"use_learned_position_embeddings": False},
}

_DRAFTS = "It only drafts for another model, from that one's states."
_CODEBOOKS = "It takes codebooks of audio, and AutoModelForCausalLM cannot build it."
UNBUILT = {
    "gemma3n": "Its image tower is timm's, in one size. Its language model is gemma3n_text.",
    "gemma4_assistant": _DRAFTS,
    "gemma4_unified_assistant": _DRAFTS,
    "musicgen": _CODEBOOKS,
    "musicgen_melody": _CODEBOOKS,
}


def _kinds_of_layer(default: Any) -> dict[str, list[Any]]:
    """For each setting that has a value for every layer: its values on the first layer of each kind."""
    count = getattr(default, "num_hidden_layers", None)
    fields = [field.name for field in dataclasses.fields(default)]
    lists = {name: value for name in fields if isinstance(value := vars(default).get(name), list | tuple)}
    lists = {name: value for name, value in lists.items() if len(value) == count and "layer" in name}
    kinds = list(dict.fromkeys(zip(*lists.values(), strict=True)))
    kinds = kinds * 2 if len(kinds) == 1 else kinds
    return {name: [kind[place] for kind in kinds] for place, name in enumerate(lists)}


def _settings(default: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(default)]
    settings: dict[str, Any] = {name: SMALL[name] for name in names if name in SMALL}
    if "kv_lora_rank" in settings:  # latent attention has as many heads of keys as of queries
        settings["num_key_value_heads"] = SMALL["num_attention_heads"]
    layers = _kinds_of_layer(default)
    if layers and "num_hidden_layers" in settings:
        settings |= layers | {"num_hidden_layers": len(next(iter(layers.values())))}
    for name in default.sub_configs:
        if (part := getattr(default, name, None)) is not None:
            settings[name] = type(part)(**_settings(part))
    return settings | SPECIAL.get(default.model_type, {})


def configuration(name: str, **settings: Any) -> Any:
    """`name` is a model_type, or a variant."""
    kind = transformers.CONFIG_MAPPING[name.split()[0]]
    return kind(**copy.deepcopy(_settings(kind()) | VARIANTS.get(name, {}) | settings))


def build(name: str, dtype: torch.dtype = torch.float32, kind: Any = None, **settings: Any) -> Any:
    """Its weights are the same inside the block and outside it. Its biases are not 0, so that padding can leak."""
    kind = kind or transformers.AutoModelForCausalLM
    with torch.device("meta"):
        size = kind.from_config(configuration(name, **settings)).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError(f"it still has {size:,} parameters")
    model = kind.from_config(configuration(name, **settings), dtype=dtype).eval()
    generator = np.random.default_rng(0)
    weights = dict(model.named_parameters())
    for label, weight in model.state_dict().items():
        if label in weights or label.endswith("correction_bias"):
            is_scale = weight.ndim == 1 and "norm" in label.lower() and label.endswith("weight")
            values = generator.normal(1.0 if is_scale else 0.0, DEVIATION, weight.shape)
            weight.copy_(torch.tensor(values, dtype=torch.float32))
    return model
