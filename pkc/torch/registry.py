"""Makes a kernel into a PyTorch operator, from one description."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import unwrap_dead_wrappers
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from pkc._kernels import _is_below_autograd, _Statistics

Function = Callable[..., Any]
Operator = Callable[..., Tensor]  # a `Function` with one result
_LIBRARY: Any = torch.library.Library("pkc", "DEF")
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_PLAIN = (Tensor, torch.nn.Parameter)


def is_plain(tensor: Tensor) -> bool:
    """Whether a kernel may take the tensor itself: it has memory, and nothing is tracing."""
    if torch.compiler.is_compiling():
        return False
    if type(tensor) not in _PLAIN or tensor.is_meta or not torch._C._has_storage(tensor):
        return False
    return not (is_in_torch_dispatch_mode() or torch._C._is_tracing())


def may_overwrite(tensor: Tensor) -> bool:
    return not torch.is_grad_enabled() and is_plain(tensor)


def require_tensor(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")


def require_floats(tensor: Tensor, name: str) -> None:
    require_tensor(tensor, name)
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must hold floats, got {tensor.dtype}")


def as_floats(tensor: Tensor, name: str) -> Tensor:
    """Integers become the default float type, as in PyTorch's functions."""
    require_tensor(tensor, name)
    is_whole = not tensor.is_floating_point() and not tensor.is_complex()
    return tensor.to(torch.get_default_dtype()) if is_whole else tensor


def as_signed(value: Any, name: str) -> Any:
    """An unsigned 64-bit integer with the same bits, since a schema's integers are signed."""
    if not isinstance(value, int | torch.SymInt):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, got {type(value).__name__}")
        value = int(value)
    if not 0 <= value < 2**64:
        raise ValueError(f"{name} must be in [0, 2**64), got {value}")
    return value - 2**64 if value >= 2**63 else value


