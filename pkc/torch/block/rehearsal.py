"""Learns from PyTorch's own kernel whether a call is an error, and how its results lie in memory.

The kernel is rehearsed on stand-ins: small tensors with the call's types, ranks, orders of axes and overlaps, and with
lengths that compare as the call's do. PyTorch's meta kernels would need no memory, but they lack many of the checks.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pkc import _kernels
from pkc.records.record import Function
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.core import private_api

_LONGEST_KEPT = 8  # the lengths and numbers up to this one stay as they are
_REMEMBERED = 4096  # calls
_HOST = torch.device("cpu")

Order = tuple[int, ...]  # of a dense tensor's axes in memory, from the outermost


class _Form(NamedTuple):
    """All of a tensor but its values."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    offset: int | None  # 0 if it starts where the call writes, 1 if it overlaps that otherwise, else None


class _Length:
    """Marks an integer that may count elements. PyTorch takes any other number, such as a factor, as a `Scalar`."""


class _NotPlain(Exception):
    """The call has a tensor that may have no memory, or no fixed shape."""


def _offset_from(written: Tensor, x: Tensor) -> int | None:
    distance = x.data_ptr() - written.data_ptr()
    return int(distance != 0) if -x.nbytes < distance < written.nbytes and x.dtype is written.dtype else None


def _described(value: Any, written: Tensor | None, may_be_length: bool) -> Any:
    """As a key for the caches. A number comes with its type, since 1, 1.0 and True are equal."""
    if isinstance(value, Tensor):
        if type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__ or value.is_nested:
            raise _NotPlain
        offset = None if written is None else _offset_from(written, value)
        return _Form, (value.dtype, value.shape, value.stride(), value.requires_grad, offset)
    if type(value) is list:
        return list, tuple([_described(each, written, may_be_length) for each in value])
    if type(value) is int and may_be_length:
        return _Length, value
    return (type(None), None) if isinstance(value, torch.Generator) else (type(value), value)


def _lengths_in(described: Any) -> Iterator[int]:
    kind, value = described
    if kind is _Form:
        yield from _Form(*value).shape
    elif kind is _Length:
        yield value
    elif kind is list:
        for each in value:
            yield from _lengths_in(each)


def _order_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> Order:
    return tuple(sorted(range(len(shape)), key=lambda axis: (strides[axis], shape[axis]), reverse=True))


def _shrunk_form(form: _Form, lengths: dict[int, int]) -> _Form:
    """An axis that repeats still does, and one that leaves a gap or overlaps another leaves a gap."""
    shape = tuple(lengths.get(length, length) for length in form.shape)
    strides = [0] * len(shape)
    dense_stride = new_dense_stride = 1
    for axis in reversed(_order_of(form.shape, form.strides)):
        if form.strides[axis]:
            strides[axis] = new_dense_stride + (form.strides[axis] != dense_stride)
        if form.strides[axis] and shape[axis] > 1:
            dense_stride = form.strides[axis] * form.shape[axis]
            new_dense_stride = strides[axis] * shape[axis]
    return form._replace(shape=shape, strides=tuple(strides))


def _shrunk(described: Any, lengths: dict[int, int]) -> Any:
    kind, value = described
    if kind is _Form:
        return kind, _shrunk_form(_Form(*value), lengths)
    if kind is list:
        return kind, tuple(_shrunk(each, lengths) for each in value)
    return kind, lengths.get(value, value) if kind is _Length else value


def _stand_in(described: Any, device: torch.device, overlapping: list[Tensor]) -> Any:
    """Ones and zeros are valid as probabilities and as indices."""
    kind, value = described
    if kind is list:
        return [_stand_in(each, device, overlapping) for each in value]
    if kind is not _Form:
        return value
    form = _Form(*value)
    span = 2 + sum(max(length - 1, 0) * stride for length, stride in zip(form.shape, form.strides, strict=True))
    memory = torch.empty(span, dtype=form.dtype, device=device)
    if form.offset is not None:
        overlapping.append(memory)
        memory = overlapping[0].resize_(max(span, len(overlapping[0])))
    memory.fill_(form.dtype.is_floating_point)
    return memory.as_strided(form.shape, form.strides, form.offset or 0).detach().requires_grad_(form.requires_grad)


def _make_invertible(stand_ins: list[Any]) -> None:
    """Identities, and pivots that exchange rows with the first."""
    for each in stand_ins:
        if isinstance(each, Tensor) and each.dtype == torch.int32:
            each.fill_(1)
        elif isinstance(each, Tensor) and each.ndim > 1:
            each.fill_(0).diagonal(dim1=-2, dim2=-1).fill_(1)


