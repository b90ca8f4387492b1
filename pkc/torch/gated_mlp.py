"""Makes a gated MLP, such as Llama's or Gemma's, use `silu_mul` or `gelu_mul`."""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor

from pkc.torch import stock
from pkc.torch.activations import form_of_gelu, is_silu
from pkc.torch.elementwise import gelu_mul, silu_mul
from pkc.torch.subclasses import has_subclass


def _returns_it(self: Any, x: Tensor) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _names_it(self: Any, x: Tensor) -> Any:
    y = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return y


def _behaviour(function: Any) -> tuple[Any, ...]:
    code = function.__code__
    takes_more = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or code.co_kwonlyargcount
    return code.co_code, code.co_names, code.co_argcount, bool(takes_more)


def is_gated(forward: Any) -> bool:
    """Whether it compiles to what one of the two functions above does. Anything else might compute something else."""
    return inspect.isfunction(forward) and _behaviour(forward) in (_behaviour(_returns_it), _behaviour(_names_it))


def fused_op(activation: Any) -> str | None:
    """The name of the op that multiplies by this activation."""
    return "silu_mul" if is_silu(activation) else "gelu_mul" if form_of_gelu(activation) else None


def obstacle(mlp: Any) -> str | None:
    """Why `act_fn` has to be called, as things stand now."""
    activation = mlp.act_fn
    if not fused_op(activation):
        return "act_fn is not SiLU or GELU"
    if vars(activation).get("inplace"):
        return "act_fn works in place"
    return stock.call_obstacle(activation, "act_fn")


def fused_forward(mlp: Any, x: Tensor) -> Any:
    activation = mlp.act_fn
    name = fused_op(activation) or "silu_mul"
    if stock.runs_stock(name, obstacle(mlp)):
        return _returns_it(mlp, x)
    gate, up = mlp.gate_proj(x), mlp.up_proj(x)
    why = stock.obstacle(gate, up)
    if why is None and not (isinstance(up, Tensor) and gate.dtype == up.dtype and gate.shape == up.shape):
        why = "its two projections differ in shape or type"
    if stock.runs_stock(name, why):
        return mlp.down_proj(activation(gate) * up)
    form = form_of_gelu(activation)
    hidden = silu_mul(gate, up) if form is None else gelu_mul(gate, up, form)
    del gate, up  # so that the peak of memory is no higher than the stock one
    return mlp.down_proj(hidden)


def methods(mlp_class: Any) -> dict[str, Any]:
    """Pickles name this function."""

    def call_in_python(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) + len(keywords) != 1 or not (has_subclass(self) and _is_gated_now(mlp_class)):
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
