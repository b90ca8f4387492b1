"""Convolution and its gradients."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.windows import convolved_shape
from pkc.torch.block.operators.images.layouts import has_channels_last, new_image
from pkc.torch.block.replacements import replaces
from pkc.torch.core import private_api


def _options(stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int) -> dict[str, Any]:
    """PyTorch passes an `output_padding` to the plain form too, which ignores it."""
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return options | {"transposed": transposed, "output_padding": extra if transposed else [0]}


def _takes_channels_last(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> bool:
    """PyTorch says so for a CPU, as it raises its errors for the call."""
    backend = private_api.select_convolution(x, weight, bias, *geometry)
    if not x.is_cpu:
        return has_channels_last(x) or has_channels_last(weight)
    if x.ndim == 3:  # it makes such an input contiguous
        x, weight = x.new_empty(0, 0, 0, 0), weight.unsqueeze(2)
    return bool(private_api.convolution_layout(x, weight, backend) != torch.contiguous_format)


# A rehearsal would run oneDNN on shapes that the program never had, and some of those crash it.
@replaces("convolution", "_convolution", rehearsed=False)
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    for name, each in (("weight", weight), ("bias", bias)):
        if each is not None and each.dtype != x.dtype:
            raise RuntimeError(f"Input type ({x.dtype}) and {name} type ({each.dtype}) should be the same")
    options = _options(*geometry[:6])
    is_last = _takes_channels_last(x, weight, bias, *geometry[:6])
    if not is_last and not options["transposed"]:
        return pkc.convolution(x, weight, bias, **options)
    shape = convolved_shape(x, weight, **options)
    if min(shape[2:]) < 1 and x.numel():
        raise RuntimeError(f"Output size is too small: {tuple(shape)}, for an input of {tuple(x.shape)}")
    return pkc.convolution(x, weight, bias, **options, out=new_image(x, [max(each, 0) for each in shape], is_last))


@replaces("convolution_backward", rehearsed=False)
def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *others: Any) -> tuple[Any, ...]:
    *geometry, (needs_x, needs_weight, needs_bias) = others
    options = _options(*geometry)
    return (
        pkc.convolution_input_backward(dy, x, weight, **options) if needs_x else None,
        pkc.convolution_weight_backward(dy, x, weight, **options) if needs_weight else None,
        dy.sum([0, *range(2, dy.ndim)]) if needs_bias else None,
    )
