"""All that PyTorch needs to know of one op."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from pkc._kernels import _are_plain
from pkc.records.record import Function, names_in
from pkc.records.rows import Arguments, Rows
from pkc.torch.core import private_api

Operator = Callable[..., Tensor]  # a `Function` with one result


def saving(tensors: int, first: int = 0) -> Function:
    """Keeps that many tensor arguments from `first` on, and the arguments after them as `ctx.options`."""

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[first : first + tensors])
        ctx.options = inputs[first + tensors :]

    return setup


def statistics_of(ctx: Any) -> Any:
    """A forward pass leaves them only on the fast path."""
    return getattr(ctx, "statistics", None)


def _dense(gradient: Any) -> Any:
    """Autograd may hand over a sparse gradient, or zeros that have no memory."""
    if gradient is None:
        return None
    if gradient.is_sparse:
        return gradient.to_dense()
    return gradient.clone() if private_api.is_zero_tensor(gradient) else gradient


@dataclass(frozen=True)
class Definition:
    schema: str
    kernel: Function
    fake: Function  # gives empty results, for the compilers
    setup: Function  # saves what `backward` needs
    backward: Function | None  # it may leave out the gradients of its last arguments
    formula: Function | None  # the op in PyTorch's own
    rows: Rows | None
    keeps_statistics: bool  # whether the kernel takes `_statistics`

    @functools.cached_property
    def name(self) -> str:
        return self.schema.partition("(")[0]

    @functools.cached_property
    def names(self) -> list[str]:
        """Of its parameters."""
        return names_in(self.schema.partition("(")[2].partition(") ->")[0])

    def named(self, values: Any) -> Arguments:
        return dict(zip(self.names, values, strict=False))

    @functools.cached_property
    def gradients(self) -> Function:
        """A function that gives one for each argument. Autograd binds it to a node, so it cannot be a method."""
        name, backward = self.name.removesuffix("_backward"), self.backward
        nothing = (None,) * (len(self.names) + 1)  # the dispatcher may add an argument of its own

        def gradients(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
            if backward is None:
                raise RuntimeError(f"pkc.torch.{name} has no second derivative")
            if not is_dynamo_compiling() and not _are_plain(*upstream):
                upstream = tuple(map(_dense, upstream))
            return (*backward(ctx, *upstream), *nothing)[: len(ctx.needs_input_grad)]

        return gradients

    def autograd_function(self, **methods: Function) -> Any:
        static = {key: staticmethod(method) for key, method in (methods | {"backward": self.gradients}).items()}
        return type(f"Pkc{self.name.title().replace('_', '')}", (torch.autograd.Function,), static)
