"""Makes the kernel that PyTorch's dispatcher calls, for each class of operator."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pkc._kernels import _are_plain, _BlockKernel
from pkc.records.record import Function
from pkc.torch.block import allowed, table
from pkc.torch.block.fast_paths import with_fast_path
from pkc.torch.block.names import family, stem
from pkc.torch.block.original_kernel import OriginalKernel, is_python_kernel
from pkc.torch.block.rehearsal import with_rehearsal
from pkc.torch.block.replacements import (
    COMPLEX,
    FLOATS,
    FOR_COMPLEX,
    GUARDED,
    LAYERS,
    PRECEDED,
    REHEARSED,
    REPLACED,
    BadArgument,
    Unsupported,
    holds_floats,
    inexact_types,
)
from pkc.torch.block.table import Kind
from pkc.torch.core import private_api
from pkc.torch.core.fallback import is_distributed, obstacle
from pkc.torch.core.modes import is_transformed


class Registration(NamedTuple):
    name: str
    key: str
    kernel: Function
    takes_keys: bool = False  # the call's, before its arguments


def _refusing(original: OriginalKernel) -> Function:
    def kernel(*arguments: Any, **keywords: Any) -> Any:
        if original.draws or inexact_types(*arguments, *keywords.values()):  # a draw of integers may use floats
            allowed.require(original.name)
        if allowed.covers(original.name):
            return allowed.lifting(original, *arguments, **keywords)
        result = original(*arguments, **keywords)
        if inexact_types(result):
            allowed.require(original.name)
        return result

    return kernel


def _refusing_device(original: OriginalKernel, device: str) -> Function:
    advice = "Move the model to the CPU or to CUDA (transformers' Trainer takes use_cpu=True)"

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        allowed.require(original.name, f"for the device {device}", advice)
        return allowed.lifting(original, *arguments, **keywords)

    return kernel


def _guarding(original: OriginalKernel) -> Function:
    guard = GUARDED[stem(original.name)]
    function: Function = functools.partial(guard, original)
    if guard in REHEARSED:
        function = with_rehearsal(original, function, inexact_types)  # integers go straight to the original kernel

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Unsupported as error:
            allowed.require(original.name, str(error))
        return allowed.lifting(original, *arguments, **keywords)

    return kernel


@functools.cache
def _parameters(function: Function) -> Any:
    return inspect.signature(function).parameters


def _in_form_of(original: OriginalKernel, function: Function) -> Function:
    """The function as the original's in-place or `out=` form, if it is one."""

    def writing(*arguments: Any, **keywords: Any) -> Any:
        destinations = original.destinations(arguments, keywords)
        parameters = _parameters(function)
        if "out" in parameters:
            keywords["out"] = destinations[0]
        if "in_place" in parameters:
            keywords["in_place"] = original.is_in_place
        if "dtype" in parameters and keywords.get("dtype") is None:
            keywords["dtype"] = destinations[0].dtype
        return original.deliver(function(*arguments, **keywords), destinations)

    return writing if original.outs or original.is_in_place else function


def _replacing(original: OriginalKernel) -> Function:
    replacement = REPLACED[stem(original.name)]
    refusing = _refusing(original)

    def prepared(function: Function) -> Function:
        is_rehearsed = replacement.is_rehearsed and original.name not in table.PRODUCTS_INTO_FLOAT32
        own = _in_form_of(original, function)
        return with_rehearsal(original, own) if is_rehearsed else own

    of_floats = prepared(replacement.function)
    other = FOR_COMPLEX.get(stem(original.name))
    of_complex = prepared(other) if other else of_floats if replacement.takes_complex else None

    def function_for(*values: Any) -> Function | None:
        if of_complex and inexact_types(*values) & COMPLEX:
            return of_complex
        return of_floats if holds_floats(*values) or replacement.takes_integers else None

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        try:
            has_floats = getattr(arguments[0], "dtype", None) in FLOATS
            function = of_floats if has_floats else function_for(*arguments, *keywords.values())
            if function is None:
                return refusing(*arguments, **keywords)
            result = function(*arguments, **keywords)
        except (Unsupported, TypeError, ValueError) as error:
            if isinstance(error, Unsupported):
                allowed.require(original.name, str(error))
            elif inexact_types(*arguments, *keywords.values()) - FLOATS:
                allowed.require(original.name, "for these types")
            else:
                raise BadArgument(f"{original.name}: {error}") from error
            return allowed.lifting(original, *arguments, **keywords)
        return original(*arguments, **keywords) if result is NotImplemented else result

    return kernel


def _suits_the_kernels(arguments: tuple[Any, ...]) -> bool:
    """But for its type."""
    if _are_plain(*arguments):
        return True
    # A transform or a DTensor has rules for PyTorch's parts, and has already taken its turn at this call.
    values = arguments[0] if isinstance(arguments[0], list) else arguments
    tensors = [each for each in values if isinstance(each, Tensor)]
    return not is_transformed() and not any(map(is_distributed, tensors)) and obstacle(*tensors) is None