def _run(name: str, names: tuple[str, ...], call: Any, device: torch.device) -> tuple[Order | None, ...]:
    """`names` are those of the call's last values, which are keywords."""
    base, _, overload = name.removeprefix("aten::").partition(".")
    form = getattr(getattr(torch.ops.aten, base), overload or "default")
    with (
        private_api.without_dispatch_modes(),
        private_api.without_transforms(),
        private_api.without_torch_function(),
        private_api.without_autocast(),
        private_api.without_autograd(),  # an interrupt could leave `no_grad` on
    ):
        values = _stand_in(call, device, [])
        if "linalg" in base or "cholesky" in base:
            _make_invertible(values)
        if "upsample" in base:  # a scale would not fit the shrunk lengths, and the kernels trust it
            values = [None if isinstance(each, float) else each for each in values]
        count = len(values) - len(names)
        for place, parameter in enumerate(private_api.schema_of(f"aten::{base}", overload).arguments[:count]):
            # The 2 of `x * 2` comes as a number, of which only the kind matters.
            if isinstance(parameter.type, torch.TensorType) and not isinstance(values[place], Tensor):
                values[place] = torch.tensor(type(values[place])(1), device=_HOST)
        results = form(*values[:count], **dict(zip(names, values[count:], strict=True)))
    results = results if isinstance(results, tuple) else (results,)
    return tuple(None if each is None else _order_of(each.shape, each.stride()) for each in results)


@functools.lru_cache(_REMEMBERED)
def _orders_of_stand_ins(name: str, names: tuple[str, ...], call: Any, settings: Any) -> Any:
    """None for an error. A CPU stands for every device, so that none has to wait."""
    try:
        return _kernels._rehearse(_run, (name, names, call, _HOST), {})
    except Exception:
        return None


@functools.lru_cache(_REMEMBERED)
def _orders(name: str, names: tuple[str, ...], call: Any, device: torch.device, settings: Any) -> Any:
    long = sorted({length for length in _lengths_in(call) if length > _LONGEST_KEPT})
    # Shrinking keeps no sum, product or divisor of lengths. So after an error, one more length is left as it is.
    # A backward kernel trusts its lengths to fit each other, and never gets shrunk ones.
    for kept in () if "backward" in name else range(max(len(long), 1)):
        longest = long[kept - 1] if kept else _LONGEST_KEPT
        lengths = {length: longest + 1 + rank for rank, length in enumerate(long[kept:])}
        if orders := _orders_of_stand_ins(name, names, _shrunk(call, lengths), settings):
            return orders
    # This raises the call's own error, unless that is a CPU's alone.
    return _kernels._rehearse(_run, (name, names, _shrunk(call, {}), device), {})


@functools.lru_cache(_REMEMBERED)
def dense_strides(shape: tuple[int, ...], order: Order) -> tuple[int, ...]:
    return tuple(math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def _laid_out(x: Any, order: Order | None) -> Any:
    """In steps that autograd can follow."""
    if order is None or x is None or x.ndim != len(order) or not x.numel():
        return x
    strides = dense_strides(x.shape, order)
    return x if x.stride() == strides else x.new_empty_strided(x.shape, strides).copy_(x)


def _rehearse(original: OriginalKernel, arguments: tuple[Any, ...], keywords: dict[str, Any], written: Any) -> Any:
    values = [*arguments, *keywords.values()]
    names = [*list(original.integers)[: len(arguments)], *keywords]
    try:
        call = (
            list,
            tuple(
                [_described(each, written, original.integers[name]) for name, each in zip(names, values, strict=True)]
            ),
        )
    except _NotPlain:
        return None
    device = next((each.device for each in values if isinstance(each, Tensor) and not each.is_cpu), _HOST)
    return _orders(original.name, tuple(keywords), call, device, torch.backends.cuda.flash_sdp_enabled())


def with_rehearsal(original: OriginalKernel, function: Function, takes: Function = lambda *values: True) -> Function:
    """The function, with the original's errors before it and its strides after it, for the calls that it `takes`."""
    place = 0 if original.is_in_place else original.outs[0] if original.outs else None

    def rehearse_and_call(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, bool]:
        # Autograd calls a backward operator with what fits, and takes gradients in any layout.
        if "backward" in original.name and private_api.running_backward_pass() >= 0:
            return function(*arguments, **keywords), False
        written = None if place is None else arguments[0] if original.is_in_place else keywords[original.outs[0]]
        orders = _rehearse(original, arguments, keywords, written) if takes(*arguments) else None
        is_resized = written is not None and not written.numel()
        result = function(*arguments, **keywords)
        if orders is None or result is NotImplemented or result is arguments[0]:
            return result, True
        if written is not None:
            return _resized(result, orders) if is_resized else result, not is_resized
        results = result if isinstance(result, tuple) else (result,)
        laid_out = tuple(map(_laid_out, results, orders))
        return laid_out if results is result else laid_out[0], all(map(operator.is_, laid_out, results))

    settings = torch.backends.cuda.flash_sdp_enabled if "attention" in original.name else None
    return _kernels._Rehearsed(function, rehearse_and_call, place, settings)


def _resized(result: Any, orders: tuple[Order | None, ...]) -> Any:
    """An empty `out` is given the strides of a new result."""
    if isinstance(result, Tensor) and (ordered := _laid_out(result, orders[0])) is not result:
        result.as_strided_(ordered.shape, ordered.stride()).copy_(ordered)
    return result
