"""Decides which of a graph's nodes run eagerly, and which form pieces that are recorded."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx

from pkc.torch.core import private_api

# A piece's saved tensors are freed together, and its gradients are allocated together.
_MOST_BYTES_WITH_GRADIENTS = 32 << 20

_NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
_MODES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast"}
_HARMLESS = {"setitem", "slice", "_log_api_usage_once", "_assert_scalar", "_check", "sym_constrain_range_for_size"}
_LEAVE_PYTORCH = {"item", "tolist", "numpy", "data_ptr", "from_numpy", "requires_grad_", "detach_"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_OWN_MODULES = ("torch", "_operator", "operator", "builtins", "math", "einops")


def name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _value_of(node: fx.Node) -> Any:
    """What Dynamo traced it with."""
    return node.meta.get("example_value")


def _has_gradient(node: fx.Node) -> bool:
    value = _value_of(node)
    return any(getattr(each, "grad_fn", None) for each in (value if isinstance(value, tuple | list) else [value]))


def _storage_of(node: fx.Node) -> Any:
    value = _value_of(node)
    return value.untyped_storage() if isinstance(value, Tensor) and private_api.has_storage(value) else node


def calls_of(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op.startswith("call_")]


def needs_gradients(graph: fx.Graph) -> bool:
    return any(map(_has_gradient, calls_of(graph)))


def has_varying_shapes(inputs: list[fx.Node]) -> bool:
    values = [_value_of(each) for each in inputs]
    lengths = [length for each in values for length in (each.shape if isinstance(each, Tensor) else [each])]
    return not all(type(each) is int for each in lengths)


def obstacle_to_all(graph: fx.Graph) -> str | None:
    for node in graph.nodes:
        if isinstance(value := _value_of(node), Tensor) and not value.is_cpu:
            return f"it has a tensor on {value.device.type}"
    for node in calls_of(graph):
        if "hook" in name_of(node) or name_of(node) in ("grad", "_autograd_grad", "backward", "retain_grad"):
            return "it works on autograd's own graph"
    return None


def _is_written_with_gradient(node: fx.Node) -> bool:
    """Whether it may write to its first argument, in a way that autograd follows."""
    operands = [_value_of(each) for each in node.all_input_nodes]
    if node.target is operator.setitem:
        return any(getattr(each, "requires_grad", False) for each in operands)
    return _is_in_place(node) and _has_gradient(node)


def obstacle(node: fx.Node, with_gradients: bool) -> str | None:
    """Of those that show without running it."""
    name, target = name_of(node), node.target
    if isinstance(target, private_api.OpOverload | private_api.OpOverloadPacket):
        is_own = str(target).startswith(("aten.", "prims.", "pkc."))
    else:
        module = "torch" if node.op == "call_method" else getattr(target, "__module__", None) or "torch"
        is_own = module.partition(".")[0] in _OWN_MODULES and node.op != "call_module"
    if not is_own or isinstance(target, private_api.HigherOrderOperator):
        return "it runs code that is not one of PyTorch's operators"
    if name in _LEAVE_PYTORCH or (name in _FROM_LISTS and any(_holds_tensors(each) for each in node.args)):
        return "Python has to see its result"
    if name == "_enter_autocast" and with_gradients and node.args[2:3] != (False,):
        return "autocast is turned on"
    if _value_of(node) is None and name not in _MODES | _HARMLESS:
        return "it changes PyTorch's state"
    return None


def _holds_tensors(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return any(
        isinstance(_value_of(each), Tensor) if isinstance(each, fx.Node) else _holds_tensors(each) for each in value
    )


def _is_in_place(node: fx.Node) -> bool:
    operands = node.all_input_nodes
    return node.target is operator.setitem or (bool(operands) and _value_of(node) is _value_of(operands[0]))


def _destinations(graph: fx.Graph) -> dict[fx.Node, int]:
    """For each node that autograd follows, a bit for each result or written input whose gradient reaches it."""
    seen_outside = [*graph.output_node().all_input_nodes, *graph.find_nodes(op="placeholder")]
    bits = {node: 1 << number for number, node in enumerate(seen_outside)}
    # A write reaches whatever reads its memory afterwards, through any view.
    of_storages: dict[int, int] = defaultdict(int)
    for node in seen_outside:
        of_storages[id(_storage_of(node))] |= bits[node]
    found = {}
    for node in reversed(calls_of(graph)):
        if not (_has_gradient(node) or _is_written_with_gradient(node)):
            continue
        own = bits.get(node, 0)
        own |= of_storages[id(_storage_of(node.all_input_nodes[0]))] if _is_in_place(node) else 0
        if own or node.users:
            found[node] = own
        for each in node.all_input_nodes:
            bits[each] = bits.get(each, 0) | own
            of_storages[id(_storage_of(each))] |= own
    return found


def _new_bytes(node: fx.Node) -> int:
    """Of its result, unless that is a view, and of the weights that it reads."""
    operands = node.all_input_nodes
    values = [_value_of(each) for each in operands if each.op == "placeholder"]
    values = [each for each in values if getattr(each, "requires_grad", False)]
    if all(_storage_of(each) is not _storage_of(node) for each in operands):
        values.append(_value_of(node))
    return sum(private_api.traced_bytes(each) for each in values if isinstance(each, Tensor))


def ends_with_gradients(graph: fx.Graph) -> set[fx.Node]:
    """The nodes after which a piece ends.

    To autograd a piece is one node. So it holds only nodes that every backward pass visits together or not at all.
    """
    destinations = _destinations(graph)
    ends = set()
    size = 0
    for node, following in itertools.pairwise(reversed(destinations)):
        new = _new_bytes(node)
        size += new
        is_full = size > _MOST_BYTES_WITH_GRADIENTS and new and isinstance(_value_of(node), Tensor)
        if is_full or destinations[node] != destinations[following]:
            ends.add(node)
            size = 0
    return ends


def _cut(graph: fx.Graph, eager: dict[fx.Node, str], ends: set[fx.Node]) -> list[list[fx.Node]]:
    pieces: list[list[fx.Node]] = [[]]
    for node in calls_of(graph):
        if node in eager:
            pieces += [[node], []]
        else:
            pieces[-1].append(node)
            pieces += [[]] * (node in ends)
    return [piece for piece in pieces if piece]


def inputs_of(piece: list[fx.Node]) -> list[fx.Node]:
    own = set(piece)
    return list(dict.fromkeys(each for node in piece for each in node.all_input_nodes if each not in own))


def results_of(piece: list[fx.Node]) -> list[fx.Node]:
    own = set(piece)
    return [node for node in piece if not own.issuperset(node.users)]


def _is_flat(node: fx.Node) -> bool:
    return node.op == "get_attr" or isinstance(_value_of(node), (Tensor, *_NUMBERS))


def _at_the_borders(piece: list[fx.Node], is_whole: bool) -> Iterator[tuple[fx.Node, str]]:
    """The nodes that must leave a piece, because of what goes into it and out of it."""
    inputs, results = inputs_of(piece), results_of(piece)
    odd = {each for each in inputs + results if not _is_flat(each)}
    of_inputs = {id(_storage_of(each)) for each in inputs}
    for node in piece:
        if node in odd or not odd.isdisjoint(node.all_input_nodes):
            yield node, "its value is needed elsewhere, and is not one tensor or number"
        elif name_of(node) in _MODES and not is_whole:
            yield node, "it sets a mode for the eager code after it"
        elif _is_written_with_gradient(node) and id(_storage_of(node.all_input_nodes[0])) in of_inputs:
            yield node, "its result is one of its inputs, and autograd has to know that"
    seen = of_inputs
    for node in filter(_has_gradient, results):
        if id(_storage_of(node)) in seen:
            yield node, "autograd has to know that its result is a view"
        seen.add(id(_storage_of(node)))


def pieces_of(graph: fx.Graph, eager: dict[fx.Node, str], ends: set[fx.Node]) -> list[list[fx.Node]]:
    """An eager node is a piece by itself. It adds to `eager` those that the others force out."""
    while True:
        pieces = _cut(graph, eager, ends)
        recorded = [piece for piece in pieces if piece[0] not in eager]
        found = dict(each for piece in recorded for each in _at_the_borders(piece, len(pieces) == 1))
        if not found:
            return pieces
        eager |= found
