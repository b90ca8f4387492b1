"""A linear layer a chunk of rows at a time, so that its logits never exist all at once."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc._kernels import _RUN
from pkc.records.record import Function
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.conversions import autocast_type
from pkc.torch.core.derivatives import pulled_back
from pkc.torch.core.open_blocks import is_reproducible
from pkc.torch.core.results import statistic
from pkc.torch.core.sharding import gathered, is_dtensor

_WIDENED_CLASSES = 4096


def _prefers_speed(x: Tensor) -> bool:
    """A GPU is faster with other steps than a CPU's. Inside `reproducible` it takes a CPU's, to get the same bits."""
    return x.is_cuda and not is_reproducible()


def chunks(x: Tensor, matrix: Tensor, bias: Tensor | None, chunk: int) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk's rows, and their logits in one buffer."""
    buffer = x.new_empty(min(chunk, len(x)), len(matrix))
    for first in range(0, len(x), chunk):
        rows = slice(first, first + chunk)
        logits = buffer[: len(x[rows])]
        if bias is None:
            yield rows, torch.mm(x[rows], matrix.T, out=logits)
        else:
            yield rows, torch.addmm(bias.to(x.dtype), x[rows], matrix.T, out=logits)


class Gradients:
    """Of the input, the matrix and the bias. One that is not wanted is empty."""

    def __init__(self, x: Tensor, matrix: Tensor, wanted: list[bool]) -> None:
        self.x, self.matrix, self.wanted = x, matrix, wanted
        self.dx = x.new_zeros(x.shape if wanted[0] else (0,))
        self.dmatrix = statistic(x, matrix.shape if wanted[1] else (0,)).zero_()
        self.dbias = statistic(x, matrix.shape[:1] if wanted[2] else (0,)).zero_()

    def add(self, rows: slice, dlogits: Tensor) -> None:
        if self.wanted[0]:
            torch.mm(dlogits, self.matrix, out=self.dx[rows])
        if self.wanted[1]:
            # A product's runs, in turn, so that inside `reproducible` the sum has the bits of one product.
            run = len(dlogits) if _prefers_speed(dlogits) else _RUN
            for part, x in zip(dlogits.split(run), self.x[rows].split(run), strict=True):
                self._add_to_dmatrix(part.T, x)
        if self.wanted[2]:
            self.dbias += pkc.bias_add_backward(dlogits)

    def _add_to_dmatrix(self, a: Tensor, b: Tensor) -> None:
        """No chunk's product is rounded to 16 bits, so the sum is rounded once, as one whole product would be."""
        if a.dtype == self.dmatrix.dtype:
            self.dmatrix.addmm_(a, b)
        elif _prefers_speed(a) and torch.cuda.get_device_capability(a.device) >= (8, 0):  # which out_dtype needs
            torch.addmm(self.dmatrix, a, b, out_dtype=torch.float32, out=self.dmatrix)
        else:
            wide = b.float()
            for total, part in zip(self.dmatrix.split(_WIDENED_CLASSES), a.split(_WIDENED_CLASSES), strict=True):
                total.addmm_(part.float(), wide)

    def all(self) -> tuple[Tensor, ...]:
        return self.dx, self.dmatrix, self.dbias


def gradients_formula(formula: Function, upstream: Any, wanted: list[bool], x: Tensor, *others: Any) -> Any:
    """What `Gradients` gives, for a formula whose first arguments are the input, the matrix and the bias."""
    found = iter(pulled_back(formula, (x, *others), [place for place in range(3) if wanted[place]], upstream))
    return tuple(next(found) if want else x.new_empty(0) for want in wanted)


def read_layer(
    input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None, chunk_size: int | None, rows_on_host: int = 256
) -> tuple[Tensor, Tensor, int]:
    """The input's rows and the matrix, in the type that autocast would give them, and the rows of a chunk."""
    require_floats(input, "input")
    require_floats(linear_weight, "linear_weight")
    if input.ndim == 0 or linear_weight.ndim != 2 or linear_weight.shape[1] != input.shape[-1]:
        raise ValueError(
            f"linear_weight must be (classes, features) of input {tuple(input.shape)}, got {tuple(linear_weight.shape)}"
        )
    if is_dtensor(linear_weight) and not is_dtensor(input):
        raise TypeError("input must be a DTensor, since linear_weight is")
    if linear_bias is not None:
        require_tensor(linear_bias, "linear_bias")
        if linear_bias.shape != linear_weight.shape[:1]:
            raise ValueError(f"linear_bias must have shape ({len(linear_weight)},), got {tuple(linear_bias.shape)}")
    chunk = (2048 if _prefers_speed(input) else rows_on_host) if chunk_size is None else chunk_size
    if chunk < 1:
        raise ValueError(f"chunk_size must be positive, got {chunk}")
    if (lower := autocast_type(input)) is not None and input.dtype != torch.float64:
        input, linear_weight = input.to(lower), linear_weight.to(lower)
    if linear_weight.dtype != input.dtype:
        raise TypeError(f"linear_weight must have the type of input, {input.dtype}, got {linear_weight.dtype}")
    return gathered(input).reshape(-1, input.shape[-1]), linear_weight, chunk
