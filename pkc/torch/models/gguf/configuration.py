"""A file's settings as a transformers configuration. One that is not understood is refused."""

from collections.abc import Callable
from typing import Any

import transformers

from pkc.torch.models.gguf import rotary
from pkc.torch.models.gguf.metadata import BadFileError, Metadata, shown
from pkc.torch.models.gguf.reader import Contents

Options = dict[str, Any]

# They describe a model, and llama.cpp computes nothing from them in these architectures.
DESCRIPTIONS = ("vocab_size", "tensor_data_layout", "use_parallel_residual", "rope.scaling.finetuned")
# Settings of other kinds of model, with the values that turn them off.
TURNED_OFF = {
    "attention.causal": True,
    "attention.clamp_kqv": 0,
    "attention.max_alibi_bias": 0,
    "attention.sliding_window": 0,
    "expert_count": 0,
    "expert_used_count": 0,
    "expert_shared_feed_forward_length": 0,
    "nextn_predict_layers": 0,
    "pooling_type": 0,
}


def _experts(settings: Metadata) -> Options:
    count = settings.integer("expert_count")
    return {"num_local_experts": count, "num_experts_per_tok": settings.integer("expert_used_count", most=count)}


def _window(settings: Metadata, default: int = 0) -> int | None:
    return settings.integer("attention.sliding_window", default, least=0) or None


def _llama(settings: Metadata, common: Options) -> Options:
    """Mistral's and Mixtral's files also call themselves llama."""
    window = _window(settings)
    if settings.integer("expert_count", 0, least=0):
        return {"model_type": "mixtral", "sliding_window": window, **_experts(settings)}
    return {"model_type": "mistral", "sliding_window": window} if window else {"model_type": "llama"}


def _qwen3_moe(settings: Metadata, common: Options) -> Options:
    experts = _experts(settings)
    width = common["intermediate_size"] // experts["num_experts_per_tok"]
    return {
        "model_type": "qwen3_moe",
        "moe_intermediate_size": settings.integer("expert_feed_forward_length", width),
        "norm_topk_prob": True,
        **experts,
    }


def _gemma(settings: Metadata, common: Options, window: int | None, period: int, layers_of_27b: int) -> Options:
    layers = common["num_hidden_layers"]
    key = "attention.sliding_window_pattern"
    if key in settings and not isinstance(settings.values[key], int):
        slides = settings.array(key, layers).tolist()
    else:
        period = settings.integer(key, period, least=0)
        slides = [period == 0 or layer % period < period - 1 for layer in range(layers)]
    # No file has this scale. llama.cpp too knows the one size that differs by its depth.
    scalar = common["hidden_size"] // common["num_attention_heads"] if layers == layers_of_27b else common["head_dim"]
    return {
        "layer_types": ["sliding_attention" if window and each else "full_attention" for each in slides],
        "sliding_window": window or common["max_position_embeddings"],
        "query_pre_attn_scalar": scalar,
    }


def _gemma2(settings: Metadata, common: Options) -> Options:
    settings.allow_only("rope.freq_base_swa", common["rope_parameters"]["rope_theta"])
    return {
        "model_type": "gemma2",
        "attn_logit_softcapping": settings.positive("attn_logit_softcapping", 50.0),
        "final_logit_softcapping": settings.positive("final_logit_softcapping", 30.0),
        **_gemma(settings, common, _window(settings, 4096), period=2, layers_of_27b=46),
    }


def _gemma3(settings: Metadata, common: Options) -> Options:
    unscaled = {"rope_type": "default", "rope_theta": settings.positive("rope.freq_base_swa", 10000.0)}
    return {
        "model_type": "gemma3_text",
        "final_logit_softcapping": settings.number("final_logit_softcapping", 0.0) or None,
        "rope_parameters": {"full_attention": common["rope_parameters"], "sliding_attention": unscaled},
        **_gemma(settings, common, _window(settings), period=6, layers_of_27b=62),
    }


