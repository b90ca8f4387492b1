"""Swaps pkc's ops into a model that already exists."""

import dis
import functools
import inspect
import itertools
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from pkc.torch import fused_head
from pkc.torch.elementwise import silu_mul
from pkc.torch.losses import causal_lm_loss
from pkc.torch.modules import CrossEntropyLoss, Dropout, SiLU

_INSIDE_ATTENTION = "attention dropout runs inside PyTorch's attention kernel"


@dataclass
class PatchReport:
    """By dotted name: what now runs there, and why something was left as it was."""

    swapped: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for title, entries in (("swapped", self.swapped), ("skipped", self.skipped)):
            for what in dict.fromkeys(entries.values()):
                first, *others = (name for name in entries if entries[name] == what)
                lines.append(f"{title} {first}{f' and {len(others)} more' * bool(others)}: {what}")
        return "\n".join(lines) or "nothing to swap"


def _instructions(module: nn.Module) -> list[dis.Instruction]:
    return list(dis.get_instructions(inspect.unwrap(type(module).forward)))


def _attributes_used(module: nn.Module) -> set[str]:
    return {step.argval for step in _instructions(module) if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}


def _only_lends_its_rate(parent: nn.Module, name: str) -> bool:
    """Whether the parent reads this dropout's `p`, and never calls it."""
    uses = [
        after.argval
        for step, after in itertools.pairwise(_instructions(parent))
        if step.opname.startswith("LOAD_") and step.argval == name
    ]
    return set(uses) == {"p"}


def _is_silu(module: Any) -> bool:
    return type(module) in (nn.SiLU, SiLU) or type(module).__name__ == "SiLUActivation"


def _gated_forward(mlp: Any, x: Tensor) -> Any:
    return mlp.down_proj(silu_mul(mlp.gate_proj(x), mlp.up_proj(x)))


def _is_gated_mlp(module: nn.Module) -> bool:
    """Its forward must be these four calls and one product, or the swap would change what it computes."""
    if not _is_silu(getattr(module, "act_fn", None)) or _attributes_used(module) != {
        "gate_proj",
        "up_proj",
        "down_proj",
        "act_fn",
    }:
        return False
    steps = _instructions(module)
    calls = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    arithmetic = [step.argrepr for step in steps if step.opname in ("BINARY_OP", "LOAD_GLOBAL")]
    return calls == ["down_proj", "act_fn", "gate_proj", "up_proj"] and arithmetic == ["*"]


def _patch_loss(model: Any, name: str, fused: bool, report: PatchReport) -> None:
    if isinstance(vars(model).get("forward"), fused_head.FusedForward):
        report.swapped[name] = "linear_cross_entropy"
    elif (
        model.loss_function is not causal_lm_loss and getattr(model.loss_function, "__name__", "") != "ForCausalLMLoss"
    ):
        report.skipped[name] = "it is not the loss of a causal language model"
    elif fused and not fused_head.obstacle(model):
        fused_head.FusedForward(model).install()
        report.swapped[name] = "linear_cross_entropy"
    else:
        model.loss_function, report.swapped[name] = causal_lm_loss, "causal_lm_loss"
        if fused:
            report.skipped[f"{name} (fused_loss)"] = str(fused_head.obstacle(model))


def _swap_class(module: nn.Module, name: str, report: PatchReport) -> None:
    """In place, which keeps the module's settings, hooks and any sharing."""
    if _is_silu(module):
        vars(module).setdefault("inplace", False)
        module.__class__, report.swapped[name] = SiLU, "silu"
    elif type(module) in (nn.Dropout, Dropout):
        module.__class__, report.swapped[name] = Dropout, "dropout"
    elif type(module) in (nn.CrossEntropyLoss, CrossEntropyLoss):
        module.__class__, report.swapped[name] = CrossEntropyLoss, "cross_entropy"


def _patch(module: nn.Module, name: str, fused_loss: bool, report: PatchReport) -> None:
    def inside(child: str) -> str:
        return f"{name}.{child}" if name else child

    _swap_class(module, name, report)
    children = dict(module.named_children())
    if _is_gated_mlp(module):
        if getattr(vars(module).get("forward"), "func", None) is _gated_forward or "forward" not in vars(module):
            vars(module)["forward"], report.swapped[name] = functools.partial(_gated_forward, module), "silu_mul"
            del children["act_fn"]
        else:
            report.skipped[name] = "another library has replaced its forward"
    if "loss_function" in _attributes_used(module) and hasattr(module, "get_output_embeddings"):
        _patch_loss(module, inside("loss_function"), fused_loss, report)
    for rate in ("attention_dropout", "dropout"):
        if "Attention" in type(module).__name__ and isinstance(getattr(module, rate, None), float):
            report.skipped[inside(rate)] = _INSIDE_ATTENTION
    for child_name, child in children.items():
        if isinstance(child, nn.Dropout) and _only_lends_its_rate(module, child_name):
            report.skipped[inside(child_name)] = _INSIDE_ATTENTION
        else:
            _patch(child, inside(child_name), fused_loss, report)


def patch(model: nn.Module, *, fused_loss: bool = False) -> PatchReport:
    """Swaps the model's dropout, SiLU, gated MLPs and loss for pkc's, in place, and leaves its state_dict as it was.

    With `fused_loss`, a causal language model trains through `linear_cross_entropy`, and then returns no logits.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    report = PatchReport()
    _patch(model, "", fused_loss, report)
    if fused_loss and not any(name.endswith("loss_function") for name in report.swapped):
        report.skipped["fused_loss"] = "the model has no causal language-model loss"
    return report
