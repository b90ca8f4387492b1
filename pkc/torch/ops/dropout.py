"""Dropout that saves its seed and no mask."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.record import Function
from pkc.torch.core.checks import broadcasts, require_constants, require_floats, require_tensor
from pkc.torch.core.conversions import as_signed, number_as_tensor, promotes
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator, saving
from pkc.torch.core.modes import is_exporting, may_overwrite
from pkc.torch.core.recorded_gradients import OPS
from pkc.torch.core.sharding import is_dtensor
from pkc.torch.ops.activations import bias_add, summed_over_rows

# The random stream, SplitMix64, in PyTorch's own ops. int64 wraps as the stream's unsigned integers do.
_GOLDEN, _FIRST_MIXER, _SECOND_MIXER = (
    as_signed(word, "word") for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def top_bits(z: Tensor, count: int) -> Tensor:
    """A shift of int64 would bring the sign in."""
    return (z >> (64 - count)).bitwise_and_((1 << count) - 1)


def random_words(seed: Tensor | int, index: Tensor) -> Tensor:
    """The stream's 64 bits at each index."""
    z: Tensor = (index * _GOLDEN).bitwise_xor(seed).add_(_GOLDEN)
    z.bitwise_xor_(top_bits(z, 64 - 30)).mul_(_FIRST_MIXER)
    z.bitwise_xor_(top_bits(z, 64 - 27)).mul_(_SECOND_MIXER)
    return z.bitwise_xor_(top_bits(z, 64 - 31))


def _seeded(kernel: Function) -> Function:
    def call(*arguments: Any, out: Tensor | None = None) -> Any:
        *arrays, seed, p, offset, row_stride = arguments
        return kernel(*arrays, p, seed, offset=offset % 2**64, row_stride=row_stride and row_stride % 2**64, out=out)

    return call


def _stream(x: Tensor, p: float, seed: int | Tensor | None, offset: int, row_stride: int | None) -> tuple[Any, ...]:
    """A seed from PyTorch's generator on x's device follows manual_seed, checkpointing and CUDA graph replays."""
    if seed is None:
        seed = torch.randint(2**63 - 1, (), device=x.device)
    elif isinstance(seed, Tensor):
        seed = seed.clone()  # the caller may advance theirs before the backward pass
    else:
        seed = number_as_tensor(as_signed(seed, "seed"), torch.int64, x.device)
    return (
        seed,
        p,
        as_signed(offset, "offset"),
        row_stride if row_stride is None else as_signed(row_stride, "row_stride"),
    )


def dropout_formula(x: Tensor, seed: Tensor, p: float, offset: int = 0, row_stride: int | None = None) -> Tensor:
    """In PyTorch's own ops."""
    width = x.shape[-1] if x.ndim else 1
    rows = torch.arange(math.prod(x.shape[:-1]), device=x.device)[:, None] * (
        width if row_stride is None else row_stride
    )
    index = (rows + torch.arange(width, device=x.device) + offset).reshape(x.shape)
    draw = top_bits(random_words(seed.long().reshape(()), index), 24)
    return _masked_formula(x, draw.float() * 2.0**-24 >= p, p)


def _masked_formula(x: Tensor, mask: Tensor, p: float) -> Tensor:
    scaled: Tensor = torch.where((mask == 0) & ~x.isfinite(), 0, x) * mask * (1 / (1 - p))
    return scaled.to(x.dtype)


def _fusion_gradients(dy: Tensor, *stream: Any) -> tuple[Tensor, Tensor]:
    dx = dropout_formula(dy, *stream)
    return dx, summed_over_rows(dx)


def _check_probability(p: float) -> None:
    require_constants(p=p)
    if not 0 <= p <= 1:
        raise ValueError(f"p must be in [0, 1], got {p}")


