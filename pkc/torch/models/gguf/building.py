"""Makes the model and its tokenizer. All that can be refused is refused before any weight is read."""

from pathlib import Path
from typing import Any

import torch
import transformers

from pkc.torch.models.gguf import layout, reader, weights
from pkc.torch.models.gguf.configuration import architecture_of, configuration
from pkc.torch.models.gguf.generating import generation_config
from pkc.torch.models.gguf.metadata import BadFileError
from pkc.torch.models.gguf.tokenizer import tokenizer
from pkc.torch.models.gguf.vocabulary import Vocabulary


def _empty_model(config: Any) -> Any:
    try:
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    except RuntimeError as error:  # sizes whose product overflows
        raise BadFileError(f"its settings make no model: {error}") from error
    model.config.architectures = [type(model).__name__]
    return model.eval()


def _compute_constants(model: Any) -> None:
    """The buffers that no file holds, which `meta` left without values."""
    body = model.model
    with torch.device("cpu"):
        body.rotary_emb = type(body.rotary_emb)(model.config).eval()
        if hasattr(body.embed_tokens, "embed_scale"):
            body.embed_tokens.embed_scale = torch.tensor(body.embed_tokens.scalar_embed_scale, dtype=torch.float32)


def prepare(paths: list[Path], notes: list[str]) -> tuple[Any, list[layout.Slot], Any]:
    """The model without its weights, their places, and the tokenizer. The vocabulary's lists are freed on return."""
    contents = reader.read(paths)
    model = _empty_model(configuration(contents))
    config = model.config
    slots = layout.slots(model, architecture_of(contents), contents.tensors)
    if note := weights.note_on_expansion(slots):
        notes.append(note)
    _compute_constants(model)
    vocabulary = Vocabulary(contents.values)
    if len(vocabulary.tokens) > config.vocab_size:
        raise BadFileError(f"it has {len(vocabulary.tokens):,} tokens, and embeddings for {config.vocab_size:,}")
    model.generation_config = generation_config(contents.values, vocabulary, notes)
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
        setattr(config, name, getattr(model.generation_config, name))
    return model, slots, tokenizer(contents.values, vocabulary, config.max_position_embeddings, notes)
