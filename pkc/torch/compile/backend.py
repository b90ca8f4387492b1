"""Makes `torch.compile` use pkc's programs inside the block, whichever backend the program names."""

import functools
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from pkc.records.record import Function
from pkc.torch.block import changes
from pkc.torch.block.changes import Change, attribute, wrapped
from pkc.torch.compile import reports
from pkc.torch.core import private_api
from pkc.torch.core.modes import is_exporting
from pkc.torch.core.open_blocks import NotReproducibleError
from pkc.torch.core.private_api import place

_MOST_FAILURES = 3  # of tracing one function


def _compile(module: Any, example_inputs: list[Any]) -> Function:
    from pkc.torch.compile.graphs import compiled

    return compiled(module, example_inputs)


def by_name(module: Any, example_inputs: list[Any], **options: Any) -> Function:
    """What `backend="pkc"` finds. Only a call outside the block asks it, since no backend's name counts inside."""

    def refuse(*inputs: Any) -> Any:
        raise NotReproducibleError(
            'backend="pkc" records the kernels of pkc.torch.reproducible(), so enter that block before you call the '
            "compiled function"
        )

    return refuse


def _is_left_alone(file: Path) -> bool:
    """Whether a function that Dynamo could not make a part of its caller's graph should have no graph of its own."""
    # It would be cut into many small ones, since it reads the mask's values.
    if file.match("transformers/masking_utils.py"):
        return True
    # When they are traced, optimizers compute their corrections in float32, and not in Python's floats.
    if file.is_relative_to(Path(torch.optim.__file__).parent):
        return True
    # An operator that runs eagerly enters the block's kernels. The block's wrappers lead on to a model.
    folders = [Path(__file__).parents[1] / each for each in ("block", "core", "compile")]
    return any(map(file.is_relative_to, folders)) and file != Path(changes.__file__)


@functools.cache
def _callback() -> Any:
    """What Dynamo calls for a frame. It keeps each backend's code apart, so none from outside the block runs inside."""
    convert = private_api.callback_for(_compile)
    failures: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def convert_or_skip(frame: Any, *arguments: Any, **keywords: Any) -> Any:
        """Where tracing fails, the frame runs eagerly, and so gives eager's result or eager's own error."""
        code = frame.f_code
        if _is_left_alone(Path(code.co_filename)):
            return private_api.skipped_with_callees()
        try:
            return convert(frame, *arguments, **keywords)
        except Exception as error:
            reports.note_split(code.co_name, None, f"Dynamo could not trace it: {error!r:.200}")
            # One wrong input should not cost a function its speed for good.
            failures[code] = failures.get(code, 0) + 1
            return private_api.SkippedFrame(apply_to_code=failures[code] >= _MOST_FAILURES)

    return private_api.as_same_backend(convert_or_skip, convert)


def _refuse_inductor(run: Function, *arguments: Any, **keywords: Any) -> None:
    raise NotReproducibleError(
        "code that Inductor compiled outside the block runs kernels of its own. Keep a forward pass and its backward "
        "pass on one side, or call torch.compiler.reset()"
    )


def _traced_attribute(original: Function, tensor: Any, tracer: Any, name: str) -> Any:
    """Dynamo would make an input's transpose again to return it, and the two would have their gradients added apart."""
    value = original(tensor, tracer, name)
    if name in ("T", "mT", "H", "mH"):
        value.source = None
    return value


def _with_own_backend() -> Iterator[Change]:
    # The stance that Dynamo reads stays "force_eager", which also keeps compiled autograd off.
    wished = [getattr(*place("stance"))]
    yield attribute(*place("stance"), private_api.Stance("force_eager"))

    def set_stance(put: Function, wish: Any) -> Any:
        wished.append(wish)
        return wished.pop(0)

    def choose(original: Function, callback: Any) -> Any:
        # False would run whatever is cached, by any backend.
        if callback is None or callback is False or wished[-1].stance in ("force_eager", "eager_on_recompile"):
            return None
        return callback if is_exporting() else _callback()

    yield wrapped(*place("set_stance"), set_stance)
    yield wrapped(*place("callback_from_stance"), choose)
    # A graph's checkpoint would draw other masks when it is run again, and a region's gradients have other formulas.
    yield wrapped(*place("is_checkpoint"), lambda original, function: False)
    yield wrapped(*place("is_region"), lambda original, function: False)
    yield wrapped(
        *place("call_region"), lambda original, function, /, *arguments, **named: function(*arguments, **named)
    )
    yield attribute(private_api.dynamo_options, "skip_nnmodule_hook_guards", False)  # or a later hook would be ignored
    # These would write `addcmul_` and its kin as several operators, each of which rounds.
    if hasattr(private_api.dynamo_options, "enable_dynamo_decompositions"):
        yield attribute(private_api.dynamo_options, "enable_dynamo_decompositions", False)
    # The block itself ends a graph before each model's pass, and with `fullgraph` no other would follow. PyTorch 2.11
    # has the first of these, and later ones the second.
    for name in vars(private_api.dynamo_frames).keys() & {
        "set_eval_frame_override",
        "set_fullgraph_compiled_frame_count",
    }:
        yield wrapped(private_api.dynamo_frames, name, lambda original, value: value)
    if "var_getattr" in vars(private_api.TracedTensor):  # PyTorch 2.14 has neither this method nor its fault
        yield wrapped(private_api.TracedTensor, "var_getattr", _traced_attribute)
    if "torch._inductor.output_code" in sys.modules:
        yield wrapped(*place("inductors_call"), _refuse_inductor)


changes.SOURCES.append(_with_own_backend)
