"""Makes the kernel that PyTorch's dispatcher calls, for each class of operator."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pkc.torch.aten import allowed
from pkc.torch.aten.replacements import FLOATS, GUARDED, LAYERS, REPLACED, Unsupported, holds_floats, inexact_types
from pkc.torch.aten.shortcuts import UNUSUAL_KEYS, with_shortcut
from pkc.torch.aten.stock_kernel import Stock
from pkc.torch.aten.table import Kind, classify, family, stem
from pkc.torch.derivatives import is_transformed
from pkc.torch.registry import Function
from pkc.torch.stock import is_distributed, obstacle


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


def _refusing(stock: Stock) -> Function:
    def kernel(*arguments: Any, **keywords: Any) -> Any:
        if inexact_types(*arguments, *keywords.values()):
            raise _refusal(stock.name)
        result = stock(*arguments, **keywords)
        if inexact_types(result):
            raise _refusal(stock.name)
        return result

    return kernel


def _guarding(stock: Stock) -> Function:
    guard = GUARDED[stem(stock.name)]

    def kernel(*arguments: Any, **keywords: Any) -> Any:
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
        return holds_floats(*arguments, *keywords.values()) or replacement.takes_integers

    def writing(*arguments: Any, **keywords: Any) -> Any:
        destinations = stock.destinations(arguments, keywords)
        if "out" in _parameters(function):
            keywords["out"] = destinations[0]
        if "in_place" in _parameters(function):
            keywords["in_place"] = stock.is_in_place
        if "dtype" in _parameters(function) and keywords.get("dtype") is None:
            keywords["dtype"] = destinations[0].dtype
        return stock.deliver(function(*arguments, **keywords), destinations)

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        try:
            if getattr(arguments[0], "dtype", None) not in FLOATS and not takes(arguments, keywords):
                return _refusing(stock)(*arguments, **keywords)
            result = (writing if stock.outs or stock.is_in_place else function)(*arguments, **keywords)
            return stock(*arguments, **keywords) if result is NotImplemented else result
        except Unsupported as error:
            raise _refusal(stock.name, str(error)) from None
        except (TypeError, ValueError) as error:
            if inexact_types(*arguments, *keywords.values()) - FLOATS:
                raise _refusal(stock.name, "for these types") from None
            raise RuntimeError(f"{stock.name}: {error}") from error

    return kernel


def _suits_the_kernels(keys: Any, arguments: tuple[Any, ...]) -> bool:
    if not keys.raw_repr() & UNUSUAL_KEYS and forward_ad._current_level < 0:
        return arguments[0].dtype in FLOATS
    # A transform or a DTensor has rules for PyTorch's parts, and has already taken its turn at this call.
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    return not is_transformed() and not any(map(is_distributed, tensors)) and obstacle(*tensors) is None


def _layer(stock: Stock) -> Function:
    function, otherwise = LAYERS[stem(stock.name)]
    if stock.is_in_place:
        function = functools.partial(function, inplace=True)

    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        if function is not otherwise and _suits_the_kernels(keys, arguments):
            try:
                result = function(*arguments, **keywords)
            except (TypeError, ValueError) as error:
                raise RuntimeError(f"{stock.name}: {error}") from error
            if result is not NotImplemented:
                return result
        if otherwise is not None:
            return otherwise(*arguments, **keywords)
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


def _unless_allowed(name: str, stock: Function, kernel: Function) -> Function:
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if allowed.families and allowed.covers(name):
            return allowed.run(stock, *arguments, **keywords)
        return kernel(*arguments, **keywords)

    return checked


_MAKERS = {Kind.REFUSED: _refusing, Kind.GUARDED: _guarding, Kind.REPLACED: _replacing}


# An operator's name, a dispatch key, the kernel, and whether that takes the call's keys first.
Registration = tuple[str, str, Function, bool]


def kernels_for(device: str) -> Iterator[Registration]:
    for name, key, kind in classify(device):
        if kind in _MAKERS:
            stock = Stock(name, key)
            kernel = _unless_allowed(name, stock, _MAKERS[kind](stock))
            yield name, key, kernel if kind is Kind.REFUSED else with_shortcut(stock, kernel), False
        elif kind is Kind.REDIRECTED:
            # A device that has no kernels of its own gets the generic one.
            yield name, key, Stock(name, "HPU"), False
        elif kind is Kind.LAYER:
            stock = Stock(name, key)
            kernel = _unless_allowed(name, stock.kernel.call_boxed, _layer(stock))
            yield name, f"Autograd{key}", with_shortcut(stock, kernel), True
            yield name, key, with_shortcut(stock, _below_autograd(kernel)), True


def kernels_to_allow(families: frozenset[str], device: str) -> Iterator[Registration]:
    """An operator that is made of others needs a kernel only to allow those."""
    for name, key, kind in classify(device) if families else ():
        if kind in (Kind.COMPOSED, Kind.REDIRECTED) and family(name) in families:
            is_split = torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
            for each in (key, f"Autograd{key}") if is_split else (key,):
                stock = Stock(name, key)
                yield name, each, _unless_allowed(name, stock, stock), False
