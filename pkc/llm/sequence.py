"""One prompt and its reply, as far as that has come."""

import math
from dataclasses import dataclass, field

import torch

import pkc
from pkc.llm.cache import Table
from pkc.llm.layers import top_indices
from pkc.llm.sampling import Checkpoint, Sampling
from pkc.llm.steps import Logits
from pkc.llm.text import Text


@dataclass(frozen=True)
class Reply:
    """What a model made of one prompt.

    `tokens` has the token that ended it too, and `text` leaves out special tokens and a stop string. `logprobs` has
    each token's log-probability, before any penalty, temperature or filter. `finish_reason` is "stop" or "length".
    `cached_tokens` counts those of the prompt that came from the cache, and is no part of a comparison.
    """

    text: str
    tokens: list[int]
    logprobs: list[float]
    finish_reason: str
    seed: int
    cached_tokens: int = field(default=0, compare=False)


@dataclass(eq=False)
class Sequence:
    """Its tokens may go on beyond the prompt from the start. Those are scored, and not drawn."""

    tokens: list[int]
    prompt_length: int
    end: int  # the length at which it stops
    scored_from: int  # the first token whose log-probability is wanted
    checkpoint: Checkpoint
    text: Text
    sampling: Sampling | None = None  # with this, each given token has to be the one that it draws
    seed: int = 0
    ends: frozenset[int] = frozenset()  # the tokens that stop it
    alternatives: int = 0  # how many of the likeliest tokens to note at each place

    logprobs: list[float] = field(default_factory=list)
    likeliest: list[dict[int, float]] = field(default_factory=list)
    finish_reason: str | None = None
    error: Exception | None = None
    first_wrong: int | None = None

    table: Table = field(default_factory=Table)
    computed: int = 0  # the tokens that the cache holds
    cached_tokens: int = 0

    def __post_init__(self) -> None:
        if self.scored_from >= self.end:
            self.finish_reason = "length"

    @property
    def scored(self) -> int:
        """The place of the token that the next wanted logits are for."""
        return self.scored_from + len(self.logprobs)

    @property
    def inputs(self) -> int:
        """How many of its tokens have to go through the model. Nothing follows from the very last."""
        return min(len(self.tokens), self.end - 1)

    def draw(self, logits: Logits, tokens: list[int], place: int) -> int:
        assert self.sampling is not None
        scores = self.checkpoint.scores(logits, tokens, place)
        return self.sampling.draw(scores, self.seed, place - self.prompt_length)

    def fail(self, error: Exception) -> None:
        self.error, self.finish_reason = error, "error"

    def take(self, logits: Logits) -> None:
        """Scores its next token, after drawing that if it has none."""
        place = self.scored
        is_new = place == len(self.tokens)
        if self.sampling is not None and place >= self.prompt_length:
            try:
                drawn = self.draw(logits, self.tokens, place)
            except ValueError:
                return self.fail(ArithmeticError(f"the model's logits are not finite after {place} tokens"))
            if is_new:
                self.tokens.append(drawn)
            elif drawn != self.tokens[place]:
                self.first_wrong, self.finish_reason = place - self.prompt_length, "stop"
        token = self.tokens[place]
        logprob = float(pkc.token_logprobs(logits, token))
        if math.isnan(logprob):
            return self.fail(ArithmeticError(f"the model's logits are not finite after {place} tokens"))
        if self.alternatives:
            best = top_indices(torch.from_numpy(logits)[None], min(self.alternatives, len(logits)))[0].numpy()
            self.likeliest.append(dict(zip(best.tolist(), pkc.token_logprobs(logits, best).tolist(), strict=True)))
        self.logprobs.append(logprob)

        is_end = is_new and token in self.ends
        if is_new:
            self.text.add(token, is_last=is_end or place + 1 == self.end)
        if is_end or self.text.is_stopped:
            self.finish_reason = "stop"
        elif place + 1 == self.end:
            self.finish_reason = "length"

    def reply(self) -> Reply:
        if self.error is not None:
            raise self.error
        start = self.prompt_length
        logprobs = self.logprobs[start - self.scored_from :]
        return Reply(
            self.text.whole, self.tokens[start:], logprobs, str(self.finish_reason), self.seed, self.cached_tokens
        )
