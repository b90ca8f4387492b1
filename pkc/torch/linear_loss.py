"""A linear layer and its loss, a chunk of rows at a time, so that the logits never exist all at once."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc import _kernels
from pkc.torch.loss_options import SCHEMA, Options, divisor_of, keywords, options_for
from pkc.torch.losses import fake_loss, other_gradients
from pkc.torch.registry import autocast_type, define, require_floats, require_tensor, saving, statistic

_LAYER = "Tensor x, Tensor matrix, Tensor? bias, Tensor targets"
_WIDENED_CLASSES = 4096


def _chunks(x: Tensor, matrix: Tensor, bias: Tensor | None, chunk: int) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk's rows, and their logits in one buffer."""
    buffer = x.new_empty(min(chunk, len(x)), len(matrix))
    for first in range(0, len(x), chunk):
        rows = slice(first, first + chunk)
        logits = buffer[: len(x[rows])]
        if bias is None:
            yield rows, torch.mm(x[rows], matrix.T, out=logits)
        else:
            yield rows, torch.addmm(bias.to(x.dtype), x[rows], matrix.T, out=logits)


class _Gradients:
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
            self._add_to_dmatrix(dlogits.T, self.x[rows])
        if self.wanted[2]:
            self.dbias += pkc.bias_add_backward(dlogits)

    def _add_to_dmatrix(self, a: Tensor, b: Tensor) -> None:
        """No chunk's product is rounded to 16 bits, so the sum is rounded once, as one whole product would be."""
        if a.dtype == self.dmatrix.dtype:
            self.dmatrix.addmm_(a, b)
        elif a.is_cuda:
            torch.addmm(self.dmatrix, a, b, out_dtype=torch.float32, out=self.dmatrix)
        else:
            wide = b.float()
            for total, part in zip(self.dmatrix.split(_WIDENED_CLASSES), a.split(_WIDENED_CLASSES), strict=True):
                total.addmm_(part.float(), wide)

    def all(self) -> tuple[Tensor, ...]:
        return self.dx, self.dmatrix, self.dbias


def _loss_and_gradients(
    x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, wanted: list[bool], chunk: int, *values: Any
) -> tuple[Tensor, ...]:
    """Each chunk's gradient replaces its logits and is used at once, so no matrix product is done twice."""
    options, gradients, terms = Options(*values), _Gradients(x, matrix, wanted), statistic(x, len(x))
    for rows, logits in _chunks(x, matrix, bias, chunk):
        terms[rows] = _kernels._loss_terms(logits, targets[rows], logits if any(wanted) else None, **keywords(options))
        gradients.add(rows, logits)
    if options.reduction == "none":
        return terms, *gradients.all()
    # One sum over all the rows, so that the chunks' size changes no bit.
    return _kernels._loss_total(terms, options.denominator if options.reduction == "mean" else 1), *gradients.all()


def _fake_loss_and_gradients(
    x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, wanted: list[bool], chunk: int, *options: Any
) -> tuple[Tensor, ...]:
    return fake_loss(x, Options(*options)), *_Gradients(x, matrix, wanted).all()


def _keep_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.wanted = inputs[4]


def _refuse_second_derivative() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "pkc.torch.linear_cross_entropy has no second derivative: for create_graph=True, use cross_entropy, "
            "or patch with fused_loss=False"
        )


def _scale_gradients(ctx: Any, dloss: Tensor | None, *_: None) -> list[Tensor | None]:
    _refuse_second_derivative()
    return [
        saved * dloss if want and dloss is not None else None
        for saved, want in zip(ctx.saved_tensors, ctx.wanted, strict=True)
    ]


_in_one_pass = define(
    f"linear_cross_entropy({_LAYER}, bool[] wanted, int chunk, {SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    _loss_and_gradients,
    _fake_loss_and_gradients,
    _keep_gradients,
    _scale_gradients,
)


def _gradients_again(
    dloss: Tensor,
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    wanted: list[bool],
    chunk: int,
    *options: Any,
) -> tuple[Tensor, ...]:
    gradients = _Gradients(x, matrix, wanted)
    for rows, logits in _chunks(x, matrix, bias, chunk):
        upstream = dloss[rows] if dloss.ndim else dloss
        gradients.add(
            rows, pkc.cross_entropy_backward(upstream, logits, targets[rows], **keywords(options), out=logits)
        )
    return gradients.all()


_layer_gradients = define(
    f"linear_cross_entropy_backward(Tensor dloss, {_LAYER}, bool[] wanted, int chunk, {SCHEMA})"
    " -> (Tensor, Tensor, Tensor)",
    _gradients_again,
    lambda dloss, x, matrix, bias, targets, wanted, *_: _Gradients(x, matrix, wanted).all(),
)


def _recomputed_backward(ctx: Any, dloss: Tensor) -> list[Tensor | None]:
    _refuse_second_derivative()
    x, matrix, bias, targets, *tensors = ctx.saved_tensors
    options, chunk = Options(*tensors, *ctx.options[:-1]), ctx.options[-1]
    wanted, needed = list(ctx.needs_input_grad[:3]), ctx.needs_input_grad[3:6]
    found = _layer_gradients(dloss, x, matrix, bias, targets, wanted, chunk, *options)
    gradients = [gradient if want else None for gradient, want in zip(found, wanted, strict=True)]
    if not any(needed) or len(x) == 0:
        return gradients
    parts = []
    for first in range(0, len(x), chunk):
        rows = slice(first, first + chunk)
        logits = torch.nn.functional.linear(x[rows], matrix, None if bias is None else bias.to(x.dtype))
        parts.append(other_gradients(needed, dloss[rows] if dloss.ndim else dloss, logits, targets[rows], options))
    # The targets' gradient is laid end to end. The weights' and the denominator's are summed.
    joins: list[Any] = [torch.cat, sum, sum]
    return gradients + [join([part[i] for part in parts]) if needed[i] else None for i, join in enumerate(joins)]


_recomputing = define(
    f"linear_cross_entropy_recomputing({_LAYER}, {SCHEMA}, int chunk) -> Tensor",
    lambda x, matrix, bias, targets, *rest: _loss_and_gradients(
        x, matrix, bias, targets, [False] * 3, rest[-1], *rest[:-1]
    )[0],
    lambda x, matrix, bias, targets, *rest: fake_loss(x, Options(*rest[:-1])),
    saving(6),
    _recomputed_backward,
)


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
    if (lower := autocast_type(input)) is not None and input.dtype != torch.float64:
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
        loss: Tensor = _recomputing(x, linear_weight, linear_bias, targets, *options, chunk)
        return loss.reshape(input.shape[:-1]) if options.reduction == "none" else loss
    results: tuple[Tensor, ...] = _in_one_pass(x, linear_weight, linear_bias, targets, wanted[:3], chunk, *options)
    return results[0]
