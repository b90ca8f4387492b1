"""The ways to run one sequence that must give the same bits."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from architectures.tiny import VOCABULARY

LONG, SHORT, PADS, DECODED = 270, 13, 7, 5  # the first is beyond a product's run of 256
Pairs = Iterator[tuple[Tensor, Tensor]]


class Subject:
    """A model, two sequences, and the logits of each alone."""

    def __init__(self, model: Any) -> None:
        self.model = model
        drawn = torch.arange(LONG + SHORT) ** 2 * 7 % 193 + 3
        assert drawn.max() < VOCABULARY
        self.rows = list(drawn.split([LONG, SHORT]))
        self.alone = [self.logits(row[None])[0] for row in self.rows]

    def logits(self, tokens: Tensor, **inputs: Any) -> Tensor:
        logits: Tensor = self.model(input_ids=tokens, **inputs).logits
        return logits.float()

    def generate(self, prompts: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The tokens that follow, and the logits from which each came."""
        tokens = padded(prompts, max(map(len, prompts)), on_left=True)
        options = {"do_sample": False, "num_beams": 1, "max_new_tokens": DECODED, "suppress_tokens": [0, 1, 2]}
        options |= {"forced_eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
        output = self.model.generate(tokens, attention_mask=(tokens != 0).long(), **options)
        return output.sequences[:, -DECODED:], torch.stack(output.logits, 1)


def padded(rows: list[Tensor], length: int, on_left: bool) -> Tensor:
    return torch.stack([F.pad(row, (length - len(row), 0) if on_left else (0, length - len(row))) for row in rows])


def _in_a_batch(subject: Subject) -> Pairs:
    yield subject.logits(torch.stack([subject.rows[0][:SHORT], subject.rows[1]]))[1], subject.alone[1]


def _cut_short(subject: Subject) -> Pairs:
    for length in (1, 9):
        yield subject.logits(subject.rows[0][None, :length])[0], subject.alone[0][:length]


def _padded_on(on_left: bool) -> Callable[[Subject], Pairs]:
    def check(subject: Subject) -> Pairs:
        tokens = padded(subject.rows, LONG + PADS, on_left)
        logits = subject.logits(tokens, attention_mask=(tokens != 0).long())
        for row, own_logits, alone in zip(tokens, logits, subject.alone, strict=True):
            yield own_logits[row != 0], alone

    return check


def _padded_in_the_middle(subject: Subject) -> Pairs:
    row = subject.rows[1]
    tokens = torch.cat([row[:4], row.new_zeros(3), row[4:]])[None]
    yield subject.logits(tokens, attention_mask=(tokens != 0).long())[tokens != 0], subject.alone[1]


def _in_parts(subject: Subject) -> Pairs:
    """Through a cache, in a padded batch, and with no `position_ids`, as people write a loop."""
    tokens = padded([subject.rows[0][:40], subject.rows[1]], 40, on_left=True)
    parts = []
    carried: dict[str, Any] = {}
    for start, stop in pairwise([0, 30, 31, 39, 40]):
        # These two take a mask of the new tokens alone.
        first = start if subject.model.config.model_type in ("mamba", "falcon_mamba") else 0
        mask = (tokens[:, first:stop] != 0).long()
        output = subject.model(input_ids=tokens[:, start:stop], attention_mask=mask, use_cache=True, **carried)
        carried = {name: output[name] for name in ("cache", "state") if name in output}
        parts.append(output.logits.float())
        if not carried:
            return
    logits = torch.cat(parts, 1)
    yield logits[0], subject.alone[0][:40]
    yield logits[1, -SHORT:], subject.alone[1]


def _decoded_from(*lengths: int) -> Callable[[Subject], Pairs]:
    def check(subject: Subject) -> Pairs:
        prompts = [subject.rows[0][:length] for length in lengths]
        for prompt, tokens, logits in zip(prompts, *subject.generate(prompts), strict=True):
            yield logits, subject.logits(torch.cat([prompt, tokens[:-1]])[None])[0, -DECODED:]

    return check


CHECKS: dict[str, Callable[[Subject], Pairs]] = {
    "in a batch": _in_a_batch,
    "cut short": _cut_short,
    "padded on the right": _padded_on(on_left=False),
    "padded on the left": _padded_on(on_left=True),
    "padded in the middle": _padded_in_the_middle,
    "in parts": _in_parts,
    "decoded": _decoded_from(254),
    "decoded in a padded batch": _decoded_from(SHORT, 2),
}
