"""Sigmoid, SiLU, GELU, the soft cap and the bias."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pkc
from pkc.records import RECORDS
from pkc.records.record import Function
from pkc.torch.core.checks import require_constants, require_floats, require_tensor
from pkc.torch.core.conversions import as_floats, checked_into, promotes
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.modes import may_overwrite
from pkc.torch.core.results import statistic_type


def _with_backward(name: str, formula: Function) -> Operator:
    """For an op whose backward kernel gives a gradient of the data's shape for each of its arrays."""
    gradient = gradient_of(formula, len(RECORDS[name].arrays))

    def backward_formula(dy: Tensor, data: Tensor, *others: Any) -> Any:
        return gradient(dy, data, *[each.expand_as(data) if isinstance(each, Tensor) else each for each in others])

    define(f"{name}_backward", backward_formula)
    return define(name, formula)


def soft_capped(x: Tensor, cap: float | None) -> Tensor:
    """In PyTorch's own ops."""
    return x if cap is None else torch.where(x == -math.inf, x.detach(), cap * torch.tanh(x / cap))


def _biased(x: Tensor, bias: Tensor) -> Tensor:
    return (x + bias).to(x.dtype)


def _bias_silu_formula(x: Tensor, bias: Tensor) -> Tensor:
    return F.silu(_biased(x, bias))


def summed_over_rows(dy: Tensor) -> Tensor:
    """In PyTorch's own ops."""
    return dy[None].flatten(0, -2).sum(0, dtype=statistic_type(dy))


_sigmoid = _with_backward("sigmoid", torch.sigmoid)
_silu = _with_backward("silu", F.silu)
_silu_mul = _with_backward("silu_mul", lambda gate, up: (F.silu(gate) * up).to(gate.dtype))
_gelu = _with_backward("gelu", lambda x, form: F.gelu(x, approximate=form.lower()))
_gelu_mul = _with_backward(
    "gelu_mul", lambda gate, up, form: (F.gelu(gate, approximate=form.lower()) * up).to(gate.dtype)
)
_softcap = _with_backward("softcap", lambda x, cap: soft_capped(x.to(statistic_type(x)), cap).to(x.dtype))
_bias_add: Operator = define("bias_add", _biased)
_bias_silu: Operator = define("bias_silu", _bias_silu_formula)
define("bias_add_backward", summed_over_rows)
define("bias_silu_backward", gradient_of(_bias_silu_formula, 2))


def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As torch.sigmoid."""
    y = _sigmoid(as_floats(input, "input"))
    return y if out is None else checked_into(out, y)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """As torch.nn.functional.silu."""
    require_floats(input, "input")
    if not inplace:
        return _silu(input)
    return pkc.silu(input, out=input) if may_overwrite(input) else input.copy_(_silu(input.clone()))


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    """silu(gate) * up in one pass. It saves only its inputs. Under autocast, a wider `up` widens the result."""
    require_floats(gate, "gate")
    require_tensor(up, "up")
    return _silu(gate) * up if promotes(gate, up) else _silu_mul(gate, up)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """As torch.nn.functional.gelu."""
    require_floats(input, "input")
    return _gelu(input, approximate)


def gelu_mul(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
    """gelu(gate) * up in one pass, as `silu_mul` is."""
    require_floats(gate, "gate")
    require_tensor(up, "up")
    if promotes(gate, up):
        return _gelu(gate, approximate) * up
    return _gelu_mul(gate, up, approximate)


def softcap(x: Tensor, cap: float) -> Tensor:
    """cap * tanh(x / cap), with -inf left masked."""
    require_floats(x, "x")
    require_constants(cap=cap)
    return _softcap(x, cap)


def bias_add(x: Tensor, bias: Tensor) -> Tensor:
    """x + bias along the last axis, in x's type."""
    require_floats(x, "x")
    require_tensor(bias, "bias")
    return _bias_add(x, bias)


def bias_add_inplace(x: Tensor, bias: Tensor) -> Tensor:
    """Adds bias to x itself, and returns x."""
    require_floats(x, "x")
    return pkc.bias_add_inplace(x, bias) if may_overwrite(x) else x.copy_(bias_add(x, bias))


def bias_silu(x: Tensor, bias: Tensor) -> Tensor:
    """silu(x + bias) in one pass."""
    require_floats(x, "x")
    require_tensor(bias, "bias")
    return _bias_silu(x, bias) if bias.shape == x.shape[-1:] else _silu(_bias_add(x, bias))
