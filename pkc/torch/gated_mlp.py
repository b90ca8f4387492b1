"""Makes a gated MLP, such as Llama's, use `silu_mul`."""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from pkc.torch import stock
from pkc.torch.elementwise import silu_mul
from pkc.torch.modules import SiLU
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


def is_silu(module: Any) -> bool:
    kind = type(module)
    return kind in (nn.SiLU, SiLU) or (kind.__name__, kind.__module__) == ("SiLUActivation", "transformers.activations")


def obstacle(mlp: Any) -> str | None:
    """Why `act_fn` has to be called, as things stand now."""
    if not is_silu(mlp.act_fn):
        return "act_fn is not SiLU"
    if getattr(mlp.act_fn, "inplace", False):
        return "act_fn works in place"
    return stock.call_obstacle(mlp.act_fn, "act_fn")


def fused_forward(mlp: Any, x: Tensor) -> Any:
    if stock.runs_stock("silu_mul", obstacle(mlp)):
        return _returns_it(mlp, x)
    gate, up = mlp.gate_proj(x), mlp.up_proj(x)
    why = stock.obstacle(gate, up)
    if why is None and not (isinstance(up, Tensor) and gate.dtype == up.dtype and gate.shape == up.shape):
        why = "its two projections differ in shape or type"
    if stock.runs_stock("silu_mul", why):
        return mlp.down_proj(mlp.act_fn(gate) * up)
    return mlp.down_proj(silu_mul(gate, up))


def methods(mlp_class: Any) -> dict[str, Any]:
    """Pickles name this function."""

    def call_in_python(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) + len(keywords) != 1 or not (has_subclass(self) and _is_gated_now(mlp_class)):
            return mlp_class.forward(self, *arguments, **keywords)
        return fused_forward(self, *arguments, *keywords.values())

    def extra_repr(self: Any) -> str:
        return "\n".join(filter(None, [mlp_class.extra_repr(self), "" if obstacle(self) else "pkc.torch.silu_mul"]))

    # TorchScript reads the source of what is wrapped, and so compiles the stock forward.
    return {"forward": functools.wraps(mlp_class.forward)(call_in_python), "extra_repr": extra_repr}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_gated_now(mlp_class: Any) -> bool:
    """A library may replace the class's forward at any time."""
    return is_gated(mlp_class.forward)
