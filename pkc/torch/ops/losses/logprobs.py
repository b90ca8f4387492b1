"""The log-probabilities of chosen tokens, and the entropy."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records import RECORDS
from pkc.torch.core import private_api
from pkc.torch.core.checks import broadcasts, require_constants, require_floats, require_tensor
from pkc.torch.core.define import define, define_by_schema
from pkc.torch.core.definition import Operator
from pkc.torch.core.derivatives import gradient_of, pulled_back, save_arguments, saved_arguments
from pkc.torch.core.results import statistic, statistic_type
from pkc.torch.ops.activations import soft_capped
from pkc.torch.ops.sums import Dim, named_axes, with_one_axis


def options_for(data: Tensor, temperature: Any, softcap: float | None, ignore_index: int) -> tuple[Any, ...]:
    """The operator's options, for these logits or any other tensor with their rows."""
    require_constants(softcap=softcap)
    is_float = isinstance(temperature, int | float)  # on which torch.compile cannot look up `ndim`, if it varies
    if is_float or (not isinstance(temperature, Tensor | list | tuple) and getattr(temperature, "ndim", 0) == 0):
        return temperature, None, softcap, ignore_index
    if not isinstance(temperature, Tensor):
        for each in private_api.tree_leaves(temperature):
            require_constants(temperature=each)
        temperature = torch.tensor(temperature, dtype=torch.float64)
    rows = data.shape[:-1]
    if temperature.numel() == 1:
        return 1.0, temperature.to(data.device).reshape(()), softcap, ignore_index
    given = temperature.squeeze(-1) if temperature.ndim == data.ndim else temperature
    if given.ndim != len(rows) or not broadcasts(given.shape, rows):
        wanted = f"be a scalar or have shape {tuple(rows)}, with 1 along any axis that shares it"
        raise ValueError(f"temperature must {wanted}, got {tuple(temperature.shape)}")
    return 1.0, given.to(data.device).expand(rows), softcap, ignore_index


def keywords(
    temperature: float, temperatures: Tensor | None = None, softcap: float | None = None, ignore_index: int = -100
) -> dict[str, Any]:
    given = temperature if temperatures is None else temperatures
    return {"temperature": given, "softcap": softcap, "ignore_index": ignore_index}


def _entropy_from(log_p: Tensor, axis: int) -> Tensor:
    return -(log_p.exp() * torch.where(log_p == -torch.inf, 0, log_p)).sum(axis)


def formula(logits: Tensor, index: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The log-probabilities and the entropy."""
    temperature, softcap, ignore_index = keywords(*options).values()
    picks = (index if index.ndim == logits.ndim else index[..., None]).long()
    is_ignored = picks == ignore_index
    # An ignored row may hold anything.
    is_unused = is_ignored.all(-1) & ~logits.amax(-1).isfinite()
    x = soft_capped(torch.where(is_unused[..., None], 0, logits).to(statistic_type(logits)), softcap)
    divisor = temperature.to(x.dtype)[..., None] if isinstance(temperature, Tensor) else temperature
    # A masked logit's gradient is 0, and times its infinity that would be NaN.
    is_masked = x == -torch.inf
    log_p = torch.where(is_masked, -torch.inf, torch.where(is_masked, 0, x) / divisor).log_softmax(-1)
    logprobs = torch.where(is_ignored, 0, log_p.gather(-1, torch.where(is_ignored, 0, picks)))
    return logprobs.reshape(index.shape), torch.where(is_unused, torch.nan, _entropy_from(log_p, -1))


def _backward_kernel(dy: Tensor, dentropy: Tensor | None, logits: Tensor, index: Tensor, *options: Any) -> Any:
    return pkc.token_logprobs_backward(dy, logits, index, dentropy=dentropy, **keywords(*options))


_logits_gradient = define(
    "token_logprobs_backward",
    lambda dy, dentropy, *arguments: gradient_of(formula)((dy, dentropy), *arguments),
    kernel=_backward_kernel,
)


def _backward(ctx: Any, dy: Tensor, dentropy: Tensor | None = None) -> tuple[Tensor | None, ...]:
    arguments, needs = saved_arguments(ctx), (*ctx.needs_input_grad, False)
    dlogits = _logits_gradient(dy, dentropy, *arguments) if needs[0] else None
    return dlogits, None, None, *(pulled_back(formula, arguments, [3], (dy, dentropy)) if needs[3] else ())


_logprobs = define(
    "token_logprobs",
    lambda *arguments: formula(*arguments)[0],
    save_arguments,
    _backward,
    kernel=lambda logits, index, *options: pkc.token_logprobs(logits, index, **keywords(*options)),
)
_logprobs_and_entropy = define_by_schema(
    f"token_logprobs_and_entropy({RECORDS['token_logprobs'].parameters}) -> (Tensor, Tensor)",
    lambda logits, index, *options: pkc.token_logprobs(logits, index, return_entropy=True, **keywords(*options)),
    lambda logits, index, *options: (statistic(logits, index.shape), statistic(logits, logits.shape[:-1])),
    save_arguments,
    _backward,
    formula=formula,
    rows=RECORDS["token_logprobs"].rows,
)


def _entropy_formula(logits: Tensor, axis: int) -> Tensor:
    return _entropy_from(logits.log_softmax(axis, dtype=statistic_type(logits)), axis)


_entropy: Operator = define("entropy", _entropy_formula)
define("entropy_backward", gradient_of(_entropy_formula))


def token_logprobs(
    logits: Tensor,
    index: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
) -> Any:
    """As pkc.token_logprobs. The entropy is differentiable too.

    So is a temperature that is a tensor. Its gradient takes several arrays of the logits' size.
    """
    require_floats(logits, "logits")
    require_tensor(index, "index")
    options = options_for(logits, temperature, softcap, ignore_index)
    return (_logprobs_and_entropy if return_entropy else _logprobs)(logits, index, *options)


def entropy(logits: Tensor, axis: Dim = -1, *, dim: Dim = -1) -> Tensor:
    """As pkc.entropy. `dim` is another name for `axis`."""
    require_floats(logits, "logits")
    return _entropy(*with_one_axis(logits, named_axes(axis, dim)))
