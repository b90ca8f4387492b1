"""Watches a function run inside the block, and notes each kernel that it launches.

The function runs as it always does, so the steps have eager's bits by construction. A dispatch mode sees the operators,
and the bindings report pkc's launches and the block's calls of PyTorch's own kernels.
"""

import contextlib
import ctypes
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pkc import _kernels
from pkc.records.record import Function
from pkc.torch.block.names import stem
from pkc.torch.compile import exact, operators
from pkc.torch.compile.memory import Buffer, Layout, Memory
from pkc.torch.compile.operators import Treatment, tensors_in
from pkc.torch.compile.steps import Access, EagerStep, NativeStep, Result, Step
from pkc.torch.core import private_api

_MOST_FOLDED_BYTES = 1 << 18  # of a result that is the same in every call, and so is kept
_INDEXING = ("index", "gather", "scatter")  # which check their indices even for an empty result
_BAD_INDEX = "an index was out of range"
_READS_VALUES = "what it does depends on a tensor's values"
_UNKNOWN_MEMORY = "it uses a tensor that is neither an input nor made by an operator"


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout is torch.strided


def _has_own_values(tensor: Tensor) -> bool:
    """Whether its memory holds them as they are."""
    return not (tensor.is_nested or tensor.is_neg() or tensor.is_conj() or private_api.is_zero_tensor(tensor))


