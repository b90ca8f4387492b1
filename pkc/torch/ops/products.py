"""Matrix products."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc._kernels import _matmul_in_one_chain
from pkc.torch.core.batching import Rows, along_last_axis
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.core.conversions import as_autocast_would, into
from pkc.torch.core.registry import Function, Operator, define, saving
from pkc.torch.ops.activations import column_sums

RUN = 256  # the terms of k that one chain of a product takes


def _fake_matmul(a: Tensor, b: Tensor) -> Tensor:
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    return a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *rows, *columns))


def _flattened(x: Tensor, first: int, last: int = -1) -> Tensor:
    """As `flatten`, which `jacobian(vectorize=True)` cannot batch."""
    end = last % x.ndim + 1
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])


def _summed_over_batch(left: Tensor, right: Tensor, batch: torch.Size) -> Tensor:
    """left @ right, summed over the axes that `batch` lacks or broadcasts. They become part of k, in C order."""
    whole = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    kept = (1,) * (len(whole) - len(batch)) + tuple(batch)
    summed = [axis for axis, length in enumerate(whole) if kept[axis] != length]
    if summed:
        count = len(summed)
        left = _flattened(left.expand(*whole, -1, -1).movedim(summed, list(range(-count - 1, -1))), -count - 1)
        right = _flattened(right.expand(*whole, -1, -1).movedim(summed, list(range(-count - 2, -2))), -count - 2, -2)
    return _matmul(left, right).reshape(*batch, left.shape[-2], right.shape[-1])


def _matmul_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
    a, b = ctx.saved_tensors
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    dy = dy[..., None] if b.ndim == 1 else dy
    dy = dy[..., None, :] if a.ndim == 1 else dy
    needs_a, needs_b = ctx.needs_input_grad
    da = _summed_over_batch(dy, right.mT, left.shape[:-2]).reshape(a.shape) if needs_a else None
    db = _summed_over_batch(left.mT, dy, right.shape[:-2]).reshape(b.shape) if needs_b else None
    return da, db


def _linear_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    """The products of pkc.linear_backward, each only if it is needed."""
    x, weight = ctx.saved_tensors
    needs_x, needs_weight, *needs_bias = ctx.needs_input_grad
    dweight = None
    if needs_weight:
        # A product has its first factor's type, and a float32 weight's gradient must not be rounded to 16 bits.
        turned = _flattened(dy[None], 0, -2).T.to(torch.promote_types(dy.dtype, weight.dtype))
        dweight = _matmul(turned, x[None].flatten(0, -2))
    return _matmul(dy, weight) if needs_x else None, dweight, column_sums(dy) if any(needs_bias) else None


def _product(name: str, kernel: Function) -> Operator:
    return define(
        f"{name}(Tensor a, Tensor b) -> Tensor",
        kernel,
        _fake_matmul,
        saving(2),
        _matmul_backward,
        formula=lambda a, b: a @ b.to(a.dtype),
        rows=Rows(("a", "b"), inner=lambda arguments: (-2, -1) if arguments["b"].ndim > 1 else None),
    )


def linear_formula(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.nn.functional.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))


_matmul = _product("matmul", pkc.matmul)
matmul_in_one_chain = _product("matmul_in_one_chain", _matmul_in_one_chain)
_linear: Operator = define(
    "linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor",
    pkc.linear,
    lambda x, weight, bias: x.new_empty((*x.shape[:-1], weight.shape[0])),
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]),
    _linear_backward,
    formula=linear_formula,
    rows=along_last_axis("x"),
)


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As torch.matmul, for floats."""
    require_floats(input, "input")
    require_tensor(other, "other")
    return _matmul(*as_autocast_would(input, other)) if out is None else into(out, _matmul(input, other))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As torch.nn.functional.linear."""
    require_floats(input, "input")
    require_tensor(weight, "weight")
    if bias is not None:
        require_tensor(bias, "bias")
    x, weight, bias = as_autocast_would(input, weight, bias)
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return _linear(x, weight, bias)
    # The rarer forms: a vector of weights, and a bias that broadcasts.
    y = _matmul(x, weight) if weight.ndim == 1 else _linear(x, weight, None)
    if bias is not None and bias.ndim and bias.shape[-1:] not in ((1,), y.shape[-1:]):
        raise ValueError(f"bias must broadcast to the result's shape, {tuple(y.shape)}, got {tuple(bias.shape)}")
    return y if bias is None else torch.add(y, bias)
