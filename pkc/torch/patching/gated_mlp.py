"""Makes a gated MLP, such as Llama's, Phi-3's or an expert's, use `silu_mul` or `gelu_mul`."""

import dis
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

import pkc
from pkc._kernels import _FastPath
from pkc.torch.core import fallback
from pkc.torch.ops import activations
from pkc.torch.patching.activations import form_of_gelu, is_silu
from pkc.torch.patching.subclasses import has_subclass, stock_class, stored_as

_IN_INFERENCE = {name: _FastPath(getattr(pkc, name), one_type=True, views=True) for name in ("silu_mul", "gelu_mul")}

# ---- The stock methods that are known. One must compile to what one of these does, or it might compute something else.


def _returns_it(self: Any, x: Tensor) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _names_it(self: Any, x: Tensor) -> Any:
    y = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return y


def _projects_once(self: Any, x: Tensor) -> Any:
    up = self.gate_up_proj(x)
    gate, up = up.chunk(2, dim=-1)
    up = up * self.activation_fn(gate)
    return self.down_proj(up)


def _gates_experts(self: Any, both: Tensor) -> Any:
    gate, up = both.chunk(2, dim=-1)
    return self.act_fn(gate) * up


# ---- What takes their place. `gated` multiplies its second argument by the activation of its first.


def _fused_apart(mlp: Any, gated: Any, x: Tensor) -> Any:
    return mlp.down_proj(gated(mlp.gate_proj(x), mlp.up_proj(x)))


def _fused_halves(mlp: Any, gated: Any, x: Tensor) -> Any:
    return mlp.down_proj(gated(*mlp.gate_up_proj(x).chunk(2, dim=-1)))


def _fused_experts(experts: Any, gated: Any, both: Tensor) -> Any:
    return gated(*both.chunk(2, dim=-1))


class Form(NamedTuple):
    method: str
    activation: str  # the attribute's name
    fused: Callable[..., Any]
    stock: tuple[Callable[..., Any], ...]


APART = Form("forward", "act_fn", _fused_apart, (_returns_it, _names_it))
_FORMS = (
    APART,
    Form("forward", "activation_fn", _fused_halves, (_projects_once,)),
    Form("_apply_gate", "act_fn", _fused_experts, (_gates_experts,)),
)


@functools.cache
def _behaviour(code: Any) -> tuple[Any, ...]:
    """Without the names of variables, and with constants by value, since a docstring moves them."""
    steps = [
        (step.opname, repr(code.co_consts[step.arg or 0]) if step.opcode in dis.hasconst else step.arg)
        for step in dis.get_instructions(code)
        if step.opname != "NOP"
    ]
    takes_more = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or code.co_kwonlyargcount
    return steps, code.co_names, code.co_argcount, bool(takes_more)


def _has_form(kind: Any, form: Form) -> bool:
    method = inspect.getattr_static(kind, form.method, None)
    return inspect.isfunction(method) and _behaviour(method.__code__) in [_behaviour(f.__code__) for f in form.stock]


def form_of(mlp: Any) -> Form | None:
    return next((form for form in _FORMS if _has_form(stock_class(type(mlp)), form)), None)


def fused_op(activation: Any) -> str | None:
    """The name of the op that multiplies by this activation."""
    return "silu_mul" if is_silu(activation) else "gelu_mul" if form_of_gelu(activation) else None


def _obstacle(activation: Any, attribute: str, name: str | None) -> str | None:
    if name is None:
        return f"{attribute} is not SiLU or GELU"
    if vars(activation).get("inplace"):
        return f"{attribute} works in place"
    return fallback.call_obstacle(activation, attribute)


def obstacle(mlp: Any, form: Form) -> str | None:
    """Why the activation has to be called, as things stand now."""
    activation = getattr(mlp, form.activation, None)
    return _obstacle(activation, form.activation, fused_op(activation))


def _hidden(name: str, activation: Any, gate: Tensor, up: Tensor) -> Any:
    options = {} if name == "silu_mul" else {"approximate": form_of_gelu(activation)}
    if not is_dynamo_compiling():
        hidden = _IN_INFERENCE[name](gate, up, **options)
        if hidden is not NotImplemented:
            return hidden
    why = fallback.obstacle(gate, up)
    if why is None and not (isinstance(up, Tensor) and gate.dtype == up.dtype and gate.shape == up.shape):
        why = "its two projections differ in shape or type"
    if fallback.runs_stock(name, why):
        return activation(gate) * up
    return getattr(activations, name)(gate, up, **options)


def fused_forward(mlp: Any, x: Tensor, form: Form) -> Any:
    activation = getattr(mlp, form.activation)
    name = fused_op(activation)
    why = _obstacle(activation, form.activation, name)
    if name is None or why is not None:
        fallback.runs_stock(name or "gated MLP", why)
        return form.stock[0](mlp, x)
    return form.fused(mlp, functools.partial(_hidden, name, activation), x)


@stored_as("gated_mlp")
def methods(mlp_class: Any) -> dict[str, Any]:
    number = next((number for number, form in enumerate(_FORMS) if _has_form(mlp_class, form)), 0)
    form = _FORMS[number]
    known = getattr(mlp_class, form.method) if _has_form(mlp_class, form) else None

    def call_in_python(self: Any, *arguments: Any, **keywords: Any) -> Any:
        current = getattr(mlp_class, form.method)
        is_known = current is known or _has_form_now(mlp_class, number)
        if len(arguments) + len(keywords) != 1 or not (is_known and has_subclass(self)):
            return current(self, *arguments, **keywords)
        (x,) = arguments or keywords.values()
        return fused_forward(self, x, form)

    def extra_repr(self: Any) -> str:
        ours = "" if obstacle(self, form) else f"pkc.torch.{fused_op(getattr(self, form.activation))}"
        return "\n".join(filter(None, [mlp_class.extra_repr(self), ours]))

    # TorchScript reads the source of what is wrapped, and so compiles the stock method.
    return {form.method: functools.wraps(getattr(mlp_class, form.method))(call_in_python), "extra_repr": extra_repr}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_form_now(mlp_class: Any, number: int) -> bool:
    """A library may replace the class's method at any time."""
    return _has_form(mlp_class, _FORMS[number])
