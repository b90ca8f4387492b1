"""Makes a kernel into a PyTorch operator, from one description."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

Function = Callable[..., Any]
Operator = Callable[..., Tensor]  # a `Function` with one result
_LIBRARY: Any = torch.library.Library("pkc", "DEF")
_PLAIN = (Tensor, torch.nn.Parameter)


def is_plain(tensor: Tensor) -> bool:
    """Whether a kernel may take the tensor itself: it has memory, and nothing is tracing."""
    if torch.compiler.is_compiling():
        return False
    return type(tensor) in _PLAIN and not tensor.is_meta and not is_in_torch_dispatch_mode()


def may_overwrite(tensor: Tensor) -> bool:
    return not torch.is_grad_enabled() and is_plain(tensor)


def require_tensor(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")


def require_floats(tensor: Tensor, name: str) -> None:
    require_tensor(tensor, name)
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must hold floats, got {tensor.dtype}")


def like(position: int) -> Function:
    """The fake of an op whose one result is like this argument."""
    return lambda *arguments: torch.empty_like(arguments[position])


def statistic_type(data: Tensor) -> torch.dtype:
    return torch.float64 if data.dtype == torch.float64 else torch.float32


def statistic(data: Tensor, shape: Any) -> Tensor:
    return data.new_empty(shape, dtype=statistic_type(data))


def row_shape(data: Tensor, axis: int) -> list[int]:
    return [length for i, length in enumerate(data.shape) if i != axis % data.ndim]


def saving(tensors: int, first: int = 0) -> Function:
    """Keeps that many tensor arguments from `first` on, and the arguments after them as `ctx.options`."""

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[first : first + tensors])
        ctx.options = inputs[first + tensors :]

    return setup


_save_nothing = saving(0)


def define(
    schema: str, kernel: Function, fake: Function, setup: Function = _save_nothing, backward: Function | None = None
) -> Function:
    """Registers torch.ops.pkc.<name>, and returns a function that calls it, or in eager mode skips the dispatcher.

    `backward` may leave out the gradients of its last arguments. Without one, differentiating the op is an error.
    """
    name = schema.partition("(")[0]

    def gradients(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        if backward is None:
            raise RuntimeError(f"pkc.torch.{name.removesuffix('_backward')} has no second derivative")
        found = backward(ctx, *upstream)
        return (*found, *[None] * (len(ctx.needs_input_grad) - len(found)))

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = kernel(*arguments)
        setup(ctx, arguments, output)
        return output

    def below_autograd(*arguments: Any) -> Any:
        with torch.no_grad():
            return kernel(*arguments)

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    _LIBRARY.impl(name, below_autograd, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pkc::{name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(f"pkc::{name}", gradients, setup_context=setup, lib=_LIBRARY)
    operator = getattr(torch.ops.pkc, name).default
    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    recorded = type(f"Pkc{name.title().replace('_', '')}", (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]

    def call(*arguments: Any) -> Any:
        if not is_plain(arguments[0]):
            return operator(*arguments)
        return recorded(*arguments) if torch.is_grad_enabled() else kernel(*arguments)

    return call
