"""The seeded draw of each sequence's next token."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pkc.torch.ops.sampling import sample

NO_OPTIONS: dict[str, Any] = {"temperature": 1.0, "top_k": None, "top_p": 1.0, "min_p": 0.0}


def new_seeds(count: int) -> list[int]:
    """From the host's generator, in order, so a batch takes the seeds that its sequences take one at a time."""
    return torch.empty(count, dtype=torch.int64, device="cpu").random_().tolist()


def only(tokens: Tensor, scores: Tensor) -> Tensor:
    """Scores that leave no choice but these tokens."""
    return torch.full_like(scores, -math.inf).scatter_(-1, tokens[:, None], 0)


@dataclass
class Draw:
    """The token after `start` columns has offset 0. As a logits processor, it masks all but the drawn tokens."""

    seeds: list[int]
    options: dict[str, Any]  # those of pkc.sample
    start: int

    def tokens(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if len(scores) != len(self.seeds):
            raise ValueError(
                f"seeds must hold one for each of the {len(scores)} sequences, got {len(self.seeds)}. "
                "Each returned sequence needs its own, and beam search cannot use a Sampler."
            )
        return sample(scores, self.seeds, offset=(input_ids.shape[1] - self.start) % 2**64, **self.options)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return only(self.tokens(input_ids, scores), scores)

    def distribution(self, scores: Tensor, tokens: Tensor) -> Tensor:
        """The scores whose softmax `tokens` were drawn from. pkc.sample applies the same filters, but keeps no mask."""
        temperature, top_k, top_p, min_p = (self.options[name] for name in NO_OPTIONS)
        if temperature == 0:
            return only(tokens, scores)
        largest = scores.amax(-1, keepdim=True)

        def weights(values: Tensor) -> Tensor:
            return torch.exp((values - largest) / temperature)

        is_kept = weights(scores) >= min_p
        if top_k is not None or top_p < 1:
            ordered = scores.topk(min(top_k or scores.shape[-1], scores.shape[-1])).values
            least = ordered[:, -1:]
            if top_p < 1:
                total = torch.where(scores >= least, weights(scores), 0).sum(-1, keepdim=True)
                border = (weights(ordered).cumsum(-1) < top_p * total).sum(-1, keepdim=True)
                least = ordered.gather(-1, border.clamp(max=ordered.shape[-1] - 1))
            is_kept &= scores >= least
        is_kept.scatter_(-1, tokens[:, None], True)  # pkc.sample rounds in its own way, which may move a border
        return torch.where(is_kept, scores / temperature, -math.inf)
