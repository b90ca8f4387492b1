"""Guesses a reply's next tokens, so that one step can check several.

A guess stands only if it is the token that the seed draws there. So guesses change the speed, and nothing else.
"""

import weakref
from dataclasses import dataclass, field

from pkc.llm.paged import PagedRunner
from pkc.llm.sequence import Sequence
from pkc.llm.steps import MOST_STEP_TOKENS, Piece

MOST_GUESSES = 7
TOKEN_COST = 0.3  # what one more token adds to a step, where a step of one token costs 1
_MATCHED = 3  # the last tokens, which a lookup finds earlier in the sequence
_NEWEST_WEIGHT = 0.15  # of one guess, in the rate of right ones
_RECOVERY = 0.005  # of a draft's rate in a step without guesses, so that it gets another try


@dataclass
class _Guesser:
    """What is known of one sequence."""

    rate: float  # of right guesses, lately
    guesses: list[int] = field(default_factory=list)
    start: int = 0  # the place of the first of them
    follows: dict[tuple[int, ...], int] = field(default_factory=dict)  # where each few tokens were last followed
    seen: int = 0  # the tokens that `follows`, or the draft's cache, holds

    def learn(self, tokens: list[int]) -> None:
        for place, (guess, token) in enumerate(zip(self.guesses, tokens[self.start :], strict=False), self.start):
            self.rate += _NEWEST_WEIGHT * ((guess == token) - self.rate)
            if guess != token:
                self.seen = min(self.seen, place)
                break
        self.guesses, self.start = [], len(tokens)


class Speculation:
    """By a draft model, which keeps its cache in pages of the same numbers, or else by looking up the sequence."""

    def __init__(self, model: PagedRunner, draft: PagedRunner | None) -> None:
        self._model, self._draft = model, draft
        self._draft_cost = draft.weight_bytes / model.weight_bytes if draft else 0  # of one of its steps
        self._guessers: weakref.WeakKeyDictionary[Sequence, _Guesser] = weakref.WeakKeyDictionary()

    def forget(self, sequence: Sequence) -> None:
        self._guessers.pop(sequence, None)

    def count_for(self, sequence: Sequence, others: int) -> int:
        """How many guesses are likely to save more than they cost, in a step with so many other tokens."""
        if sequence not in self._guessers:
            self._guessers[sequence] = _Guesser(0.8 if self._draft else 0.1)
        guesser = self._guessers[sequence]
        guesser.learn(sequence.tokens)
        saving = (1 + TOKEN_COST * others) / (1 + others)  # by each right guess
        # A draft first has to read what it has not seen, and the rest of the reply must repay that too.
        length = len(sequence.tokens)
        reading = TOKEN_COST * (length - guesser.seen) / (sequence.end - length)
        cost = TOKEN_COST + self._draft_cost * (1 + reading)
        count = sum(saving * guesser.rate**number > cost for number in range(1, MOST_GUESSES + 1))
        if self._draft and not count:
            guesser.rate += _RECOVERY * (1 - guesser.rate)
        return count

    def guess(self, counts: dict[Sequence, int]) -> dict[Sequence, list[int]]:
        """At most so many tokens for each, for which it has pages."""
        if self._draft is None:
            return {sequence: self._look_up(sequence, count) for sequence, count in counts.items()}
        for number in range(max(counts.values(), default=0)):
            self._ask_draft(self._draft, [sequence for sequence, count in counts.items() if count > number])
        return {sequence: self._guessers[sequence].guesses for sequence in counts}

    def _look_up(self, sequence: Sequence, count: int) -> list[int]:
        guesser, tokens = self._guessers[sequence], sequence.tokens
        for place in range(max(guesser.seen, _MATCHED), len(tokens)):
            guesser.follows[tuple(tokens[place - _MATCHED : place])] = place
        guesser.seen = len(tokens)
        if (start := guesser.follows.get(tuple(tokens[-_MATCHED:]))) is not None:
            # One is noted even where none is checked, which keeps the rate known at no cost.
            period = tokens[start : start + MOST_GUESSES]
            guesser.guesses = (period * MOST_GUESSES)[: max(count, 1)]
        return guesser.guesses[:count]

    def _ask_draft(self, draft: PagedRunner, sequences: list[Sequence]) -> None:
        """For one more token of each. It draws with the same seed, which makes it right more often."""
        pieces, room = [], MOST_STEP_TOKENS
        for sequence in sequences:
            guesser = self._guessers[sequence]
            known = sequence.tokens + guesser.guesses
            start = min(guesser.seen, len(known) - 1)
            # Models with one tokenizer may pad their vocabularies to different sizes.
            tokens = [min(token, draft.vocabulary - 1) for token in known[start : start + room]]
            if tokens:
                guesser.seen = start + len(tokens)
                pieces.append(Piece(sequence, sequence.table.pages, start, tokens, guesser.seen == len(known)))
                room -= len(tokens)
        for sequence, logits in zip([each.owner for each in pieces if each.wanted], draft.run(pieces), strict=True):
            guesses = self._guessers[sequence].guesses
            known = sequence.tokens + guesses
            try:
                guesses.append(min(sequence.draw(logits, known, len(known)), self._model.vocabulary - 1))
            except (ValueError, IndexError, RuntimeError):
                guesses.append(0)  # a draft's fault, such as logits that are not finite, must not fail the reply
