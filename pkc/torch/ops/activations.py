"""Sigmoid, SiLU, GELU, the soft cap and the bias."""

import functools
import math
import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pkc
from pkc.torch.core.batching import elementwise
from pkc.torch.core.checks import require_constants, require_floats, require_tensor
from pkc.torch.core.conversions import as_floats, promotes
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.modes import may_overwrite
from pkc.torch.core.registry import Function, Operator, define, like, saving, statistic, statistic_type
from pkc.torch.ops.sums import summed_to


def _tensors_of(parameters: str) -> list[str]:
    return re.findall(r"Tensor (\w+)", parameters)


def _backward_op(name: str, parameters: str, formula: Function) -> Function:
    """A backward kernel that takes dy and all its op's arguments, and gives a gradient of the data's shape for each."""
    tensors = _tensors_of(parameters)
    count = len(tensors)

    def gradient(dy: Tensor, data: Tensor, *others: Any) -> Any:
        spread = [each.expand_as(data) if isinstance(each, Tensor) else each for each in others]
        return gradient_of(formula, count)(dy, data, *spread)

    return define(
        f"{name}_backward(Tensor dy, {parameters}) -> ({', '.join(['Tensor'] * count)})",
        getattr(pkc, f"{name}_backward"),
        like(1) if count == 1 else lambda dy, gate, *_: (torch.empty_like(gate), torch.empty_like(gate)),
        formula=gradient,
        rows=elementwise(*tensors, "dy"),
    )


def _forward_op(name: str, parameters: str, formula: Function, inverse: Function | None = None) -> Function:
    tensors = _tensors_of(parameters)

    def gradients(op: Function, ctx: Any, dy: Tensor) -> Any:
        saved = ctx.saved_tensors
        found = op(dy, *saved, *ctx.options)
        if len(saved) == 1:
            return found, *[None] * len(ctx.options)
        return found[0], summed_to(found[1], saved[1].shape), *[None] * len(ctx.options)

    return define(
        f"{name}({parameters}) -> Tensor",
        getattr(pkc, name),
        like(0),
        saving(len(tensors)),
        functools.partial(gradients, inverse or _backward_op(name, parameters, formula)),
        formula=formula,
        rows=elementwise(*tensors),
        eager_backward=functools.partial(gradients, getattr(pkc, f"{name}_backward")),
    )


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


sigmoid_backward: Operator = _backward_op("sigmoid", "Tensor x", torch.sigmoid)
_sigmoid: Operator = _forward_op("sigmoid", "Tensor x", torch.sigmoid, sigmoid_backward)
_silu: Operator = _forward_op("silu", "Tensor x", F.silu)
_silu_mul: Operator = _forward_op(
    "silu_mul", "Tensor gate, Tensor up", lambda gate, up: (F.silu(gate) * up).to(gate.dtype)
)
_gelu: Operator = _forward_op("gelu", "Tensor x, str approximate", lambda x, form: F.gelu(x, approximate=form.lower()))
_gelu_mul: Operator = _forward_op(
    "gelu_mul",
    "Tensor gate, Tensor up, str approximate",
    lambda gate, up, form: (F.gelu(gate, approximate=form.lower()) * up).to(gate.dtype),
)
_softcap: Operator = _forward_op(
    "softcap", "Tensor x, float cap", lambda x, cap: soft_capped(x.to(statistic_type(x)), cap).to(x.dtype)
)
_bias_silu: Operator = _forward_op(
    "bias_silu",
    "Tensor x, Tensor bias",
    _bias_silu_formula,
    define(
        "bias_silu_backward(Tensor dy, Tensor x, Tensor bias) -> (Tensor, Tensor)",
        pkc.bias_silu_backward,
        lambda dy, x, bias: (torch.empty_like(x), statistic(x, x.shape[-1:])),
        formula=gradient_of(_bias_silu_formula, 2),
    ),
)


def _keep_shape(position: int) -> Function:
    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.shape = inputs[position].shape

    return setup


column_sums = define(
    "bias_add_backward(Tensor dy) -> Tensor",
    pkc.bias_add_backward,
    lambda dy: statistic(dy, dy.shape[-1:]),
    _keep_shape(0),
    lambda ctx, dsums: (dsums.expand(ctx.shape),),
    formula=summed_over_rows,
)


def _bias_gradients(sums: Function, ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor | None]:
    if not ctx.needs_input_grad[1]:
        return dy, None
    return dy, sums(dy) if ctx.shape == dy.shape[-1:] else summed_to(dy, ctx.shape)


_bias_add: Operator = define(
    "bias_add(Tensor x, Tensor bias) -> Tensor",
    pkc.bias_add,
    like(0),
    _keep_shape(1),
    functools.partial(_bias_gradients, column_sums),
    formula=_biased,
    rows=elementwise("x", "bias"),
    eager_backward=functools.partial(_bias_gradients, pkc.bias_add_backward),
)


def sigmoid(input: Tensor) -> Tensor:
    """As torch.sigmoid."""
    return _sigmoid(as_floats(input, "input"))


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
