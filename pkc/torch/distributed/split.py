"""How the ranks share the work of one call on DTensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from pkc.torch.distributed.shard_exchange import Exchange, to_part, to_whole


class Split:
    """How a call's work is shared: for each axis of the mesh, the axis of the data that it cuts, or None."""

    def __init__(self, data: Any, may_cut: Callable[[int], bool]) -> None:
        self.mesh, self.shape = data.device_mesh, data.shape
        self.copies = [Replicate()] * self.mesh.ndim
        axes = [each.dim % data.ndim if type(each) is Shard else None for each in data.placements]
        # An axis of length 1 may be broadcast by another operand.
        self.axes = [axis if axis is not None and self.shape[axis] > 1 and may_cut(axis) else None for axis in axes]

    def keep_first(self, is_limited: Callable[[int], bool]) -> None:
        """Of the cuts along these axes, gathers all but one."""
        for place in [place for place, axis in enumerate(self.axes) if axis is not None and is_limited(axis)][1:]:
            self.axes[place] = None

    def start(self, axis: int) -> int:
        """Where this rank's part of an axis begins. Shards are cut as `torch.chunk` cuts."""
        start, length = 0, self.shape[axis]
        for place in [place for place, cut in enumerate(self.axes) if cut == axis]:
            chunk = -(-length // self.mesh.size(place))
            before = min(chunk * self.mesh.get_local_rank(place), length)
            start, length = start + before, min(chunk, length - before)
        return start

    def _own_axes(self, ndim: int, lacks: int | None) -> list[int | None]:
        """The cuts in a tensor that lacks one axis of the data, or else its first few."""
        if lacks is None:
            own = [None if axis is None else axis - len(self.shape) + ndim for axis in self.axes]
        else:
            own = [None if axis in (None, lacks) else axis - (axis > lacks) for axis in self.axes]
        return [axis if axis is not None and 0 <= axis < ndim else None for axis in own]

    def part(self, tensor: Any, *, is_shared: bool = False, lacks: int | None = None) -> Any:
        """This rank's. One that several ranks use gets the sum of their gradients."""
        if not isinstance(tensor, Tensor):
            return tensor
        if not isinstance(tensor, DTensor):
            tensor = DTensor.from_local(tensor, self.mesh, self.copies)
        wanted, of_gradient = [], []
        for cut, own in zip(self.axes, self._own_axes(tensor.ndim, lacks), strict=True):
            is_cut = not is_shared and own is not None and tensor.shape[own] == self.shape[cut]
            wanted.append(Shard(own) if is_cut else Replicate())  # type: ignore[arg-type]
            of_gradient.append(wanted[-1] if is_cut or cut is None else Partial())
        return to_part(tensor, Exchange(self.mesh, tensor.shape, tensor.placements, wanted, of_gradient))

    def whole(self, part: Tensor, lacks: int | None = None) -> Any:
        """A result, from this rank's part of it."""
        axes, shape = self._own_axes(part.ndim, lacks), list(part.shape)
        for cut, own in zip(self.axes, axes, strict=True):
            if own is not None:
                shape[own] = self.shape[cut]
        placements = [Replicate() if own is None else Shard(own) for own in axes]
        return to_whole(part, Exchange(self.mesh, torch.Size(shape), placements, placements, placements))

    def summed(self, part: Tensor, places: Sequence[int]) -> Any:
        """The sum of the ranks' parts along these axes of the mesh."""
        placements = [Partial() if place in places else Replicate() for place in range(self.mesh.ndim)]
        return to_whole(part, Exchange(self.mesh, part.shape, self.copies, placements, self.copies))

    def first_seed(self, seed: Tensor | None) -> Any:
        """The ranks' generators may differ, and copies of one tensor must get one mask."""
        if seed is None or isinstance(seed, DTensor):
            return self.part(seed, is_shared=True)
        # A gather, since torch.compile cannot trace `distribute_tensor`.
        return DTensor.from_local(seed[None], self.mesh, [Shard(0)] * self.mesh.ndim).full_tensor()[0]
