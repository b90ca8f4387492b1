"""Shows each sequence's own tokens to the logits processors and stopping criteria that would read its padding."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import allowed
from pkc.torch.models import adapting
from pkc.torch.models.generation.padding import Padding, last_columns, padding_of

# These hold the prompts themselves, even for an encoder.
_HOLD_PROMPTS = {"EncoderNoRepeatNGramLogitsProcessor", "EncoderRepetitionPenaltyLogitsProcessor"}
# `generate` makes these from the batch's width or its mask, so each sequence needs its own.
_MADE_FOR_THE_BATCH = _HOLD_PROMPTS | {
    "ForcedEOSTokenLogitsProcessor",
    "MinLengthLogitsProcessor",
    "RepetitionPenaltyLogitsProcessor",
    "SuppressTokensAtBeginLogitsProcessor",
}
# These read or count all the tokens, and keep nothing between calls.
_READ_TOKENS = {
    "ForcedBOSTokenLogitsProcessor",
    "ForcedEOSTokenLogitsProcessor",
    "MinLengthLogitsProcessor",
    "NoBadWordsLogitsProcessor",
    "NoRepeatNGramLogitsProcessor",
    "RepetitionPenaltyLogitsProcessor",
    "SequenceBiasLogitsProcessor",
    "WatermarkLogitsProcessor",
}
# These read only the scores, the new tokens or the last token. The constraint's function gets unpadded tokens.
_IGNORE_PADDING = {
    *(f"{name}LogitsWarper" for name in ("Epsilon", "Eta", "MinP", "Temperature", "TopH", "TopK", "TopP", "Typical")),
    "ExponentialDecayLengthPenalty",
    "InfNanRemoveLogitsProcessor",
    "LogitNormalization",
    "MinNewTokensLengthLogitsProcessor",
    "PrefixConstrainedLogitsProcessor",
    "SuppressTokensLogitsProcessor",
    "SynthIDTextWatermarkLogitsProcessor",
    "UnbatchedClassifierFreeGuidanceLogitsProcessor",
}


def kind(each: Any) -> str:
    """The name of one of transformers' own classes, and "" for the program's."""
    return type(each).__name__ if type(each).__module__.startswith("transformers.") else ""


class _EachAlone:
    """Gives each sequence to its own processor. One of None leaves the scores as they are."""

    def __init__(self, processors: Sequence[Any], padding: Padding | None) -> None:
        self.processors = processors
        self.padding = padding

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        results = []
        for row, processor in enumerate(self.processors):
            tokens = self.padding.own_tokens(row, input_ids[row]) if self.padding else input_ids[row]
            results.append(processor(tokens[None], scores[row, None]) if processor else scores[row, None])
        return torch.cat(results)


def _made_alone(make: Function, arguments: dict[str, Any], padding: Padding | None, row: int) -> dict[str, Any]:
    """By their kinds, the processors that `generate` would make for this row's prompt with no padding."""
    config = copy.copy(arguments["generation_config"])
    config.watermarking_config = None  # slow to make, and one serves all
    own: dict[str, Any] = {"generation_config": config, "logits_processor": None, "model_kwargs": {}}
    mask, prompts = arguments["model_kwargs"]["attention_mask"], arguments["encoder_input_ids"]
    if prompts is not None and prompts.ndim == 2:
        prompt = prompts[row * len(prompts) // len(mask)]
        own["encoder_input_ids"] = prompt[last_columns(mask[row], len(prompt)) != 0][None]
    if padding:
        lengths = padding.lengths
        count = padding.count(row, lengths.width)
        embedded = padding.count(row, lengths.counted) - count if lengths.counted != lengths.width else 0
        own["input_ids_seq_length"] = count
        config.max_length = padding.limits[row] - (lengths.width - count)
        config.min_length = max(lengths.min_length - embedded, 0)
    return {kind(each): each for each in make(**arguments | own)}


def _constraint(function: Function, padding: Padding, rows_a_prompt: int, prompt: int, tokens: Tensor) -> Any:
    return function(prompt, padding.own_tokens(prompt * rows_a_prompt, tokens))


def processors(make: Function, arguments: dict[str, Any]) -> Any:
    """`make(**arguments)` gives the processors for the whole batch."""
    config = arguments["generation_config"]
    padding = padding_of(config)
    mask = (arguments["model_kwargs"] or {}).get("attention_mask")
    if padding and config.min_new_tokens is None:
        config = copy.copy(config)
        config.min_length = padding.lengths.min_length  # `generate` has taken the width of any embeddings from it
        arguments = arguments | {"generation_config": config}
    if padding and (function := arguments["prefix_allowed_tokens_fn"]):
        rows_a_prompt = max(config.num_beams, config.num_return_sequences)
        constraint = functools.partial(_constraint, function, padding, rows_a_prompt)
        arguments = arguments | {"prefix_allowed_tokens_fn": constraint}
    made = make(**arguments)
    if mask is None or mask.all():
        return made
    alone = functools.cache(functools.partial(_made_alone, make, arguments, padding))
    for index, each in enumerate(made):
        name = kind(each)
        if any(each is passed for passed in arguments["logits_processor"] or ()):
            # A number of columns to skip was counted with the padding.
            if padding and name in _READ_TOKENS and getattr(each, "prompt_ignore_length", None) is None:
                made[index] = _EachAlone([each] * len(mask), padding)
        elif name == "MinLengthLogitsProcessor" and config.min_new_tokens is not None:
            continue  # it then counts new tokens
        elif name in (_MADE_FOR_THE_BATCH if padding else _HOLD_PROMPTS):
            made[index] = _EachAlone([alone(row).get(name) for row in range(len(mask))], padding)
        elif padding and name in _READ_TOKENS:
            made[index] = _EachAlone([each] * len(mask), padding)
        elif padding and name and name not in _IGNORE_PADDING:
            adapting.refuse_version("generate", f"{name}, which may read the padding,")
    return made


def _stops_alone(criterion: Any, padding: Padding, input_ids: Tensor, scores: Any, **keywords: Any) -> Tensor:
    rows = [padding.own_tokens(padding.row(index, len(input_ids)), each) for index, each in enumerate(input_ids)]
    return torch.cat([criterion(each[None], scores, **keywords) for each in rows])


def _is_full(padding: Padding, positions: int | None, input_ids: Tensor, scores: Any, **keywords: Any) -> Tensor:
    count, width = input_ids.shape
    if positions is not None and min(padding.limits) <= positions < width < max(padding.limits):
        allowed.refuse(
            "generate",
            f"a padded sequence can reach max_length only if a finished one goes beyond the model's {positions} "
            "positions. Pass max_new_tokens instead",
        )
    limits = [padding.limits[padding.row(index, count)] for index in range(count)]
    return torch.tensor([width >= limit for limit in limits], device=input_ids.device)


def criteria(made: Any, passed: Sequence[Any], padding: Padding) -> Any:
    """`made` has the criteria for the whole batch, among which are those that the caller `passed`."""
    for index, each in enumerate(list(made)):
        name = kind(each)
        if name == "MaxLengthCriteria" and each not in passed:
            made.append(functools.partial(_is_full, padding, each.max_position_embeddings))
        elif name in ("MaxLengthCriteria", "StopStringCriteria"):
            made[index] = functools.partial(_stops_alone, each, padding)
        elif name not in ("EosTokenCriteria", "MaxTimeCriteria") and each not in passed:
            adapting.refuse_version("generate", f"{name}, which may read the padding,")
    return made
