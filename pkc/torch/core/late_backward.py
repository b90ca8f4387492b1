"""Refuses the backward pass of a graph that was recorded inside `reproducible`, once no block is open.

It could be given a block of its own. But the optimizer's step would then still be outside, with nothing to say so.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from pkc import _kernels
from pkc.torch.core import private_api
from pkc.torch.core.open_blocks import NotReproducibleError, entries


def _require_block(gradient: Any) -> None:
    if not entries:
        raise NotReproducibleError(
            "this graph was recorded inside pkc.torch.reproducible(), but its backward pass is outside, where its bits "
            "would be PyTorch's: move backward() and the optimizer's step into the block"
        )


# A node can share this tensor's hooks, which takes a tenth of the time that registering one of its own would.
with torch.inference_mode(False):
    _HOOKED = torch.empty(0, device="cpu", requires_grad=True)
    _HOOKED.register_hook(_require_block)


# The threads that were running before the block and have not entered it. Their backward passes must not start to fail.
_bystanders: set[int] = set()


def note_entering(is_first: bool) -> None:
    if is_first:
        _bystanders.clear()
        _bystanders.update(sys._current_frames())
    _bystanders.discard(threading.get_ident())


def watch_node(node: Any, thread: int | None = None) -> None:
    if node is not None and (thread or threading.get_ident()) not in _bystanders:
        private_api.share_hooks(node, _HOOKED)


def _watch_tensor(tensor: torch.Tensor, thread: int | None) -> None:
    """A write to a view changes the node of its base."""
    watch_node(tensor.grad_fn, thread)
    if (base := private_api.written_base(tensor)) is not None:
        watch_node(base.grad_fn, thread)


def watch(result: Any, thread: int | None = None) -> None:
    """For a result that autograd has recorded, or several of one operator."""
    for each in result if type(result) is tuple else (result,):
        if type(each) is torch.Tensor:
            _watch_tensor(each, thread)
        elif isinstance(each, torch.Tensor):
            with private_api.without_torch_function():  # a subclass might take a look at it for a use
                _watch_tensor(each, thread)


def watch_the_last() -> None:
    """Each of the block's kernels watches the result of the one before it in its thread, which leaves these."""
    for thread, result in _kernels._unwatched.copy().items():
        watch(result, thread)
    _kernels._unwatched.clear()


def watched_apply(original: Any) -> Any:
    """An `autograd.Function`, such as a checkpoint, records nothing of the operators inside it."""

    def apply(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = original.__get__(None, function)(*arguments, **keywords)
        if entries:  # the program may keep this beyond the block
            watch(result)
        return result

    return classmethod(apply)


def watched_vjp(vjp: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
    """torch.func keeps its graph where no kernel sees it."""
    result, pull_back, *others = vjp(*arguments, **keywords)
    if threading.get_ident() in _bystanders:
        return result, pull_back, *others

    def watched(*gradients: Any, **options: Any) -> Any:
        _require_block(gradients)
        return pull_back(*gradients, **options)

    return result, watched, *others
