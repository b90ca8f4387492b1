"""Swaps a model's float weights for quantised ones."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

import pkc
from pkc.torch import pickles
from pkc.torch.patching.packed_modules import packed_class, packed_tensors_of, unpack
from pkc.torch.patching.packed_tensor import packed_tensor
from pkc.torch.patching.subclasses import without_subclass
from pkc.torch.patching.swaps import PatchReport

BLOCK = 32  # the weights in a block of each format that pkc makes


def pack(module: nn.Module, name: str, weight: pkc.QuantizedWeight, is_transposed: bool = False) -> None:
    """Replaces a parameter. Modules that get the same weight are tied. `is_transposed` says that inputs come first."""
    dtype = getattr(module, name).dtype
    delattr(module, name)
    module.__class__ = packed_class(without_subclass(type(module)))
    vars(module)[name] = packed_tensor(weight, dtype, is_transposed)


def _refuse_saving(*arguments: Any, **keywords: Any) -> None:
    raise RuntimeError(
        "from_pretrained could not load a quantised model. Save its state_dict, "
        "or call pkc.torch.dequantize on it first"
    )


_REFUSE_SAVING = pickles.StoredFunction("refuse_saving", _refuse_saving)


def finish(model: Any) -> None:
    """Tells each transformers model in it which weights are packed now."""
    for each in model.modules():
        if not hasattr(each, "all_tied_weights_keys"):
            continue
        state = vars(each)
        packed = {f"{path}.{name}" for path, module in each.named_modules() for name in packed_tensors_of(module)}
        # Packed weights are tied already, and are no parameters that transformers could tie again.
        ties = state.setdefault("_pkc_ties", each.all_tied_weights_keys)
        tied = {target: source for target, source in ties.items() if not {target, source} & packed}
        state.update({"all_tied_weights_keys": tied, "_tied_weights_keys": dict(tied)})
        state.pop("save_pretrained", None)
        if packed:
            state["save_pretrained"] = _REFUSE_SAVING
        if any(_is_experts(module) and packed_tensors_of(module) for module in each.modules()):
            each.set_experts_implementation("eager")  # the other ways multiply the whole stack, and would expand it


def dequantize(model: nn.Module) -> None:
    """Expands the quantised weights of a model, or of one of its modules, to ordinary parameters, in place.

    They can then train, be merged with adapters, or be saved with `save_pretrained`. They keep their rounded values.
    """
    unpack(model)
    finish(model)


class _Place(NamedTuple):
    path: str
    module: nn.Module
    name: str
    is_transposed: bool


def _is_experts(module: nn.Module) -> bool:
    """As transformers marks those that it can run in several ways."""
    return hasattr(module, "is_transposed") and hasattr(module, "down_proj")


def _places(model: nn.Module) -> Iterator[_Place]:
    """Of the weights of products."""
    for path, module in model.named_modules():
        prefix = f"{path}." if path else ""
        if isinstance(module, nn.Linear):
            yield _Place(f"{prefix}weight", module, "weight", False)
        elif type(module).__name__ == "Conv1D" and hasattr(module, "nf"):  # GPT-2's linear layer
            yield _Place(f"{prefix}weight", module, "weight", True)
        elif _is_experts(module):
            names = [name for name in ("gate_up_proj", "up_proj", "down_proj") if hasattr(module, name)]
            yield from (_Place(prefix + name, module, name, bool(module.is_transposed)) for name in names)


def _obstacle(place: _Place, holders: dict[int, list[_Place]]) -> str | None:
    weight = getattr(place.module, place.name)
    if place.name in packed_tensors_of(place.module):
        return f"it is {weight.packed.format} already"
    parts = place.path.split(".")
    if any(part.startswith("lora_") or part == "modules_to_save" for part in parts):
        return "it is an adapter's, and has to train"
    if "base_layer" in parts and _is_experts(place.module):
        return "PEFT adds an adapter to the weight itself"
    if isinstance(place.module, NonDynamicallyQuantizableLinear):
        return "nn.MultiheadAttention multiplies by it itself"
    if type(weight) is not nn.Parameter or not weight.is_floating_point() or weight.is_meta:
        return "it is not a plain parameter with values"
    if (inputs := weight.shape[-2 if place.is_transposed else -1]) % BLOCK:
        return f"its {inputs} inputs are not a multiple of {BLOCK}"
    for other in holders[id(weight)]:
        is_table = isinstance(other.module, nn.Embedding) and other.module.max_norm is None and not place.is_transposed
        if not is_table and type(other.module) is not type(place.module):
            return f"it is also {other.path}"
    return None


def quantize(model: nn.Module, format: Any = "Q8_0") -> PatchReport:
    """Quantises the weights of a model's linear layers and of transformers' experts, in place, with `pkc.quantize`.

    The layers then run `pkc.linear` on them, in the block and outside it. An embedding that shares its weights with
    such a layer is quantised with it, and expands only the rows that it looks up. The report says which weights were
    left, and why. After an error, the model is as it was.

    A quantised weight cannot train or change, but gradients pass through it, so LoRA adapters can. It is no longer
    among the parameters, and so is left out of their count. PyTorch code that reads it for anything but a product
    gets it expanded to floats. `dequantize` makes it a parameter again.

    `state_dict` and pickles hold GGUF's bytes. To load a `state_dict`, quantise a model of the same shape first.
    `save_pretrained` is refused, since `from_pretrained` could not load the result.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    format = pkc.quantize(torch.empty(0, BLOCK, device="cpu"), format).format
    holders = collections.defaultdict(list)
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            holders[id(parameter)].append(_Place(f"{path}.{name}".removeprefix("."), module, name, False))

    report, made = PatchReport(), {}
    for place in _places(model):
        if why := _obstacle(place, holders):
            report.skipped[place.path] = why
        elif id(weight := getattr(place.module, place.name)) not in made:
            try:
                packed = pkc.quantize(weight.detach().mT if place.is_transposed else weight.detach(), format)
            except ValueError as error:
                raise ValueError(f"cannot quantise {place.path}: {error}") from None
            made[id(weight)] = packed, place.is_transposed
    for key, (packed, is_transposed) in made.items():
        for holder in holders[key]:
            pack(holder.module, holder.name, packed, is_transposed)
            report.swapped[holder.path] = format
    finish(model)
    return report
