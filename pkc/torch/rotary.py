"""Makes a transformers attention layer rotate its queries and keys in one kernel each, with the bits of its own code.

That code is a function of the model's module, not a method. So the layer gets a copy of its forward in which that one
name means something else. Only inference on a CPU gets the kernel, since decoding is bound by such small steps.
"""

import functools
import inspect
import types
from typing import Any

import torch
from torch import Tensor

from pkc import _kernels
from pkc.torch.subclasses import has_subclass

_NAME = "apply_rotary_pos_emb"


def _rotated(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    if len(arguments) == 4 and not keywords:
        q, k, cos, sin = arguments
        new_q = _kernels._in_plain_inference(_kernels._rotate, (q, cos, sin))
        new_k = _kernels._in_plain_inference(_kernels._rotate, (k, cos, sin))
        if new_q is not None and new_k is not None:
            return new_q, new_k
    return stock(*arguments, **keywords)


def _with_globals(function: Any, names: dict[str, Any]) -> Any:
    """A copy of the function, inside copies of its decorators' wrappers."""
    inner, cells = getattr(function, "__wrapped__", None), function.__closure__
    if inner is not None:
        copy = _with_globals(inner, names)
        cells = cells and tuple(types.CellType(copy) if cell.cell_contents is inner else cell for cell in cells)
    scope = function.__globals__ if inner else names
    result = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


@torch.no_grad()
def is_fusable(kind: Any) -> bool:
    """Whether the class's forward calls such a function, and that gives the kernel's bits on a small input."""
    forward = inspect.getattr_static(kind, "forward")
    innermost = inspect.unwrap(forward)
    if not kind.__module__.startswith("transformers.") or not all(map(inspect.isfunction, (forward, innermost))):
        return False
    if _NAME not in innermost.__code__.co_names or _NAME not in innermost.__globals__:
        return False
    values = (torch.arange(4 * 96, device="cpu") * 7919 % 1009).view(4, 2, 2, 3, 8) / 1009
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        q, k, cos, sin = values.to(dtype)
        try:
            expected: tuple[Tensor, ...] = innermost.__globals__[_NAME](q, k, cos[0], sin[0])
        except (RuntimeError, TypeError, ValueError):
            return False  # it takes other arguments
        found = [_kernels._rotate(each, cos[0], sin[0]) for each in (q, k)]
        if len(expected) != 2 or not all(
            a.dtype == b.dtype and a.equal(b) for a, b in zip(expected, found, strict=True)
        ):
            return False
    return True


def methods(attention_class: Any) -> dict[str, Any]:
    """Pickles name this function."""
    original = attention_class.forward
    if not is_fusable(attention_class):
        return {}
    innermost = inspect.unwrap(original)
    module = innermost.__globals__
    used = {name: module[name] for name in (*innermost.__code__.co_names, "rotate_half") if name in module}
    fused = _with_globals(original, module | {_NAME: functools.partial(_rotated, module[_NAME])})

    @functools.wraps(original)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling() or not has_subclass(self):
            return attention_class.forward(self, *arguments, **keywords)
        # A library may replace the forward, or anything that it calls, at any time.
        is_current = attention_class.forward is original and used.items() <= module.items()
        return (fused if is_current else attention_class.forward)(self, *arguments, **keywords)

    return {"forward": forward}
