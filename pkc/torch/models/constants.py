"""Computes again the constants that a model made before the block, such as its rotary frequencies.

They are the buffers that no checkpoint holds. PyTorch's own kernels gave them other last bits than pkc's do.
"""

import contextlib
import copy
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from pkc.torch.block import changes, registration
from pkc.torch.block.changes import Change
from pkc.torch.core import private_api
from pkc.torch.models import adapting

# For each buffer that has been looked at: its values before and after, or None if they were left alone.
_seen: Any = WeakIdKeyDictionary()


def _constants_of(module: nn.Module) -> dict[str, Tensor]:
    buffers = private_api.unsaved_buffers(module)
    return {name: each for name, each in buffers.items() if type(each) is Tensor and each.is_floating_point()}


def _stand_in(module: nn.Module) -> nn.Module:
    """A copy on the host in which only the constants have values, so that initialising it changes nothing else."""
    twin = copy.copy(module)
    weights = module.named_parameters(recurse=False, remove_duplicate=False)
    buffers = module.named_buffers(recurse=False, remove_duplicate=False)
    unsaved = private_api.unsaved_buffers(module)
    private_api.set_members(
        twin,
        parameters={name: nn.Parameter(torch.empty(each.shape, device="meta")) for name, each in weights},
        buffers={name: each.to("cpu" if name in unsaved else "meta", copy=True) for name, each in buffers},
        children={
            name: _stand_in(child) for name, child in private_api.own_children(module).items() if child is not None
        },
    )
    return twin


def _is_rounding_of(old: Tensor, new: Tensor) -> bool:
    """A table of sines has the error of its largest angle, which is about its number of rows."""
    size = new.abs().amax() if new.ndim > 1 else new.abs()
    rows = len(new) if new.ndim > 1 else 0
    return bool(((old - new).abs() <= size * (2.0**-22 * (rows + 64) + torch.finfo(new.dtype).eps)).all())


def _put(buffer: Tensor, values: Tensor) -> None:
    with torch.inference_mode():  # in which any tensor may be written
        buffer.data.copy_(values)


def _is_of_transformers(kind: type) -> bool:
    return kind.__module__.startswith("transformers.")


def _renew(model: Any, module: nn.Module) -> None:
    """Only transformers' own initialiser runs. A program's might write to the model itself."""
    twin = _stand_in(module)
    library_class: Any = next(filter(_is_of_transformers, type(model).__mro__))
    try:
        library_class._init_weights(model, twin)
    except (AttributeError, KeyError, TypeError):
        if _is_of_transformers(type(module)):
            raise
        return  # the program's module has only the name of one that transformers knows
    for name, buffer in _constants_of(module).items():
        if buffer in _seen:
            continue
        old, new = buffer.cpu().clone(), getattr(twin, name).to("cpu", buffer.dtype)
        # Values that differ by more than rounding are the user's own.
        if old.shape == new.shape and not torch.equal(old, new) and _is_rounding_of(old, new):
            _put(buffer, new)
            _seen[buffer] = old, new  # last, since other threads then stop waiting


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """The model's call may be traced or transformed, and this work is no part of it."""
    with private_api.without_dispatch_modes(), private_api.without_transforms(), private_api.without_autocast():  # noqa: SIM117
        with private_api.without_torch_function(), torch.no_grad():
            yield


class Constants:
    """Those of one model. It holds the model weakly, so that the block keeps none alive."""

    def __init__(self, model: nn.Module) -> None:
        self.holders = [(weakref.ref(owner), weakref.ref(each)) for owner, each in self._holders(model, model)]

    def _holders(self, owner: nn.Module, module: nn.Module) -> Iterator[tuple[nn.Module, nn.Module]]:
        """Each module that has constants, after the nearest model round it, which knows how to compute them."""
        owner = module if adapting.is_model(type(module)) else owner
        if _constants_of(module):
            yield owner, module
        for child in module.children():
            yield from self._holders(owner, child)

    def renew(self) -> None:
        """It is called before each pass, since moving or casting a model gives it new buffers."""
        for find_owner, find_module in self.holders:
            owner, module = find_owner(), find_module()
            if owner is None or module is None:
                continue
            buffers = _constants_of(module).values()
            if all(each in _seen for each in buffers) or any(each.is_meta for each in buffers):
                continue
            with registration.lock, _unobserved():
                _renew(owner, module)
                _seen.update({each: None for each in buffers if each not in _seen})


def _restore(is_inside: bool) -> None:
    """A buffer that the program has changed meanwhile stays as it is."""
    for buffer, values in list(_seen.items()):
        if values is not None and torch.equal(buffer.cpu(), values[1]):
            _put(buffer, values[0])
    _seen.clear()


changes.SOURCES.append(lambda: [Change(_restore, True, False)])