def _layer(original: OriginalKernel) -> Function:
    function, otherwise, is_rehearsed = LAYERS[stem(original.name)]
    if original.is_in_place:
        function, otherwise = functools.partial(function, inplace=True), None
    in_parts = original.on_tensors if otherwise is None else functools.partial(otherwise, original.on_tensors)

    def whole(*arguments: Any, **keywords: Any) -> Any:
        try:
            has_floats = getattr(arguments[0], "dtype", None) in FLOATS
            result = function(*arguments, **keywords) if has_floats else NotImplemented
        except (TypeError, ValueError) as error:
            raise RuntimeError(f"{original.name}: {error}") from error
        return in_parts(*arguments, **keywords) if result is NotImplemented else result

    rehearsed = with_rehearsal(original, whole) if is_rehearsed else whole

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        return (rehearsed if _suits_the_kernels(arguments) else in_parts)(*arguments, **keywords)

    return kernel


def _below_autograd(kernel: Function) -> Function:
    """A layer is reached here under inference_mode, or from a kernel that autograd has already recorded."""

    def unrecorded(*arguments: Any, **keywords: Any) -> Any:
        if not torch.is_grad_enabled():
            return kernel(*arguments, **keywords)
        with torch.no_grad():
            return kernel(*arguments, **keywords)

    return unrecorded


def _preceding(name: str, key: str) -> Registration:
    function, original = PRECEDED[name][0], OriginalKernel.at(name, key)

    # One that is rehearsed never calls PyTorch's kernel, and is given none.
    rehearsed = with_rehearsal(original, functools.partial(function, None)) if function in REHEARSED else None

    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        steered = rehearsed or functools.partial(function, functools.partial(original.with_keys, keys))
        return steered(*arguments, **keywords)

    return Registration(name, key, _BlockKernel(kernel, original.with_keys), True)


def _not_on_cpu(*arguments: Any, **keywords: Any) -> None:
    raise NotImplementedError("on a CPU, a product takes out_dtype only for float32, float64, bfloat16 and float16")


def _made_for(name: str, key: str, kind: Kind) -> Iterator[Registration]:
    if kind is Kind.PRECEDED:
        yield _preceding(name, key)
    elif kind is Kind.LAYER:
        original = OriginalKernel.generic(name)
        kernel = _layer(original)
        for own_key, own in ((f"Autograd{key}", kernel), (key, _below_autograd(kernel))):
            yield Registration(name, own_key, _BlockKernel(with_fast_path(original, own), original.on_tensors))
    elif kind is Kind.SPLIT:
        yield from (Registration(name, each, OriginalKernel.generic(name)) for each in (f"Autograd{key}", key))
    elif kind is Kind.REDIRECTED:
        yield Registration(name, key, OriginalKernel.generic(name))
    else:
        has_none = name in table.PRODUCTS_INTO_FLOAT32 and key == "CPU"
        original = OriginalKernel(name, _not_on_cpu) if has_none else OriginalKernel.at(name, key)
        if kind is Kind.ELSEWHERE:
            kernel = _refusing_device(original, key)
        elif kind is Kind.REFUSED:
            kernel = _refusing(original)
        else:
            kernel = with_fast_path(original, (_guarding if kind is Kind.GUARDED else _replacing)(original))
        yield Registration(name, key, _BlockKernel(kernel, original.undrawn, is_below_autograd=True))


@functools.cache
def _made_once(name: str, key: str, kind: Kind, is_above_python: bool) -> list[Registration]:
    return list(_made_for(name, key, kind))


def _has_generic_python_kernel(name: str) -> bool:
    return any(is_python_kernel(name, key) for key in table.GENERIC_KEYS)


def for_every_device() -> Iterator[Registration]:
    for name, key, kind in table.every_operator():
        if kind in (Kind.EXACT, Kind.COMPOSED):
            continue
        if _has_generic_python_kernel(name):  # which may be gone by the next block
            yield from _made_for(name, key, kind)
        else:
            yield from _made_once(name, key, kind, is_python_kernel(name, key))


def to_lift(families: frozenset[str]) -> Iterator[Registration]:
    """An operator that is made of others needs a kernel only so that `allow` reaches those."""
    for name, key, kind in table.every_operator():
        if kind is Kind.COMPOSED and family(name) in families:
            is_split = private_api.has_kernel(name, "CompositeImplicitAutograd")
            yield from (Registration(name, each, _lifting(name)) for each in (key, f"Autograd{key}")[: 1 + is_split])


@functools.cache
def _lifting(name: str) -> Function:
    original = OriginalKernel.generic(name)

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        return (functools.partial(allowed.lifting, original) if allowed.covers(name) else original)(
            *arguments, **keywords
        )

    return kernel
