"""A file's end tokens and sampling settings, as the defaults of `generate`."""

from typing import Any

import transformers

from pkc.torch.models.gguf.metadata import Metadata
from pkc.torch.models.gguf.vocabulary import Vocabulary


def _sampling(settings: Metadata) -> dict[str, Any]:
    options = {
        "temperature": settings.number("temp", None),
        "top_k": settings.integer("top_k", None, least=-1),
        "top_p": settings.number("top_p", None),
        "min_p": settings.number("min_p", None),
    }
    options = {name: max(value, 0) for name, value in options.items() if value is not None}
    return {"do_sample": True, **options} if options and options.get("temperature") != 0 else {}


def generation_config(values: dict[str, Any], vocabulary: Vocabulary, notes: list[str]) -> Any:
    settings = Metadata(values, "general.sampling.")
    ends = vocabulary.end_ids()
    suppressed = vocabulary.settings.array("suppress_tokens", None, None)
    config = transformers.GenerationConfig(
        bos_token_id=vocabulary.roles["bos"],
        eos_token_id=ends[0] if len(ends) == 1 else ends or None,
        pad_token_id=vocabulary.roles["pad"],
        suppress_tokens=None if suppressed is None else suppressed.tolist(),
        repetition_penalty=settings.positive("penalty_repeat", None),
        **_sampling(settings),
    )
    if others := sorted(settings.values.keys() - settings.taken):
        notes.append(f"transformers' generate lacks these of its sampling settings: {', '.join(others)}")
    return config
