"""The steps of `generate` that the block wraps. A program may have bound `generate` itself before the block."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

from pkc.records.record import Function
from pkc.torch.block.changes import Change
from pkc.torch.models import adapting
from pkc.torch.models.generation import beams, choosing, options, padding, refusals, speculation, unpadded
from pkc.torch.models.generation.sampler import sampler_in


def _named(function: Function, *arguments: Any, **keywords: Any) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def _logits_processors(original: Function, model: Any, *arguments: Any, **keywords: Any) -> Any:
    make = functools.partial(original, model)
    given = _named(make, *arguments, **keywords)
    config = given["generation_config"]
    if config.is_assistant:
        return make(**given)
    padding.find(model, config, given["model_kwargs"] or {})  # for a model that makes its cache in its own way
    refusals.check_options(given, padding.padding_of(config) is not None)
    sampler = sampler_in(given["logits_processor"])
    if sampler:
        given["generation_config"] = options.beside_sampler(config, sampler.options)
    processors = unpadded.processors(make, given)
    if config.do_sample and not sampler:
        processors.append(refusals.tripwire)
    return processors


def _stopping_criteria(
    original: Function, model: Any, generation_config: Any, stopping_criteria: Any, *others: Any, **keywords: Any
) -> Any:
    criteria = original(model, generation_config, stopping_criteria, *others, **keywords)
    if any(unpadded.kind(each) == "MaxTimeCriteria" for each in criteria):
        refusals.max_time()
    found = padding.padding_of(generation_config)
    return unpadded.criteria(criteria, stopping_criteria, found) if found else criteria


def _pipeline_arguments(original: Function, pipeline: Any, generate_kwargs: dict[str, Any], **overrides: Any) -> Any:
    if sampler_in(generate_kwargs.get("logits_processor")):
        pipeline = options.without_defaults(pipeline)
    return original(pipeline, generate_kwargs, **overrides)


_LOOP = "input_ids logits_processor stopping_criteria generation_config"
# By each step's name: its replacement, and the first parameters by which pkc knows it.
_STEPS: dict[str, tuple[Function, str]] = {
    "_prepare_generation_config": (options.prepare_config, "generation_config"),
    "_prepare_generated_length": (
        padding.prepare_length,
        "generation_config has_default_max_length has_default_min_length model_input_name input_ids_length "
        "inputs_tensor",
    ),
    "_prepare_cache_for_generation": (
        padding.prepare_cache,
        "generation_config model_kwargs generation_mode batch_size max_cache_length",
    ),
    "_get_logits_processor": (
        _logits_processors,
        "generation_config input_ids_seq_length encoder_input_ids prefix_allowed_tokens_fn logits_processor device "
        "model_kwargs negative_prompt_ids negative_prompt_attention_mask",
    ),
    "_get_stopping_criteria": (_stopping_criteria, "generation_config stopping_criteria"),
    "_sample": (choosing.sample, _LOOP),
    "_beam_search": (beams.beam_search, _LOOP),
    "_get_top_k_continuations": (
        beams.continuations,
        "accumulated_log_probs running_sequences running_beam_indices cur_len decoder_prompt_len do_sample "
        "beams_to_keep",
    ),
    "_assisted_decoding": (speculation.assisted_decoding, _LOOP),
    "_get_candidate_generator": (speculation.candidate_generator, "generation_config input_ids inputs_tensor"),
}


@adapting.adapts(r"transformers\.generation\.utils")
def _generate(module: Any) -> Iterator[Change]:
    mixin = module.GenerationMixin
    if all(adapting.has_parameters(getattr(mixin, name, None), f"self {names}") for name, (_, names) in _STEPS.items()):
        yield from (adapting.wrapped(mixin, name, replacement) for name, (replacement, _) in _STEPS.items())
    else:
        yield adapting.wrapped(mixin, "generate", refusals.unknown_generate)


@adapting.adapts(r"transformers\.generation\.continuous_batching\.continuous_api")
def _continuous_batching(module: Any) -> Iterator[Change]:
    """A manager that is older than the block is refused when it gets a request."""
    for name in ("__init__", "add_request"):
        if hasattr(getattr(module, "ContinuousBatchingManager", None), name):
            yield adapting.wrapped(module.ContinuousBatchingManager, name, refusals.continuous_batching)


@adapting.adapts(r"transformers\.pipelines\.base")
def _pipelines(module: Any) -> Iterator[Change]:
    if adapting.has_parameters(getattr(module.Pipeline, "_prepare_generate_kwargs", None), "self generate_kwargs"):
        yield adapting.wrapped(module.Pipeline, "_prepare_generate_kwargs", _pipeline_arguments)


@adapting.adapts(r"transformers\.models\.whisper\.generation_whisper")
def _whisper(module: Any) -> Iterator[Change]:
    if hasattr(module.WhisperGenerationMixin, "generate_with_fallback"):
        yield adapting.wrapped(module.WhisperGenerationMixin, "generate_with_fallback", refusals.whisper_segment)
