"""Makes a kernel into a differentiable function of PyTorch's tensors, and into an operator of `torch.ops.pkc`."""

import inspect
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

import pkc
from pkc._kernels import _FastPath, _Statistics
from pkc.records import RECORDS, Record
from pkc.records.record import Function, Read
from pkc.records.rows import Rows
from pkc.torch.core import dispatcher, late_backward, private_api
from pkc.torch.core.definition import Definition, saving
from pkc.torch.core.derivatives import backward_from, save_arguments
from pkc.torch.core.modes import is_exporting, is_transformed
from pkc.torch.core.open_blocks import entries
from pkc.torch.core.recorded_gradients import OPS, backward_for, setup_for
from pkc.torch.core.results import fake_from
from pkc.torch.core.transforms import under_transforms


def _fast_path(op: Definition, general: Function) -> Function:
    """Plain tensors skip the dispatcher, and go to the kernel, or to an `autograd.Function` round it."""

    def forward(ctx: Any, *arguments: Any) -> Any:
        # A hook on saved tensors may give other values back, or be there to free their memory.
        if op.keeps_statistics and not private_api.saved_tensor_hooks(True):
            ctx.statistics = _Statistics()
            output = op.kernel(*arguments, _statistics=ctx.statistics)
        else:
            output = op.kernel(*arguments)
        op.setup(ctx, arguments, output)
        if entries:
            late_backward.watch_node(ctx)
        return output

    def record_for_the_first_time(*arguments: Any) -> Any:
        recorded = private_api.bare_apply(op.autograd_function(forward=forward))
        for path in paths:
            path.recorded = recorded
        return recorded(*arguments)

    paths = [_FastPath(op.kernel, general, recorded=record_for_the_first_time)]
    if len(op.names) == 1:
        # A small call of one tensor spends most of its time on checks, which a view spares the kernel.
        paths.append(_FastPath(op.kernel, paths[0], recorded=record_for_the_first_time, one_type=True, views=True))
    return paths[-1]


def define_by_schema(
    schema: str,
    kernel: Function,
    fake: Function,
    setup: Function | None = None,
    backward: Function | None = None,
    *,
    formula: Function | None = None,
    rows: Rows | None = None,
    keeps_statistics: bool = False,
) -> Function:
    """For an op that only PyTorch has. The function takes the schema's arguments by position.

    `formula` is the op in PyTorch's own. Exports hold it, and it gives the forward-mode derivative, and the gradients
    where there is no `backward`. Without `rows`, `vmap` is a loop, and a DTensor is gathered unless it has a rule.
    """
    if backward is None and formula is not None:
        setup, backward = save_arguments, backward_from(formula)
    op = Definition(schema, kernel, fake, setup or saving(0), backward, formula, rows, keeps_statistics)
    name, operator = op.name, dispatcher.register(op)
    dispatched = dispatcher.through_dispatcher(op, operator)
    transformed = under_transforms(op, operator, dispatched)

    def general(*arguments: Any, **statistics: Any) -> Any:
        if is_transformed():
            return transformed(*arguments)
        if formula is not None and is_exporting():
            return formula(*arguments)
        if arguments[0].layout != torch.strided or arguments[0].is_nested:
            raise TypeError(f"pkc.torch.{name} does not support sparse or nested tensors")
        return dispatched(*arguments)

    fast_path = _fast_path(op, general)

    def call(*arguments: Any, **statistics: Any) -> Any:
        return general(*arguments) if is_dynamo_compiling() else fast_path(*arguments, **statistics)

    return call


def _by_position(record: Record) -> Function:
    """The op's function in pkc, some of whose parameters are keywords."""
    function: Function = getattr(pkc, record.name)
    parameters = inspect.signature(function).parameters
    keywords = [name for name in record.names if parameters[name].kind is inspect.Parameter.KEYWORD_ONLY]
    count = len(record.names) - len(keywords)

    def with_one_keyword(*arguments: Any, **named: Any) -> Any:
        named[keywords[0]] = arguments[-1]
        return function(*arguments[:-1], **named)

    def with_keywords(*arguments: Any, **named: Any) -> Any:
        return function(*arguments[:count], **dict(zip(keywords, arguments[count:], strict=True)), **named)

    return function if not keywords else with_one_keyword if len(keywords) == 1 else with_keywords


def define(
    op: str | Record,
    formula: Function | None = None,
    setup: Function | None = None,
    backward: Function | None = None,
    *,
    kernel: Function | None = None,
    keeps_statistics: bool = False,
) -> Function:
    """For an op that has a record. The other arguments are those of `define_by_schema`, for what that leaves open."""
    record = RECORDS[op] if isinstance(op, str) else op
    if record.gradient is not None:
        setup, backward = setup_for(record), backward_for(record, record.gradient)
    if record.in_pytorch is not None:
        formula = getattr(torch.ops.aten, record.in_pytorch)
    function = define_by_schema(
        f"{record.name}({record.parameters}) -> ({', '.join(['Tensor'] * record.results)})",
        kernel or _by_position(record),
        fake_from(record.shapes),
        setup,
        backward,
        formula=formula,
        rows=record.rows,
        keeps_statistics=keeps_statistics or Read("statistics") in record.reads,
    )
    setattr(OPS, record.name, function)
    return function
