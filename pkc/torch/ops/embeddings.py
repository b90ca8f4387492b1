"""A look-up whose gradient is summed in order."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.define import define, define_by_schema
from pkc.torch.core.definition import Operator, saving


def _look_up_again(ctx: Any, dtable: Tensor) -> tuple[Tensor]:
    (index,), (rows, padding_index) = ctx.saved_tensors, ctx.options
    found = _embedding(dtable, index.long(), None)
    return (found if padding_index is None else torch.where((index == padding_index % rows)[..., None], 0, found),)


def _keep_index(ctx: Any, inputs: tuple[Tensor, Tensor, int | None], output: Tensor) -> None:
    weight, index, padding_index = inputs
    ctx.save_for_backward(index)
    ctx.options = weight.shape[0], padding_index


def _added_by_index(dy: Tensor, index: Tensor, rows: int, padding_index: int | None) -> Tensor:
    terms = dy if padding_index is None else torch.where((index == padding_index % rows)[..., None], 0, dy)
    return dy.new_zeros(rows, dy.shape[-1]).index_add(0, index.flatten().long(), terms[None].flatten(0, -2))


_backward: Operator = define("embedding_backward", _added_by_index, saving(1, first=1), _look_up_again)
_embedding: Operator = define_by_schema(
    "embedding(Tensor weight, Tensor index, int? padding_index) -> Tensor",
    lambda weight, index, padding_index: F.embedding(index, weight, padding_index),
    lambda weight, index, padding_index: weight.new_empty((*index.shape, weight.shape[-1])),
    _keep_index,
    lambda ctx, dy: (_backward(dy, *ctx.saved_tensors, *ctx.options),),
    formula=lambda weight, index, padding_index: F.embedding(index, weight, padding_index),
)


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """As torch.nn.functional.embedding, without its later options."""
    require_tensor(input, "input")
    require_floats(weight, "weight")
    return _embedding(weight, input, padding_idx)


def embedding_backward(dy: Tensor, index: Tensor, rows: int, *, padding_index: int | None = None) -> Tensor:
    """As pkc.embedding_backward."""
    require_floats(dy, "dy")
    require_tensor(index, "index")
    return _backward(dy, index, rows, padding_index)
