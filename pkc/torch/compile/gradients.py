"""Records a function's backward pass too.

The forward pass is recorded on stand-ins, and the graph that autograd makes of it is kept as a template. Its saved
tensors become results of the forward program. Running the template on one call's saved tensors is a function like any
other, and is recorded in turn. So the formulas, and the order in which gradients are added, are eager's.
"""

import contextvars
import functools
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from pkc.records.record import Function
from pkc.torch.compile.program import Program
from pkc.torch.compile.recorded import Recorded, changed_since, versions_of
from pkc.torch.compile.recorder import Recorder
from pkc.torch.compile.steps import Result
from pkc.torch.core import private_api

WATCHED_CALLS = 8  # a step with a gradient penalty may call one network several times before that
# Of the backward pass that is running: its saved tensors, and the gradients that have reached the inputs.
_running: contextvars.ContextVar[tuple[Sequence[Any], list[Any]]] = contextvars.ContextVar("pkc_backward_pass")


class _StandIns(torch.autograd.Function):
    """A leaf in an input's place would keep that input's memory alive for as long as the template."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(each.data for each in tensors)


def _stand_ins_for(inputs: tuple[Any, ...], wanted: list[int]) -> list[Any]:
    """Those that are wanted come from one node."""
    stand_ins = [each.data if isinstance(each, Tensor) else each for each in inputs]
    anchor = torch.empty(0, device="cpu", requires_grad=True)
    for number, each in zip(wanted, _StandIns.apply(anchor, [inputs[n] for n in wanted]), strict=True):  # type: ignore[no-untyped-call]
        stand_ins[number] = each
    return stand_ins


def _has_written_view(tensors: list[Tensor]) -> bool:
    """Of another among them. Such a view gets its node at its next use, which decides when its gradient is added."""
    written = {id(each): each for each in tensors if private_api.version_of(each)}.values()
    views = [each.untyped_storage() for each in written if private_api.is_view(each)]
    return any(sum(each.untyped_storage() is storage for each in written) > 1 for storage in views)


@dataclass(eq=False)
class _Saved:
    """What the template holds in place of a saved tensor."""

    tensor: Tensor | None
    version: int
    number: int = -1


def _unpack(saved: _Saved) -> Any:
    return _running.get()[0][saved.number]


def _take_gradients(edges: dict[int, int], gradients: tuple[Any, ...], upstream: Any) -> tuple[Any, ...]:
    """A node's hook. `edges` has a number for each of its gradients that goes to an input."""
    for place, number in edges.items():
        _running.get()[1][number] = gradients[place]
    return tuple(None if place in edges else each for place, each in enumerate(gradients))


class _Template:
    """Each use of an input gives its gradient apart, so that autograd adds them to any others as it would in eager."""

    def __init__(self, outputs: list[Tensor], entry: Any) -> None:
        self.outputs = [get_gradient_edge(each) for each in outputs]
        self.has_other_leaves = False
        self._lock = threading.RLock()  # the nodes of Python's operators change while they run
        nodes = {edge.node: None for edge in self.outputs}
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            self.has_other_leaves |= hasattr(node, "variable")
            following = {each: None for each, _ in node.next_functions if each is not None and each is not entry}
            waiting += [each for each in following if each not in nodes]
            nodes |= following
        self.uses: list[int] = []  # for each gradient, the number of its stand-in
        for node in sorted(nodes, key=private_api.sequence_number, reverse=True):
            edges = {}
            for place, (following_node, number) in enumerate(node.next_functions):
                if following_node is entry:
                    edges[place] = len(self.uses)
                    self.uses.append(number)
            if edges:
                node.register_hook(functools.partial(_take_gradients, edges))
        self.inputs = [GradientEdge(entry, number) for number in sorted(set(self.uses))]

    def __call__(self, *values: Any) -> list[Any]:
        """It takes the outputs' gradients, which may be None, and then the saved tensors."""
        given = [(edge, value) for edge, value in zip(self.outputs, values, strict=False) if value is not None]
        gradients: list[Any] = [None] * len(self.uses)
        token = _running.set((values[len(self.outputs) :], gradients))
        try:
            if given and self.inputs:
                edges, upstream = zip(*given, strict=True)
                with self._lock:
                    torch.autograd.grad(edges, self.inputs, upstream, retain_graph=True, allow_unused=True)
        finally:
            _running.reset(token)
        return gradients


@dataclass(eq=False)
class _Passes:
    """The two programs, for one form of the inputs."""

    forward: Program  # it returns the function's results, and then the saved tensors
    backward: Recorded
    count: int  # of the function's results
    differentiable: list[int]  # the places of those that have gradients
    uses: list[int]  # for each gradient that `backward` gives, the number of its input
    watch: "SecondOrderWatch"

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values = self.forward(inputs)
        results = values[: self.count]
        if self.differentiable:
            outputs = _Replayed.apply(self, values, *[inputs[number] for number in self.uses])  # type: ignore[no-untyped-call]
            for place, output in zip(self.differentiable, outputs, strict=True):
                results[place] = output
        return results


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, values: list[Any], *used: Tensor) -> tuple[Tensor, ...]:
        ctx.passes = passes
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*values[passes.count :])
        return tuple(values[place] for place in passes.differentiable)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            ctx.passes.watch.is_wanted = True
            raise RuntimeError(
                "create_graph=True needs the operators of a compiled function one by one, but it ran as a program, "
                "since its first calls had no such backward pass. It runs eagerly from now on, so call it again"
            )
        return None, None, *ctx.passes.backward(*upstream, *ctx.saved_tensors)


