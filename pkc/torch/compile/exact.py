"""Launches that stand for PyTorch's own kernels, where those are exact and so the block leaves them in place.

Each function gets a `Writer`, the tensor that PyTorch's kernel has just written, and that kernel's arguments. So the
errors, the types and the strides are already PyTorch's.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from pkc import _kernels
from pkc.records.record import Function
from pkc.torch.block.replacements import FLOATS, NARROW, converted

F = TypeVar("F", bound=Function)
TYPES = FLOATS | {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
LOWERINGS: dict[str, Function] = {}


class NotNative(Exception):
    """This call has no launches, and runs eagerly."""


def _require(condition: Any) -> None:
    if not condition:
        raise NotNative


class Writer:
    """Collects one operator's launches, and the tensors that they need besides its own."""

    def __init__(self) -> None:
        self.launches: list[tuple[Any, bool]] = []  # each with whether it checks indices
        self.temporaries: list[Tensor] = []
        self.constants: list[Tensor] = []

    def _add(self, launch: Any, checks_indices: bool = False) -> None:
        _require(launch is not None)
        self.launches.append((launch, checks_indices))

    def temporary(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        self.temporaries.append(torch.empty(shape, dtype=dtype, device="cpu"))
        return self.temporaries[-1]

    def constant(self, values: Tensor) -> Tensor:
        self.constants.append(values)
        return values

    def as_type(self, value: Any, dtype: torch.dtype) -> Tensor:
        """A tensor or a number, converted as PyTorch converts an operand."""
        _require(dtype in TYPES)
        if isinstance(value, Tensor):
            return value if value.dtype is dtype else self.copy(self.temporary(value.shape, dtype), value)
        if not dtype.is_floating_point and dtype is not torch.bool:
            _require(torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max)
        _require(type(value) is not int or abs(value) < 2**63)
        widest = torch.float64 if type(value) is float else torch.int64
        return self.constant(converted(torch.tensor(value, dtype=widest, device="cpu"), dtype))

    def copy(self, out: Tensor, source: Tensor) -> Tensor:
        if source.dtype is out.dtype:
            self._add(_kernels._plan_copy(out, source))
        elif out.dtype in FLOATS:
            # Processors differ in how often they round this one. The block's own `copy_` never asks for it.
            _require((source.dtype, out.dtype) != (torch.float64, torch.float16))
            self.arithmetic("multiply", out, source, self.as_type(1.0, torch.float32))
        elif out.dtype is torch.bool:
            self.exact("not equal", out, source, self.as_type(0, source.dtype))
        else:
            self.exact("convert", out, source)
        return out

    def arithmetic(self, form: str, out: Tensor, x: Tensor, a: Tensor, number: float = 1.0) -> None:
        self._add(_kernels._plan_arithmetic(form, out, x, a, number))

    def exact(self, name: str, out: Tensor, *inputs: Tensor) -> None:
        self._add(_kernels._plan_exact(name, out, *inputs))

    def offsets(self, index: Tensor, x: Tensor, axis: int, wraps: bool, before: Tensor | None = None) -> Tensor:
        """In bytes, of the places that `index` names along that axis of x, added to those of other axes."""
        _require(index.dtype in (torch.int64, torch.int32))
        shape = index.shape if before is None else torch.broadcast_tensors(index, before)[0].shape
        out = self.temporary(shape, torch.int64)
        length, stride = x.size(axis), x.stride(axis) * x.itemsize
        launch = _kernels._plan_exact("offset", out, index, before, least=-length * wraps, end=length, stride=stride)
        self._add(launch, checks_indices=True)
        return out

    def check(self, index: Tensor, end: int, ignored: int) -> None:
        """That each index is in [0, end), or is `ignored`."""
        _require(index.dtype in TYPES)
        out = self.temporary(index.shape, torch.int64)
        self._add(_kernels._plan_exact("offset", out, index, end=end, ignored=ignored), checks_indices=True)


def lowers(*names: str) -> Callable[[F], F]:
    """It takes names without an overload or a last `_`."""

    def record(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return record


# ---- Copies and fills


@lowers("copy")
def _copy(write: Writer, out: Tensor, destination: Tensor, source: Tensor, non_blocking: bool = False) -> None:
    write.copy(out, source)


@lowers("fill", "zero", "scalar_tensor")
def _fill(write: Writer, out: Tensor, *arguments: Any, **options: Any) -> None:
    value = arguments[1] if len(arguments) > 1 else None
    if isinstance(value, Tensor):
        _require(value.dtype is out.dtype)
    write.copy(out, value if isinstance(value, Tensor) else write.constant(out.as_strided((), ()).clone()))


@lowers("cat")
def _cat(write: Writer, out: Tensor, parts: list[Tensor], axis: int = 0) -> None:
    start = 0
    for part in parts:
        if part.numel():
            write.copy(out.narrow(axis, start, part.size(axis)), part)
            start += part.size(axis)


# ---- Arithmetic

# For floats, the form and the number of `_fused_arithmetic`. For integers, the exact operator.
_ARITHMETIC = {
    "add": ("product", 1.0, "add"),
    "sub": ("product", -1.0, "subtract"),
    "mul": ("multiply", 1.0, "multiply"),
    "div": ("divide", 1.0, None),
}


def _arithmetic(
    name: str, write: Writer, out: Tensor, a: Any, b: Any, alpha: Any = 1, rounding_mode: Any = None
) -> None:
    form, number, of_integers = _ARITHMETIC[name]
    _require(alpha == 1 and rounding_mode is None)
    if out.dtype not in FLOATS:
        _require(
            of_integers and a.dtype not in FLOATS and b.dtype not in FLOATS and torch.result_type(a, b) is out.dtype
        )
        return write.exact(str(of_integers), out, a, b)
    keeps_digits = form != "product" and out.dtype in NARROW and b.dtype is torch.float32 and not b.ndim and a.ndim
    _require(a.dtype is out.dtype and (b.dtype is out.dtype or keeps_digits))
    write.arithmetic(form, out, a, b, number)


LOWERINGS.update({name: functools.partial(_arithmetic, name) for name in _ARITHMETIC})


@lowers("neg")
def _neg(write: Writer, out: Tensor, x: Tensor) -> None:
    if x.dtype in FLOATS:
        write.arithmetic("multiply", out, x, write.as_type(-1.0, torch.float32))
    else:
        write.exact("subtract", out, write.as_type(0, x.dtype), x)


@lowers("reciprocal")
def _reciprocal(write: Writer, out: Tensor, x: Tensor) -> None:
    _require(x.dtype is out.dtype)
    write.arithmetic("divide", out, write.as_type(1.0, torch.float32), x)


@lowers("abs")
def _abs(write: Writer, out: Tensor, x: Tensor) -> None:
    _require(x.dtype is out.dtype)
    write.exact("abs", out, x)


# ---- Comparisons and choices

# The exact operator, and whether it takes its operands the other way round.
_COMPARISONS = {
    "eq": ("equal", False),
    "ne": ("not equal", False),
    "lt": ("less", False),
    "le": ("less or equal", False),
    "gt": ("less", True),
    "ge": ("less or equal", True),
}


def _comparison(name: str, write: Writer, out: Tensor, a: Any, b: Any) -> None:
    _require(out.dtype is torch.bool)
    operator, swaps = _COMPARISONS[name]
    operands = [write.as_type(each, torch.result_type(a, b)) for each in (a, b)]
    write.exact(operator, out, *operands[:: -1 if swaps else 1])


def _bitwise(operator: str, write: Writer, out: Tensor, a: Any, b: Any) -> None:
    _require(torch.result_type(a, b) is out.dtype)
    write.exact(operator, out, write.as_type(a, out.dtype), write.as_type(b, out.dtype))


def _logical(operator: str, write: Writer, out: Tensor, a: Tensor, b: Tensor) -> None:
    _require(a.dtype is b.dtype is out.dtype is torch.bool)
    write.exact(operator, out, a, b)


LOWERINGS.update({name: functools.partial(_comparison, name) for name in _COMPARISONS})
for _name in ("and", "or", "xor"):
    LOWERINGS[f"bitwise_{_name}"] = functools.partial(_bitwise, _name)
    LOWERINGS[f"logical_{_name}"] = functools.partial(_logical, _name)
# The block turns the zeros of these, and of `clamp`, into +0 afterwards.
LOWERINGS.update({name: functools.partial(_bitwise, name) for name in ("maximum", "minimum")})


@lowers("bitwise_not")
def _bitwise_not(write: Writer, out: Tensor, x: Tensor) -> None:
    _bitwise("xor", write, out, x, {torch.bool: True, torch.uint8: 255}.get(x.dtype, -1))


@lowers("logical_not")
def _logical_not(write: Writer, out: Tensor, x: Tensor) -> None:
    _comparison("eq", write, out, x, False)


@lowers("isnan")
def _isnan(write: Writer, out: Tensor, x: Tensor) -> None:
    _comparison("ne", write, out, x, x)


@lowers("clamp")
def _clamp(write: Writer, out: Tensor, x: Tensor, least: Any = None, most: Any = None) -> None:
    _require(x.dtype is out.dtype and not isinstance(least, Tensor) and not isinstance(most, Tensor))
    for operator, limit in (("maximum", least), ("minimum", most)):
        if limit is not None:
            write.exact(operator, out, x, _scalar(write, limit, out.dtype))
            x = out


LOWERINGS["clamp_min"] = _clamp
LOWERINGS["clamp_max"] = lambda write, out, x, most: _clamp(write, out, x, None, most)


def _scalar(write: Writer, number: Any, dtype: torch.dtype) -> Tensor:
    """As a kernel converts an option. It gets to 16 bits through float32."""
    return write.constant(torch.full((), number, dtype=dtype, device="cpu"))


@lowers("threshold")
def _threshold(write: Writer, out: Tensor, x: Tensor, least: Any, value: Any, passed: Tensor | None = None) -> None:
    passed = x if passed is None else passed
    _require(x.dtype is passed.dtype is out.dtype and x.dtype in FLOATS)
    wide = torch.promote_types(x.dtype, torch.float32)
    write.exact("threshold", out, x, _scalar(write, least, wide), _scalar(write, value, x.dtype), passed)


@lowers("threshold_backward")
def _threshold_backward(write: Writer, out: Tensor, dy: Tensor, x: Tensor, least: Any) -> None:
    _threshold(write, out, x, least, 0, dy)


@lowers("where")
def _where(write: Writer, out: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> None:
    _require(condition.dtype is torch.bool)
    write.exact("where", out, condition, write.as_type(a, out.dtype), write.as_type(b, out.dtype))


@lowers("masked_fill")
def _masked_fill(write: Writer, out: Tensor, x: Tensor, mask: Tensor, value: Any) -> None:
    _require(not isinstance(value, Tensor) or value.dtype is out.dtype)
    _where(write, out, mask, value if isinstance(value, Tensor) else _scalar(write, value, out.dtype), x)


# ---- Indexed moves


def _spread(x: Tensor, axes: Sequence[int], offsets: Tensor) -> tuple[Tensor, Tensor]:
    """x at index 0 of those axes, and the offsets, each in the shape of the indexed result."""
    # The indices' axes stand where the indexed ones did if those are adjacent, and otherwise first.
    first = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    lengths, strides = [x.size(axis) for axis in rest], [x.stride(axis) for axis in rest]
    shape = (*lengths[:first], *offsets.shape, *lengths[first:])
    corner = x.as_strided(shape, (*strides[:first], *[0] * offsets.ndim, *strides[first:]))
    return corner, offsets.as_strided(shape, (*[0] * first, *offsets.stride(), *[0] * (len(rest) - first)))


def _along(write: Writer, x: Tensor, axis: int, index: Tensor) -> tuple[Tensor, Tensor]:
    """For a list of places along one axis."""
    _require(x.ndim and index.ndim == 1)
    return _spread(x, [axis % x.ndim], write.offsets(index, x, axis, wraps=False))


def _indexed(write: Writer, x: Tensor, indices: list[Tensor | None]) -> tuple[Tensor, Tensor]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    offsets = None
    for axis, index in given.items():
        offsets = write.offsets(index, x, axis, wraps=True, before=offsets)
    assert offsets is not None
    return _spread(x, list(given), offsets)


def _elementwise(write: Writer, x: Tensor, axis: int, index: Tensor) -> tuple[Tensor, Tensor]:
    """For an index that names one place for each of its elements."""
    _require(x.ndim and index.ndim == x.ndim)
    strides = [0 if each == axis % x.ndim else x.stride(each) for each in range(x.ndim)]
    return x.as_strided(index.shape, strides), write.offsets(index, x, axis, wraps=False)


def _lie_apart(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr()


def _gathered(write: Writer, out: Tensor, corner: Tensor, offsets: Tensor) -> None:
    _require(_lie_apart(out, corner))
    write.exact("gather", out, offsets, corner)


def _scattered(write: Writer, out: Tensor, x: Tensor, values: Tensor, corner: Tensor, offsets: Tensor) -> None:
    _require(_lie_apart(out, values) and values.dtype is out.dtype)
    if out is not x:
        write.copy(out, x)
    write.exact("scatter", corner, offsets, values.expand(corner.shape))


@lowers("index_select")
def _index_select(write: Writer, out: Tensor, x: Tensor, axis: int, index: Tensor) -> None:
    _gathered(write, out, *_along(write, x, axis, index))


@lowers("index")
def _index(write: Writer, out: Tensor, x: Tensor, indices: list[Tensor | None]) -> None:
    _gathered(write, out, *_indexed(write, x, indices))


@lowers("gather")
def _gather(write: Writer, out: Tensor, x: Tensor, axis: int, index: Tensor, sparse_grad: bool = False) -> None:
    _gathered(write, out, *_elementwise(write, x, axis, index))


@lowers("index_copy")
def _index_copy(write: Writer, out: Tensor, x: Tensor, axis: int, index: Tensor, values: Tensor) -> None:
    _require(values.ndim == x.ndim)
    _scattered(write, out, x, values, *_along(write, out, axis, index))


@lowers("scatter")
def _scatter(write: Writer, out: Tensor, x: Tensor, axis: int, index: Tensor, values: Any) -> None:
    _require(index.numel() and index.ndim == getattr(values, "ndim", index.ndim))
    is_tensor = isinstance(values, Tensor)
    values = values.as_strided(index.shape, values.stride()) if is_tensor else _scalar(write, values, out.dtype)
    _scattered(write, out, x, values, *_elementwise(write, out, axis, index))


@lowers("_index_put_impl")
def _index_put(
    write: Writer,
    out: Tensor,
    x: Tensor,
    indices: list[Any],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> None:
    # Only along one axis is the order of two writes to one place the same for every order of the loops.
    given = [each for each in indices if each is not None]
    _require(given and not accumulate and all(each.ndim == 1 and len(each) for each in given))
    corner, offsets = _indexed(write, out, indices)
    _require(values.ndim <= corner.ndim)
    _scattered(write, out, x, values, corner, offsets)
