"""The elementary functions. Their gradients are pkc's functions and single IEEE operations."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

import pkc
from pkc.torch.core.batching import elementwise
from pkc.torch.core.conversions import as_floats, into, number_as_tensor
from pkc.torch.core.registry import Operator, define, like, saving, statistic_type
from pkc.torch.ops.activations import sigmoid_backward
from pkc.torch.ops.sums import summed_to


class Unary(Protocol):
    def __call__(self, input: Tensor, *, out: Tensor | None = None) -> Tensor: ...


def _unary(name: str, gradient: Callable[[Tensor, Tensor], Tensor], saves_result: bool = False) -> Unary:
    """`gradient` takes dy, and the input or the result."""
    operator = define(
        f"{name}(Tensor x) -> Tensor",
        getattr(pkc, name),
        like(0),
        (lambda ctx, inputs, output: ctx.save_for_backward(output)) if saves_result else saving(1),
        lambda ctx, dy: (gradient(dy, *ctx.saved_tensors),),
        formula=getattr(torch, name),
        rows=elementwise("x"),
    )

    def function(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        return into(out, operator(as_floats(input, "input")))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As torch.{name}."
    return function


exp = _unary("exp", lambda dy, y: dy * y, saves_result=True)
log = _unary("log", lambda dy, x: dy / x)
tanh = _unary("tanh", lambda dy, x: sigmoid_backward(dy, x * 2) * 4)  # 1 - tanh^2 would cancel
sin: Unary = _unary("sin", lambda dy, x: dy * cos(x))
cos: Unary = _unary("cos", lambda dy, x: -dy * sin(x))
sqrt = _unary("sqrt", lambda dy, y: dy / (y * 2), saves_result=True)
rsqrt = _unary("rsqrt", lambda dy, y: dy * -0.5 * y * y * y, saves_result=True)


def _broadcast(x: Tensor, y: Tensor) -> Any:
    """The kernel takes a 0-d tensor as it is."""
    return torch.broadcast_tensors(x, y) if x.ndim and y.ndim else (x, y)


def _fake_pow(x: Tensor, y: Tensor) -> Tensor:
    x, y = _broadcast(x, y)
    return torch.empty_like(x if x.ndim or not y.ndim else y)


def _pow_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """As in PyTorch, x^0 has no slope in x, and 0^y none in y where y is 0 or more."""
    # In 16 bits, a slope could overflow before a small dy scales it.
    x, y, dy = (each.to(statistic_type(each)) for each in (*ctx.saved_tensors, dy))
    needs_x, needs_y = ctx.needs_input_grad
    dx = summed_to(dy * (y * _pow(x, torch.where(y == 0, 0, y - 1))), x.shape) if needs_x else None
    if not needs_y:
        return dx, None
    base = torch.where((x == 0) & (y >= 0), 1, x)
    return dx, summed_to(dy * (_pow(base, y) * log(base)), y.shape)


_pow: Operator = define(
    "pow(Tensor x, Tensor y) -> Tensor",
    lambda x, y: pkc.pow(*_broadcast(x, y)),
    _fake_pow,
    saving(2),
    _pow_backward,
    formula=torch.pow,
    rows=elementwise("x", "y"),
)


def _sample_of(value: Any) -> Any:
    """Promotes as the value does. torch.compile cannot follow torch.result_type."""
    if isinstance(value, Tensor):
        return torch.empty((0,) * min(value.ndim, 1), dtype=value.dtype)
    return 0 if isinstance(value, int) else 0.0


def _rank(value: Any) -> int:
    return value.ndim if isinstance(value, Tensor) else -1


def pow(input: Tensor | float, exponent: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """As torch.pow, where the result is floats."""
    data = exponent if _rank(exponent) > _rank(input) else input
    if not isinstance(data, Tensor):
        raise TypeError(f"input or exponent must be a tensor, got {type(input).__name__} and {type(exponent).__name__}")
    dtype = (_sample_of(input) * _sample_of(exponent)).dtype
    if not dtype.is_floating_point:
        raise TypeError(f"input or exponent must hold floats, but their power would be {dtype}")
    wide = torch.promote_types(dtype, torch.float32)

    def operand(value: Tensor | float) -> Tensor:
        if not isinstance(value, Tensor):
            return number_as_tensor(value, wide, data.device)
        return value.to(dtype) if value.ndim else value.to(data.device, wide)

    return into(out, _pow(operand(input), operand(exponent)).to(dtype))
