"""Layer norm and RMS norm. Each saves only its input and its weight."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.core.batching import along_last_axis
from pkc.torch.core.checks import require_constants, require_floats
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.registry import Function, Operator, define, like, statistic, statistic_type
from pkc.torch.core.sharding import gathered
from pkc.torch.ops.activations import summed_over_rows


def _rms_norm_formula(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """Written out, since inside `reproducible` PyTorch's norms are these very ops."""
    wide = x.to(statistic_type(x))
    y = wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (y if weight is None else y * weight).to(x.dtype)


def _layer_norm_formula(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    wide = x.to(statistic_type(x))
    y = _rms_norm_formula(wide - wide.mean(-1, keepdim=True), weight, eps)
    return (y if bias is None else y + bias).to(x.dtype)


def _layer_norm_gradients(dy: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, ...]:
    return *gradient_of(_layer_norm_formula, 2)(dy, x, weight, None, eps), summed_over_rows(dy)


def _backward_op(name: str, sums: int, formula: Function) -> Function:
    kernel = getattr(pkc, f"{name}_backward")
    return define(
        f"{name}_backward(Tensor dy, Tensor x, Tensor weight, float eps) -> ({', '.join(['Tensor'] * (1 + sums))})",
        lambda dy, x, weight, eps: kernel(dy, x, weight, eps=eps),
        lambda dy, x, weight, eps: (torch.empty_like(x), *(statistic(x, x.shape[-1:]) for _ in range(sums))),
        formula=formula,
    )


def _define(name: str, parameters: str, formula: Function, gradients_formula: Function) -> Operator:
    kernel = getattr(pkc, name)
    inverse = _backward_op(name, parameters.count("Tensor"), gradients_formula)
    backward_kernel = getattr(pkc, f"{name}_backward")

    def needed(ctx: Any, gradients: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
        return tuple(
            each if wanted else None for each, wanted in zip((*gradients, None), ctx.needs_input_grad, strict=True)
        )

    def backward(ctx: Any, dy: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        return needed(ctx, inverse(dy, x, x.new_ones(x.shape[-1:]) if weight is None else weight, ctx.eps))

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.eps = inputs[-1]

    return define(
        f"{name}(Tensor x, {parameters}, float eps) -> Tensor",
        lambda *arguments: kernel(*arguments[:-1], eps=arguments[-1]),
        like(0),
        setup,
        backward,
        formula=formula,
        rows=along_last_axis("x"),
        eager_backward=lambda ctx, dy: needed(ctx, backward_kernel(dy, *ctx.saved_tensors, eps=ctx.eps)),
    )


_layer_norm = _define("layer_norm", "Tensor? weight, Tensor? bias", _layer_norm_formula, _layer_norm_gradients)
_rms_norm = _define("rms_norm", "Tensor? weight", _rms_norm_formula, gradient_of(_rms_norm_formula, 2))


def _normalised(op: Operator, input: Tensor, shape: Sequence[int], eps: float, **columns: Tensor | None) -> Tensor:
    """Over the last axes, which the kernels take as one."""
    require_constants(eps=eps)
    shape = tuple(shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(f"normalized_shape must be the last axes of input, {tuple(input.shape)}, got {shape}")
    for name, each in columns.items():
        if each is not None and each.shape != shape:
            raise ValueError(f"{name} must have normalized_shape, {shape}, got {tuple(each.shape)}")
    if len(shape) == 1:
        return op(input, *columns.values(), eps)
    flat = [None if each is None else gathered(each).flatten() for each in columns.values()]
    first = input.ndim - len(shape)
    y = op(gathered(input, first).flatten(first), *flat, eps)
    return gathered(y.reshape(input.shape), first)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.layer_norm."""
    require_floats(input, "input")
    if input.is_cuda and torch.is_autocast_enabled("cuda") and input.dtype != torch.float64:
        input = input.float()
    return _normalised(_layer_norm, input, normalized_shape, eps, weight=weight, bias=bias)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """As torch.nn.functional.rms_norm. By default, eps is the computing type's."""
    require_floats(input, "input")
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return _normalised(_rms_norm, input, normalized_shape, eps, weight=weight)
