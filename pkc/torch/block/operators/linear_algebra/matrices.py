"""What the factorisations share."""

import torch
from torch import Tensor

from pkc.torch.core import private_api


def wide(a: Tensor) -> Tensor:
    """A copy in float64 and in C order, which the steps may overwrite."""
    return a.to(torch.float64, memory_format=torch.contiguous_format, copy=True)


def identity(like: Tensor, rows: int, columns: int) -> Tensor:
    """One for each matrix of the batch."""
    return wide(torch.eye(rows, columns, device=like.device).expand(*like.shape[:-2], rows, columns))


def with_batch_of(b: Tensor, a: Tensor) -> Tensor:
    """`wide(b)`, in the batch that the two broadcast to."""
    return wide(b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))


def diagonal(a: Tensor) -> Tensor:
    return a.diagonal(dim1=-2, dim2=-1)


def first_failure(has_failed: Tensor) -> Tensor:
    """LAPACK's `info`: the place of the first along the last axis, counted from 1, or 0 for none."""
    return torch.nn.functional.pad(has_failed.int(), (1, 0)).argmax(-1).int()


def check(info: Tensor, name: str, a: Tensor) -> None:
    """Raises PyTorch's own error for a failure."""
    private_api.check_linear_algebra(info, name, is_matrix=a.ndim == 2)
