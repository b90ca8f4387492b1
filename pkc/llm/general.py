"""Runs any model that the block can vouch for: one sequence after another, each with transformers' own cache."""

import inspect
from typing import Any

import numpy as np
import torch

from pkc.llm.steps import Logits, Piece
from pkc.torch import NotReproducibleError

_CARRIED = ("cache", "state")  # the names under which models return their caches


class GeneralRunner:
    """Pages only count its memory."""

    has_pages = False

    def __init__(self, model: Any) -> None:
        self._model, self.modules = model, [model]
        self._skips_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._caches: dict[Any, dict[str, Any]] = {}
        config = model.config.get_text_config()
        self.vocabulary = config.vocab_size
        # That of attention with no shared heads, which few models exceed.
        self.token_bytes = 2 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize
        self._check()

    def _check(self) -> None:
        """So that a model is refused now, and not in the middle of a reply."""
        tokens = [number % self.vocabulary for number in range(5, 12)]
        name = type(self._model).__name__
        try:
            whole = self._run_piece(Piece("whole", [], 0, tokens, 7))
            if not self._caches["whole"]:
                raise ValueError(f"pkc.llm cannot run {name}, since it returns no cache")
            cuts = [(0, 3), (3, 4), (4, 7)]
            parts = [self._run_piece(Piece("parts", [], start, tokens[start:end], end - start)) for start, end in cuts]
        except NotReproducibleError as error:
            raise ValueError(f"pkc.llm cannot run {name}: {error}") from None
        self.vocabulary = whole.shape[1]
        if not np.array_equal(whole, np.concatenate(parts), equal_nan=True):
            raise ValueError(f"pkc.llm cannot run {name}, since its logits depend on how a prompt is cut")
        self._caches.clear()

    def allocate(self, pages: int) -> None:
        """Each cache grows by itself."""

    def forget(self, owner: Any) -> None:
        self._caches.pop(owner, None)

    def _run_piece(self, piece: Piece) -> Any:
        options = self._caches[piece.owner] if piece.position else {}
        options |= {"logits_to_keep": max(piece.wanted, 1)} if self._skips_logits else {}
        output = self._model(input_ids=torch.tensor([piece.tokens], device="cpu"), use_cache=True, **options)
        self._caches[piece.owner] = {name: output[name] for name in _CARRIED if name in output}
        logits = output.logits[0]
        return logits[len(logits) - piece.wanted :].float().numpy()

    def _run_or_fail(self, piece: Piece) -> Any:
        """A model's own code may raise for one sequence, which must not harm the others."""
        try:
            return self._run_piece(piece)
        except Exception as error:
            piece.owner.fail(error)
            return np.zeros((piece.wanted, self.vocabulary), np.float32)

    def run(self, pieces: list[Piece]) -> Logits:
        return np.concatenate([self._run_or_fail(piece) for piece in pieces])