@functools.cache
def _accepts(lowering: Function, count: int, keywords: tuple[str, ...]) -> bool:
    """Whether it knows this overload."""
    try:
        inspect.signature(lowering).bind(*range(2 + count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


class Recorder:
    """`obstacles` says why the function cannot be a program, by the `place` that its caller had set at the time."""

    def __init__(self, inputs: tuple[Any, ...], is_rehearsal: bool = False) -> None:
        """A rehearsal leaves the inputs and PyTorch's generators as they were."""
        self.place: Any = None
        self.obstacles: dict[Any, str] = {}
        self.steps: list[Step] = []
        self._numbers = {id(each): number for number, each in enumerate(inputs) if isinstance(each, Tensor)}
        self._types = [getattr(each, "dtype", None) for each in inputs]
        self._returned_types: dict[Buffer, set[Any]] = {}
        self._memory = Memory(inputs)
        self._mode = private_api.new_dispatch_mode(self._dispatch)
        # Only for this recording, since the block's kernels come and go.
        self._treatment_of, self._key_of = functools.cache(operators.treatment_of), functools.cache(operators.key_of)
        self._is_rehearsal = is_rehearsal
        self._old_bytes: dict[Buffer, bytes] = {}
        self._generator = torch.Generator()
        # Of the outermost operator that is running, if it could run eagerly as a whole:
        self._is_inside = False
        self._why_eager: str | None = None
        self._new_buffers: list[Buffer] = []
        self._written: list[Buffer] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        depth = private_api.count_dispatch_modes()
        try:
            self._resume()
            yield
        finally:
            _kernels._set_recorder(None)
            # An interrupt may have come between an inner step's putting the mode on and taking it off.
            while private_api.count_dispatch_modes() > depth:
                private_api.pop_dispatch_mode(None)
            for buffer, old in self._old_bytes.items():
                ctypes.memmove(buffer.start, old, buffer.size)

    def _resume(self) -> None:
        private_api.push_dispatch_mode(self._mode)
        _kernels._set_recorder(self)

    def _pause(self) -> None:
        _kernels._set_recorder(None)
        private_api.pop_dispatch_mode(None)

    def refuse(self, why: str, place: Any = None) -> None:
        self.obstacles.setdefault(self.place if place is None else place, why)

    def _run_eagerly(self, why: str) -> None:
        if self._is_inside:
            self._why_eager = self._why_eager or why
        else:
            self.refuse(why)

    # ---- Buffers

    def _adopt(self, tensor: Tensor) -> Buffer | None:
        """Its buffer, which may be new."""
        if not tensor.numel() or not tensor.data_ptr():
            return None
        buffer = self._memory.at(tensor.data_ptr())
        if buffer is None:
            buffer = self._memory.adopt(tensor, self.place)
            self._new_buffers.append(buffer)
        return buffer

    def _adopt_constant(self, tensor: Tensor) -> None:
        if (buffer := self._adopt(tensor)) is not None and not buffer.is_written:
            buffer.constant, buffer.is_written = tensor, True

    def _buffer_of(self, tensor: Tensor) -> Buffer | None:
        """Of a tensor that should be known by now."""
        if not (_is_plain(tensor) and _has_own_values(tensor)):
            self._run_eagerly("it uses a tensor that is not a plain one on the CPU")
            return None
        if not tensor.numel():
            return None
        buffer = self._memory.at(tensor.data_ptr())
        if buffer is None:
            self._run_eagerly(_UNKNOWN_MEMORY)
            buffer = self._memory.adopt(tensor, self.place)
            buffer.varies = buffer.is_written = True
        return buffer

    def expect_known(self, tensor: Tensor) -> None:
        """So that the place that made it gets the blame, and not the first that uses it."""
        if not _is_plain(tensor) or _has_own_values(tensor):
            self._buffer_of(tensor)

    def layout_of(self, tensor: Tensor) -> Layout:
        buffer = self._buffer_of(tensor)
        if buffer is None:
            return Layout(None, 0, tensor.dtype, tensor.shape, tensor.stride() if _is_plain(tensor) else ())
        layout = Layout(buffer, tensor.data_ptr() - buffer.start, tensor.dtype, tensor.shape, tensor.stride())
        start, end = tensor.data_ptr(), tensor.data_ptr() + layout.reach
        if buffer.inputs and not any(each.start <= start and end <= each.end for each in buffer.inputs):
            self._run_eagerly("it reaches beyond the elements of an input")
        return layout

    def result_of(self, tensor: Tensor) -> Result:
        layout = self.layout_of(tensor)
        self._before_reading(layout.buffer)
        if layout.buffer is not None and layout.buffer.constant is not None:
            self.refuse(_UNKNOWN_MEMORY)
        if layout.buffer is not None:
            types = self._returned_types.setdefault(
                layout.buffer, {self._types[each.number] for each in layout.buffer.inputs}
            )
            types.add(tensor.dtype)
            if len(types) > 1:
                self.refuse("it returns memory as two types")
        return Result(layout, private_api.is_view(tensor), tensor.requires_grad, self._numbers.get(id(tensor)))

    def _before_reading(self, buffer: Buffer | None) -> None:
        if buffer is None or buffer.is_written:
            return
        why = "its result has values that no operator wrote"
        if self._is_inside and buffer in self._new_buffers:
            self._run_eagerly(why)
        else:
            self.refuse(why, buffer.origin)

    def _before_writing(self, buffer: Buffer | None) -> None:
        if buffer is None:
            return
        self._written.append(buffer)
        if buffer.needs_gradient and self._is_rehearsal:
            # A view that is written gets a new node, so its uses before and after have their gradients added apart.
            self.refuse("it writes to an input that needs a gradient")
        if buffer.inputs and self._is_rehearsal and buffer not in self._old_bytes:
            self._old_bytes[buffer] = ctypes.string_at(buffer.start, buffer.size)

    # ---- What the bindings report

    def note_launch(self, launch: Any, checks_indices: bool = False) -> None:
        accesses = []
        for address, is_written, stride, reach in launch.operands():
            buffer = self._memory.at(address)
            if buffer is None:
                self._run_eagerly(_UNKNOWN_MEMORY)
                continue
            accesses.append(Access(buffer, address - buffer.start, is_written, stride, reach))
        varies = any(each.buffer.varies for each in accesses)
        for each in accesses:
            if not each.is_written:
                self._before_reading(each.buffer)
        for each in accesses:
            if each.is_written:
                self._before_writing(each.buffer)
                each.buffer.is_written, each.buffer.varies = True, varies
        if checks_indices and not self._is_inside:
            self.refuse(_READS_VALUES)
        self.steps.append(NativeStep(launch, accesses, checks_indices))

    def note_value_read(self) -> None:
        self._run_eagerly(_READS_VALUES)

    def note_index_check(self, index: Any, end: int, ignored: int) -> None:
        with self.unwatched():
            if not (isinstance(index, Tensor) and self._lowered(exact.Writer.check, index, end, ignored)):
                self.note_value_read()

    def constant(self, make: Function, *arguments: Any) -> Any:
        with self.unwatched():
            tensor = make(*arguments)
            self._adopt_constant(tensor)
            return tensor

    def run_own_kernel(self, name: str, kernel: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        with self.unwatched():
            return self._run_exact(private_api.operator_named(name), kernel, arguments, keywords)

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        self._pause()
        try:
            yield
        finally:
            self._resume()

    # ---- Operators. PyTorch takes the mode off while it calls these.

    def _dispatch(self, operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        _kernels._set_recorder(None)
        try:
            treatment = self._treatment_of(operator)
            is_on_cpu = keywords.get("device") is None or keywords["device"].type == "cpu"
            is_dense = keywords.get("layout") in (None, torch.strided)
            if (with_tensors := operators.with_numbers_as_tensors(operator, arguments)) is not arguments:
                return self._run_unseen(operator, with_tensors, keywords, "it passes a number as a tensor")
            if operators.has_other_gradient(operator, arguments):
                self.refuse("the formula of its gradient depends on the values")
            if treatment is Treatment.FOREIGN:
                return self._run_unseen(operator, arguments, keywords, "its kernel is another library's")
            if not (is_on_cpu and is_dense and all(map(_is_plain, tensors_in(arguments)))):
                return self._run_unseen(operator, arguments, keywords, "it is not on plain tensors on the CPU")
            if treatment is Treatment.VIEW:
                return self._run_view(operator, arguments, keywords)
            if treatment is Treatment.COMPOSED:
                return self._run_watched(operator, arguments, keywords)
            if treatment is Treatment.LITERAL:
                return self._run_literal(operator, *arguments)
            if treatment is Treatment.ALLOCATION:
                self._adopt(result := operator(*arguments, **keywords))
                return result
            run = self._run_watched if treatment is Treatment.BLOCK else self._run_pytorchs
            return (run if self._is_inside else functools.partial(self._run_whole, run))(operator, arguments, keywords)
        finally:
            _kernels._set_recorder(self)

    def _run_watched(self, operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._resume()
        try:
            return private_api.run_kernel(operator, self._key_of(operator), arguments, keywords)
        finally:
            self._pause()

    def _run_unseen(self, operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], why: str) -> Any:
        self._run_eagerly(why)
        for each in filter(_is_plain, operators.written_by(operator, arguments, keywords)):
            self._before_writing(self._adopt(each))
        result = operator(*arguments, **keywords)
        self._mark_as_varying(result)
        return result

    def _mark_as_varying(self, result: Any) -> None:
        for each in tensors_in(result):
            if _is_plain(each) and _has_own_values(each) and (buffer := self._adopt(each)) is not None:
                buffer.varies = buffer.is_written = True

    def _run_view(self, operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        x, name = arguments[0], stem(operator.name())
        if name == "as_strided" and len(arguments) > 3 and (buffer := self._buffer_of(x)) and buffer.inputs:
            self._run_eagerly("it depends on where an input lies in its storage")
        if operator.is_view:
            result = operator(*arguments, **keywords)
            if name == "as_strided":
                self.layout_of(result)  # no other view can reach beyond the tensor that it is made of
            return result
        if id(x) in self._numbers:
            self.refuse("it changes the shape of an input")
        was_empty, address = not x.numel(), x.data_ptr()
        result = operator(*arguments, **keywords)
        if name.startswith("resize") and was_empty:
            self._adopt(x)
        elif name == "as_strided":
            self.layout_of(x)
        elif x.data_ptr() != address or name.startswith(("resize", "set")):
            self._run_eagerly("it gives a tensor other memory")
            self._mark_as_varying(x)
        return result

    def _run_literal(self, operator: Any, tensor: Tensor) -> Any:
        """The function may write to it, so each call gets a copy."""
        self._adopt(tensor)
        if self._is_inside:
            self._run_eagerly(_READS_VALUES)  # the block's kernels make their own constants in another way
        elif not self._folded([tensor]):
            self.refuse("it makes a large tensor from Python's numbers")
        return operator(tensor)

    def _run_pytorchs(self, operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return self._run_exact(operator, operator, arguments, keywords)

    def _run_exact(self, operator: Any, kernel: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        written = operators.written_by(operator, arguments, keywords)
        operands = tensors_in(arguments) + [
            each for each in tensors_in([*keywords.values()]) if not any(each is out for out in written)
        ]
        buffers = [self._buffer_of(each) for each in operands]
        for each in written:
            self._before_writing(self._buffer_of(each))
        if self._is_rehearsal and operators.is_random(operator):
            arguments, keywords = operators.with_generator(operator, arguments, keywords, self._generator)
        result = kernel(*arguments, **keywords)
        outputs = list({id(each): each for each in tensors_in(result) + written}.values())
        if all(_is_plain(each) and _has_own_values(each) for each in outputs):
            for each in outputs:
                self._adopt(each)
            if self._has_launches(operator, arguments, keywords, operands, outputs):
                return result
            is_fixed = all(each is None or (each.is_written and not each.varies) for each in buffers)
            if is_fixed and not operators.is_random(operator) and self._folded(outputs):
                return result
        is_draw = operators.is_random(operator)
        self._run_eagerly(
            "it draws from PyTorch's generator" if is_draw else f"it needs {operator}, for which pkc has no kernel"
        )
        self._mark_as_varying(outputs)
        return result

    def _has_launches(
        self, operator: Any, arguments: Any, keywords: dict[str, Any], operands: list[Tensor], outputs: list[Tensor]
    ) -> bool:
        """Notes those that stand for an exact operator, if pkc has them."""
        name = stem(operator.name())
        options = {key: value for key, value in keywords.items() if not isinstance(value, Tensor)}
        lowering = exact.LOWERINGS.get(name)
        is_simple = len(outputs) == 1 and all(each.dtype in exact.TYPES for each in outputs + operands)
        if not (lowering and is_simple and _accepts(lowering, len(arguments), tuple(options))):
            return False
        if not outputs[0].numel():
            return not name.lstrip("_").startswith(_INDEXING)
        return self._lowered(lowering, outputs[0], *arguments, **options)

    def _lowered(self, lowering: Function, *arguments: Any, **options: Any) -> bool:
        writer = exact.Writer()
        try:
            lowering(writer, *arguments, **options)
        except exact.NotNative:
            return False
        for each in writer.temporaries:
            self._adopt(each)
        for each in writer.constants:
            self._adopt_constant(each)
        for launch, checks_indices in writer.launches:
            self.note_launch(launch, checks_indices)
        return True

    def _folded(self, outputs: list[Tensor]) -> bool:
        """Records the copying of values that are the same in every call."""
        if not all(each.dtype in exact.TYPES and each.nbytes <= _MOST_FOLDED_BYTES for each in outputs):
            return False

        def copy(write: exact.Writer, out: Tensor) -> None:
            write.copy(out, write.constant(out.clone()))

        return all(self._lowered(copy, each) for each in outputs if each.numel())

    def _run_whole(self, run: Function, operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """For an outermost operator. If any part of it cannot be recorded, one eager step takes the place of all."""
        first = len(self.steps)
        self._is_inside, self._why_eager, self._new_buffers, self._written = True, None, [], []
        try:
            result = run(operator, arguments, keywords)
        finally:
            self._is_inside = False
        checks = [step for step in self.steps[first:] if isinstance(step, NativeStep) and step.checks_indices]
        if self._why_eager is None and not checks:
            return result
        step = self._eager_step(operator, arguments, keywords)
        if self._why_eager is None:
            for check in checks:
                check.raises = step
            return result
        self.steps[first:] = [step]
        self._note_results(step, result)
        if operators.has_shape_from_values(operator, arguments) or isinstance(result, int | float | complex):
            self.refuse(_READS_VALUES)
        return result

    def _eager_step(self, operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> EagerStep:
        buffers = []

        def described(tensor: Tensor) -> Layout:
            layout = self.layout_of(tensor)
            if layout.buffer in self._new_buffers:  # an empty `out`, which the operator has given memory
                return Layout(None, 0, tensor.dtype, (0,), (1,))
            if layout.buffer is not None:
                buffers.append(layout.buffer)
                if layout.buffer not in self._written and not operators.is_random(operator):
                    self._before_reading(layout.buffer)
            return layout

        def each(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [each(item) for item in value]
            return described(value) if isinstance(value, Tensor) else value

        keywords = {name: each(value) for name, value in keywords.items()}
        return EagerStep(
            operator, tuple(map(each, arguments)), keywords, {}, buffers, self.place, self._why_eager or _BAD_INDEX
        )

    def _note_results(self, step: EagerStep, result: Any) -> None:
        for each in self._written:
            each.varies = each.is_written = True
        for number, tensor in enumerate(tensors_in(result)):
            self._mark_as_varying(tensor)
            layout = self.layout_of(tensor)
            buffer = layout.buffer
            if buffer is not None and buffer not in step.buffers:
                buffer.is_made_eagerly = True
                step.results[number] = layout
                step.buffers.append(buffer)
