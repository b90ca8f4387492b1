"""Resizing and padding, one axis at a time. A gradient adds each element's terms in the order of the new elements."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pkc
from pkc.records.record import Function
from pkc.torch.block.names import stem
from pkc.torch.block.operators.decomposed import decomposition
from pkc.torch.block.operators.images import taps
from pkc.torch.block.operators.images.layouts import by_planes, has_channels_last, new_image
from pkc.torch.block.operators.images.taps import Axis, Taps
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.block.replacements import guards, rehearsed, replaces, widened

NEAREST = [f"{name}{space}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for space in (1, 2, 3)]


def _as_rows(x: Tensor, axis: int) -> Tensor:
    """With a row for each index of the axis, so that the taps move long runs."""
    return widened(x).movedim(axis, 0).flatten(1).contiguous()


def _from_rows(rows: Tensor, like: Tensor, axis: int) -> Tensor:
    return rows.view(len(rows), *like.movedim(axis, 0).shape[1:]).movedim(0, axis)


def _gathered(x: Tensor, axis: int, table: Taps) -> Tensor:
    rows = _as_rows(x, axis)
    indices = torch.as_tensor(table.indices, device=x.device)
    weights = torch.as_tensor(table.weights, device=x.device).to(rows.dtype)
    sums = rows.new_zeros(len(indices), rows.shape[1])
    for tap in range(indices.shape[1]):
        sums.addcmul_(rows.index_select(0, indices[:, tap]), weights[:, tap, None])
    return _from_rows(sums, x, axis)


def _spread(dy: Tensor, axis: int, table: Taps, length: int) -> Tensor:
    """The gradient of `_gathered`."""
    terms = _as_rows(dy, axis)[:, None]
    if table.weights is not None:
        terms = terms * torch.as_tensor(table.weights, device=dy.device).to(terms.dtype)[..., None]
    return _from_rows(pkc.embedding_backward(terms, torch.as_tensor(table.indices, device=dy.device), length), dy, axis)


def _axes(old: Any, new: Any, aligns_corners: bool, factors: Any) -> list[Axis]:
    each_axis = zip(old[2:], new, factors + (None,) * 3, strict=False)
    return [Axis(before, after, aligns_corners, factor) for before, after, factor in each_axis]


def _of_bytes(x: Tensor, axes: list[Axis], taps_of: Any) -> Tensor:
    """PyTorch's and Pillow's method, whose own kernels differ with the processor. Each axis ends in bytes again."""
    y = x
    for number, axis in reversed(list(enumerate(axes, 2))):
        if axis.new != axis.old:
            table = taps_of(axis)
            weights, bits = taps.in_fixed_point(table)
            sums = _gathered(y.int(), number, Taps(table.indices, weights))
            y = sums.add_(1 << bits >> 1).bitwise_right_shift_(bits).clamp_(0, 255)
    return y.to(x.dtype, copy=True)


def _replace(name: str, taps_of: Callable[[Axis], Taps | None], of_floats: Function | None = None) -> None:
    @replaces(name, integers=True)
    def resized(x: Tensor, size: list[int], aligns_corners: bool, *factors: float | None) -> Any:
        axes = _axes(x.shape, size, aligns_corners, factors)
        if not x.is_floating_point():
            return by_planes(lambda part: _of_bytes(part, axes, taps_of), x, size)
        if of_floats:
            return by_planes(lambda part: of_floats(part, size, aligns_corners, *factors), x, size)
        y = x
        for number, axis in enumerate(axes, 2):
            if table := taps_of(axis):
                y = _gathered(y, number, table)
        return y.to(x.dtype, copy=y is x)

    @replaces(f"{name}_backward")
    def backward(dy: Tensor, size: list[int], shape: list[int], aligns_corners: bool, *factors: float | None) -> Tensor:
        dx = dy
        for number, axis in enumerate(_axes(shape, size, aligns_corners, factors), 2):
            if table := taps_of(axis):
                dx = _spread(dx, number, table, axis.old)
        return dx.to(dy.dtype, copy=dx is dy)


def _bilinear(x: Tensor, size: list[int], aligns_corners: bool, *scales: float | None) -> Any:
    """PyTorch's kernel leaves an axis as it is if its length stays, whatever the scale. The decomposition does not."""
    scales = (*scales, None, None)[:2]
    used = [None if new == old else scale for new, old, scale in zip(size, x.shape[2:], scales, strict=True)]
    return decomposition("upsample_bilinear2d")(x, size, aligns_corners, *used)


