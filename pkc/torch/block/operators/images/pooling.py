"""Pooling and its gradients."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.windows import pooled_shape
from pkc.torch.block.operators.decomposed import decomposition
from pkc.torch.block.operators.images.layouts import by_planes, has_channels_last, new_image
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.block.replacements import guards, on_host, replaces, require


def _with_batch(space: int, *tensors: Tensor) -> list[Tensor]:
    return [each if each.ndim == space + 2 else each[None] for each in tensors]


def _as_given(result: Tensor, x: Tensor) -> Tensor:
    return result if result.ndim == x.ndim else result[0]


def _new_result(x: Tensor, size: list[int], options: dict[str, Any], dtype: torch.dtype | None = None) -> Tensor:
    return new_image(x, pooled_shape(x, size, **options), has_channels_last(x), dtype)


def _largest(space: int, x: Tensor, size: list[int], **options: Any) -> tuple[Tensor, Tensor]:
    (image,) = _with_batch(space, x)
    y, indices = _new_result(image, size, options), _new_result(image, size, options, torch.int64)
    if y.numel():
        pkc.max_pool(image, size, **options, out=y, _statistics=indices)
    return _as_given(y, x), _as_given(indices, x)


def _largest_backward(space: int, dy: Tensor, x: Tensor, indices: Tensor, size: Any, **options: Any) -> Tensor:
    if not dy.numel():
        return torch.zeros_like(x)
    dy, image, indices = _with_batch(space, dy, x, indices)
    return _as_given(pkc.max_pool_backward(dy, image, size, **options, _statistics=indices), x)


def _means(space: int, x: Tensor, size: list[int], geometry: dict[str, Any], **divisor: Any) -> Tensor:
    (image,) = _with_batch(space, x)
    y = _new_result(image, size, geometry)
    return _as_given(pkc.avg_pool(image, size, **geometry, **divisor, out=y) if y.numel() else y, x)


def _means_backward(space: int, dy: Tensor, x: Tensor, size: Any, **options: Any) -> Tensor:
    if not dy.numel():
        return torch.zeros_like(x)
    gradient, image = _with_batch(space, dy, x)
    return _as_given(pkc.avg_pool_backward(gradient, image, size, **options), x)


def _sliding(stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False) -> dict[str, Any]:
    return {"stride": stride or None, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}


def _averaging(
    stride: Any = (), padding: Any = 0, ceil_mode: bool = False, counts_padding: bool = True, divisor: Any = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    geometry = {"stride": stride or None, "padding": padding, "ceil_mode": ceil_mode}
    return geometry, {"count_include_pad": counts_padding, "divisor_override": divisor}


def _replace(space: int) -> None:
    @replaces(f"max_pool{space}d_with_indices")
    def largest(x: Tensor, size: list[int], *options: Any) -> Any:
        return _largest(space, x, size, **_sliding(*options))

    @replaces(f"max_pool{space}d_with_indices_backward")
    def largest_backward(dy: Tensor, x: Tensor, size: list[int], *options: Any) -> Tensor:
        return _largest_backward(space, dy, x, options[-1], size, **_sliding(*options[:-1]))

    @replaces(f"adaptive_max_pool{space}d")
    def adaptive_largest(x: Tensor, size: list[int]) -> Any:
        return _largest(space, x, size, adaptive=True)

    @replaces(f"adaptive_max_pool{space}d_backward")
    def adaptive_largest_backward(dy: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        return _largest_backward(space, dy, x, indices, dy.shape[-space:], adaptive=True)

    @replaces(f"avg_pool{space}d")
    def means(x: Tensor, size: list[int], *options: Any) -> Tensor:
        geometry, divisor = _averaging(*options)
        return _means(space, x, size, geometry, **divisor)

    @replaces(f"avg_pool{space}d_backward")
    def means_backward(dy: Tensor, x: Tensor, size: list[int], *options: Any) -> Tensor:
        geometry, divisor = _averaging(*options)
        return _means_backward(space, dy, x, size, **geometry, **divisor)

    @replaces(f"_adaptive_avg_pool{space}d", f"adaptive_avg_pool{space}d")
    def adaptive_means(x: Tensor, size: list[int]) -> Any:
        if space == 2 and all(size):  # the released bits are these, where the windows overlap
            return by_planes(lambda part: decomposition("_adaptive_avg_pool2d")(part, size), x, size)
        return _means(space, x, size, {"adaptive": True})

    @replaces(f"_adaptive_avg_pool{space}d_backward", *["adaptive_avg_pool3d_backward"] * (space == 3))
    def adaptive_means_backward(dy: Tensor, x: Tensor) -> Tensor:
        return _means_backward(space, dy, x, dy.shape[-space:], adaptive=True)

    @replaces(f"fractional_max_pool{space}d_backward")
    def fractional_backward(dy: Tensor, x: Tensor, size: Any, result_size: Any, indices: Tensor) -> Tensor:
        planes = x.new_zeros(x.shape).flatten(-space)
        return planes.scatter_add_(-1, indices.flatten(-space), dy.flatten(-space)).view(x.shape)

    @replaces(f"max_unpool{space}d")
    def unpooled(x: Tensor, indices: Tensor, size: list[int], *unused: Any) -> Tensor:
        """The last write to a repeated index wins."""
        y = x.new_zeros(*x.shape[:-space], *size)
        planes = y.flatten(-space)
        is_valid = bool(((indices >= 0) & (indices < planes.shape[-1])).all())
        require(is_valid, f"Found an invalid max index (output volumes are of size {'x'.join(map(str, size))})")
        planes.scatter_(-1, indices.flatten(-space), x.flatten(-space))
        return y


_replace(2)
_replace(3)


@guards("fractional_max_pool2d", "fractional_max_pool3d")
def fractional(original: OriginalKernel, *arguments: Any, **out: Tensor) -> Any:
    """It only compares, but a GPU places its windows in other steps."""
    return on_host(original, *arguments, **out)
