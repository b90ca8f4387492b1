"""What recurrent layers share: their short convolution, and their state in transformers' cache."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc._kernels import _RUN
from pkc.records.record import Function
from pkc.torch.block.changes import Change
from pkc.torch.block.replacements import widened
from pkc.torch.models import adapting
from pkc.torch.models.architectures import limits
from pkc.torch.models.architectures.cures import cures, in_pytorch, with_attributes

# From some of a call's tokens and the state before them, to their outputs and the state after them.
Scan = Callable[[slice, Tensor | None], tuple[Tensor, Tensor]]


def refuse_packing(options: dict[str, Any]) -> None:
    if options.get("cu_seqlens") is not None or options.get("seq_idx") is not None:
        limits.refuse_packed_sequences("a recurrent layer")


def kept_for_backward(state: Tensor | None) -> Tensor | None:
    """The cache will write the next state over this one."""
    return state.clone() if state is not None and torch.is_grad_enabled() else state


def through_cache(scan: Scan, length: int, cache: Any, layer: int) -> Tensor:
    """The outputs, with tokens along their second axis. Assisted decoding has the cache keep the last few states."""
    if cache is None:
        return scan(slice(None), None)[0]
    state = kept_for_backward(cache.get_recurrent_state(layer))
    kept = cache.get_recurrent_states_to_keep(layer)
    outputs, states, start = [], [], 0
    for stop in range(max(length - kept, 1), length + 1):
        output, state = scan(slice(start, stop), state)
        outputs.append(output)
        states.append(state)
        start = stop
    cache.update_recurrent_state(states, layer)
    return torch.cat(outputs, 1) if kept else outputs[0]


@cures("causal_conv1d_update", "hidden_states conv_state weight bias")
def _convolution(original: Function, *arguments: Any, **options: Any) -> Any:
    """With PyTorch's operators, which are the block's, and never with the causal-conv1d package."""
    refuse_packing(options)
    return in_pytorch(original)(*arguments, **options)


@cures("causal_conv1d_fn", "hidden_states weight bias activation dilation")
def _convolution_of_prompt(
    original: Function,
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **options: Any,
) -> Any:
    """In inference, the steps of the block's convolution with the channels left last, which saves two transposes."""
    length, width = hidden_states.shape[2], weight.shape[1]
    is_plain = activation in (None, "silu") and width <= _RUN and not torch.is_grad_enabled()
    if not is_plain or torch.is_autocast_enabled(hidden_states.device.type):
        return _convolution(original, hidden_states, weight, bias, activation=activation, dilation=dilation, **options)
    refuse_packing(options)
    x = F.pad(widened(hidden_states.to(weight.dtype).mT), (0, 0, (width - 1) * dilation, 0))
    factors = widened(weight).T.contiguous()
    y = x[:, :length] * factors[0]
    for place in range(1, width):
        y.addcmul_(x.narrow(1, place * dilation, length), factors[place])
    y = y.add_(0.0 if bias is None else widened(bias) + 0.0).to(weight.dtype)  # a sum that starts at +0 is never -0
    return (F.silu(y) if activation else y).to(hidden_states.dtype).mT


class _Masked:
    """Stands for a projection, and clears its results at the padding."""

    def __init__(self, projection: Any, mask: Tensor) -> None:
        self.projection = projection
        self.mask = mask

    def __call__(self, x: Tensor) -> Tensor:
        projected: Tensor = self.projection(x)
        return projected.masked_fill(self.mask[..., None] == 0, 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.projection, name)


def with_no_bias_in_padding(
    original: Function, layer: Any, hidden_states: Tensor, cache: Any = None, attention_mask: Any = None, **options: Any
) -> Any:
    """transformers clears the padding before the first projection, whose bias would then enter the convolution."""
    if attention_mask is not None and getattr(getattr(layer, "in_proj", None), "bias", None) is not None:
        layer = with_attributes(layer, in_proj=_Masked(layer.in_proj, attention_mask))
    return original(layer, hidden_states, cache, attention_mask, **options)


@adapting.adapts(adapting.MODELING)
def _layers_with_convolutions(module: Any) -> Iterator[Change]:
    for kind in adapting.classes_of(module) if hasattr(module, "causal_conv1d_fn") else ():
        name = kind.__name__
        is_such = name.endswith(("Mixer", "MambaLayer", "ShortConv")) and name != "ZambaMambaMixer"  # which has a cure
        if is_such and adapting.has_parameters(kind.forward, "self hidden_states cache attention_mask"):
            yield adapting.wrapped(kind, "forward", with_no_bias_in_padding)
