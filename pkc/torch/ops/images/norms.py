"""Batch norm and group norm."""

from typing import Any

from torch import Tensor

from pkc.records.record import Function
from pkc.torch.core.checks import require_constants, require_floats
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.results import statistic_type


def _planes(x: Tensor) -> Tensor:
    return x.to(statistic_type(x))[..., None].flatten(2)


def _standardised(x: Tensor, axes: list[int], eps: float) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    return centred * (centred.square().mean(axes, keepdim=True) + eps).rsqrt()


def _scaled_and_shifted(y: Tensor, weight: Tensor | None, bias: Tensor | None, x: Tensor) -> Tensor:
    y = y if weight is None else y * weight[:, None]
    return (y if bias is None else y + bias[:, None]).reshape(x.shape).to(x.dtype)


def _batch_norm_formula(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Tensor:
    if mean is None:
        return _scaled_and_shifted(_standardised(_planes(x), [0, 2], eps), weight, bias, x)
    scale = (variance.to(statistic_type(x)) + eps).rsqrt()
    return _scaled_and_shifted((_planes(x) - mean[:, None]) * scale[:, None], weight, bias, x)


def _group_norm_formula(x: Tensor, weight: Any, bias: Any, groups: int, eps: float) -> Tensor:
    y = _standardised(_planes(x).unflatten(1, (groups, -1)), [2, 3], eps)
    return _scaled_and_shifted(y.flatten(1, 2), weight, bias, x)


def _gradients_of(formula: Function) -> Function:
    def gradients(dy: Tensor, x: Tensor, weight: Tensor | None, *others: Any) -> Any:
        ones = x.new_ones(x.shape[1], dtype=statistic_type(x))
        return gradient_of(formula, 3)(dy, x, ones if weight is None else weight, ones * 0, *others)

    return gradients


_batch_norm: Operator = define("batch_norm", _batch_norm_formula)
_group_norm: Operator = define("group_norm", _group_norm_formula)
define("batch_norm_backward", _gradients_of(_batch_norm_formula))
define("group_norm_backward", _gradients_of(_group_norm_formula))


def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """As pkc.batch_norm. It keeps no running statistics."""
    require_floats(x, "x")
    require_constants(eps=eps)
    return _batch_norm(x, weight, bias, mean, variance, eps)


def group_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, groups: int, eps: float = 1e-5
) -> Tensor:
    """As pkc.group_norm."""
    require_floats(x, "x")
    require_constants(eps=eps)
    return _group_norm(x, weight, bias, groups, eps)
