"""The divergence of two rows of logits."""

import functools
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc._kernels import _kl_div_recalling, _kl_div_saving
from pkc.torch.core.batching import along_last_axis
from pkc.torch.core.checks import require_constants, require_floats, require_tensor
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.registry import Operator, define, like, saving, statistic, statistic_type
from pkc.torch.ops.softmax import log_softmax, softmax


def _in_pytorch(logits: Tensor, target_logits: Tensor, temperature: float) -> Tensor:
    log_q, log_p = ((each.to(statistic_type(logits)) / temperature).log_softmax(-1) for each in (logits, target_logits))
    return (log_p.exp() * torch.where(log_p == -torch.inf, 0, log_p - log_q)).sum(-1)


def _target_gradient(dloss: Tensor, logits: Tensor, target_logits: Tensor, temperature: float) -> Tensor:
    """dloss p (log p - log q - the loss) / temperature. A teacher seldom needs it, so it has no kernel."""
    divisor = dloss.new_full((), temperature)
    wide = (each.to(statistic_type(logits)) for each in (logits, target_logits))
    x, target = ((each - each.detach().amax(-1, keepdim=True)) / divisor for each in wide)
    gap = log_softmax(target, -1) - log_softmax(x, -1) - _kl_div(logits, target_logits, temperature)[..., None]
    return (dloss / divisor)[..., None] * softmax(target, -1) * torch.where(target == -torch.inf, 0, gap)


def _gradients(of_logits: Operator, ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
    arguments: Any = dloss, *ctx.saved_tensors, *ctx.options
    needs_logits, needs_target, _ = ctx.needs_input_grad
    return of_logits(*arguments) if needs_logits else None, _target_gradient(*arguments) if needs_target else None, None


_PAIR = "Tensor logits, Tensor target_logits, float temperature"
_backward: Operator = define(
    f"kl_div_backward(Tensor dloss, {_PAIR}) -> Tensor",
    lambda dloss, logits, target, t: pkc.kl_div_backward(dloss, logits, target, temperature=t),
    like(1),
    formula=gradient_of(_in_pytorch),
    rows=along_last_axis("logits", "target_logits", per_row=("dloss",)),
)
_kl_div: Operator = define(
    f"kl_div({_PAIR}) -> Tensor",
    lambda logits, target, t: pkc.kl_div(logits, target, temperature=t),
    lambda logits, target, t: statistic(logits, logits.shape[:-1]),
    saving(2),
    functools.partial(_gradients, _backward),
    formula=_in_pytorch,
    rows=along_last_axis("logits", "target_logits"),
    saving_kernel=_kl_div_saving,
    eager_backward=lambda ctx, dloss: _gradients(functools.partial(_kl_div_recalling, ctx.statistics), ctx, dloss),
)


def kl_div(logits: Tensor, target_logits: Tensor, *, temperature: float = 1.0) -> Tensor:
    """As pkc.kl_div, on logits. torch.nn.functional.kl_div is another function, of log-probabilities."""
    require_floats(logits, "logits")
    require_tensor(target_logits, "target_logits")
    require_constants(temperature=temperature)
    return _kl_div(logits, target_logits, temperature)
