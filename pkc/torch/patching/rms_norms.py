"""Makes the RMS norms that transformers' models each define for themselves use `rms_norm`.

There are over a hundred such classes, in several wordings. So one is known by what it computes on a small input.
"""

import copy
import functools
import inspect
import itertools
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

import pkc
from pkc._kernels import _FastPath
from pkc.torch.core import fallback, private_api
from pkc.torch.ops.norms import _rms_norm
from pkc.torch.patching.subclasses import has_subclass, stock_class, stored_as

_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_IN_INFERENCE = _FastPath(pkc.rms_norm, one_type=True, views=True)


class Formula(NamedTuple):
    """A module holds it as a plain tuple, so that its pickle does not name this class."""

    eps: str  # the attribute's name
    adds_one: bool  # to the weight, as Gemma does
    result_types: dict[tuple[torch.dtype, torch.dtype], torch.dtype]  # by the input's and the weight's


def is_candidate(module: nn.Module) -> bool:
    kind = stock_class(type(module))
    if not kind.__module__.startswith("transformers.") or not kind.__name__.endswith(("RMSNorm", "LayerNorm")):
        return False
    takes_one = len(inspect.signature(kind.forward).parameters) == 2
    has_only_weight = list(private_api.own_parameters(module)) == ["weight"] and not [
        *module.children(),
        *module.buffers(),
    ]
    return (
        takes_one and has_only_weight and getattr(module.weight, "ndim", 0) == 1 and not isinstance(module, nn.RMSNorm)
    )


def formula_of(module: Any) -> Formula | None:
    """None if it computes anything else."""
    eps = next((name for name in ("variance_epsilon", "eps") if isinstance(vars(module).get(name), float)), None)
    if eps is None:
        return None
    width = len(module.weight)
    values = (torch.arange(13 * width, device="cpu") * 7919 % 1009).float().view(13, width) / 1009
    weight, x = values[0] + 0.5, values[1:].view(2, 2, 3, width) - 0.25

    def result_of(x: Tensor, weight: Tensor) -> Any:
        stand_in = copy.copy(module)
        private_api.set_own_parameters(stand_in, {"weight": weight})
        vars(stand_in)[eps] = 0.125
        with torch.autocast("cpu", enabled=False):
            return stock_class(type(module)).forward(stand_in, x)

    try:
        y = result_of(x, weight)
        types = {(a, b): result_of(x[:1, :1].to(a), weight.to(b)).dtype for a, b in itertools.product(_TYPES, _TYPES)}
    except (RuntimeError, ValueError, AttributeError):
        return None  # it takes another shape, or gives something other than a tensor
    if any(types[dtype, dtype] != dtype for dtype in _TYPES[:3]):
        return None
    for adds_one in (False, True):
        if y.shape == x.shape and torch.allclose(y, F.rms_norm(x, [width], weight + adds_one, 0.125), atol=1e-5):
            return Formula(eps, adds_one, types)
    return None


def _fused_forward(module: Any, x: Tensor, weight: Tensor) -> Tensor:
    eps, adds_one, result_types = module._pkc_formula
    dtype = result_types[x.dtype, weight.dtype]
    if adds_one:
        weight = weight.to(torch.promote_types(weight.dtype, torch.float32)) + 1.0
    return _rms_norm(x.to(torch.promote_types(x.dtype, dtype)), weight, getattr(module, eps)).to(dtype)


def _obstacle(x: Tensor, weight: Tensor) -> str | None:
    why = fallback.obstacle(x, weight)
    if why is None and (weight.dtype not in _TYPES or weight.shape != x.shape[-1:]):
        return "its weight is not one float for each column"
    return why


@stored_as("rms_norm")
def methods(norm_class: Any) -> dict[str, Any]:
    original = norm_class.forward

    # TorchScript reads the source of what is wrapped, and so compiles the stock forward.
    @functools.wraps(original)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) + len(keywords) == 1 and has_subclass(self):
            (x,) = arguments or keywords.values()
            eps, adds_one, _ = self._pkc_formula
            weight, is_original = private_api.own_parameters(self).get("weight"), norm_class.forward is original
            if is_original and weight is not None and not adds_one and not is_dynamo_compiling():
                y = _IN_INFERENCE(x, weight, eps=getattr(self, eps))
                if y is not NotImplemented:
                    return y
            weight = self.weight  # which a wrapper such as FSDP may have moved out of the parameters
            if not fallback.runs_stock(
                "rms_norm", _obstacle(x, weight) if is_original else "its class has another forward"
            ):
                return _fused_forward(self, x, weight)
        return norm_class.forward(self, *arguments, **keywords)

    def extra_repr(self: Any) -> str:
        return ", ".join(filter(None, [norm_class.extra_repr(self), "pkc.torch.rms_norm"]))

    return {"forward": forward, "extra_repr": extra_repr, "__jit_ignored_attributes__": ["_pkc_formula"]}
