"""Runs an op under torch.func's transforms, and under forward-mode AD."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pkc._kernels import _are_plain, _FastPath, _is_below_autograd
from pkc.records.record import Function
from pkc.records.rows import Arguments, Rows
from pkc.torch.core import private_api
from pkc.torch.core.definition import Definition
from pkc.torch.core.derivatives import with_derivatives_of
from pkc.torch.core.dispatcher import LIBRARY


def _is_under(transform: str) -> bool:
    return any(each.key().name == transform for each in private_api.active_transforms() or ())


def _has_tangents(arguments: tuple[Any, ...]) -> bool:
    """Under torch.func, an outer transform's cannot be seen. A graph that is being compiled does not set the level."""
    if _is_below_autograd():
        return False
    if private_api.are_transforms_active():
        return private_api.is_in_dual_level() or _is_under("Jvp")
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    return any(forward_ad.unpack_dual(each, level=0).tangent is not None for each in tensors)


def _behind_batch(axis: Any) -> Any:
    return private_api.tree_map(lambda each: each + 1 if each >= 0 else each, axis)


def _batched(function: Function, rows: Rows | None, size: int, dims: Arguments, arguments: Arguments) -> Any:
    """The op's results for each of a batch, along their first axis. `dims` has each argument's axis of it, if any."""
    varying = {name: arguments[name].movedim(dim, 0) for name, dim in dims.items() if isinstance(dim, int)}
    sample = arguments | {name: each[0] if size else each.new_zeros(each.shape[1:]) for name, each in varying.items()}
    lined_up = [] if rows is None else rows.lined_up(sample)
    if lined_up and varying.keys() <= set(lined_up):
        spread = {name: sample[name].expand(size, *sample[name].shape) for name in lined_up}
        axes = {name: _behind_batch(sample[name]) for name in ("axis", "axes") if name in sample}
        return function(*(sample | spread | varying | axes).values())
    samples = zip(*[each.unbind() for each in varying.values()], strict=True)
    results = [function(*(sample | dict(zip(varying, values, strict=True))).values()) for values in samples]
    return private_api.tree_map(lambda *each: torch.stack(each)[:size], *(results or [function(*sample.values())]))


def under_transforms(op: Definition, operator: Any, dispatched: Function) -> Any:
    """A function for the calls that a transform has to see."""

    def batch_rule(function: Function, info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
        results = _batched(function, op.rows, info.batch_size, op.named(dims), op.named(arguments))
        return results, private_api.tree_map(lambda _: 0, results)

    def refuse_tangents(*_: Any) -> None:
        raise NotImplementedError(f"pkc.torch.{op.name} has no forward-mode derivative")

    def lowest(*arguments: Any) -> Any:
        return (op.kernel if _are_plain(*arguments) else dispatched)(*arguments)

    def without_tangents(*arguments: Any) -> Any:
        return transformable.apply(*arguments)

    def transformed(*arguments: Any) -> Any:
        if not private_api.are_transforms_active() and _is_below_autograd():  # where aten's own derivatives apply
            return below_autograd(*arguments)
        if _is_under("Functionalize"):  # which takes no autograd.Function
            if _is_under("Grad") or _is_under("Jvp"):
                raise NotImplementedError(
                    f"pkc.torch.{op.name} has no torch.func derivative together with functionalize"
                )
            return operator(*arguments)
        if op.formula is not None and _has_tangents(arguments):
            return with_derivatives_of(op.formula, without_tangents, arguments)
        return without_tangents(*arguments)

    below_autograd = _FastPath(op.kernel, dispatched, is_dispatched=True)
    transformable = op.autograd_function(
        forward=lowest,
        setup_context=op.setup,
        jvp=refuse_tangents,
        vmap=functools.partial(batch_rule, without_tangents),
    )
    torch.library.register_vmap(operator, functools.partial(batch_rule, operator), lib=LIBRARY)
    return torch.compiler.allow_in_graph(transformed)
