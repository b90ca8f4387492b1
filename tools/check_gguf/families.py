"""A tiny random checkpoint of each family, with each kind of setting that changes its results."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece
import tokenizers
import transformers
from architectures import tiny

from check_gguf.texts import PROSE

VOCABULARY = 352
TEMPLATE = "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"
_SIZES: dict[str, Any] = {"vocab_size": VOCABULARY, "intermediate_size": 32, "pad_token_id": None}


class Family(NamedTuple):
    model_type: str
    splitting: str | None  # of a byte-level tokenizer, or None for SentencePiece
    settings: dict[str, Any]


def _rope(kind: str, base: float = 1e4, **options: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": base, **options}}


def _llama_3(original: int) -> dict[str, Any]:
    options = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return _rope("llama3", 5e5, original_max_position_embeddings=original, **options) | {
        "max_position_embeddings": 65536
    }


_LONG_ROPE = {
    "short_factor": [1.0, 1.1, 1.2],
    "long_factor": [1.5, 3.0, 9.0],
    "partial_rotary_factor": 0.75,
    "factor": 64.0,
}
_GEMMA_3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 1e3, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
FAMILIES = {
    "llama": Family("llama", None, {"attention_bias": True, "mlp_bias": True, **_rope("linear", factor=2.0)}),
    "llama3": Family("llama", "llama-bpe", {"tie_word_embeddings": True, **_llama_3(8192)}),
    "mistral": Family("mistral", None, {"sliding_window": None, "head_dim": 16}),
    "mixtral": Family("mixtral", None, {"sliding_window": None}),
    "qwen2": Family("qwen2", "qwen2", _rope("yarn", factor=4.0, original_max_position_embeddings=256)),
    "qwen3": Family("qwen3", "qwen2", {"head_dim": 16, "tie_word_embeddings": True}),
    "qwen3moe": Family("qwen3_moe", "qwen2", {"moe_intermediate_size": 32, "norm_topk_prob": True}),
    "gemma2": Family(
        "gemma2", None, {"query_pre_attn_scalar": 8, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
    ),
    "gemma3": Family(
        "gemma3_text",
        None,
        {"query_pre_attn_scalar": 8, "num_hidden_layers": 6, "layer_types": None, "rope_parameters": _GEMMA_3_ROPE},
    ),
    "phi3": Family(
        "phi3",
        None,
        {"sliding_window": None, "original_max_position_embeddings": 16, **_rope("longrope", 1e4, **_LONG_ROPE)},
    ),
}
# These are checked, and not stored for the tests.
_DEEP = {"head_dim": 16, "query_pre_attn_scalar": 8, "layer_types": None}
VARIANTS = {
    "llama3-short": Family("llama", "llama-bpe", _llama_3(32)),
    "llama-wide": Family("llama", None, {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}),
    "gemma2-46-layers": Family("gemma2", None, _DEEP | {"num_hidden_layers": 46}),
    "gemma3-62-layers": Family("gemma3_text", None, _DEEP | {"num_hidden_layers": 62}),
}


def _save_sentencepiece(folder: Path) -> None:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        control_symbols=["<|im_start|>", "<|im_end|>", "<|end|>", "<|endoftext|>"],
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "LlamaTokenizer", "chat_template": TEMPLATE})
    )


def _save_byte_level(folder: Path) -> None:
    backend = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    backend.train_from_iterator([PROSE], VOCABULARY, special_tokens=special, show_progress=False)
    backend.save(str(folder / "tokenizer.json"))
    options = {"bos_token": special[1], "eos_token": special[2], "chat_template": TEMPLATE}
    transformers.TokenizersBackend(tokenizer_file=str(folder / "tokenizer.json"), **options).save_pretrained(folder)


def save(family: Family, folder: Path) -> Any:
    # Only eager attention caps Gemma 2's scores.
    model = tiny.build(family.model_type, **_SIZES | family.settings, attn_implementation="eager")
    if model.config.num_hidden_layers > 6:  # at full strength, so many random layers magnify rounding without limit
        for name, weight in model.named_parameters():
            if ".post_" in name:
                weight.fill_(-0.9)
    model.save_pretrained(folder)
    (_save_byte_level if family.splitting else _save_sentencepiece)(folder)
    return model
