"""The derivatives that have no kernel. PyTorch's own ops make them, from an op's formula."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.core import private_api
from pkc.torch.core.modes import is_transformed


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def _alias(tensor: Tensor) -> Tensor:
    """So that each gradient is a partial one, even where one input was computed from another."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def pulled_back(formula: Function, arguments: Sequence[Any], varied: Sequence[int], upstream: Any) -> tuple[Any, ...]:
    """The gradients of the arguments at these places, from those of the formula's results."""

    def results_at(*values: Tensor) -> tuple[Tensor, ...]:
        changed = dict(zip(varied, values, strict=True))
        return as_tuple(formula(*[changed.get(place, each) for place, each in enumerate(arguments)]))

    def fitted(results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        pairs = zip(as_tuple(upstream), results, strict=True)
        return tuple(torch.zeros_like(y) if dy is None else dy.to(y.dtype).expand(y.shape) for dy, y in pairs)

    values = [arguments[place] for place in varied]
    # Each way fails where the other works: torch.func refuses hooks on saved tensors, and forbids `requires_grad_`.
    if is_transformed():
        results, pull_back, *_ = torch.func.vjp(results_at, *values)
        return as_tuple(pull_back(fitted(results)))
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        aliases = [_alias(value) for value in values]
        results = results_at(*aliases)
        live = [(y, dy) for y, dy in zip(results, fitted(results), strict=True) if y.requires_grad]
        return torch.autograd.grad(
            [y for y, _ in live], aliases, [dy for _, dy in live], create_graph=keeps_graph, materialize_grads=True
        )


def gradient_of(formula: Function, tensors: int = 1) -> Function:
    """The formula of a backward op, which takes dy and then the op's arguments, and differentiates the first few."""

    def gradient(dy: Any, *arguments: Any) -> Any:
        found = pulled_back(formula, arguments, range(tensors), dy)
        return found if tensors > 1 else found[0]

    return gradient


def save_arguments(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*[each if isinstance(each, Tensor) else None for each in inputs])
    ctx.constants = [None if isinstance(each, Tensor) else each for each in inputs]


def saved_arguments(ctx: Any) -> list[Any]:
    # A transform that has returned leaves its wrappers on them, which a new one would take for its own.
    pairs = zip(private_api.unwrap_dead_wrappers(ctx.saved_tensors), ctx.constants, strict=False)
    return [constant if tensor is None else tensor for tensor, constant in pairs]


def backward_from(formula: Function) -> Function:
    """For an op that has `save_arguments`."""

    def backward(ctx: Any, *upstream: Any) -> list[Tensor | None]:
        arguments = saved_arguments(ctx)
        needs = [need is True for need in ctx.needs_input_grad]
        varied = [place for place, need in enumerate(needs) if need]
        found = iter(pulled_back(formula, arguments, varied, upstream[0] if len(upstream) == 1 else upstream))
        return [next(found) if need else None for need in needs]

    return backward


class _WithValue(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(followed: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return dy, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, unused: Tensor) -> Tensor:
        return tangent


def with_derivatives_of(formula: Function, op: Function, arguments: Sequence[Any]) -> Any:
    """The op's results, which every kind of differentiation takes for the formula's."""
    results = op(*[each.detach() if isinstance(each, Tensor) else each for each in arguments])
    values, followed = as_tuple(results), as_tuple(formula(*arguments))
    joined = [_WithValue.apply(y.to(value.dtype), value) for y, value in zip(followed, values, strict=True)]  # type: ignore[no-untyped-call]
    return joined[0] if isinstance(results, Tensor) else type(results)(joined)
