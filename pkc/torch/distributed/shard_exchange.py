"""Takes a DTensor to this rank's part of it, and back. Each step is the other's backward pass.

PyTorch's `to_local`, `from_local` and `redistribute` lose terms of a second derivative, with no error.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate


class Exchange(NamedTuple):
    mesh: DeviceMesh
    shape: torch.Size
    of_whole: Sequence[Placement]
    of_parts: Sequence[Placement]
    of_gradients: Sequence[Placement]  # of the parts. A copy's gradients add up, and a sum's gradient is copied.

    def for_gradients(self) -> "Exchange":
        of_whole = [Replicate() if each.is_partial() else each for each in self.of_whole]
        return Exchange(self.mesh, self.shape, of_whole, self.of_gradients, self.of_parts)


class _ToPart(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: DTensor, exchange: Exchange) -> Tensor:
        ctx.exchange = exchange
        return whole.redistribute(exchange.mesh, exchange.of_parts).to_local().detach()

    @staticmethod
    def backward(ctx: Any, dpart: Tensor) -> tuple[Any, None]:
        return to_whole(dpart, ctx.exchange.for_gradients()), None


class _ToWhole(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, exchange: Exchange) -> DTensor:
        ctx.exchange = exchange
        mesh, shape = exchange.mesh, exchange.shape
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        whole = DTensor.from_local(part.contiguous(), mesh, exchange.of_parts, shape=shape, stride=strides)
        return whole.redistribute(mesh, exchange.of_whole)

    @staticmethod
    def backward(ctx: Any, dwhole: DTensor) -> tuple[Any, None]:
        return to_part(dwhole, ctx.exchange.for_gradients()), None


def to_part(whole: DTensor, exchange: Exchange) -> Any:
    return _ToPart.apply(whole, exchange)  # type: ignore[no-untyped-call]


def to_whole(part: Tensor, exchange: Exchange) -> Any:
    return _ToWhole.apply(part, exchange)  # type: ignore[no-untyped-call]
