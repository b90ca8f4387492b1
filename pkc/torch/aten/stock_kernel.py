"""PyTorch's own kernel for one form of an operator, kept while another is in its place."""

import functools
from typing import Any

import torch
from torch import Tensor

from pkc.torch.aten.replacements import NARROW, converted, require

Key = torch._C.DispatchKey
dispatch_key = functools.cache(torch._C._dispatch_key_parse)
_NO_KEYS = torch._C.DispatchKeySet(Key.Undefined)  # a kernel for a device dispatches no further


def constant(number: Any, dtype: torch.dtype) -> Tensor:
    """A 0-d tensor on the host, which nothing may write. The cache would take -0 for 0."""
    return _cached_constant(number, dtype) if number else _constant(number, dtype)


def _constant(number: Any, dtype: torch.dtype) -> Tensor:
    widest = {float: torch.float64, complex: torch.complex128}.get(type(number))
    widest = widest or (torch.uint64 if number >= 2**63 else torch.int64)
    return converted(torch.tensor(number, dtype=widest, device="cpu"), dtype)


_cached_constant = functools.lru_cache(256, typed=True)(_constant)


class Stock:
    def __init__(self, name: str, key: str) -> None:
        self.name = name
        self.kernel = torch._C._dispatch_get_computed_kernel_for_dispatch_key(name, dispatch_key(key))
        self.on_tensors = functools.partial(self.kernel.call_boxed, _NO_KEYS)

    @functools.cached_property
    def schema(self) -> Any:
        base, _, overload = self.name.partition(".")
        return torch._C._get_schema(base, overload)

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
        a = a if isinstance(a, Tensor) else constant(a, dtype)
        # A factor or a divisor keeps float32's digits.
        is_wide = dtype in NARROW and self.name.startswith(("aten::mul", "aten::div"))
        b = b if isinstance(b, Tensor) else constant(b, torch.float32 if is_wide else dtype)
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
