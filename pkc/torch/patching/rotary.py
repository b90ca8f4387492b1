"""Makes a transformers attention layer rotate its queries and keys in one kernel each, with the bits of its own code.

That code is a function of the model's module, not a method. So the layer gets a copy of its forward in which that one
name means something else. Only inference on a CPU gets the kernel, since decoding is bound by such small steps.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from pkc import _kernels
from pkc.torch.patching.rebinding import innermost_forward, rebound_forward
from pkc.torch.patching.subclasses import has_subclass, stored_as

_NAME = "apply_rotary_pos_emb"
_IN_INFERENCE = _kernels._FastPath(_kernels._rotate, one_type=True, views=True)


def _rotated(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    if len(arguments) == 4 and not keywords:
        q, k, cos, sin = arguments
        new_q = _IN_INFERENCE(q, cos, sin)
        new_k = _IN_INFERENCE(k, cos, sin)
        if new_q is not NotImplemented and new_k is not NotImplemented:
            return new_q, new_k
    return stock(*arguments, **keywords)


@torch.no_grad()
def is_fusable(kind: Any) -> bool:
    """Whether the class's forward calls such a function, and that gives the kernel's bits on a small input."""
    innermost = innermost_forward(kind)
    if innermost is None or _NAME not in innermost.__code__.co_names or _NAME not in innermost.__globals__:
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


@stored_as("rotary")
def methods(attention_class: Any) -> dict[str, Any]:
    if not is_fusable(attention_class):
        return {}
    rotated = functools.partial(_rotated, innermost_forward(attention_class).__globals__[_NAME])
    current_forward = rebound_forward(attention_class, {_NAME: rotated}, "rotate_half")

    @functools.wraps(attention_class.forward)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling() or not has_subclass(self):
            return attention_class.forward(self, *arguments, **keywords)
        return current_forward()(self, *arguments, **keywords)

    return {"forward": forward}
