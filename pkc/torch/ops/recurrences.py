"""The selective scan and the gated delta rule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.core.checks import require_floats
from pkc.torch.core.define import define
from pkc.torch.core.derivatives import pulled_back
from pkc.torch.core.results import statistic_type

Recurrence = Callable[..., tuple[Tensor, Tensor]]


def _for_each_head(shared: Tensor, data: Tensor) -> Tensor:
    return shared.to(statistic_type(data)).repeat_interleave(data.shape[2] // max(shared.shape[2], 1), 2)


def _stacked(outputs: list[Tensor], data: Tensor) -> Tensor:
    return torch.stack(outputs, 1).to(data.dtype) if outputs else data.clone()


def _scan_formula(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, state: Tensor | None) -> Any:
    wide = statistic_type(x)
    b, c = (_for_each_head(each, x)[:, :, :, None] for each in (b, c))
    dt = dt.to(wide)[..., None, None]
    factors = (dt * (a[:, None, None] if a.ndim == 1 else a[:, None]).to(wide)).exp()
    written = dt * x.to(wide)[..., None]
    state = b.new_zeros(x.shape[0], *x.shape[2:], b.shape[-1]) if state is None else state.to(wide)
    outputs = []
    for token in range(x.shape[1]):
        state = factors[:, token] * state + written[:, token] * b[:, token]
        outputs.append((state * c[:, token]).sum(-1))
    return _stacked(outputs, x), state


def _delta_rule_formula(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor | None) -> Any:
    wide = statistic_type(v)
    q, k = (_for_each_head(each, v)[..., None] for each in (q, k))
    factors = (g[..., None, None] if g.ndim == 3 else g[..., None]).to(wide).exp()
    state = k.new_zeros(v.shape[0], *k.shape[2:4], v.shape[3]) if state is None else state.to(wide)
    outputs = []
    for token in range(v.shape[1]):
        decayed = factors[:, token] * state
        delta = beta[:, token, :, None].to(wide) * (v[:, token] - (k[:, token] * decayed).sum(-2))
        state = decayed + k[:, token] * delta[:, :, None]
        outputs.append((q[:, token] * state).sum(-2))
    return _stacked(outputs, v), state


def _gradients_of(formula: Function) -> Function:
    def gradients(dy: Tensor | None, dstate: Tensor | None, *inputs: Any) -> Any:
        *arrays, state = inputs
        if state is None:
            state = torch.zeros_like(formula(*inputs)[1] if dstate is None else dstate)
        return pulled_back(formula, (*arrays, state), range(len(inputs)), (dy, dstate))

    return gradients


_selective_scan: Recurrence = define("selective_scan", _scan_formula)
_gated_delta_rule: Recurrence = define("gated_delta_rule", _delta_rule_formula)
define("selective_scan_backward", _gradients_of(_scan_formula))
define("gated_delta_rule_backward", _gradients_of(_delta_rule_formula))


def _require_floats(state: Tensor | None, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        require_floats(tensor, name)
    if state is not None:
        require_floats(state, "state")


def selective_scan(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As pkc.selective_scan. Both results are differentiable, and autocast changes no type."""
    _require_floats(state, x=x, dt=dt, a=a, b=b, c=c)
    return _selective_scan(x, dt, a, b, c, state)


def gated_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As pkc.gated_delta_rule. Both results are differentiable, and autocast changes no type."""
    _require_floats(state, q=q, k=k, v=v, g=g, beta=beta)
    return _gated_delta_rule(q, k, v, g, beta, state)
