"""Which of `generate`'s sampling options apply beside a Sampler: those that the caller gave, and no defaults."""

import copy
from typing import Any

from pkc.records.record import Function
from pkc.torch.models.generation.draw import NO_OPTIONS

# `generate` applies these after the caller's logits processors. Each has the value at which it does nothing.
LATE: dict[str, Any] = {
    "temperature": 1.0,
    "top_h": None,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "watermarking_config": None,
}


def _is_given(config: Any, name: str) -> bool:
    value = getattr(config, name, None)
    return value is not None and getattr(config, "_pkc_defaults", {}).get(name) != repr(value)


def prepare_config(original: Function, model: Any, generation_config: Any, *others: Any, **keywords: Any) -> Any:
    """Notes which values are defaults. A model with its own `generate`, as Whisper, brings a config through twice."""
    config, model_kwargs = original(model, generation_config, *others, **keywords)
    passed = None if generation_config is model.generation_config else generation_config
    defaults = [name for name in LATE if name not in keywords and not _is_given(passed, name)]
    config._pkc_defaults = {name: repr(getattr(config, name, None)) for name in defaults}
    return config, model_kwargs


def beside_sampler(config: Any, own: dict[str, Any]) -> Any:
    """The config from which to make the logits processors, for a Sampler with the options `own`."""
    result = copy.copy(config)
    result.do_sample = True
    for name, nothing in LATE.items():
        value = getattr(config, name, None)
        if not _is_given(config, name) or value in (nothing, own.get(name)):
            setattr(result, name, None)
        elif own.get(name) != NO_OPTIONS.get(name):
            raise ValueError(f"{name} is {own[name]} for the Sampler and {value} for generate: give it to one of them")
    return result


def without_defaults(pipeline: Any) -> Any:
    """A pipeline passes its default temperature to `generate` as if the caller had given it."""
    result = copy.copy(pipeline)
    result._generation_defaults = {
        name: each for name, each in pipeline._generation_defaults.items() if name not in LATE
    }
    return result


def lost_after_a_mask(model: Any, config: Any, keywords: dict[str, Any], of_pipeline: dict[str, Any]) -> str | None:
    """An option that the caller gave, and that means nothing once a processor has masked all but one token."""
    for name, nothing in LATE.items():
        default = getattr(model.generation_config, name, None)
        if default is None:
            default = config._get_default_generation_params().get(name)
        value = getattr(config, name, None)
        if value not in (None, nothing, of_pipeline.get(name)) and (name in keywords or value != default):
            return name
    return "output_scores" if config.output_scores else None
