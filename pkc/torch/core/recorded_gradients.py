"""Runs the gradient of an op's record in autograd."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import WIDE, Function, Record
from pkc.torch.core.definition import statistics_of
from pkc.torch.core.results import statistic_type


class TorchOps:
    """The `Ops` of pkc.records. `define` adds each op."""

    negated = staticmethod(operator.neg)
    where = staticmethod(torch.where)
    moveaxis = staticmethod(torch.movedim)

    def times(self, a: Tensor, *factors: Any) -> Tensor:
        for factor in factors:
            a = a * factor
        return a

    def over(self, a: Tensor, b: Any) -> Tensor:
        # A GPU would multiply by a number's reciprocal, and give other bits.
        return a / (b if isinstance(b, Tensor) else a.new_full((), b))

    def cast(self, a: Tensor, dtype: Any) -> Tensor:
        return a.to(statistic_type(a) if dtype is WIDE else dtype)

    def broadcast_to(self, a: Tensor, shape: Sequence[int]) -> Tensor:
        return a.expand(shape)

    def summed_to(self, gradient: Tensor, shape: Sequence[int]) -> Any:
        if gradient.shape == shape:
            return gradient
        kept = [1] * (gradient.ndim - len(shape)) + list(shape)
        axes = [axis for axis, length in enumerate(kept) if length != gradient.shape[axis]]
        return (OPS.sum(gradient, axes) if axes else gradient).reshape(shape)


OPS: Any = TorchOps()
_OF_CONTEXT: dict[str, Function] = {"statistics": statistics_of, "wanted": operator.attrgetter("needs_input_grad")}


def _picker(places: list[int]) -> Function:
    """Gives a tuple of the items at these places. `itemgetter` would give a single item bare."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _read(value: Any, attribute: str) -> Any:
    return getattr(value, attribute) if attribute else value


def setup_for(record: Record) -> Function:
    """Saves what the gradient reads, and no more."""
    places = {name: place for place, name in enumerate([*record.names, "result"])}
    options = [read for read in record.reads if read.name in places and not record.is_array(read)]
    of_arrays = _picker([places[read.name] for read in record.reads if record.is_array(read)])
    of_options = _picker([places[read.name] for read in options])
    attributes = [read.attribute for read in options]
    reads_attributes = any(attributes)

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = (*inputs, output)
        ctx.save_for_backward(*of_arrays(values))
        picked = of_options(values)
        ctx.options = tuple(map(_read, picked, attributes)) if reads_attributes else picked

    return setup


def backward_for(record: Record, gradient: Function) -> Function:
    last = _OF_CONTEXT.get(record.reads[-1].name) if record.reads else None

    def backward(ctx: Any, dy: Any) -> Any:
        if last is None:
            return gradient(OPS, dy, *ctx.saved_tensors, *ctx.options)
        return gradient(OPS, dy, *ctx.saved_tensors, *ctx.options, last(ctx))

    def from_several(ctx: Any, *upstream: Tensor) -> Any:
        return backward(ctx, upstream)

    return backward if record.results == 1 else from_several
