"""The calls that check_operators.py makes: PyTorch's own samples of an operator, and variations of them."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

import pkc.torch

MOST_SAMPLES = 24


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    fits_in_place: bool = False

    def __str__(self) -> str:
        shown = tree_map_only(Tensor, lambda x: (x.dtype, tuple(x.shape), x.stride()), self[:2])
        return f"{shown}".replace("torch.", "")[:400]


def samples_of(op: Any, dtype: torch.dtype) -> Iterator[Call]:
    needs_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    with contextlib.suppress(pkc.torch.NotReproducibleError):
        for sample in itertools.islice(op.sample_inputs("cpu", dtype, needs_gradient), MOST_SAMPLES):
            if not (op.name.endswith("_norm") and "-0.5" in sample.summary()):  # pkc's norms take no negative eps
                yield Call((sample.input, *sample.args), sample.kwargs, not sample.broadcasts_input)


def errors_of(op: Any) -> Iterator[Call]:
    with contextlib.suppress(pkc.torch.NotReproducibleError):
        for error in op.error_inputs("cpu") if op.error_inputs_func else ():
            sample = error.sample_input
            yield Call((sample.input, *sample.args), sample.kwargs)


def _is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided


def _remade(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    changed = change(x.detach())
    return changed.requires_grad_(x.requires_grad and (changed.is_floating_point() or changed.is_complex()))


def in_another_layout(call: Call, draws: random.Random) -> Call:
    """The same values, with each tensor's axes in a random order in memory."""

    def reorder(x: Tensor) -> Tensor:
        order = draws.sample(range(x.ndim), x.ndim)
        return torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)

    leaves, structure = tree_flatten(call[:2])
    leaves = [_remade(each, reorder) if _is_dense(each) else each for each in leaves]
    return Call(*tree_unflatten(leaves, structure), call.fits_in_place)  # type: ignore[call-arg]


_ODD_TENSORS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x[None],
    lambda x: x[0],
    lambda x: x[1:],
    lambda x: x[..., 1:],
    lambda x: x[..., :1],
    lambda x: x[..., :0],
    lambda x: torch.cat([x, x], -1),
    lambda x: x.double(),
    lambda x: x.bfloat16(),
    lambda x: x.nan_to_num().clamp(0, 1).long(),
    lambda x: x.nan_to_num().clamp(0, 1).to(torch.uint8),
    lambda x: x != 0,
    lambda x: x + 50,
    lambda x: -1 - x,
]


def made_odd(call: Call, draws: random.Random) -> Call:
    """With one argument changed, so that it may well be an error."""
    leaves, structure = tree_flatten(call[:2])
    places = [place for place, each in enumerate(leaves) if _is_dense(each) or type(each) in (int, float)]
    with contextlib.suppress(IndexError, RuntimeError):  # there is no such argument, or axis
        place = draws.choice(places)
        if _is_dense(leaves[place]):
            leaves[place] = _remade(leaves[place], draws.choice(_ODD_TENSORS))
        else:
            leaves[place] = type(leaves[place])(draws.choice([-1, 0, 7, leaves[place] + 1]))
    return Call(*tree_unflatten(leaves, structure))
