"""PyTorch's own kernel for one form of an operator, kept while another is in its place."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from pkc._kernels import _as_constant, _OwnKernel
from pkc.records.record import Function
from pkc.torch.block.replacements import NARROW, converted, require
from pkc.torch.core import private_api

_NO_KEYS = torch.DispatchKeySet(torch.DispatchKey.Undefined)  # a kernel for a device dispatches no further


@functools.cache
def dispatch_key(name: str) -> Any:
    return private_api.parse_key(name)


def constant(number: Any, dtype: torch.dtype) -> Tensor:
    """A 0-d tensor on the host, which nothing may write. The cache would take -0 for 0, in a complex number too."""
    is_cached = type(number) is not complex and (number or math.copysign(1, number) > 0)
    tensor: Tensor = _as_constant(_cached_constant if is_cached else _constant, number, dtype)
    return tensor


def _constant(number: Any, dtype: torch.dtype) -> Tensor:
    widest = {float: torch.float64, complex: torch.complex128}.get(type(number))
    widest = widest or (torch.uint64 if number >= 2**63 else torch.int64)
    return converted(torch.tensor(number, dtype=widest, device="cpu"), dtype)


_cached_constant = functools.lru_cache(256, typed=True)(_constant)


def _as_tensor(value: Any, dtype: torch.dtype) -> Tensor:
    """A truth value stays one, since some operators refuse it."""
    return value if isinstance(value, Tensor) else constant(value, torch.bool if type(value) is bool else dtype)


def is_python_kernel(name: str, key: str) -> bool:
    """Whether another library has one in place, which it may take out at any time."""
    return f"{name.replace('::', '/')}/{key}" in private_api.python_kernels


class OriginalKernel:
    def __init__(self, name: str, with_keys: Function, keys: Any = _NO_KEYS) -> None:
        self.name = name
        self.with_keys = with_keys
        self.on_tensors: Function = functools.partial(with_keys, keys)

    @classmethod
    def at(cls, name: str, key: str) -> "OriginalKernel":
        """It must be called while no kernel of the block is at that key."""
        if is_python_kernel(name, key):
            return cls.redispatching(name, torch.DispatchKeySet(dispatch_key(key)))
        original = cls(name, torch.library.get_kernel(name, dispatch_key(key)).call_boxed)
        if key == "CPU":
            original.on_tensors = _OwnKernel(name, original.with_keys, _NO_KEYS)
        return original

    @classmethod
    def generic(cls, name: str) -> "OriginalKernel":
        """The kernel that is made of other operators, which a device with none of its own gets."""
        return cls.at(name, "VE")

    @classmethod
    def redispatching(cls, name: str, keys: Any) -> "OriginalKernel":
        base, _, overload = name.partition(".")
        return cls(name, private_api.find_operator(base, overload).redispatch_boxed, keys)

    @functools.cached_property
    def schema(self) -> Any:
        base, _, overload = self.name.partition(".")
        return private_api.schema_of(base, overload)

    @functools.cached_property
    def integers(self) -> dict[str, bool]:
        """For each parameter in order, whether it takes only integers."""
        return {each.name: "int" in str(each.type) for each in self.schema.arguments}

    @functools.cached_property
    def draws(self) -> bool:
        return any(each.name == "generator" for each in self.schema.arguments)

    def undrawn(self, *arguments: Any, **keywords: Any) -> Any:
        """For a rehearsal, which must leave the program's generators as they are."""
        if self.draws:
            tensor = next(each for each in (*arguments, *keywords.values()) if isinstance(each, Tensor))
            keywords["generator"] = torch.Generator(tensor.device)
        return self(*arguments, **keywords)

    @functools.cached_property
    def outs(self) -> list[str]:
        return [each.name for each in self.schema.arguments if each.is_out]

    @functools.cached_property
    def is_in_place(self) -> bool:
        return self.name.partition(".")[0].endswith("_")

    @functools.cached_property
    def _is_binary(self) -> bool:
        return [str(each.type) for each in self.schema.arguments[:2]] == ["Tensor", "Tensor"]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """A kernel in Python gets the 2 of `x * 2` as a number, where PyTorch's takes only a tensor."""
        if not self._is_binary or all(isinstance(each, Tensor) for each in arguments[:2]):
            return self.on_tensors(*arguments, **keywords)
        a, b, *others = arguments
        dtype = torch.result_type(a, b)
        # A factor or a divisor keeps float32's digits.
        is_wide = dtype in NARROW and self.name.startswith(("aten::mul", "aten::div"))
        a = _as_tensor(a, dtype)
        b = _as_tensor(b, torch.float32 if is_wide else dtype)
        result = self.on_tensors(a, b, *others, **keywords)
        return result.to(dtype) if is_wide and not (self.outs or self.is_in_place) else result

    def destinations(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """What this form writes its results to. They are taken out of the keywords."""
        return [arguments[0]] if self.is_in_place else [keywords.pop(name) for name in self.outs]

    def deliver(self, result: Any, destinations: list[Any]) -> Any:
        """Returns a result as this form does."""
        if not destinations or result is None or result is NotImplemented:
            return result
        for value, out in zip(result if isinstance(result, tuple) else [result], destinations, strict=True):
            if value is out:
                continue
            require(torch.can_cast(value.dtype, out.dtype), f"{self.name}: {value.dtype} can't be cast to {out.dtype}")
            if out.shape != value.shape:
                require(not self.is_in_place, f"{self.name}: the result has shape {value.shape}, not {out.shape}")
                out.resize_(value.shape)
            out.copy_(converted(value, out.dtype) if value.dtype == torch.float64 else value)
        return tuple(destinations) if len(destinations) > 1 else destinations[0]
