"""What a recording consists of."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pkc.torch.compile.memory import Buffer, Layout


class Access(NamedTuple):
    """One operand of a launch. The last two are those of `_Launch.operands`."""

    buffer: Buffer
    offset: int
    is_written: bool
    stride: int
    reach: int


@dataclass(eq=False)
class EagerStep:
    """An operator that PyTorch's dispatcher runs in each call. Its arguments hold a `Layout` for each tensor."""

    operator: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: dict[int, Layout]  # those with new buffers, by their places among the tensors that it returns
    buffers: list[Buffer]  # all that it reads or writes
    place: Any
    why: str


@dataclass(eq=False)
class NativeStep:
    """A launch of one of pkc's kernels."""

    launch: Any
    accesses: list[Access]
    checks_indices: bool = False
    raises: EagerStep | None = None  # the operator that gives its own error for an index out of range

    @property
    def buffers(self) -> list[Buffer]:
        return [each.buffer for each in self.accesses] + (self.raises.buffers if self.raises else [])


Step = EagerStep | NativeStep


class Result(NamedTuple):
    """A tensor that the function returns."""

    layout: Layout
    is_view: bool  # to autograd. Otherwise it may still share its memory, as a detached tensor does.
    requires_grad: bool
    input: int | None  # the number of the input that it is
    is_saved: bool = False  # for the backward pass, and so a tensor of its own, whatever else is returned


def without_dead_steps(steps: list[Step], results: set[Buffer]) -> list[Step]:
    """Leaves out the launches whose outputs nothing needs."""
    needed = set(results)
    kept = []
    for step in reversed(steps):
        if isinstance(step, NativeStep) and not step.checks_indices:
            written = [each.buffer for each in step.accesses if each.is_written]
            if not any(buffer in needed or buffer.inputs for buffer in written):
                continue
        needed.update(step.buffers)
        kept.append(step)
    return kept[::-1]
