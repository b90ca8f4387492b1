"""Swaps pkc's ops into a model that already exists, and back out."""

import dis
import functools
import inspect
import itertools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from pkc.torch.ops import modules
from pkc.torch.ops.losses.causal_lm import causal_lm_loss
from pkc.torch.patching import (
    activations,
    chosen_loss,
    fused_head,
    gated_mlp,
    head_losses,
    migrations,
    rms_norms,
    rotary,
)
from pkc.torch.patching.subclasses import has_subclass, stock_class, subclass, without_subclass

_INSIDE_ATTENTION = "attention dropout runs inside the attention kernel"
_REPLACED = "another library has replaced its forward"
# Each of pkc's modules, with the stock class that it replaces and the op that it runs.
_MODULES: dict[Any, tuple[type, str]] = {
    modules.SiLU: (nn.SiLU, "silu"),
    modules.GELU: (nn.GELU, "gelu"),
    modules.LayerNorm: (nn.LayerNorm, "layer_norm"),
    modules.RMSNorm: (nn.RMSNorm, "rms_norm"),
    modules.Sigmoid: (nn.Sigmoid, "sigmoid"),
    modules.Softmax: (nn.Softmax, "softmax"),
    modules.LogSoftmax: (nn.LogSoftmax, "log_softmax"),
    modules.Dropout: (nn.Dropout, "dropout"),
    modules.CrossEntropyLoss: (nn.CrossEntropyLoss, "cross_entropy"),
}


@dataclass
class PatchReport:
    """What `patch` did. `swapped` maps dotted names to what runs there now, and `skipped` to why nothing changed."""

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
    """None for a forward that is not written in Python."""
    forward = inspect.unwrap(inspect.getattr_static(type(module), "forward"))
    return list(dis.get_instructions(forward)) if inspect.isfunction(forward) else []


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


def _patch_leaf(module: nn.Module, name: str, report: PatchReport) -> None:
    """In place, which keeps the module's settings, hooks and any sharing."""
    form = activations.form_of_gelu(module)
    kind = nn.SiLU if activations.is_silu(module) else nn.GELU if form else type(module)
    ours = next((ours for ours, (theirs, _) in _MODULES.items() if kind in (ours, theirs)), None)
    if ours is None:
        return
    if "forward" in vars(module):
        report.skipped[name] = _REPLACED
        return
    if type(module) is not ours:
        vars(module)["_pkc_was"] = type(module)
        module.__class__ = ours
    if ours is modules.SiLU:
        vars(module).setdefault("inplace", False)
    if ours is modules.GELU:
        vars(module)["approximate"] = form
    report.swapped[name] = _MODULES[ours][1]


def _patch_rms_norm(module: Any, name: str, report: PatchReport) -> None:
    if not rms_norms.is_candidate(module):
        return
    if not has_subclass(module):
        formula = rms_norms.formula_of(module)
        if "forward" in vars(module) or formula is None:
            report.skipped[name] = _REPLACED if "forward" in vars(module) else "it is not an RMS norm of the last axis"
            return
        vars(module)["_pkc_formula"] = tuple(formula)
        module.__class__ = subclass(rms_norms.methods, module.__class__)
    report.swapped[name] = "rms_norm"


def _patch_attention(module: Any, name: str, report: PatchReport) -> None:
    if "forward" not in vars(module) and rotary.is_fusable(stock_class(type(module))):
        if not has_subclass(module):
            module.__class__ = subclass(rotary.methods, module.__class__)
        report.swapped[name] = "rotary embedding, in inference"


def _patch_mlp(module: Any, name: str, report: PatchReport) -> str | None:
    """Returns the name of its activation, if that is no longer called."""
    migrations.drop_stored_forward(module)
    form = gated_mlp.form_of(module)
    op = form and gated_mlp.fused_op(getattr(module, form.activation, None))
    if form is None or not (op or has_subclass(module)) or not getattr(module, "has_gate", True):
        return None
    # A library that wraps the forward after `patch` still calls pkc's.
    is_replaced = form.method in vars(module) and not has_subclass(module)
    why = _REPLACED if is_replaced else gated_mlp.obstacle(module, form)
    if why:
        report.skipped[name] = why
        return None
    if not has_subclass(module):
        module.__class__ = subclass(gated_mlp.methods, module.__class__)
    report.swapped[name] = str(op)
    # Experts that run one by one, as `eager` ones do, call it themselves.
    return form.activation if form.method == "forward" else None


def _patch_own_loss(model: Any, name: str, report: PatchReport) -> None:
    if not head_losses.makes_its_loss(stock_class(type(model))):
        return
    if "forward" in vars(model) and not has_subclass(model):
        report.skipped[name] = _REPLACED
        return
    if not has_subclass(model):
        model.__class__ = subclass(head_losses.methods, model.__class__)
    report.swapped[name] = "cross_entropy"


