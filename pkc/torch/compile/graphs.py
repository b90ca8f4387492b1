"""Runs one of Dynamo's graphs as recorded pieces, with eager nodes between them."""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from pkc.records.record import Function
from pkc.torch.compile import reports, splitting
from pkc.torch.compile.gradients import Differentiable, SecondOrderWatch
from pkc.torch.compile.operators import tensors_in
from pkc.torch.compile.recorder import Recorder
from pkc.torch.core import private_api


class _Stepper(fx.Interpreter):
    """Tells the recorder which node each step belongs to."""

    def __init__(self, piece: "_Piece", recorder: Recorder) -> None:
        super().__init__(torch.nn.Module(), graph=piece.graph)
        self.extra_traceback = False  # so that an error is eager's
        self.sources, self.recorder = piece.sources, recorder

    def run_node(self, node: fx.Node) -> Any:
        if node not in self.sources:
            return super().run_node(node)
        self.recorder.place = self.sources[node]
        arguments, keywords = self.fetch_args_kwargs_from_env(node)
        value = getattr(self, node.op)(node.target, arguments, keywords)
        for each in tensors_in(value):
            self.recorder.expect_known(each)
        return value


class _Piece(Differentiable):
    def __init__(
        self, nodes: list[fx.Node], watch: SecondOrderWatch | None, split: Callable[[dict[Any, str]], None]
    ) -> None:
        self.inputs, self.results, self.split = splitting.inputs_of(nodes), splitting.results_of(nodes), split
        self.graph = graph = fx.Graph()
        copies = {each: graph.placeholder(f"input_{number}") for number, each in enumerate(self.inputs)}
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[each] for each in self.results))
        self.sources = {copies[node]: node for node in nodes}
        # Writing its Python takes as long as several calls, so that is done now only if new shapes will need it.
        self._eager: Function = functools.cache(lambda: fx.GraphModule({}, graph).forward)
        if splitting.has_varying_shapes(self.inputs):
            self._eager()
        super().__init__(
            lambda *inputs: self._eager()(*inputs), f"the part of a graph from {splitting.name_of(nodes[0])} on", watch
        )
        self.place = nodes[0]

    def run_watched(self, recorder: Recorder, inputs: Sequence[Any]) -> Any:
        return _Stepper(self, recorder).run(*inputs)

    def place_of_result(self, number: int) -> Any:
        return self.results[number]

    def give_up(self, obstacles: dict[Any, str]) -> str:
        self.split({place: why for place, why in obstacles.items() if place is not None})
        return super().give_up(obstacles)


def _is_number(node: fx.Node) -> bool:
    return node.target == "item" and private_api.is_passed_number(node.args[0])


def _hoist_numbers(graph: fx.Graph) -> None:
    """Dynamo passes a float that varies as a tensor, and reads it where it is first needed, which would end a piece."""
    calls = splitting.calls_of(graph)
    for node in calls:
        if _is_number(node) and node is not calls[0]:
            calls[0].prepend(node)


def _as_function(target: Function) -> Function:
    """FX names each function that a graph calls."""

    def call(*arguments: Any) -> Any:
        return target(*arguments)

    return call


class Graph:
    """A piece that meets an obstacle while it is recorded has the graph split again, for the calls that follow."""

    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module
        self._lock = threading.Lock()
        self._pieces: dict[tuple[fx.Node, fx.Node], _Piece] = {}
        graph = module.graph
        self._obstacle = splitting.obstacle_to_all(graph)
        self._watch = SecondOrderWatch() if splitting.needs_gradients(graph) else None
        self._ends = splitting.ends_with_gradients(graph)
        self._eager: dict[fx.Node, str] = {}
        if self._obstacle is None:
            _hoist_numbers(graph)
            reasons = {node: splitting.obstacle(node, self._watch is not None) for node in splitting.calls_of(graph)}
            self._split({node: why for node, why in reasons.items() if why})

    def __call__(self, *inputs: Any) -> Any:
        if self._obstacle is not None:
            reports.note_split("a graph", None, self._obstacle)
            return self._module(*inputs)
        results = self._run(*inputs)
        if self._watch is not None:
            self._watch.note_call(results)
        return results

    def _split(self, obstacles: dict[fx.Node, str]) -> None:
        with self._lock:
            self._eager |= obstacles
            nodes = self._module.graph.nodes
            outer = fx.Graph()
            copies = {node: outer.node_copy(node) for node in nodes if node.op in ("placeholder", "get_attr")}
            pieces = {}
            for own in splitting.pieces_of(self._module.graph, self._eager, self._ends):
                first = own[0]
                if first in self._eager:
                    if not _is_number(first):
                        outer.call_function(self._reporting(first))
                    copies[first] = outer.node_copy(first, copies.__getitem__)
                    continue
                key = first, own[-1]
                piece = pieces[key] = self._pieces.get(key) or _Piece(own, self._watch, self._split)
                results = outer.call_function(_as_function(piece), tuple(copies[each] for each in piece.inputs))
                for number, node in enumerate(piece.results):
                    copies[node] = outer.call_function(operator.getitem, (results, number))
            outer.node_copy(self._module.graph.output_node(), copies.__getitem__)
            self._pieces = pieces
            self._run = fx.GraphModule(self._module, outer).forward

    def _reporting(self, node: fx.Node) -> Function:
        name, why = splitting.name_of(node), self._eager[node]

        def report() -> None:
            reports.note_split(name, node, why)

        return report


def compiled(module: fx.GraphModule, example_inputs: list[torch.Tensor]) -> Function:
    """The backend. Dynamo's guards see to it that a graph gets only the calls that it was traced for."""
    with reports.recording(functions=0):
        return _as_function(Graph(module))
