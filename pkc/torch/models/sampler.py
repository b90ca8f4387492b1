"""Seeded sampling for transformers' `generate`."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pkc
from pkc.torch.core.conversions import as_signed
from pkc.torch.ops.sampling import sample


class Sampler:
    """A logits processor that draws each sequence's next token from its own seed, and masks all the others.

    So a prompt and its seed give one text in any batch, whatever `do_sample` is. Pass it to transformers' `generate`
    as `logits_processor=[sampler]`. Give the options, which are those of `pkc.sample`, to the Sampler: `generate`'s
    own come too late to matter. It is not for beam search, assisted decoding or prompt lookup.

    It counts the tokens that it has drawn, and starts again at a call that does not continue the last. A prompt that
    is exactly the last call's output does continue it, so make a new Sampler for that.
    """

    def __init__(
        self, seeds: Any, *, temperature: float = 1.0, top_k: int | None = None, top_p: float = 1.0, min_p: float = 0.0
    ) -> None:
        seeds = seeds.tolist() if hasattr(seeds, "tolist") else seeds
        self.seeds = [as_signed(seed, "seeds") % 2**64 for seed in (seeds if isinstance(seeds, Iterable) else [seeds])]
        self.options: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        pkc.sample(np.zeros(1, np.float32), 0, **self.options)  # raises for a bad option
        self._seen: Tensor | None = None
        self._drawn: Any = None
        self._offset = 0

    def _continues(self, input_ids: Tensor) -> bool:
        """A finished sequence gets padding in place of its token, so one that took its token is enough."""
        if (
            self._seen is None
            or self._seen.device != input_ids.device
            or not torch.equal(input_ids[:, :-1], self._seen)
        ):
            return False
        return input_ids.shape[1] > 0 and bool((input_ids[:, -1] == self._drawn).any())

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if len(scores) != len(self.seeds):
            raise ValueError(
                f"seeds must hold one for each of the {len(scores)} sequences, got {len(self.seeds)}. "
                "Each returned sequence needs its own, and beam search cannot use a Sampler."
            )
        offset = self._offset + 1 if self._continues(input_ids) else 0
        tokens = sample(scores, self.seeds, offset=offset, **self.options)
        self._seen, self._drawn, self._offset = input_ids.clone(), tokens.to(input_ids.device), offset
        return torch.full_like(scores, -math.inf).scatter_(-1, tokens[:, None], 0)