def _phi3(settings: Metadata, common: Options) -> Options:
    rope = common["rope_parameters"]
    if rope["rope_type"] not in ("default", "longrope"):
        raise BadFileError(f"it has {rope['rope_type']} rotary scaling, which transformers' Phi-3 lacks")
    width = settings.integer("rope.dimension_count", common["head_dim"])
    return {
        "model_type": "phi3",
        "sliding_window": _window(settings),
        "rope_parameters": rope | {"partial_rotary_factor": width / common["head_dim"]},
        "original_max_position_embeddings": rope.get(
            "original_max_position_embeddings", common["max_position_embeddings"]
        ),
    }


ARCHITECTURES: dict[str, Callable[[Metadata, Options], Options]] = {
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "llama": _llama,
    "phi3": _phi3,
    "qwen2": lambda settings, common: {"model_type": "qwen2"},
    "qwen3": lambda settings, common: {"model_type": "qwen3"},
    "qwen3moe": _qwen3_moe,
}


def architecture_of(contents: Contents) -> str:
    general = Metadata(contents.values, "general.")
    if (kind := general.text("type", "model")) != "model":
        raise BadFileError(f"it is of the type {shown(kind)}, and not a whole model")
    name: str = general.text("architecture")
    if name not in ARCHITECTURES:
        raise BadFileError(f"its architecture is {shown(name)}, and pkc loads {', '.join(ARCHITECTURES)}")
    return name


def _common(contents: Contents, settings: Metadata, rotates_part: bool) -> Options:
    if "token_embd.weight" not in contents.tensors:
        raise BadFileError("it lacks the tensor token_embd.weight" if contents.tensors else "it has no tensors")
    hidden = settings.integer("embedding_length")
    heads = settings.integer("attention.head_count", most=hidden)
    key_heads = settings.integer("attention.head_count_kv", heads)
    if heads % key_heads:
        raise settings.wrong("attention.head_count_kv", f"a divisor of the {heads} heads")
    head = settings.integer("attention.key_length", hidden // heads)
    settings.allow_only("attention.value_length", head)
    if not rotates_part:
        settings.allow_only("rope.dimension_count", head)
    rotated = settings.integer("rope.dimension_count", head, most=head)
    if rotated % 2:
        raise BadFileError(f"it rotates {rotated} numbers of each head, which do not make pairs")
    context = settings.integer("context_length")
    return {
        "vocab_size": contents.tensors["token_embd.weight"].shape[0],
        "hidden_size": hidden,
        "intermediate_size": settings.integer("feed_forward_length"),
        # Even an empty layer takes time to build, so there may be no more than the tensors could fill.
        "num_hidden_layers": settings.integer("block_count", most=len(contents.tensors) // 6),
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head,
        "max_position_embeddings": context,
        "rms_norm_eps": settings.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": rotary.parameters(settings, contents.tensors, rotated, context),
        "tie_word_embeddings": "output.weight" not in contents.tensors,
        # The tokenizer has these, and a family's defaults may lie beyond this vocabulary.
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]),
    }


def configuration(contents: Contents) -> Any:
    name = architecture_of(contents)
    settings = Metadata(contents.values, f"{name}.")
    options = _common(contents, settings, rotates_part=name == "phi3")
    options |= ARCHITECTURES[name](settings, options)
    for key in TURNED_OFF.keys() - settings.taken:
        settings.allow_only(key, TURNED_OFF[key])
    settings.taken.update(DESCRIPTIONS)
    settings.refuse_the_rest()
    Metadata(contents.values, "prism.").refuse_the_rest()  # weights that are stored rotated
    try:
        config = transformers.AutoConfig.for_model(**options)
    except Exception as error:  # its checks have their own kinds
        raise BadFileError(f"transformers refuses its settings: {error}") from error
    for option, tensor in {"attention_bias": "blk.0.attn_output.bias", "mlp_bias": "blk.0.ffn_down.bias"}.items():
        if hasattr(config, option):
            setattr(config, option, tensor in contents.tensors)
    return config
