"""Draws a token from logits, as transformers' `generate` does with a `pkc.torch.Sampler`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

import pkc
from pkc.llm.steps import Logits

# The settings of a checkpoint that `generate` applies before a Sampler, in its order, and the value that does nothing.
_PROCESSORS = {
    "repetition_penalty": ("RepetitionPenaltyLogitsProcessor", 1),
    "no_repeat_ngram_size": ("NoRepeatNGramLogitsProcessor", 0),
    "suppress_tokens": ("SuppressTokensLogitsProcessor", []),
}
_NOT_APPLIED = (
    "sequence_bias bad_words_ids min_length min_new_tokens forced_bos_token_id forced_eos_token_id "
    "exponential_decay_length_penalty begin_suppress_tokens stop_strings"
)


class Checkpoint:
    """What a model's generation settings say of every reply."""

    def __init__(self, config: Any) -> None:
        ends = config.eos_token_id
        self.ends = frozenset(ends if isinstance(ends, Iterable) else [] if ends is None else [ends])
        values = {name: getattr(config, name, None) for name in _PROCESSORS}
        self.settings = {name: value for name, value in values.items() if value not in (None, _PROCESSORS[name][1])}
        self._processors = [getattr(transformers, _PROCESSORS[name][0])(each) for name, each in self.settings.items()]
        if others := [name for name in _NOT_APPLIED.split() if getattr(config, name, None)]:
            warnings.warn(f"pkc.llm does not apply the checkpoint's {', '.join(others)}", stacklevel=3)

    def scores(self, logits: Logits, tokens: list[int], length: int) -> Any:
        """For the token after the first `length`."""
        if not self._processors:
            return logits
        before, scores = torch.from_numpy(np.array([tokens[:length]])), torch.from_numpy(logits)[None]
        for processor in self._processors:
            scores = processor(before, scores)
        return scores.numpy()[0]


@dataclass(frozen=True)
class Sampling:
    """The options of `pkc.sample`."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0

    def __post_init__(self) -> None:
        self.draw(np.zeros(1, np.float32), 0, 0)  # raises for a bad option

    def draw(self, scores: Logits, seed: int, offset: int) -> int:
        return int(pkc.sample(scores, seed, offset=offset, **vars(self)))
