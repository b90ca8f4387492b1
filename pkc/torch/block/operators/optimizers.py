"""The fused optimizers. transformers' Trainer uses the fused AdamW by default."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.replacements import replaces, require, widened


def _gradients(
    params: list[Tensor],
    grads: list[Tensor],
    *states: list[Tensor],
    weight_decay: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> Iterator[tuple[Tensor, ...]]:
    """Each weight, with the gradient that its step follows and its states. There are none if the step is skipped."""
    rows = list(zip(params, grads, *states, strict=True))
    for param, *others in rows:
        require(
            all(each.shape == param.shape for each in others),
            f"a gradient and a state must have their weight's shape, {tuple(param.shape)}",
        )
    if found_inf is not None and found_inf.item():
        return
    for param, grad, *own in rows:
        if grad_scale is not None:
            grad.div_(grad_scale.reshape(()))
        if maximize:
            grad = -grad
        yield param, grad.add(param, alpha=weight_decay) if weight_decay else grad, *own


def _amsgrad(param: Tensor, grad: Tensor, m: Tensor, v: Tensor, largest: Tensor, count: int, options: Any) -> None:
    """`adamw` moves the moments. A rate of 0 would not keep a weight from a NaN, so it is given a copy."""
    pkc.adamw(param.clone(), grad, m, v, count, **options)
    torch.maximum(largest, v, out=largest)
    first, second = (1 - float(pkc.pow(beta, count)) for beta in options["betas"])
    divisors = (widened(largest) / second).sqrt_().add_(options["eps"])
    decayed = widened(param) * (1 - options["lr"] * options["weight_decay"])
    param.copy_(decayed.addcdiv_(m, divisors, value=-options["lr"] / first))


def _replace_adam(name: str, decays_weights: bool) -> None:
    @replaces(name, rehearsed=False)  # a rehearsal of so many tensors would take longer than the step
    def step(
        params: list[Tensor],
        grads: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        largest_squares: list[Tensor],
        steps: list[Tensor],
        *,
        lr: Any,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        **others: Any,
    ) -> None:
        options: dict[str, Any] = {
            "lr": float(lr),
            "betas": (beta1, beta2),
            "eps": eps,
            "weight_decay": weight_decay * decays_weights,
        }
        states = (means, squares, largest_squares) if amsgrad else (means, squares)
        each_weight = _gradients(params, grads, *states, weight_decay=0 if decays_weights else weight_decay, **others)
        for (param, grad, m, v, *largest), count in zip(each_weight, steps, strict=False):
            if amsgrad:
                _amsgrad(param, grad, m, v, largest[0], int(count), options)
            else:
                pkc.adamw(param, grad, m, v, int(count), **options)


_replace_adam("_fused_adamw", decays_weights=True)
_replace_adam("_fused_adam", decays_weights=False)


# These two take the steps of PyTorch's plain optimizers, and so have their bits.


@replaces("_fused_sgd", rehearsed=False)
def sgd(
    params: list[Tensor],
    grads: list[Tensor],
    velocities: list[Tensor],
    *,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **others: Any,
) -> None:
    for param, grad, *kept in _gradients(params, grads, *[velocities] * bool(momentum), **others):
        if momentum:
            velocity = kept[0].copy_(grad) if is_first_step else kept[0].mul_(momentum).add_(grad, alpha=1 - dampening)
            grad = grad.add(velocity, alpha=momentum) if nesterov else velocity
        param.add_(grad, alpha=-float(lr))


@replaces("_fused_adagrad", rehearsed=False)
def adagrad(
    params: list[Tensor],
    grads: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    lr_decay: float,
    eps: float,
    **others: Any,
) -> None:
    for (param, grad, total), count in zip(_gradients(params, grads, squares, **others), steps, strict=False):
        rate = float(lr) / (1 + (float(count) - 1) * lr_decay)
        param.addcdiv_(grad, total.addcmul_(grad, grad).sqrt().add_(eps), value=-rate)
