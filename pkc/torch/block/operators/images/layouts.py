"""Results are made in the layout that PyTorch is likely to give them, which saves the rehearsal a copy."""

from collections.abc import Sequence

import torch
from torch import Tensor


def has_channels_last(x: Tensor) -> bool:
    return x.ndim > 3 and x.stride(1) == 1 and x.stride(-1) > 1


def new_image(x: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None) -> Tensor:
    if not channels_last:
        return x.new_empty(shape, dtype=dtype)
    return x.new_empty(shape[0], *shape[2:], shape[1], dtype=dtype).movedim(-1, 1)
