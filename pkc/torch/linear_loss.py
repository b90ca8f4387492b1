"""A linear layer and its loss, a chunk of rows at a time, so that the logits never exist all at once."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import pkc
from pkc.torch.loss_options import SCHEMA, Options, divisor_of, keywords, options_for
from pkc.torch.losses import loss_along
from pkc.torch.registry import define, require_floats, require_tensor, statistic


def _results(
    x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, wanted: list[bool], *_: Any
) -> tuple[Tensor, ...]:
    """The loss and the three gradients, as zeros. A gradient that is not wanted is empty."""
    shapes = [
        shape if want else (0,) for shape, want in zip((x.shape, matrix.shape, matrix.shape[:1]), wanted, strict=True)
    ]
    return (
        statistic(x, ()).zero_(),
        x.new_zeros(shapes[0]),
        statistic(x, shapes[1]).zero_(),
        statistic(x, shapes[2]).zero_(),
    )


def _loss_and_gradients(
    x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, wanted: list[bool], chunk: int, *options: Any
) -> tuple[Tensor, ...]:
    """Each chunk's gradient replaces its logits and is used at once, so no matrix product is done twice."""
    loss, dx, dmatrix, dbias = _results(x, matrix, bias, targets, wanted)
    buffer = x.new_empty(min(chunk, len(x)), len(matrix))
    for first in range(0, len(x), chunk):
        rows, labels = x[first : first + chunk], targets[first : first + chunk]
        logits = torch.mm(rows, matrix.T, out=buffer[: len(rows)])
        if bias is not None:
            pkc.bias_add_inplace(logits, bias)
        if not any(wanted):
            loss += pkc.cross_entropy(logits, labels, **keywords(options))
            continue
        loss += pkc.cross_entropy_with_grad(logits, labels, **keywords(options), out=logits)[0]
        if wanted[0]:
            torch.mm(logits, matrix, out=dx[first : first + chunk])
        if wanted[1]:
            dmatrix.addmm_(logits.T, rows) if dmatrix.dtype == x.dtype else dmatrix.add_(logits.T @ rows)
        if wanted[2]:
            dbias += pkc.bias_add_backward(logits)
    return loss, dx, dmatrix, dbias


def _keep_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.wanted = inputs[4]


def _scale_gradients(ctx: Any, dloss: Tensor | None, *_: None) -> list[Tensor | None]:
    if torch.is_grad_enabled():
        raise RuntimeError("pkc.torch.linear_cross_entropy has no second derivative, so create_graph must be False")
    return [
        saved * dloss if want and dloss is not None else None
        for saved, want in zip(ctx.saved_tensors, ctx.wanted, strict=True)
    ]


_in_one_pass = define(
    f"linear_cross_entropy(Tensor x, Tensor matrix, Tensor? bias, Tensor targets, bool[] wanted, int chunk, {SCHEMA})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _loss_and_gradients,
    _results,
    _keep_gradients,
    _scale_gradients,
)


def _recomputing(
    x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, chunk: int, options: Options
) -> Tensor:
    def loss_of(rows: Tensor, labels: Tensor) -> Tensor:
        return loss_along(torch.nn.functional.linear(rows, matrix, bias), labels, options)

    parts = [
        checkpoint(loss_of, *pair, use_reentrant=False)
        for pair in zip(x.split(chunk), targets.split(chunk), strict=True)
    ]
    return torch.cat(parts) if options.reduction == "none" else torch.stack(parts).sum()


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Tensor | None = None,
    chunk_size: int | None = None,
) -> Tensor:
    """The cross-entropy of linear(input, linear_weight, linear_bias), holding `chunk_size` rows of logits at a time.

    `input` is (..., features) and `linear_weight` is (classes, features). PyTorch's matrix product makes the logits,
    so the bits may differ from machine to machine.
    """
    require_floats(input, "input")
    require_floats(linear_weight, "linear_weight")
    require_tensor(target, "target")
    if input.ndim == 0 or linear_weight.ndim != 2 or linear_weight.shape[1] != input.shape[-1]:
        raise ValueError(
            f"linear_weight must be (classes, features) of input {tuple(input.shape)}, got {tuple(linear_weight.shape)}"
        )
    per_row = linear_weight.shape[:1] if target.is_floating_point() else ()
    if target.shape != (*input.shape[:-1], *per_row):
        raise ValueError(f"target must have shape {(*input.shape[:-1], *per_row)}, got {tuple(target.shape)}")
    if linear_bias is not None and linear_bias.shape != linear_weight.shape[:1]:
        raise ValueError(f"linear_bias must have shape ({len(linear_weight)},), got {tuple(linear_bias.shape)}")
    chunk = (2048 if input.is_cuda else 256) if chunk_size is None else chunk_size
    if chunk < 1:
        raise ValueError(f"chunk_size must be positive, got {chunk}")
    if torch.is_autocast_enabled(input.device.type) and input.dtype != torch.float64:
        lower = torch.get_autocast_dtype(input.device.type)
        input, linear_weight = input.to(lower), linear_weight.to(lower)
    if linear_weight.dtype != input.dtype:
        raise TypeError(f"linear_weight must have the type of input, {input.dtype}, got {linear_weight.dtype}")

    x, targets = input.reshape(-1, input.shape[-1]), target.reshape(-1, *per_row)
    options = options_for(x, weight, denominator, -1, reduction, ignore_index, label_smoothing, z_loss, softcap)
    options = options._replace(denominator=divisor_of(x.shape[0], targets, options, x))
    wanted = [
        torch.is_grad_enabled() and each is not None and each.requires_grad
        for each in (x, linear_weight, linear_bias, targets, weight, options.denominator)
    ]
    # The one pass assumes that the loss's own gradient is a scalar and can be applied last. In float16 it cannot:
    # the loss scale is what keeps the logits' gradient from underflowing.
    if options.reduction == "none" or x.dtype == torch.float16 or any(wanted[3:]):
        bias = None if linear_bias is None else linear_bias.to(x.dtype)
        loss = _recomputing(x, linear_weight, bias, targets, chunk, options)
        return loss.reshape(input.shape[:-1]) if options.reduction == "none" else loss
    results: tuple[Tensor, ...] = _in_one_pass(x, linear_weight, linear_bias, targets, wanted[:3], chunk, *options)
    return results[0]
