"""Decides what each step computes. No choice that it makes can change a reply, since bits do not depend on cuts."""

from pkc.llm.cache import Cache, Table
from pkc.llm.sequence import Sequence
from pkc.llm.speculation import Speculation
from pkc.llm.steps import MOST_RUNNING, MOST_STEP_TOKENS, PAGE_TOKENS, Logits, Piece, Runner


class Scheduler:
    """The older sequence comes first, for a step's tokens and for pages. Each must fit the cache by itself."""

    def __init__(self, runner: Runner, pages: int, speculation: Speculation | None) -> None:
        self.runner, self.speculation = runner, speculation
        self.cache = Cache(pages)
        self.step_tokens = MOST_STEP_TOKENS
        self.sequences: dict[Sequence, None] = {}  # in the order of their arrival
        self._running: dict[Sequence, None] = {}  # the first of those, which hold pages
        self.evictions = self.guessed = self.guessed_right = 0

    def add(self, sequence: Sequence) -> None:
        if sequence.finish_reason is None:
            self.sequences[sequence] = None

    def remove(self, sequence: Sequence) -> None:
        self._release(sequence)
        self.sequences.pop(sequence, None)

    def reset(self) -> None:
        """Drops every sequence and every page. An interrupt or a failure may have left the books half written."""
        for sequence in self.sequences:
            sequence.table = Table()
            self.runner.forget(sequence)
        self.cache, self.sequences, self._running = Cache(self.cache.pages), {}, {}

    def _release(self, sequence: Sequence) -> None:
        self.cache.release(sequence.table)
        sequence.computed = 0
        self._running.pop(sequence, None)
        self.runner.forget(sequence)
        if self.speculation:
            self.speculation.forget(sequence)

    def _find_pages(self, sequence: Sequence) -> bool:
        """For all its tokens so far. A running one takes them from the youngest, which is computed again later."""
        if self.runner.has_pages:
            self.cache.reuse(sequence.table, sequence.tokens, sequence.scored - 1)
        while not self.cache.grow(sequence.table, sequence.inputs):
            if sequence not in self._running:
                self.cache.release(sequence.table)
                return False
            youngest = next(reversed(self._running))
            if youngest is sequence:
                return False
            self._release(youngest)
            self.evictions += 1
        self._running[sequence] = None
        skipped = max(0, sequence.table.shared * PAGE_TOKENS - sequence.computed)
        sequence.computed += skipped
        if not sequence.logprobs:
            sequence.cached_tokens = min(sequence.cached_tokens + skipped, sequence.computed)
        return True

    def _plan(self) -> list[Piece]:
        pieces: list[Piece] = []
        room = self.step_tokens
        for sequence in self.sequences:
            if not room or len(pieces) == MOST_RUNNING or not self._find_pages(sequence):
                break
            start = sequence.computed
            end = min(sequence.inputs, start + room)
            wanted = max(0, end + 1 - sequence.scored)
            pieces.append(Piece(sequence, sequence.table.pages, start, sequence.tokens[start:end], wanted))
            room -= end - start
        return pieces

    def _guess(self, speculation: Speculation, pieces: list[Piece]) -> dict[Sequence, list[int]]:
        tokens = sum(len(piece.tokens) for piece in pieces)
        room, counts = self.step_tokens - tokens, {}
        for sequence in [piece.owner for piece in pieces if piece.position + 1 == len(piece.owner.tokens)]:
            length = len(sequence.tokens)
            count = min(speculation.count_for(sequence, tokens - 1), sequence.end - length - 1, room)
            counts[sequence] = count if self.cache.grow(sequence.table, length + count) else 0
            room -= counts[sequence]
        return speculation.guess(counts)

    def _take(self, piece: Piece, guesses: list[int], logits: Logits) -> None:
        sequence: Sequence = piece.owner
        sequence.computed += len(piece.tokens)
        for number, row in enumerate(logits):
            if sequence.finish_reason:
                break
            if number >= piece.wanted:
                if sequence.tokens[-1] != guesses[number - piece.wanted]:
                    break
                sequence.computed += 1
                self.guessed_right += 1
            sequence.take(row)
        self.guessed += len(guesses)
        if self.runner.has_pages:
            self.cache.share(sequence.table, sequence.tokens, sequence.computed)
        if sequence.finish_reason:
            self.remove(sequence)

    def step(self) -> list[Sequence]:
        """Returns those that it has brought on. Finished ones have left."""
        pieces = self._plan()
        guessed = self._guess(self.speculation, pieces) if self.speculation else {}
        guesses = [guessed.get(piece.owner, []) for piece in pieces]
        whole = [
            piece._replace(tokens=piece.tokens + own, wanted=piece.wanted + len(own)) if own else piece
            for piece, own in zip(pieces, guesses, strict=True)
        ]
        logits = self.runner.run(whole)
        for piece, own in zip(pieces, guesses, strict=True):
            count = piece.wanted + len(own)
            self._take(piece, own, logits[:count])
            logits = logits[count:]
        return [piece.owner for piece in pieces]
