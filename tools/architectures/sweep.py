"""Decides how one architecture ends: as invariant, refused, not built, or differing, which is a fault."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import pkc.torch
from architectures import tiny
from architectures.checks import CHECKS, Pairs, Subject

NAMES = sorted([*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *tiny.VARIANTS])
SETTINGS: list[dict[str, Any]] = [
    {"dtype": torch.float32},
    {"dtype": torch.bfloat16},
    {"dtype": torch.float32, "attn_implementation": "eager"},
]
GAP = "padded in the middle"
# In these a token sees those after it, so a shorter sequence is another input.
BIDIRECTIONAL = {"xlm": {"cut short", "in parts", GAP}, "xlnet": {"cut short", "in parts", GAP}}
EXACT_CONSTANTS = ("mup_vector",)  # which any kernel gives the same bits
ONLY_FLOAT32 = {"xlnet"}  # transformers' own code fails in bfloat16


def _cause(error: Exception) -> str:
    return str(error).partition(", so its bits")[0].partition(" is not reproducible")[0]


def _loaded_before(early: Any, subject: Subject) -> Pairs:
    early.load_state_dict(subject.model.state_dict())
    yield early(input_ids=subject.rows[1][None]).logits[0].float(), subject.alone[1]


class Verdict:
    def __init__(self) -> None:
        self.refusals: dict[str, str] = {}
        self.differences: list[str] = []

    @contextlib.contextmanager
    def noting_refusal(self, check: str) -> Iterator[None]:
        try:
            yield
        except pkc.torch.NotReproducibleError as error:
            self.refusals[check] = _cause(error)

    def compare(self, check: str, pairs: Pairs, setting: dict[str, Any]) -> None:
        with self.noting_refusal(check):
            if not all(a.isfinite().all() and torch.equal(a.view(torch.int32), b.view(torch.int32)) for a, b in pairs):
                self.differences.append(f"{check} with {setting}")

    def summary(self) -> dict[str, Any]:
        """Most models refuse padding between two tokens for some length, so that alone does not count against one."""
        causes = list(dict.fromkeys(cause for check, cause in self.refusals.items() if check != GAP))
        if self.differences:
            return {"result": "differs", "cause": "; ".join(self.differences)}
        return {"result": "refused", "cause": "; ".join(causes)} if causes else {"result": "invariant"}


@torch.no_grad()
def result_of(name: str) -> dict[str, Any]:
    """Call it outside the block."""
    found = {"class": MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[name.split()[0]]}
    try:
        early = tiny.build(name)
        early(input_ids=torch.tensor([[3, 4, 5]]))
    except Exception as error:  # each architecture has its own checks
        return found | {"result": "not built", "cause": tiny.UNBUILT.get(name, repr(error))}
    saved = early.state_dict()
    for label, buffer in early.named_buffers():
        if label not in saved and buffer.dtype == torch.float32 and not label.endswith(EXACT_CONSTANTS):
            buffer *= 1 + 2**-23  # with so few frequencies, PyTorch's would often be pkc's
    verdict = Verdict()
    with pkc.torch.reproducible(), verdict.noting_refusal("alone"):
        for setting in SETTINGS:
            if name in ONLY_FLOAT32 and setting["dtype"] != torch.float32:
                continue
            with pkc.torch.reproducible(allow=["linalg_qr"]):  # which RWKV draws its first weights with
                model = tiny.build(name, **setting)
            subject = Subject(model)
            if setting is SETTINGS[0]:
                verdict.compare("loaded before the block", _loaded_before(early, subject), setting)
            for check in [each for each in CHECKS if each not in BIDIRECTIONAL.get(name, ())]:
                verdict.compare(check, CHECKS[check](subject), setting)
    return found | verdict.summary()
