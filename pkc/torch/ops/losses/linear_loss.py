"""A linear layer and its loss, a chunk of rows at a time."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc import _kernels
from pkc.records.losses import LOSS_OPTIONS
from pkc.torch.core.checks import require_tensor
from pkc.torch.core.define import define_by_schema
from pkc.torch.core.definition import saving
from pkc.torch.core.derivatives import save_arguments, saved_arguments
from pkc.torch.core.modes import is_exporting, is_tracing, is_transformed
from pkc.torch.core.results import statistic
from pkc.torch.core.sharding import gathered
from pkc.torch.ops.losses.chunked_head import Gradients, chunks, gradients_formula, read_layer
from pkc.torch.ops.losses.cross_entropy import other_gradients
from pkc.torch.ops.losses.options import Options, divisor_of, fake_loss, keywords, options_for, stock_loss
from pkc.torch.ops.products import linear_formula

_LAYER = "Tensor x, Tensor matrix, Tensor? bias, Tensor targets"


def _loss_and_gradients(
    x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, wanted: list[bool], chunk: int, *values: Any
) -> tuple[Tensor, ...]:
    """Each chunk's gradient replaces its logits and is used at once, so no matrix product is done twice."""
    options, gradients, terms = Options(*values), Gradients(x, matrix, wanted), statistic(x, len(x))
    for rows, logits in chunks(x, matrix, bias, chunk):
        terms[rows] = _kernels._loss_terms(logits, targets[rows], logits if any(wanted) else None, **keywords(options))
        gradients.add(rows, logits)
    if options.reduction == "none":
        return terms, *gradients.all()
    # One sum over all the rows, so that the chunks' size changes no bit.
    return _kernels._loss_total(terms, options.denominator if options.reduction == "mean" else 1), *gradients.all()


def _fake_loss_and_gradients(
    x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, wanted: list[bool], chunk: int, *options: Any
) -> tuple[Tensor, ...]:
    return fake_loss(x, Options(*options)), *Gradients(x, matrix, wanted).all()


def _keep_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    save_arguments(ctx, (*output[1:], *inputs), output)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _scale_gradients(ctx: Any, dloss: Tensor | None, *_: None) -> list[Tensor | None]:
    if dloss is None:
        return []
    arguments = saved_arguments(ctx)
    found, arguments = arguments[:3], arguments[3:]
    # For a second derivative, they are found again in a form that autograd can follow.
    found = _layer_gradients(dloss, *arguments) if torch.is_grad_enabled() else [each * dloss for each in found]
    return [each if want else None for each, want in zip(found, arguments[4], strict=True)]


_in_one_pass = define_by_schema(
    f"linear_cross_entropy({_LAYER}, bool[] wanted, int chunk, {LOSS_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)",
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
    gradients = Gradients(x, matrix, wanted)
    for rows, logits in chunks(x, matrix, bias, chunk):
        upstream = dloss[rows] if dloss.ndim else dloss
        gradients.add(
            rows, pkc.cross_entropy_backward(upstream, logits, targets[rows], **keywords(options), out=logits)
        )
    return gradients.all()


def _formula(x: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, *options: Any) -> Tensor:
    return stock_loss(linear_formula(x, matrix, bias), targets, Options(*options))


_layer_gradients = define_by_schema(
    f"linear_cross_entropy_backward(Tensor dloss, {_LAYER}, bool[] wanted, int chunk, {LOSS_OPTIONS})"
    " -> (Tensor, Tensor, Tensor)",
    _gradients_again,
    lambda dloss, x, matrix, bias, targets, wanted, *_: Gradients(x, matrix, wanted).all(),
    formula=lambda dloss, *arguments: gradients_formula(_formula, dloss, arguments[4], *arguments[:4], *arguments[6:]),
)


def _recomputed_backward(ctx: Any, dloss: Tensor) -> list[Tensor | None]:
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


_recomputing = define_by_schema(
    f"linear_cross_entropy_recomputing({_LAYER}, {LOSS_OPTIONS}, int chunk) -> Tensor",
    lambda x, matrix, bias, targets, *rest: _loss_and_gradients(
        x, matrix, bias, targets, [False] * 3, rest[-1], *rest[:-1]
    )[0],
    lambda x, matrix, bias, targets, *rest: fake_loss(x, Options(*rest[:-1])),
    saving(6),
    _recomputed_backward,
    formula=lambda *arguments: _formula(*arguments[:-1]),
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

    `input` is (..., features) and `linear_weight` is (classes, features). The weight has the input's type, unless
    autocast is on, and the bias is rounded to that type. By default a chunk has 256 rows, or 2,048 on a GPU outside
    `reproducible`.

    It finds the gradients during the forward pass, and adds up the chunks' in float32 or wider. With
    `reduction="none"`, in float16, or where a target or a class weight needs a gradient, it instead computes each
    chunk's logits again in the backward pass.

    PyTorch's matrix product makes the logits, so it has the same bits only inside `reproducible`. From equal logits,
    the loss has the bits of `cross_entropy` at any `chunk_size`.
    """
    x, linear_weight, chunk = read_layer(input, linear_weight, linear_bias, chunk_size)
    require_tensor(target, "target")
    per_row = linear_weight.shape[:1] if target.is_floating_point() else ()
    if target.shape != (*input.shape[:-1], *per_row):
        raise ValueError(f"target must have shape {(*input.shape[:-1], *per_row)}, got {tuple(target.shape)}")

    targets = gathered(target).reshape(-1, *per_row)
    options = options_for(x, weight, denominator, -1, reduction, ignore_index, label_smoothing, z_loss, softcap)
    options = options._replace(denominator=divisor_of(x.shape[0], targets, options, x))
    wanted = [
        torch.is_grad_enabled() and each is not None and each.requires_grad
        for each in (x, linear_weight, linear_bias, targets, weight, options.denominator)
    ]
    # The one pass assumes that the loss's own gradient is a scalar and can be applied last. In float16 it cannot:
    # the loss scale is what keeps the logits' gradient from underflowing.
    is_plain = not (is_transformed() or is_exporting() or is_tracing())
    if options.reduction == "none" or x.dtype == torch.float16 or any(wanted[3:]) or not is_plain:
        loss: Tensor = _recomputing(x, linear_weight, linear_bias, targets, *options, chunk)
        return gathered(loss.reshape(input.shape[:-1])) if options.reduction == "none" else loss
    results: tuple[Tensor, ...] = _in_one_pass(x, linear_weight, linear_bias, targets, wanted[:3], chunk, *options)
    return results[0]