def _patch_loss(model: Any, name: str, fused: bool, report: PatchReport) -> None:
    stock = model.loss_function
    loss = chosen_loss.in_place_of(stock)
    if loss is not stock and chosen_loss.is_chosen_by_type(model):
        model.__class__ = subclass(chosen_loss.methods, model.__class__)
    elif loss is not stock:
        if vars(model).keys() & {"loss_function", "_loss_function"}:
            vars(model)["_pkc_loss_was"] = stock
        model.loss_function = loss
    if loss not in chosen_loss.LOSSES.values():
        report.skipped[name] = "it is not transformers' loss of a language model or a token classifier"
        return
    if loss is not causal_lm_loss:
        report.swapped[name] = "cross_entropy"
        return
    why = None
    if fused_head.is_fused(model):
        why = fused_head.obstacle(model)
    elif fused and not (why := fused_head.obstacle(model) or fused_head.lasting_obstacle(model)):
        model.__class__ = subclass(fused_head.methods, without_subclass(model.__class__))
    if why:
        report.skipped[f"{name} (fused_loss)"] = why
    report.swapped[name] = "linear_cross_entropy" if fused_head.is_fused(model) and not why else "causal_lm_loss"
    if type(model).extra_repr is nn.Module.extra_repr:
        vars(model)["extra_repr"] = functools.partial(str, f"pkc.torch.{report.swapped[name]}")


def _patch(module: nn.Module, name: str, fused_loss: bool, report: PatchReport) -> None:
    def inside(child: str) -> str:
        return f"{name}.{child}" if name else child

    if isinstance(module, torch.jit.ScriptModule):
        report.skipped[name] = "it is compiled TorchScript"
        return
    _patch_leaf(module, name, report)
    _patch_rms_norm(module, name, report)
    _patch_attention(module, name, report)
    children = dict(module.named_children())
    children.pop(_patch_mlp(module, name, report) or "", None)
    if hasattr(module, "get_output_embeddings") and _calls_its_loss_function(module):
        _patch_loss(module, inside("loss_function"), fused_loss, report)
    else:
        _patch_own_loss(module, inside("loss"), report)
    for rate in ("attention_dropout", "dropout"):
        if "Attention" in type(module).__name__ and isinstance(getattr(module, rate, None), float):
            report.skipped[inside(rate)] = _INSIDE_ATTENTION
    for child_name, child in children.items():
        if isinstance(child, nn.Dropout) and _only_lends_its_rate(module, child_name):
            report.skipped[inside(child_name)] = _INSIDE_ATTENTION
        else:
            _patch(child, inside(child_name), fused_loss, report)


def _calls_its_loss_function(module: nn.Module) -> bool:
    return "loss_function" in _attributes_used(module) and hasattr(module, "loss_function")


def _require_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")


def patch(model: nn.Module, *, fused_loss: bool = False) -> PatchReport:
    """Swaps the model's dropout, activations, norms, softmaxes, gated MLPs and loss for pkc's, in place.

    It adds speed, and leaves the state_dict as it was. A patched model is reproducible only inside `reproducible`,
    since its products and attention are otherwise PyTorch's. `repr(model)` shows the swaps, and calling it again
    reports on the model as it is then. It swaps:

    - each torch.nn module that pkc.torch has a subclass of, and transformers' SiLU and GELUs;
    - a transformers model's own norm, if on a small input it gives an RMS norm times its weight, or times 1 plus its
      weight;
    - the activation of an MLP whose forward is exactly Llama's or Phi-3's, and of transformers' experts other than
      the `eager` ones, for `silu_mul` or `gelu_mul`;
    - `apply_rotary_pos_emb`, if it pairs the halves of a head as Llama's does, for one kernel with the same bits, in
      inference on a CPU;
    - a causal language model's `loss_function`, for `causal_lm_loss`. Keywords of `cross_entropy` that are passed to
      the model reach the loss;
    - the loss of a masked-language, sequence-to-sequence or token-classification head, and any CrossEntropyLoss that
      a transformers model makes in its forward. So a 16-bit model's loss is float32.

    It skips attention dropout, which runs inside the attention kernel, and TorchScript children.

    With `fused_loss`, a causal language model's output layer, soft cap and loss become one `linear_cross_entropy`. In
    training mode and with labels, its `logits` are then None, and so is `output[1]`. A model that scales its logits,
    such as Cohere, is not fused. Under FSDP2, the output layer stays fused if it is sharded by itself and its
    `output_dtype` has more than 16 bits. One that tensor parallelism splits by class is not fused, and gets
    `vocab_parallel_cross_entropy`.

    `torch.export`, ONNX export, `torch.fx` and TorchScript give a graph of PyTorch's own ops, which runs without pkc.
    `torch.fx` calls each dropout as the module `<its name>.as_stock`, so the graph follows `train` and `eval`. A
    pickle of the model itself needs pkc. Call `patch` again on a model that pkc 0.1.0 pickled, before making replicas
    of it.
    """
    _require_module(model)
    report = PatchReport()
    _patch(model, "", fused_loss, report)
    if fused_loss and not {"causal_lm_loss", "linear_cross_entropy"} & {*report.swapped.values()}:
        report.skipped["fused_loss"] = "the model has no causal language-model loss"
    return report


def _unpatch_loss(model: Any) -> None:
    state = vars(model)
    was = state.pop("_pkc_loss_was", None)
    if getattr(state.get("extra_repr"), "func", None) is str:
        del state["extra_repr"]
    if was is not None and model.loss_function in chosen_loss.LOSSES.values():
        model.loss_function = was
    elif state.get("_loss_function") in chosen_loss.LOSSES.values():
        del state["_loss_function"]


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`, in place. pkc's modules that were built into the model stay."""
    _require_module(model)
    for module in model.modules():
        state = vars(module)
        migrations.drop_stored_forward(module)
        _unpatch_loss(module)
        state.pop("_pkc_formula", None)
        if type(module) in _MODULES and module._pkc_was is not None:
            module.__class__ = state.pop("_pkc_was")
        elif has_subclass(module):
            module.__class__ = without_subclass(type(module))