_replace("upsample_linear1d", taps.linear)
_replace("upsample_trilinear3d", taps.linear)
# These two forward passes were released with the bits of PyTorch's decompositions.
_replace("upsample_bilinear2d", taps.linear, _bilinear)
_replace("upsample_bicubic2d", taps.bicubic, lambda *arguments: decomposition("upsample_bicubic2d")(*arguments))
for _name in ("bilinear", "bicubic", "lanczos"):
    _replace(f"_upsample_{_name}2d_aa", functools.partial(taps.antialiased, _name))


def _nearest_indices(name: str, lengths: Any, dtype: torch.dtype, *options: Any) -> list[Tensor]:
    """A CPU resizes an image of each element's coordinates, which says what to take along each axis."""
    dtype = torch.promote_types(dtype, torch.float32)  # in which it computes the places
    axes = [torch.arange(length, device="cpu").to(dtype) for length in lengths]
    coordinates = torch.stack(torch.meshgrid(axes, indexing="ij"))
    places = getattr(torch.ops.aten, name).default(coordinates[None], *options)[0]
    return [along.movedim(axis, -1)[(0,) * (along.ndim - 1)].long() for axis, along in enumerate(places)]


def gathered_as_on_host(name: str, x: Tensor, *options: Any) -> Tensor:
    for axis, indices in enumerate(_nearest_indices(name, x.shape[2:], x.dtype, *options), 2):
        x = x.index_select(axis, indices.to(x.device))
    return x


def _is_doubling(lengths: Any, size: list[int], *factors: float | None) -> bool:
    """Whether each element is just repeated once along each axis, which all of PyTorch's kernels agree on."""
    # Some find an element's place in float32, which holds the quarters of numbers below 2^22.
    sizes_fit = all(new == 2 * old < 2**22 for new, old in zip(size, lengths, strict=True))
    return sizes_fit and all(factor in (None, 2) for factor in factors)


@guards(*NEAREST)
@rehearsed
def nearest(original: OriginalKernel, x: Tensor, *options: Any, **out: Tensor) -> Any:
    """Its kernels for other layouts and devices take other elements than that for a contiguous tensor on a CPU."""
    destinations = original.destinations((x,), out)
    if not x.is_cpu:
        return original.deliver(gathered_as_on_host(stem(original.name), x, *options), destinations)
    if destinations:
        return original.deliver(getattr(torch.ops.aten, stem(original.name)).default(x, *options), destinations)
    if _is_doubling(x.shape[2:], *options):
        return original.on_tensors(x, *options)
    y = original.on_tensors(x.contiguous(), *options)
    return new_image(y, y.shape, channels_last=True).copy_(y) if has_channels_last(x) else y


def _gradient_of_copies(dy: Tensor, indices: list[Tensor], lengths: Any) -> Tensor:
    """Where each element is a copy of the old one at these indices of the last axes."""
    dx = dy
    for axis, (along, length) in enumerate(zip(indices, lengths, strict=True), dy.ndim - len(indices)):
        dx = _spread(dx, axis, Taps(along[:, None], None), length)
    return dx.to(dy.dtype)


def _replace_nearest_backward(name: str) -> None:
    @replaces(f"{name}_backward")
    def backward(dy: Tensor, size: list[int], shape: list[int], *factors: float | None) -> Any:
        if _is_doubling(shape[2:], size, *factors):
            return pkc.avg_pool(dy, [2] * len(size), divisor_override=1)
        indices = _nearest_indices(name, shape[2:], dy.dtype, size, *factors)
        repeats = [max(new // old, 1) for new, old in zip(size, shape[2:], strict=True)]
        blocks = [
            torch.arange(old, device="cpu").repeat_interleave(count)
            for old, count in zip(shape[2:], repeats, strict=True)
        ]
        if all(map(torch.equal, indices, blocks)):
            return pkc.avg_pool(dy, repeats, divisor_override=1)
        return _gradient_of_copies(dy, indices, shape[2:])


for _name in NEAREST:
    _replace_nearest_backward(_name)


def _replace_padding_backward(name: str, mode: str) -> None:
    @replaces(*[f"{name}_pad{space}d_backward" for space in (1, 2, 3)])
    def backward(dy: Tensor, x: Tensor, padding: list[int]) -> Tensor:
        lengths = x.shape[-len(padding) // 2 :]
        sides = [padding[start : start + 2] for start in range(len(padding) - 2, -1, -2)]
        numbers = [torch.arange(length, device="cpu")[None] for length in lengths]
        return _gradient_of_copies(dy, [F.pad(*each, mode)[0] for each in zip(numbers, sides, strict=True)], lengths)


_replace_padding_backward("reflection", "reflect")
_replace_padding_backward("replication", "replicate")
