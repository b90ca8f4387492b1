"""Makes an op one of `torch.ops.pkc`, which is how modes, subclasses and compilers see it."""

from typing import Any

import torch

from pkc.records.record import Function
from pkc.torch.core import late_backward, private_api
from pkc.torch.core.definition import Definition
from pkc.torch.core.open_blocks import entries
from pkc.torch.core.sharding import RULES, is_dtensor

LIBRARY: Any = torch.library.Library("pkc", "DEF")


def register(op: Definition) -> Any:
    def below_autograd(*arguments: Any) -> Any:
        # torch.func would take the operator's tangent for 0. Inside an autograd.Function, it is not asking.
        if private_api.transforms.JVP_NESTING and private_api.is_forward_ad_enabled():
            raise NotImplementedError(
                f"torch.ops.pkc.{op.name} has no forward-mode derivative: use pkc.torch's function"
            )
        with torch.no_grad():
            return op.kernel(*arguments)

    LIBRARY.define(op.schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    LIBRARY.impl(op.name, below_autograd, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pkc::{op.name}", op.fake, lib=LIBRARY)
    torch.library.register_autograd(f"pkc::{op.name}", op.gradients, setup_context=op.setup, lib=LIBRARY)
    return getattr(torch.ops.pkc, op.name).default


def through_dispatcher(op: Definition, operator: Any) -> Function:
    """A function that calls the operator, or for DTensors, runs it on their shards."""
    name, rows = op.name, op.rows
    data_name = op.names[0] if rows is None else rows.arrays[0]

    def watched(*arguments: Any) -> Any:
        result = operator(*arguments)
        if not torch.compiler.is_compiling() and entries:
            late_backward.watch(result)
        return result

    def dispatched(*arguments: Any) -> Any:
        if not any(map(is_dtensor, arguments)):
            return watched(*arguments)
        named = op.named(arguments)
        if not is_dtensor(named[data_name]):
            raise TypeError(f"{data_name} must be a DTensor, since another operand is")
        return RULES[name](*arguments) if name in RULES else RULES["on_shards"](watched, rows, named)

    return dispatched
