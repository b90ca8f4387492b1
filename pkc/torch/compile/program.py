"""A recording, planned so that it runs again on other tensors of the same forms."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pkc import _kernels
from pkc.torch.compile import arena, reports, tiles
from pkc.torch.compile.arena import Life
from pkc.torch.compile.memory import Buffer, Layout, view_at
from pkc.torch.compile.operators import tensors_in
from pkc.torch.compile.steps import EagerStep, NativeStep, Result, Step, without_dead_steps
from pkc.torch.compile.tiles import Group
from pkc.torch.core import private_api

_LARGE_BYTES = 4 << 20


class _Home(NamedTuple):
    """Where a buffer is in a call: so many bytes after the start of the tensor in a slot."""

    slot: int | None  # None is the scratch memory of a tile
    offset: int


class _Run(NamedTuple):
    """Launches with no Python between them."""

    launches: Any
    raises: list[EagerStep | None]  # for each stage


def _lives(stages: Iterable[Any]) -> dict[Buffer, Life]:
    lives: dict[Buffer, Life] = {}
    for number, stage in enumerate(stages):
        for buffer in stage.buffers:
            lives[buffer] = Life(buffer.size, lives[buffer].first if buffer in lives else number, number)
    return lives


def _holder_of(buffer: Buffer, results: list[Result]) -> Layout:
    """What to allocate for a buffer: the result that the others are views of, if there is one."""
    for each in results:
        if not (each.is_view or each.is_saved) and each.layout.offset == 0 and each.layout.reach == buffer.size:
            return each.layout
    dtype = results[0].layout.dtype
    return Layout(buffer, 0, dtype, (-(-buffer.size // dtype.itemsize),), (1,))


class Program:
    """A call holds its tensors in slots: the inputs, the new results, the arena, the constants and eager results."""

    def __init__(self, steps: list[Step], count: int, results: list[Any], changed: list[int]) -> None:
        """It takes `count` inputs, and writes the `changed` ones. `results` has a `Result` for each tensor."""
        self._results, self._changed = results, changed
        by_buffer: dict[Buffer, list[Result]] = {}
        for each in results:
            if isinstance(each, Result) and each.layout.buffer is not None:
                by_buffer.setdefault(each.layout.buffer, []).append(each)
        # Where a view that needs no gradient was made from a detached tensor.
        self._followed = {
            each for each, own in by_buffer.items() if each.needs_gradient or any(r.requires_grad for r in own)
        }
        stages = tiles.fused(without_dead_steps(steps, set(by_buffer)))
        lives = _lives(stages)

        new = [each for each in by_buffer if not (each.inputs or each.is_made_eagerly)]
        self._allocated = [_holder_of(each, by_buffer[each]) for each in new]
        self._result_bytes = sum(each.size for each in new)
        self._homes = {each: _Home(count + number, 0) for number, each in enumerate(new)}
        self._later_slots: list[Tensor | None] = []
        arena_slot = count + len(new)
        self._place_fixed(stages, lives, arena_slot + 1)
        scratch_sizes = {each: self._place_in_scratch(each, lives) for each in stages if isinstance(each, Group)}
        temporaries = [each for each in lives if each not in self._homes and not each.inputs]
        places, self.arena_size = arena.plan([lives[each] for each in temporaries], [lives[each] for each in new])
        for buffer, (host, offset) in zip(temporaries, places, strict=True):
            self._homes[buffer] = _Home(arena_slot if host is None else count + host, offset)

        self._parts: list[_Run | EagerStep] = []
        # For each part, the slots of the eager results that nothing needs after it.
        self._released: list[list[Any]] = []
        for number, stage in enumerate(stages):
            self._add(stage, scratch_sizes.get(stage, 0), set(new))  # type: ignore[arg-type]
            last_used = [each for each in stage.buffers if each.is_made_eagerly and lives[each].last == number]
            self._released[-1] += [self._homes[each].slot for each in last_used if each not in by_buffer]

    def _place_fixed(self, stages: list[Any], lives: dict[Buffer, Life], first_slot: int) -> None:
        """The buffers that have slots of their own."""
        for buffer in lives:
            if buffer.constant is not None:
                offset = buffer.start - buffer.constant.data_ptr()
                self._homes[buffer] = _Home(first_slot + len(self._later_slots), offset)
                self._later_slots.append(buffer.constant)
        for stage in stages:
            for layout in stage.results.values() if isinstance(stage, EagerStep) else ():
                self._homes[layout.buffer] = _Home(first_slot + len(self._later_slots), -layout.offset)  # type: ignore[index]
                self._later_slots.append(None)

    def _place_in_scratch(self, group: Group, lives: dict[Buffer, Life]) -> int:
        """A buffer that no other stage uses needs room for only one tile. Returns how much room they all need."""
        own = {
            buffer: life._replace(size=(group.windows[buffer].span or 0) // group.units * group.units_of_tile)
            for buffer, life in _lives(group.steps).items()
            if lives[buffer].first == lives[buffer].last and buffer not in self._homes and not buffer.inputs
        }
        places, size = arena.plan(list(own.values()))
        for buffer, (_, offset) in zip(own, places, strict=True):
            self._homes[buffer] = _Home(None, offset - group.windows[buffer].start)
        return size

    def _home_of(self, buffer: Buffer, offset: int, reach: int = 0) -> _Home:
        if not buffer.inputs:
            home = self._homes[buffer]
            return _Home(home.slot, home.offset + offset)
        start = buffer.start + offset
        holder = next(each for each in buffer.inputs if each.start <= start < each.end and start + reach <= each.end)
        return _Home(holder.number, start - holder.start)

    def _add(self, stage: Step | Group, scratch_size: int, new: set[Buffer]) -> None:
        if isinstance(stage, EagerStep) or not self._parts or isinstance(self._parts[-1], EagerStep):
            self._parts.append(stage if isinstance(stage, EagerStep) else _Run(_kernels._Launches(), []))
            self._released.append([])
        run = self._parts[-1]
        if isinstance(run, EagerStep) or isinstance(stage, EagerStep):
            return

        def placed(step: NativeStep, may_be_new: bool) -> tuple[Any, list[_Home], bool]:
            is_new = may_be_new and all(each.buffer in new for each in step.accesses if each.is_written)
            return step.launch, [self._home_of(each.buffer, each.offset) for each in step.accesses], is_new

        if isinstance(stage, Group):
            launches = [placed(step, False) for step in stage.steps]
            run.launches.add_stage(launches, stage.units, stage.units_of_tile, scratch_size)
        else:
            run.launches.add_stage([placed(stage, True)])
        run.raises.append(getattr(stage, "raises", None))

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        arena.make_room(self._result_bytes)
        slots = [*inputs]
        for layout in self._allocated:
            slots.append(torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="cpu"))
            if layout.buffer.size >= _LARGE_BYTES:  # type: ignore[union-attr]
                _kernels._expect_large_array(slots[-1])
        if self._changed:
            torch.autograd.graph.increment_version([inputs[number] for number in self._changed])
        with arena.borrowed(self.arena_size) as memory:
            slots += [memory, *self._later_slots]
            for part, released in zip(self._parts, self._released, strict=True):
                if isinstance(part, EagerStep):
                    self._run_eagerly(part, slots)
                else:
                    self._replay(part, slots)
                for slot in released:
                    slots[slot] = None
        made: dict[int, Any] = {}  # a tensor that is returned twice is one tensor
        for each in self._results:
            if id(each) not in made:
                made[id(each)] = self._result(each, slots, len(inputs)) if type(each) is Result else each
        return [made[id(each)] for each in self._results]

    def _tensor(self, layout: Layout, slots: list[Any], detaches: bool = False) -> Tensor:
        if layout.buffer is None:
            return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="cpu")
        slot, offset = self._home_of(layout.buffer, layout.offset, layout.reach)
        base = slots[slot]  # type: ignore[index]
        return view_at(base.detach() if detaches else base, offset, layout)

    def _result(self, result: Result, slots: list[Any], count: int) -> Any:
        if result.input is not None:
            return slots[result.input]
        layout = result.layout
        if layout.buffer in self._homes:
            slot: Any = self._homes[layout.buffer].slot
            if slot - count < len(self._allocated) and self._allocated[slot - count] is layout:
                return slots[slot]
        if not result.is_view:
            return self._tensor(layout, slots).detach()
        if layout.buffer is None:
            return self._tensor(layout, slots).requires_grad_(result.requires_grad)
        return self._tensor(layout, slots, detaches=not result.requires_grad and layout.buffer in self._followed)

    def _replay(self, run: _Run, slots: list[Any]) -> None:
        reports.note_program()
        failed = run.launches.run(slots)
        if failed is not None:
            self._run_eagerly(run.raises[failed], slots)
            raise IndexError("an index was out of range, and another thread has changed it since")

    def _filled(self, value: Any, slots: list[Any]) -> Any:
        """An argument of an eager step."""
        if type(value) is list:
            return [self._filled(each, slots) for each in value]
        return self._tensor(value, slots) if type(value) is Layout else value

    def _run_eagerly(self, step: EagerStep, slots: list[Any]) -> None:
        reports.note_split(step.operator, step.place, step.why)
        # Autograd and autocast had their turn before the operator was recorded.
        with torch.no_grad(), private_api.without_autocast():
            keywords = {name: self._filled(value, slots) for name, value in step.keywords.items()}
            results = tensors_in(step.operator(*[self._filled(each, slots) for each in step.arguments], **keywords))
        for number, layout in step.results.items():
            tensor = results[number]
            if (tensor.dtype, tensor.shape, tensor.stride()) != layout[2:]:
                raise RuntimeError(f"{step.operator} gave another type, shape or strides than when pkc recorded it")
            slots[self._homes[layout.buffer].slot] = tensor  # type: ignore[index]
