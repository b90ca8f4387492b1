"""A seeded draw from each row of logits."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.core.checks import require_floats
from pkc.torch.core.conversions import as_signed, number_as_tensor
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator


def _draw(
    logits: Tensor, seed: Tensor, offset: int, temperature: float, top_k: int | None, top_p: float, min_p: float
) -> Any:
    return pkc.sample(
        logits, seed, offset=offset % 2**64, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p
    )


_sample: Operator = define("sample", kernel=_draw)


def _signed_items(seeds: Any) -> Any:
    return [_signed_items(each) for each in seeds] if isinstance(seeds, (list, tuple)) else as_signed(seeds, "seed")


def sample(
    logits: Tensor,
    seed: Any,
    *,
    offset: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
) -> Tensor:
    """As pkc.sample. The logits may require a gradient, though a token has none."""
    require_floats(logits, "logits")
    if isinstance(seed, int):
        seed = number_as_tensor(as_signed(seed, "seed"), torch.int64, logits.device)
    else:
        seed = torch.as_tensor(_signed_items(seed) if isinstance(seed, (list, tuple)) else seed)
    arguments = as_signed(offset, "offset"), temperature, top_k, top_p, min_p
    return _sample(logits.detach(), seed.to(logits.device), *arguments)
