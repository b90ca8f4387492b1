"""Mamba and Mamba 2, alone and in hybrids. One kernel takes prompts and single tokens, where transformers has two."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block.replacements import widened
from pkc.torch.models import padding
from pkc.torch.models.architectures import limits
from pkc.torch.models.architectures.cures import cures
from pkc.torch.models.architectures.recurrence import (
    kept_for_backward,
    refuse_packing,
    through_cache,
    with_no_bias_in_padding,
)
from pkc.torch.ops.recurrences import selective_scan

MAMBA = "mamba falcon_mamba jamba"
MAMBA_2 = "mamba2 bamba falcon_h1 granitemoehybrid nemotron_h zamba2"


@cures("mamba_inner_fn", "xz")
@cures("mamba2_split_conv1d_scan_combined", "zxbcdt", MAMBA_2)
def _no_fused_layer(original: Function, *arguments: Any, **options: Any) -> None:
    """None tells the layer to take its steps itself, where it would train with the mamba-ssm package."""


def _time_steps(dt: Tensor, bias: Tensor | None) -> Tensor:
    return F.softplus(widened(dt) if bias is None else widened(dt) + widened(bias))


def _scan_of_channels(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, gate: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Mamba's, in which each channel is a head. Tokens lie along the second axis, and dt has had its softplus."""
    x = widened(x)
    state = None if state is None else state[:, :, None]
    y, state = selective_scan(x[..., None], dt, a, b[:, :, None], c[:, :, None], state)
    return torch.addcmul(y[..., 0], x, widened(skip)) * F.silu(widened(gate)), state[:, :, 0]


def _refuse_gap_between_calls(cache: Any) -> None:
    """Mamba's mask covers only a call's own tokens, so the cache has to remember where the last call ended."""
    if getattr(cache, "_pkc_ends_in_padding", False):
        limits.refuse_gap("Mamba")
    own = padding.current.get()
    if own is not None and own.is_on_the_right:
        cache._pkc_ends_in_padding = bool((own.is_token.any(1) & ~own.is_token[:, -1]).any())


@cures("mamba_scan_forward", "module hidden_states time_step B C gate cache", MAMBA)
def _mamba(
    original: Function,
    mixer: Any,
    x: Tensor,
    dt: Tensor,
    b: Tensor,
    c: Tensor,
    gate: Tensor,
    cache: Any,
    **options: Any,
) -> Tensor:
    refuse_packing(options)
    if cache is not None and mixer.layer_idx == 0:
        _refuse_gap_between_calls(cache)
    x, dt, gate = x.mT, _time_steps(dt.mT, mixer.dt_proj.bias), gate.mT
    a = -widened(mixer.A_log).exp()

    def scan(part: slice, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return _scan_of_channels(x[:, part], dt[:, part], a, b[:, part], c[:, part], mixer.D, gate[:, part], state)

    return through_cache(scan, x.shape[1], cache, mixer.layer_idx).mT


@cures("mamba2_scan_forward", "module hidden_states B C dt cache", MAMBA_2)
def _mamba_2(
    original: Function, mixer: Any, x: Tensor, b: Tensor, c: Tensor, dt: Tensor, cache: Any, **options: Any
) -> Tensor:
    refuse_packing(options)
    x = widened(x).unflatten(-1, (mixer.num_heads, -1))
    b, c = (each.unflatten(-1, (mixer.n_groups, -1)) for each in (b, c))
    dt = _time_steps(dt, mixer.dt_bias).clamp(*mixer.time_step_limit)
    a = -widened(mixer.A_log).exp()

    def scan(part: slice, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return selective_scan(x[:, part], dt[:, part], a, b[:, part], c[:, part], state)

    y = through_cache(scan, x.shape[1], cache, mixer.layer_idx)
    return torch.addcmul(y, x, widened(mixer.D)[:, None]).flatten(2)


# Zamba alone is left to call the next two, once for each of its groups of channels.


@cures("mamba_selective_scan", "hidden_states dt A B C D z delta_bias", "zamba")
def _zamba_prompt(original: Function, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, **options: Any) -> Any:
    dt = _time_steps(dt.mT, options["delta_bias"])
    y, state = _scan_of_channels(x.mT, dt, a, b.mT, c.mT, options["D"], options["z"].mT, None)
    return (y.mT, state) if options["return_last_state"] else y.mT


@cures("mamba_selective_state_update", "state hidden_states dt A B C D dt_bias", "zamba")
def _zamba_token(
    original: Function,
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    skip: Tensor,
    **options: Any,
) -> Tensor:
    x, dt, b, c, gate = (each[:, None] for each in (x, _time_steps(dt, options["dt_bias"]), b, c, options["z"]))
    y, after = _scan_of_channels(x, dt, a, b, c, skip, gate, kept_for_backward(state))
    state.copy_(after)
    return y[:, 0]


@cures("ZambaMambaMixer.forward", "self hidden_states cache attention_mask", "zamba")
def _zamba(
    original: Function, mixer: Any, hidden_states: Tensor, cache: Any = None, attention_mask: Any = None, **options: Any
) -> Any:
    """It would drop the cache's state before several tokens, so it then gets them one by one."""
    original = functools.partial(with_no_bias_in_padding, original)
    if cache is None or cache.get_recurrent_state(mixer.layer_idx) is None:
        return original(mixer, hidden_states, cache, attention_mask, **options)
    tokens = hidden_states.split(1, 1)
    masks = [None] * len(tokens) if attention_mask is None else attention_mask.split(1, 1)
    return torch.cat(
        [original(mixer, each, cache, mask, **options) for each, mask in zip(tokens, masks, strict=True)], 1
    )
