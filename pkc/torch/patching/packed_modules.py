"""Lets a module move, save and load its quantised weights, and gives a linear layer a short way to the kernel."""

import copyreg
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import pkc
from pkc.torch import pickles
from pkc.torch.ops.quantized import times
from pkc.torch.patching.packed_tensor import PackedTensor, expanded, is_matrix, packed_tensor
from pkc.torch.patching.subclasses import without_subclass


def packed_tensors_of(module: Any) -> dict[str, PackedTensor]:
    return {name: each for name, each in vars(module).items() if type(each) is PackedTensor}


def _as_text(name: str) -> Tensor:
    """A state_dict holds only tensors."""
    return torch.tensor(list(name.encode()), dtype=torch.uint8)


class _Packed(nn.Module):
    """In a state_dict, a weight is GGUF's bytes, and `<its name>_format` is the format's name in ASCII."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        for name, weight in packed_tensors_of(self).items():
            like = fn(torch.empty(0, dtype=weight.dtype, device=weight.device))
            weight.packed._panels = weight.packed._panels.to(like.device)  # so that tied weights stay one
            if (like.dtype, like.device) != (weight.dtype, weight.device):
                vars(self)[name] = packed_tensor(weight.packed, like.dtype, weight.is_transposed)
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, weight in packed_tensors_of(self).items():
            destination[prefix + name] = weight.packed.blocks()
            destination[f"{prefix}{name}_format"] = _as_text(weight.packed.format)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        *_, missing, _, errors = others
        state_dict = dict(state_dict)
        for name, weight in packed_tensors_of(self).items():
            key = prefix + name
            blocks, format = state_dict.pop(key, None), state_dict.pop(f"{key}_format", None)
            if blocks is None:
                missing.append(key)
            elif problem := _load(weight, blocks, format):
                errors.append(f"{key} is quantised, so {problem}")
        super()._load_from_state_dict(state_dict, prefix, *others)

    def extra_repr(self) -> str:
        """The stock one may read the weights."""
        return ", ".join(
            f"{name}={each.packed.format} {tuple(each.shape)}" for name, each in packed_tensors_of(self).items()
        )


def _load(weight: PackedTensor, blocks: Tensor, format: Tensor | None) -> str | None:
    """Says what is wrong, if anything is. Tied modules hold one weight, which is therefore changed in place."""
    if format is None and blocks.dtype == torch.uint8:
        return "it needs the name of its format beside it"
    if format is None or blocks.dtype != torch.uint8:
        return f"it needs GGUF's bytes, got {blocks.dtype}. To load floats, call pkc.torch.dequantize first"
    try:
        loaded = pkc.QuantizedWeight(blocks.to(weight.device), bytes(format.tolist()).decode())
    except ValueError as error:
        return str(error)
    if loaded.shape != weight.packed.shape:
        return f"its bytes must hold weights of shape {weight.packed.shape}, got {loaded.shape}"
    weight.packed._panels, weight.packed.format = loaded._panels, loaded.format
    return None


def _linear_forward(self: Any, input: Tensor) -> Any:
    weight = self.weight
    return times(input, weight.packed, self.bias) if is_matrix(weight, False) else nn.Linear.forward(self, input)


def _unpacked_class(kind: type) -> type:
    return kind.__bases__[1] if _Packed in kind.__bases__ else kind


def unpack(model: nn.Module) -> None:
    made: dict[int, nn.Parameter] = {}  # so that tied weights stay one
    for module in model.modules():
        for name, weight in packed_tensors_of(module).items():
            if id(weight.packed) not in made:
                made[id(weight.packed)] = nn.Parameter(expanded(weight).contiguous())
            module.__class__ = _unpacked_class(without_subclass(type(module)))
            setattr(module, name, made[id(weight.packed)])
    for each in made.values():
        vars(each)["_is_hf_initialized"] = True


def _before_registering(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """PEFT copies each of its `modules_to_save` and trains the copy's parameters, which must include the weight."""
    if name == "original_module" and type(parent).__name__ == "ModulesToSaveWrapper" and child is not None:
        unpack(child)


@functools.cache
def _watch_for_peft() -> None:
    nn.modules.module.register_module_module_registration_hook(_before_registering)


class _PackedType(type):
    """Pickle finds a class by its name, and would find the stock one."""


@functools.cache
def packed_class(stock: Any) -> type:
    """It has the stock class's names, since libraries look modules up by them."""
    if issubclass(stock, _Packed):
        return stock  # type: ignore[no-any-return]
    _watch_for_peft()
    namespace = {"__module__": stock.__module__, "__qualname__": stock.__qualname__}
    if stock.forward is nn.Linear.forward:
        namespace["forward"] = _linear_forward
    return _PackedType(stock.__name__, (_Packed, stock), namespace)


pickles.MAKERS["packed_class"] = packed_class
copyreg.pickle(_PackedType, lambda kind: (pickles.restore, ("packed_class", _unpacked_class(kind))))
