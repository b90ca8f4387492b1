"""Gives an object new methods by changing its class.

A method that is stored on the object would refer back to it. That keeps a deleted model's weights alive, and makes a
replica or a shallow copy run on the original's weights.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

from pkc.torch import pickles

Methods = Callable[[Any], dict[str, Any]]  # for a stock class: what its subclass adds


_KEYS: dict[Methods, str] = {}


def stored_as(key: str) -> Callable[[Methods], Methods]:
    """Gives these methods the key by which pickles name them."""

    def record(methods: Methods) -> Methods:
        _KEYS[methods] = key
        pickles.MAKERS[key] = functools.partial(new_instance, methods)
        return methods

    return record


@functools.cache
def subclass(methods: Methods, stock: Any) -> type:
    """It has the stock class's names, since libraries look models up by them."""

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        """Pickle finds a class by its name, and would find the stock one."""
        _, _, *state = stock.__reduce_ex__(self, 2)
        return pickles.restore, (_KEYS[methods], stock), *state

    names = {"__module__": stock.__module__, "__qualname__": stock.__qualname__, "__doc__": stock.__doc__}
    namespace = names | {"__reduce_ex__": reduce, "_pkc_stock": stock} | methods(stock)
    return types.new_class(stock.__name__, (stock,), exec_body=lambda body: body.update(namespace))


def new_instance(methods: Methods, stock: Any) -> Any:
    return stock.__new__(subclass(methods, stock))


def stock_class(kind: type) -> Any:
    """The class that pkc's subclass was made from, or else the class itself."""
    return getattr(kind, "_pkc_stock", kind)


def has_subclass(instance: Any) -> bool:
    """A wrapper that another library made of one of pkc's methods may still call it after `unpatch`."""
    return hasattr(type(instance), "_pkc_stock")


def without_subclass(kind: type) -> type:
    """Also where another library, such as FSDP, has derived its own class from pkc's."""
    if "_pkc_stock" in vars(kind):
        return kind.__bases__[0]
    if not hasattr(kind, "_pkc_stock"):
        return kind
    return type(kind.__name__, tuple(map(without_subclass, kind.__bases__)), dict(vars(kind)))
