"""A function that runs as a program, once it has been recorded for the forms of its inputs."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pkc import _kernels
from pkc.records.record import Function
from pkc.torch.compile import reports
from pkc.torch.compile.program import Program
from pkc.torch.compile.recorder import Recorder
from pkc.torch.core import private_api
from pkc.torch.core.open_blocks import applying, entries

MOST_PROGRAMS = 16  # of one function
_MOST_COUNTED_FORMS = 256
_MOST_CALLS_BEFORE_RECORDING = 64
_CONSTANTS = (int, float, bool, type(None))


def _settings() -> tuple[Any, ...]:
    """All else that decides which kernels a function launches."""
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.get_default_dtype(),
        torch.backends.cuda.flash_sdp_enabled(),
        *[entry.allow for entry in applying()],
    )


def versions_of(values: Sequence[Any]) -> list[int]:
    return [private_api.version_of(each) if isinstance(each, Tensor) else 0 for each in values]


def changed_since(versions: list[int], values: Sequence[Any]) -> list[int]:
    return [number for number, version in enumerate(versions_of(values)) if version != versions[number]]


class Recorded:
    """The function takes tensors, numbers and None, and returns a sequence of them.

    It must get every tensor that it reads as an input, and do nothing but call PyTorch's operators, since none of its
    Python runs again. Nor may it read values in a way that no operator shows: by `tolist` or `numpy`, by putting
    tensors in a list that becomes one, or through `tensor_split`. Where it cannot be recorded, it runs eagerly, as it
    does if its results need gradients. It needs nothing of `torch.compile`.
    """

    def __init__(self, function: Function, name: str) -> None:
        self.function, self.name = function, name
        self.place: Any = None  # for reports
        # By the inputs' forms: a function that takes them, or the reason why there is none.
        self.programs: OrderedDict[Any, Function | str] = OrderedDict()
        self._calls: OrderedDict[int, int] = OrderedDict()  # by the hash of a form that has no program
        self._recordings = 0
        self._lock = threading.Lock()

    def __call__(self, *inputs: Any) -> Any:
        form = _kernels._form_of(inputs) if entries else "it runs outside the block"
        if type(form) is str:
            return self.run_eagerly(inputs, form)
        if private_api.has_function_mode():
            return self.run_eagerly(inputs, "a mode has to see its operators")
        needs_gradient = bool(form[0]) and torch.is_grad_enabled()
        if why := self.obstacle(needs_gradient):
            return self.run_eagerly(inputs, why)
        key = form, _settings()
        with self._lock:
            program = self.programs.get(key)
            if program is not None:
                self.programs.move_to_end(key)
            is_due = program is None and self._is_due(hash(key))
        if is_due:
            with reports.recording():
                program, results = self.record(inputs, needs_gradient)
            with self._lock:
                self.programs[key] = program
                if len(self.programs) > MOST_PROGRAMS:
                    self.programs.popitem(last=False)
            return results
        if callable(program):
            return program(inputs)
        return self.run_eagerly(inputs, program or "these shapes have not come often enough to repay a recording")

    def _is_due(self, form: int) -> bool:
        """A recording costs several calls, so each makes the next wait longer."""
        self._calls[form] = self._calls.pop(form, 0) + 1
        if len(self._calls) > _MOST_COUNTED_FORMS:
            self._calls.popitem(last=False)
        if self._calls[form] < min(2 * self._recordings, _MOST_CALLS_BEFORE_RECORDING):
            return False
        del self._calls[form]
        self._recordings += 1
        return True

    def run_eagerly(self, inputs: Sequence[Any], why: str) -> Any:
        reports.note_split(self.name, self.place, why)
        return self.function(*inputs)

    def run_watched(self, recorder: Recorder, inputs: Sequence[Any]) -> Any:
        """A subclass may set the recorder's `place` as it goes."""
        return self.function(*inputs)

    def give_up(self, obstacles: dict[Any, str]) -> str:
        """A subclass may split the function at these places."""
        return next(iter(obstacles.values()))

    def place_of_result(self, number: int) -> Any:
        """For a subclass that sets the recorder's `place`."""
        return None

    def obstacle(self, needs_gradient: bool) -> str | None:
        """Why this call must run eagerly, if a subclass knows. The flag says that an input needs a gradient."""
        return None

    def described(self, recorder: Recorder, results: Sequence[Any]) -> list[Any]:
        """As a `Program` takes them."""
        found: dict[int, Any] = {}
        for number, value in enumerate(results):
            recorder.place = self.place_of_result(number)
            if not isinstance(value, Tensor) and type(value) not in _CONSTANTS:
                recorder.refuse(f"it returns a {type(value).__name__}")
            if id(value) not in found:
                found[id(value)] = recorder.result_of(value) if isinstance(value, Tensor) else value
        recorder.place = None
        return [found[id(value)] for value in results]

    def record(self, inputs: tuple[Any, ...], needs_gradient: bool) -> tuple[Function | str, Any]:
        """It also returns this call's results."""
        recorder = Recorder(inputs)
        versions, settings = versions_of(inputs), _settings()
        nodes = [getattr(each, "grad_fn", None) for each in inputs]
        with recorder.watching(), private_api.without_autocast_cache():
            results = self.run_watched(recorder, inputs)
        forms = self.described(recorder, results)
        if _settings() != settings:
            recorder.refuse("it leaves one of PyTorch's modes changed")
        changed = changed_since(versions, inputs)
        is_followed = any(inputs[number].grad_fn is not nodes[number] for number in changed)
        for value, form in zip(results, forms, strict=True):
            if isinstance(value, Tensor) and value.requires_grad and form.input is None:
                # Without gradients, a view of a weight still says that it requires one.
                is_followed |= torch.is_grad_enabled() or value.grad_fn is not None or not form.is_view
        if is_followed:
            recorder.refuse("it needs gradients")
        if recorder.obstacles:
            return self.give_up(recorder.obstacles), results
        return Program(recorder.steps, len(inputs), forms, changed), results
