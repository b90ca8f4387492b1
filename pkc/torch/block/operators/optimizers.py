"""The fused Adam and AdamW, which transformers' Trainer uses by default."""

from typing import Any

from torch import Tensor

import pkc
from pkc.torch.block.replacements import Unsupported, replaces


def _replace(name: str, decays_weights: bool) -> None:
    @replaces(name, rehearsed=False)  # `adamw` checks each of its many tensors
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
        maximize: bool,
        grad_scale: Tensor | None = None,
        found_inf: Tensor | None = None,
    ) -> None:
        if amsgrad:
            raise Unsupported("for amsgrad with fused=True")
        if found_inf is not None and found_inf.item():
            return
        options: dict[str, Any] = {
            "lr": float(lr),
            "betas": (beta1, beta2),
            "eps": eps,
            "weight_decay": weight_decay * decays_weights,
        }
        for param, grad, m, v, count in zip(params, grads, means, squares, steps, strict=True):
            if grad_scale is not None:
                grad.div_(grad_scale.reshape(()))
            if maximize:
                grad = -grad
            if weight_decay and not decays_weights:
                grad = grad.add(param, alpha=weight_decay)
            pkc.adamw(param, grad, m, v, int(count), **options)


_replace("_fused_adamw", decays_weights=True)
_replace("_fused_adam", decays_weights=False)
