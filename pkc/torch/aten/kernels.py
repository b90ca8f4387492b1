"""Makes the kernel that PyTorch's dispatcher calls, for each class of operator."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from pkc.torch.aten import allowed
from pkc.torch.aten.replacements import FLOATS, GUARDED, LAYERS, REPLACED, Unsupported
from pkc.torch.aten.shortcuts import UNUSUAL_KEYS, with_shortcut
from pkc.torch.aten.stock_kernel import Stock
from pkc.torch.aten.table import Kind, classify, family, stem
from pkc.torch.registry import Function
from pkc.torch.stock import obstacle


class NotReproducibleError(RuntimeError):
    """An operator whose bits pkc cannot vouch for ran inside `reproducible`. `operator` is its name in `allow`."""

    __module__ = "pkc.torch"
    operator = ""


def _refusal(name: str, what: str = "of its own") -> NotReproducibleError:
    error = NotReproducibleError(
        f"{name} is not reproducible: its bits may change with the batch, the thread count or the machine, "
        f"and pkc has none {what}. Compute it from other operators, or accept that with "
        f"pkc.torch.reproducible(allow=[{family(name)!r}])."
    )
    error.operator = family(name)
    return error


def _types_in(values: Any) -> Iterator[torch.dtype]:
    for value in values:
        if isinstance(value, Tensor):
            yield value.dtype
        elif isinstance(value, torch.dtype):
            yield value
        elif isinstance(value, list | tuple):
            yield from _types_in(value)


def _inexact_types(*values: Any) -> set[torch.dtype]:
    return {dtype for dtype in _types_in(values) if dtype.is_floating_point or dtype.is_complex}


def _refusing(stock: Stock) -> Function:
    def kernel(*arguments: Any, **keywords: Any) -> Any:
        if allowed.families and allowed.covers(stock.name):
            return allowed.run(stock, *arguments, **keywords)
        if _inexact_types(*arguments, *keywords.values()):
            raise _refusal(stock.name)
        result = stock(*arguments, **keywords)
        if _inexact_types(result):
            raise _refusal(stock.name)
        return result

    return kernel


def _guarding(stock: Stock) -> Function:
    guard = GUARDED[stem(stock.name)]

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        if allowed.families and allowed.covers(stock.name):
            return allowed.run(stock, *arguments, **keywords)
        try:
            return guard(stock, *arguments, **keywords)
        except Unsupported as error:
            raise _refusal(stock.name, str(error)) from None

    return kernel


@functools.cache
def _parameters(function: Function) -> Any:
    return inspect.signature(function).parameters


def _replacing(stock: Stock) -> Function:
    replacement = REPLACED[stem(stock.name)]
    function = replacement.function

    def takes(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        types = _inexact_types(*arguments, *keywords.values())
        if types - FLOATS:
            raise Unsupported(f"for {min(map(str, types - FLOATS))}")
        return bool(types) or replacement.takes_integers

    def writing(*arguments: Any, **keywords: Any) -> Any:
        destinations = stock.destinations(arguments, keywords)
        if "out" in _parameters(function):
            keywords["out"] = destinations[0]
        if "dtype" in _parameters(function) and keywords.get("dtype") is None:
            keywords["dtype"] = destinations[0].dtype
        return stock.deliver(function(*arguments, **keywords), destinations)

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        if allowed.families and allowed.covers(stock.name):
            return allowed.run(stock, *arguments, **keywords)
        try:
            if getattr(arguments[0], "dtype", None) not in FLOATS and not takes(arguments, keywords):
                return _refusing(stock)(*arguments, **keywords)
            result = (writing if stock.outs or stock.is_in_place else function)(*arguments, **keywords)
            return stock(*arguments, **keywords) if result is NotImplemented else result
        except Unsupported as error:
            raise _refusal(stock.name, str(error)) from None
        except (TypeError, ValueError) as error:
            if _inexact_types(*arguments, *keywords.values()) - FLOATS:
                raise _refusal(stock.name, "for these types") from None
            raise RuntimeError(f"{stock.name}: {error}") from error

    return kernel


def _layer(stock: Stock) -> Function:
    function = LAYERS[stem(stock.name)]
    if stock.is_in_place:
        function = functools.partial(function, inplace=True)

    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        if allowed.families and allowed.covers(stock.name):
            return allowed.run(stock.kernel.call_boxed, keys, *arguments, **keywords)
        is_usual = not keys.raw_repr() & UNUSUAL_KEYS and forward_ad._current_level < 0 and arguments[0].dtype in FLOATS
        if is_usual or not obstacle(*[each for each in arguments if isinstance(each, Tensor)]):
            try:
                result = function(*arguments, **keywords)
            except (TypeError, ValueError) as error:
                raise RuntimeError(f"{stock.name}: {error}") from error
            if result is not NotImplemented:
                return result
        # Attention would otherwise be split into a fused kernel, which is refused.
        with sdpa_kernel(SDPBackend.MATH):
            return stock.kernel.call_boxed(keys, *arguments, **keywords)

    return kernel


def _below_autograd(kernel: Function) -> Function:
    """A layer is reached here under inference_mode, or from a kernel that autograd has already recorded."""

    def unrecorded(*arguments: Any, **keywords: Any) -> Any:
        if not torch.is_grad_enabled():
            return kernel(*arguments, **keywords)
        with torch.no_grad():
            return kernel(*arguments, **keywords)

    return unrecorded


_MAKERS = {Kind.REFUSED: _refusing, Kind.GUARDED: _guarding, Kind.REPLACED: _replacing}


def kernels_for(device: str) -> Iterator[tuple[str, str, Function, bool]]:
    """What to register: an operator's name, a dispatch key, the kernel, and whether that takes the keys first."""
    for name, key, kind in classify(device):
        if kind in _MAKERS:
            stock = Stock(name, key)
            kernel = _MAKERS[kind](stock)
            yield name, key, kernel if kind is Kind.REFUSED else with_shortcut(stock, kernel), False
        elif kind is Kind.REDIRECTED:
            # A device that has no kernels of its own gets the generic one.
            yield name, key, Stock(name, "HPU"), False
        elif kind is Kind.LAYER:
            stock = Stock(name, key)
            yield name, f"Autograd{key}", with_shortcut(stock, _layer(stock)), True
            yield name, key, with_shortcut(stock, _below_autograd(_layer(stock))), True
