"""New tensors for an op's results."""

from typing import Any

import torch
from torch import Tensor

from pkc.records.record import WIDE, Function, Result


def statistic_type(data: Tensor) -> torch.dtype:
    return torch.float64 if data.dtype == torch.float64 else torch.float32


def statistic(data: Tensor, shape: Any) -> Tensor:
    return data.new_empty(shape, dtype=statistic_type(data))


def new_result(result: Result) -> Any:
    like, shape, dtype = result
    if isinstance(dtype, str):
        dtype = statistic_type(like) if dtype == WIDE else getattr(torch, dtype)
    return torch.empty_like(like, dtype=dtype) if shape is None else like.new_empty(shape, dtype=dtype)


def fake_from(shapes: Function) -> Function:
    """What a compiler runs in a kernel's place, from a record's shape rule."""

    def fake(*arguments: Any) -> Any:
        results = shapes(*arguments)
        return new_result(results) if isinstance(results, Result) else tuple(map(new_result, results))

    return fake
