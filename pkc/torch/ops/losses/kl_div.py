"""The divergence of two rows of logits."""

from typing import Any

import torch
from torch import Tensor

from pkc.torch.core.checks import require_constants, require_floats, require_tensor
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator, saving, statistics_of
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.results import statistic_type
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


def _gradients(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, Tensor | None]:
    arguments: Any = dloss, *ctx.saved_tensors, *ctx.options
    needs_logits, needs_target, _ = ctx.needs_input_grad
    dlogits = _logits_gradient(*arguments, _statistics=statistics_of(ctx)) if needs_logits else None
    return dlogits, _target_gradient(*arguments) if needs_target else None


_logits_gradient = define("kl_div_backward", gradient_of(_in_pytorch))
_kl_div: Operator = define("kl_div", _in_pytorch, saving(2), _gradients, keeps_statistics=True)


def kl_div(logits: Tensor, target_logits: Tensor, *, temperature: float = 1.0) -> Tensor:
    """As pkc.kl_div, on logits. torch.nn.functional.kl_div is another function, of log-probabilities.

    The gradient of the target has no kernel, and takes several arrays of the logits' size.
    """
    require_floats(logits, "logits")
    require_tensor(target_logits, "target_logits")
    require_constants(temperature=temperature)
    return _kl_div(logits, target_logits, temperature)
