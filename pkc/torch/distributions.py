"""The divergence of two rows of logits, and a draw from one."""

import functools
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc._kernels import _kl_div_recalling, _kl_div_saving
from pkc.torch.arguments import as_signed, number_as_tensor, require_constants, require_floats, require_tensor
from pkc.torch.batching import Rows, along_last_axis
from pkc.torch.derivatives import gradient_of
from pkc.torch.registry import Operator, define, like, saving, statistic, statistic_type
from pkc.torch.rows import log_softmax, softmax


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


def _draw(
    logits: Tensor, seed: Tensor, offset: int, temperature: float, top_k: int | None, top_p: float, min_p: float
) -> Any:
    return pkc.sample(
        logits, seed, offset=offset % 2**64, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p
    )


_FILTERS = "float temperature, int? top_k, float top_p, float min_p"
_sample: Operator = define(
    f"sample(Tensor logits, Tensor seed, SymInt offset, {_FILTERS}) -> Tensor",
    _draw,
    lambda logits, *_: logits.new_empty(logits.shape[:-1], dtype=torch.int64),
    # Rows that share a seed draw by their place.
    rows=Rows(("logits",), ("seed",), lambda arguments: (-1,) if arguments["seed"].ndim else None),
)


def _signed_items(seeds: Any) -> Any:
    return [_signed_items(each) for each in seeds] if isinstance(seeds, (list, tuple)) else as_signed(seeds, "seed")


def sample(
    logits: Tensor,
    seed: Any,
    *,
    offset: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
) -> Tensor:
    """As pkc.sample. The logits may require a gradient, though a token has none."""
    require_floats(logits, "logits")
    if isinstance(seed, int):
        seed = number_as_tensor(as_signed(seed, "seed"), torch.int64, logits.device)
    else:
        seed = torch.as_tensor(_signed_items(seed) if isinstance(seed, (list, tuple)) else seed)
    arguments = as_signed(offset, "offset"), temperature, top_k, top_p, min_p
    return _sample(logits.detach(), seed.to(logits.device), *arguments)
