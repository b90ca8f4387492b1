"""Makes a kernel into a PyTorch operator, from one description."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch import eager_transforms
from torch._functorch.utils import unwrap_dead_wrappers
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map

from pkc._kernels import _is_below_autograd, _Statistics
from pkc.torch.core import late_backward
from pkc.torch.core.batching import Rows, batched
from pkc.torch.core.derivatives import backward_from, is_transformed, save_arguments, with_derivatives_of
from pkc.torch.core.modes import PLAIN_TYPES, is_exporting, is_plain
from pkc.torch.core.open_blocks import entries
from pkc.torch.core.sharding import RULES, is_dtensor

Function = Callable[..., Any]
Operator = Callable[..., Tensor]  # a `Function` with one result
_LIBRARY: Any = torch.library.Library("pkc", "DEF")
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_has_storage = torch._C._has_storage
_are_transforms_active = torch._C._are_functorch_transforms_active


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


def _dense(gradient: Any) -> Any:
    """Autograd may hand over a sparse gradient, or zeros that have no memory."""
    if gradient is None or torch.compiler.is_compiling():
        return gradient
    return gradient.clone() if gradient._is_zerotensor() else gradient.to_dense() if gradient.is_sparse else gradient


def _needs_only_a_kernel(dy: Tensor) -> bool:
    """Whether a backward pass is the usual one: eager, not itself differentiated, and on a gradient with memory."""
    if torch.is_grad_enabled() or is_transformed() or not is_plain(dy):
        return False
    return not dy._is_zerotensor()


def _has_wrappers(values: tuple[Any, ...]) -> bool:
    """Such as a batch of gradients, or a subclass, which only the dispatcher can unwrap."""
    return any(isinstance(each, Tensor) and not (type(each) in PLAIN_TYPES and _has_storage(each)) for each in values)


def _is_under(transform: str) -> bool:
    functorch: Any = torch._C._functorch
    return any(each.key().name == transform for each in functorch.get_interpreter_stack() or ())


def _has_tangents(arguments: tuple[Any, ...]) -> bool:
    """Under torch.func, an outer transform's cannot be seen. A graph that is being compiled does not set the level."""
    if _is_below_autograd():
        return False
    if _are_transforms_active():
        return forward_ad._current_level >= 0 or _is_under("Jvp")
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    return any(forward_ad.unpack_dual(each, level=0).tangent is not None for each in tensors)


def _function_class(name: str, **methods: Function) -> Any:
    static = {key: staticmethod(method) for key, method in methods.items()}
    return type(f"Pkc{name.title().replace('_', '')}", (torch.autograd.Function,), static)


def _recorder(name: str, kernel: Function, forward: Function, backward: Function, tensors: int) -> Function:
    """What an autograd.Function's `apply` does, without its wrappers in Python, or any record that is not needed."""
    function = _function_class(name, forward=forward, backward=backward)
    function._backward_cls.apply = backward
    bare = super(torch.autograd.Function, function).apply

    def record(arguments: tuple[Any, ...]) -> Any:
        if tensors > 1:
            arguments = unwrap_dead_wrappers(arguments)  # which torch.func may have left behind
        return bare(*arguments) if torch._C._any_requires_grad(*arguments) else kernel(*arguments)

    return record