_dropout_kernel: Operator = _seeded(pkc.dropout)
_dropout: Operator = define(
    "dropout",
    dropout_formula,
    saving(1, first=1),
    lambda ctx, dy: (_dropout(dy, *ctx.saved_tensors, *ctx.options),),
    kernel=_dropout_kernel,
)
_fusion_backward = define("bias_dropout_add_backward", _fusion_gradients, kernel=_seeded(pkc.bias_dropout_add_backward))
_fusion: Operator = define(
    "bias_dropout_add",
    lambda x, bias, residual, *stream: (residual + dropout_formula(x + bias, *stream)).to(x.dtype),
    saving(1, first=3),
    lambda ctx, dy: (*_fusion_backward(dy, *ctx.saved_tensors, *ctx.options), dy),
    kernel=_seeded(pkc.bias_dropout_add),
)


def _save_mask(ctx: Any, inputs: tuple[Tensor, Tensor, float], output: Tensor) -> None:
    x, mask, ctx.p = inputs
    ctx.save_for_backward(mask, x if mask.requires_grad else None)


def _masked_backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor | None]:
    mask, x = ctx.saved_tensors
    return _masked(dy, mask, ctx.p), None if x is None else OPS.summed_to(_masked(dy, x, ctx.p), mask.shape)


_masked: Operator = define("dropout_train", _masked_formula, _save_mask, _masked_backward)


def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    seed: int | Tensor | None = None,
    offset: int = 0,
    row_stride: int | None = None,
) -> Tensor:
    """As torch.nn.functional.dropout. Ranks that pass one seed, and their own offset and row_stride, share one mask.

    With no seed it draws one from PyTorch's generator, so it follows `torch.manual_seed`, checkpointing and CUDA
    graph replays. Its masks are pkc.dropout's, and not PyTorch's. It saves only its seed for the backward pass.
    """
    _check_probability(p)
    if not training or p == 0:
        return input
    require_floats(input, "input")
    if seed is None and is_exporting():
        return torch.nn.functional.dropout(input, p, True, inplace)
    if p == 1:
        result = _masked(input, input.new_zeros((), dtype=torch.bool).expand(input.shape), 0.0)
    elif inplace and may_overwrite(input):
        return _dropout_kernel(input, *_stream(input, p, seed, offset, row_stride), out=input)
    else:
        result = _dropout(input, *_stream(input, p, seed, offset, row_stride))
    return input.copy_(result) if inplace else result


def dropout_train(x: Tensor, mask: Tensor, p: float) -> Tensor:
    """(mask * x) / (1 - p), and +0 wherever mask is 0."""
    require_floats(x, "x")
    require_tensor(mask, "mask")
    require_constants(p=p)
    return _masked(x, mask, p)


def dropout_eval(x: Tensor) -> Tensor:
    """A copy of x."""
    require_floats(x, "x")
    return x.clone()


def bias_dropout_add(
    x: Tensor,
    bias: Tensor,
    residual: Tensor,
    p: float,
    seed: int | Tensor | None = None,
    *,
    training: bool = True,
    offset: int = 0,
    row_stride: int | None = None,
) -> Tensor:
    """residual + dropout(x + bias) in one pass, in x's type. Under autocast, a wider residual widens the result."""
    _check_probability(p)
    require_floats(x, "x")
    require_tensor(bias, "bias")
    require_tensor(residual, "residual")
    if promotes(x, residual):
        biased = bias_add(x.to(torch.promote_types(x.dtype, bias.dtype)), bias)
        return residual + dropout(biased, p, training, seed=seed, offset=offset, row_stride=row_stride)
    is_fused = bias.shape == x.shape[-1:] and (residual.shape == x.shape or not broadcasts(residual.shape, x.shape))
    if (training and p == 1) or not is_fused or is_dtensor(x) or is_exporting():
        dropped = dropout(bias_add(x, bias), p, training, seed=seed, offset=offset, row_stride=row_stride)
        return bias_add(dropped, residual)
    # With nothing to drop, no seed is drawn, which leaves the generator as PyTorch would.
    stream = _stream(x, p, seed, offset, row_stride) if training and p else _stream(x, 0.0, 0, 0, None)
    return _fusion(x, bias, residual, *stream)