def number_as_tensor(value: Any, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """torch.compile would make a new graph for each value that it had to fill a tensor with, but not for a factor."""
    if not torch.compiler.is_compiling():
        return torch.full((), value, dtype=dtype, device=device)
    ones = torch.ones((), dtype=torch.float64 if dtype.is_floating_point else dtype, device=device)
    return torch.mul(ones, value).to(dtype)


def into(out: Tensor | None, result: Tensor) -> Tensor:
    """The result, in `out` if that is given. As in PyTorch, an empty one is resized."""
    if out is None:
        return result
    require_floats(out, "out")
    if out.numel() and out.shape != result.shape:
        raise ValueError(f"out must have the result's shape, {tuple(result.shape)}, got {tuple(out.shape)}")
    return (out if out.numel() else out.resize_(result.shape)).copy_(result)


def require_constants(**values: Any) -> None:
    """An option that is passed on as a number would silently get no gradient."""
    for name, value in values.items():
        if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
            raise TypeError(f"{name} must not require a gradient, since pkc has none for it: detach it")


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """The type that autocast gives a matrix product on this tensor's device, or None where it is off."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None


def as_autocast_would(data: Tensor, *others: Tensor | None) -> tuple[Any, ...]:
    """The operands of a matrix product, in autocast's type where it is on."""
    narrow = autocast_type(data)
    if narrow is None:
        return data, *others
    casts = (torch.float32, torch.bfloat16, torch.float16)
    return tuple(each.to(narrow) if each is not None and each.dtype in casts else each for each in (data, *others))


def promotes(data: Tensor, other: Tensor) -> bool:
    """Whether a fused op would narrow `other`, which autocast has kept wide on purpose."""
    return other.dtype != data.dtype and other.is_floating_point() and autocast_type(data) is not None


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


def differentiated(formula: Function, tensors: int) -> Function:
    """The backward pass of a backward op, which takes dy and then the arguments of `formula`, and saves them.

    That op gives the gradients of the first `tensors` arguments. Second derivatives are rare, so PyTorch's ops make
    them from the forward formula.
    """

    def backward(ctx: Any, *upstream: Tensor) -> list[Tensor | None]:
        keeps_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases, so that each gradient is a partial one even where one input was computed from another.
            inputs = [_alias(saved) for saved in ctx.saved_tensors]
            dy, *arguments = inputs
            y = formula(*arguments, *ctx.options)
            gradients = torch.autograd.grad(y, arguments[:tensors], dy.to(y.dtype).expand(y.shape), create_graph=True)
            wanted = [each for each, needed in zip(inputs, ctx.needs_input_grad, strict=False) if needed]
            found = iter(torch.autograd.grad(gradients, wanted, upstream, create_graph=keeps_graph, allow_unused=True))
        return [next(found) if needed else None for needed in ctx.needs_input_grad]

    return backward


def _alias(tensor: Tensor | None) -> Any:
    if tensor is None or not tensor.is_floating_point():
        return tensor
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def _dense(gradient: Any) -> Any:
    """Autograd may hand over a sparse gradient, or zeros that have no memory."""
    if gradient is None or torch.compiler.is_compiling():
        return gradient
    return gradient.clone() if gradient._is_zerotensor() else gradient.to_dense() if gradient.is_sparse else gradient


def _needs_only_a_kernel(dy: Tensor) -> bool:
    """Whether a backward pass is the usual one: eager, not itself differentiated, and on a gradient with memory."""
    if torch.is_grad_enabled() or forward_ad._current_level >= 0 or not is_plain(dy):
        return False
    return not dy._is_zerotensor()


def _refuse_tangents(name: str, arguments: tuple[Any, ...]) -> None:
    if _is_below_autograd():
        return
    if any(isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in arguments):
        raise NotImplementedError(f"pkc.torch.{name} has no forward-mode derivative")


def _recorder(name: str, kernel: Function, forward: Function, backward: Function, tensors: int) -> Function:
    """What an autograd.Function's `apply` does, without its wrappers in Python, or any record that is not needed."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"Pkc{name.title().replace('_', '')}", (torch.autograd.Function,), methods)
    function._backward_cls.apply = backward
    bare = super(torch.autograd.Function, function).apply

    def record(arguments: tuple[Any, ...]) -> Any:
        if torch._C._are_functorch_transforms_active():
            return function.apply(*arguments)
        if tensors > 1:
            arguments = unwrap_dead_wrappers(arguments)  # which torch.func may have left behind
        return bare(*arguments) if torch._C._any_requires_grad(*arguments) else kernel(*arguments)

    return record


def define(
    schema: str,
    kernel: Function,
    fake: Function,
    setup: Function = _save_nothing,
    backward: Function | None = None,
    *,
    saving_kernel: Function | None = None,
    eager_backward: Function | None = None,
) -> Function:
    """Registers torch.ops.pkc.<name>, and returns a function that calls it, or in eager mode skips the dispatcher.

    `backward` may leave out the gradients of its last arguments. Without one, differentiating the op is an error.

    The last two are shortcuts for eager mode, with the same bits. `saving_kernel` also takes `ctx.statistics` first,
    and fills it. `eager_backward` calls kernels itself, and gives every argument's gradient.
    """
    name = schema.partition("(")[0]

    def gradients(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        if backward is None:
            raise RuntimeError(f"pkc.torch.{name.removesuffix('_backward')} has no second derivative")
        found = backward(ctx, *map(_dense, upstream))
        return (*found, *[None] * (len(ctx.needs_input_grad) - len(found)))

    def forward(ctx: Any, *arguments: Any) -> Any:
        if saving_kernel is None:
            output = kernel(*arguments)
        else:
            # A hook on saved tensors may give other values back, or be there to free their memory.
            ctx.statistics = None if _saved_tensor_hooks(True) else _Statistics()
            output = saving_kernel(ctx.statistics, *arguments)
        setup(ctx, arguments, output)
        return output

    def gradients_or_shortcut(ctx: Any, dy: Tensor) -> Any:
        return eager_backward(ctx, dy) if eager_backward and _needs_only_a_kernel(dy) else gradients(ctx, dy)

    def below_autograd(*arguments: Any) -> Any:
        with torch.no_grad():
            return kernel(*arguments)

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    _LIBRARY.impl(name, below_autograd, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pkc::{name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(f"pkc::{name}", gradients, setup_context=setup, lib=_LIBRARY)
    operator = getattr(torch.ops.pkc, name).default
    tensors = schema.partition("->")[0].count("Tensor")
    record = _recorder(name, kernel, forward, gradients_or_shortcut if eager_backward else gradients, tensors)

    def call(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0:
            _refuse_tangents(name, arguments)
        if not is_plain(arguments[0]):
            return operator(*arguments)
        return record(arguments) if torch.is_grad_enabled() else kernel(*arguments)

    return call