def define(
    schema: str,
    kernel: Function,
    fake: Function,
    setup: Function | None = None,
    backward: Function | None = None,
    *,
    formula: Function | None = None,
    rows: Rows | None = None,
    saving_kernel: Function | None = None,
    eager_backward: Function | None = None,
) -> Function:
    """Registers torch.ops.pkc.<name>, and returns a function that calls it, or in eager mode skips the dispatcher.

    `formula` is the op in PyTorch's own. Exports hold it, and it gives the forward-mode derivative, and the gradients
    where there is no `backward`. That may leave out its last arguments'. Without `rows`, `vmap` is a loop, and a
    DTensor is gathered unless the op has a rule for it.

    The last two are shortcuts for eager mode, with the same bits. `saving_kernel` also takes `ctx.statistics` first,
    and fills it. `eager_backward` calls kernels itself, and gives every argument's gradient.
    """
    name = schema.partition("(")[0]
    if backward is None and formula is not None:
        setup, backward = save_arguments, backward_from(formula)
    setup = setup or saving(0)

    def gradients(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        if backward is None:
            raise RuntimeError(f"pkc.torch.{name.removesuffix('_backward')} has no second derivative")
        found = backward(ctx, *map(_dense, upstream))
        return (*found, *[None] * len(ctx.needs_input_grad))[: len(ctx.needs_input_grad)]

    def forward(ctx: Any, *arguments: Any) -> Any:
        if saving_kernel is None:
            output = kernel(*arguments)
        else:
            # A hook on saved tensors may give other values back, or be there to free their memory.
            ctx.statistics = None if _saved_tensor_hooks(True) else _Statistics()
            output = saving_kernel(ctx.statistics, *arguments)
        setup(ctx, arguments, output)
        if entries:
            late_backward.watch_node(ctx)
        return output

    def gradients_or_shortcut(ctx: Any, dy: Tensor) -> Any:
        return eager_backward(ctx, dy) if eager_backward and _needs_only_a_kernel(dy) else gradients(ctx, dy)

    def below_autograd(*arguments: Any) -> Any:
        # torch.func would take the operator's tangent for 0. Inside an autograd.Function, it is not asking.
        if eager_transforms.JVP_NESTING and torch._C._is_fwd_grad_enabled():
            raise NotImplementedError(f"torch.ops.pkc.{name} has no forward-mode derivative: use pkc.torch's function")
        with torch.no_grad():
            return kernel(*arguments)

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    _LIBRARY.impl(name, below_autograd, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pkc::{name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(f"pkc::{name}", gradients, setup_context=setup, lib=_LIBRARY)
    operator = getattr(torch.ops.pkc, name).default
    tensors = schema.partition("->")[0].count("Tensor")
    record = _recorder(name, kernel, forward, gradients_or_shortcut if eager_backward else gradients, tensors)

    names = [each.name for each in operator._schema.arguments]
    last_tensor = max(place for place, each in enumerate(operator._schema.arguments) if "Tensor" in str(each.real_type))

    def named(values: Any) -> dict[str, Any]:
        return dict(zip(names, values, strict=False))

    def batch_rule(op: Function, info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
        results = batched(op, rows, info.batch_size, named(dims), named(arguments))
        return results, tree_map(lambda _: 0, results)

    def refuse_tangents(*_: Any) -> None:
        raise NotImplementedError(f"pkc.torch.{name} has no forward-mode derivative")

    def watched(*arguments: Any) -> Any:
        result = operator(*arguments)
        if not torch.compiler.is_compiling() and entries:
            late_backward.watch(result)
        return result

    def dispatched(*arguments: Any) -> Any:
        if not any(map(is_dtensor, arguments)):
            return watched(*arguments)
        data = names[0] if rows is None else rows.tensors[0]
        if not is_dtensor(named(arguments)[data]):
            raise TypeError(f"{data} must be a DTensor, since another operand is")
        if name in RULES:
            return RULES[name](*arguments)
        return RULES["on_shards"](watched, rows, named(arguments))

    def lowest(*arguments: Any) -> Any:
        takes_kernel = is_plain(arguments[0]) and not any(map(is_dtensor, arguments))
        return (kernel if takes_kernel else dispatched)(*arguments)

    def without_tangents(*arguments: Any) -> Any:
        return transformable.apply(*arguments)

    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
    def transformed(*arguments: Any) -> Any:
        if not _are_transforms_active() and _is_below_autograd():  # where aten's own derivatives apply
            return lowest(*arguments)
        if _is_under("Functionalize"):  # which takes no autograd.Function
            if _is_under("Grad") or _is_under("Jvp"):
                raise NotImplementedError(f"pkc.torch.{name} has no torch.func derivative together with functionalize")
            return operator(*arguments)
        if formula is not None and _has_tangents(arguments):
            return with_derivatives_of(formula, without_tangents, arguments)
        return without_tangents(*arguments)

    transformable = _function_class(
        name,
        forward=lowest,
        setup_context=setup,
        backward=gradients,
        jvp=refuse_tangents,
        vmap=functools.partial(batch_rule, without_tangents),
    )
    torch.library.register_vmap(operator, functools.partial(batch_rule, operator), lib=_LIBRARY)

    def call(*arguments: Any) -> Any:
        if _are_transforms_active() or forward_ad._current_level >= 0:
            return transformed(*arguments)
        if is_plain(arguments[0]) and not (tensors > 1 and _has_wrappers(arguments[1 : last_tensor + 1])):
            return record(arguments) if torch.is_grad_enabled() else kernel(*arguments)
        if formula is not None and is_exporting():
            return formula(*arguments)
        if arguments[0].layout != torch.strided or arguments[0].is_nested:
            raise TypeError(f"pkc.torch.{name} does not support sparse or nested tensors")
        return dispatched(*arguments)

    return call