class SecondOrderWatch:
    """Learns from a function's first calls whether the program wants to differentiate its gradients."""

    def __init__(self, calls: int | None = None) -> None:
        self.is_wanted = False
        self._calls_left = WATCHED_CALLS if calls is None else calls

    def obstacle(self) -> str | None:
        if self.is_wanted:
            return "its gradients are differentiated again"
        return "its first calls have to show whether it needs create_graph" if self._calls_left > 0 else None

    def note_call(self, results: Sequence[Any]) -> None:
        self._calls_left -= 1
        for each in results if self._calls_left >= 0 else ():
            if isinstance(each, Tensor) and each.grad_fn is not None:
                each.grad_fn.register_prehook(self._note_backward_pass)

    def _note_backward_pass(self, upstream: Any) -> None:
        self.is_wanted |= torch.is_grad_enabled()


class Differentiable(Recorded):
    """Each result that needs a gradient should depend on every input that needs one, since to autograd it will.

    With no `watch`, the function is known to need no gradients.
    """

    def __init__(self, function: Function, name: str, watch: SecondOrderWatch | None) -> None:
        super().__init__(function, name)
        self.watch = watch

    def obstacle(self, needs_gradient: bool) -> str | None:
        if self.watch is None or not needs_gradient:
            return None
        if private_api.saved_tensor_hooks(True):
            return "a hook on saved tensors, such as a checkpoint's, has to see each of them"
        if torch.is_autocast_enabled("cpu"):
            return "autocast shares each weight's copy, and so its gradient, with the code round it"
        if torch.is_anomaly_enabled():
            return "anomaly detection has to see each gradient"
        return self.watch.obstacle()

    def record(self, inputs: tuple[Any, ...], needs_gradient: bool) -> tuple[Function | str, Any]:
        if self.watch is None or not needs_gradient:
            return super().record(inputs, needs_gradient)
        try:
            with torch.enable_grad():  # which also puts the mode back
                passes = self._rehearse(inputs, self.watch)
        except Exception as error:
            # An eager call raises it again, after the writes and the draws that come before it.
            passes = f"it raised {error!r} while it was recorded"
        return passes, self.run_eagerly(inputs, passes) if isinstance(passes, str) else passes(inputs)

    def _rehearse(self, inputs: tuple[Any, ...], watch: SecondOrderWatch) -> _Passes | str:
        """Runs the function on stand-ins, and undoes what it writes to them."""
        wanted = [number for number, each in enumerate(inputs) if isinstance(each, Tensor) and each.requires_grad]
        if _has_written_view([inputs[number] for number in wanted]):
            return "it takes a tensor that has been written, and a view of it"
        stand_ins = _stand_ins_for(inputs, wanted)
        entry = stand_ins[wanted[0]].grad_fn
        recorder = Recorder(tuple(stand_ins), is_rehearsal=True)
        versions = versions_of(stand_ins)
        results, saved_forms = self._run_saving(recorder, stand_ins)
        forms = self.described(recorder, results)
        differentiable = [place for place, each in enumerate(results) if getattr(each, "requires_grad", False)]
        self._check_aliases(recorder, {place: forms[place] for place in differentiable})
        for number, each in enumerate(stand_ins):
            if isinstance(each, Tensor) and each.grad_fn is not (entry if number in wanted else None):
                recorder.refuse("it writes to an input that autograd follows")
        if not torch.is_grad_enabled():
            recorder.refuse("it leaves one of PyTorch's modes changed")
        if recorder.obstacles:
            return self.give_up(recorder.obstacles)
        template = _Template([results[place] for place in differentiable], entry)
        if template.has_other_leaves:
            return self.give_up({None: "it turns gradients on"})
        # What is returned as a view cannot be given a node of its own.
        own = {id(forms[place]): forms[place]._replace(is_view=False) for place in differentiable}
        forms = [own.get(id(each), each) for each in forms]
        forward = Program(recorder.steps, len(inputs), forms + saved_forms, changed_since(versions, stand_ins))
        backward = Recorded(template, f"the backward pass of {self.name}")
        uses = [wanted[number] for number in template.uses]
        return _Passes(forward, backward, len(forms), differentiable, uses, watch)

    def _run_saving(self, recorder: Recorder, stand_ins: list[Any]) -> tuple[Any, list[Result]]:
        """Returns the results, and the forms of the tensors that autograd saved."""
        packed: list[Any] = []

        def pack(tensor: Tensor) -> _Saved:
            saved = _Saved(tensor, private_api.version_of(tensor))
            packed.append(weakref.ref(saved))
            return saved

        try:
            with recorder.watching(), torch.autograd.graph.saved_tensors_hooks(pack, _unpack):
                results = self.run_watched(recorder, stand_ins)
            recorder.place = None
            return results, self._forms_of_saved(recorder, [each() for each in packed if each() is not None])
        finally:
            for each in packed:
                if (saved := each()) is not None:
                    saved.tensor = None  # an output would keep its own node alive

    def _forms_of_saved(self, recorder: Recorder, every: list[Any]) -> list[Result]:
        numbers: dict[Result, int] = {}
        for saved in every:
            if private_api.version_of(saved.tensor) != saved.version:
                recorder.refuse("it writes to a tensor that its backward pass needs")
            form = recorder.result_of(saved.tensor)._replace(is_view=False, is_saved=True)
            saved.number = numbers.setdefault(form, len(numbers))
        return list(numbers)

    def _check_aliases(self, recorder: Recorder, forms: dict[int, Result]) -> None:
        """Autograd must know which tensors share memory, in case one of them is written later."""
        seen = set()
        for place, form in forms.items():
            buffer = form.layout.buffer
            if form.input is not None or (buffer is not None and (buffer.inputs or buffer in seen)):
                recorder.refuse("autograd has to know that its result is a view", self.place_of_result(place))
            seen.add(buffer)
