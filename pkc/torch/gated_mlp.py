"""Makes a gated MLP, such as Llama's or Gemma's, use `silu_mul` or `gelu_mul`."""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

import pkc
from pkc._kernels import _in_plain_inference
from pkc.torch import elementwise, stock
from pkc.torch.activations import form_of_gelu, is_silu
from pkc.torch.subclasses import has_subclass


def _returns_it(self: Any, x: Tensor) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _names_it(self: Any, x: Tensor) -> Any:
    y = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return y


def _behaviour(code: Any) -> tuple[Any, ...]:
    takes_more = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or code.co_kwonlyargcount
    return code.co_code, code.co_names, code.co_argcount, bool(takes_more)


_GATED = (_behaviour(_returns_it.__code__), _behaviour(_names_it.__code__))


def is_gated(forward: Any) -> bool:
    """Whether it compiles to what one of the two functions above does. Anything else might compute something else."""
    return inspect.isfunction(forward) and _behaviour(forward.__code__) in _GATED


def fused_op(activation: Any) -> str | None:
    """The name of the op that multiplies by this activation."""
    return "silu_mul" if is_silu(activation) else "gelu_mul" if form_of_gelu(activation) else None


def _obstacle(activation: Any, name: str | None) -> str | None:
    if name is None:
        return "act_fn is not SiLU or GELU"
    if vars(activation).get("inplace"):
        return "act_fn works in place"
    return stock.call_obstacle(activation, "act_fn")


def obstacle(mlp: Any) -> str | None:
    """Why `act_fn` has to be called, as things stand now."""
    return _obstacle(mlp.act_fn, fused_op(mlp.act_fn))


def _hidden(name: str, activation: Any, gate: Tensor, up: Tensor) -> Any:
    options = {} if name == "silu_mul" else {"approximate": form_of_gelu(activation)}
    if not is_dynamo_compiling():
        hidden = _in_plain_inference(getattr(pkc, name), (gate, up), **options)
        if hidden is not None:
            return hidden
    why = stock.obstacle(gate, up)
    if why is None and not (isinstance(up, Tensor) and gate.dtype == up.dtype and gate.shape == up.shape):
        why = "its two projections differ in shape or type"
    if stock.runs_stock(name, why):
        return activation(gate) * up
    return getattr(elementwise, name)(gate, up, **options)


def fused_forward(mlp: Any, x: Tensor) -> Any:
    activation = mlp.act_fn
    name = fused_op(activation)
    why = _obstacle(activation, name)
    if name is None or why is not None:
        stock.runs_stock(name or "silu_mul", why)
        return _returns_it(mlp, x)
    return mlp.down_proj(_hidden(name, activation, mlp.gate_proj(x), mlp.up_proj(x)))


def methods(mlp_class: Any) -> dict[str, Any]:
    """Pickles name this function."""
    known = mlp_class.forward if is_gated(mlp_class.forward) else None

    def call_in_python(self: Any, *arguments: Any, **keywords: Any) -> Any:
        is_known = mlp_class.forward is known or _is_gated_now(mlp_class)
        if len(arguments) + len(keywords) != 1 or not (is_known and has_subclass(self)):
            return mlp_class.forward(self, *arguments, **keywords)
        return fused_forward(self, *arguments, *keywords.values())

    def extra_repr(self: Any) -> str:
        ours = "" if obstacle(self) else f"pkc.torch.{fused_op(self.act_fn)}"
        return "\n".join(filter(None, [mlp_class.extra_repr(self), ours]))

    # TorchScript reads the source of what is wrapped, and so compiles the stock forward.
    return {"forward": functools.wraps(mlp_class.forward)(call_in_python), "extra_repr": extra_repr}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_gated_now(mlp_class: Any) -> bool:
    """A library may replace the class's forward at any time."""
    return is_gated(mlp_class.forward)
