"""The selective scan and the gated delta rule. Each saves only its inputs."""

from collections.abc import Sequence
from typing import Any

from pkc.records.record import WIDE, Array, Function, Ops, Result, names_in, record


def _scan_shapes(x: Array, dt: Array, a: Array, b: Array, *others: Any) -> tuple[Result, Result]:
    return Result(x, x.shape), Result(x, (x.shape[0], *x.shape[2:], b.shape[3]), WIDE)


def _delta_rule_shapes(q: Array, k: Array, v: Array, *others: Any) -> tuple[Result, Result]:
    return Result(v, v.shape), Result(v, (v.shape[0], v.shape[2], k.shape[3], v.shape[3]), WIDE)


def _recurrence(name: str, arrays: str, data: str, shapes: Function) -> None:
    parameters = f"{arrays}, Tensor? state"
    backward = f"{name}_backward"

    def gradient(ops: Ops, upstream: Sequence[Array], *read: Any) -> list[Array]:
        *inputs, wanted = read
        found = getattr(ops, backward)(*upstream, *inputs)
        return [each if wanted[place] else None for place, each in enumerate(found)]

    def gradient_shapes(dy: Array, dstate: Array, *inputs: Array) -> tuple[Result, ...]:
        y, state = shapes(*inputs)
        named = zip(names_in(arrays), inputs, strict=False)
        return *[y if own == data else Result(y.like, array.shape, WIDE) for own, array in named], state

    record(name, parameters, shapes, gradient=gradient, reads=[*names_in(parameters), "wanted"], results=2)
    record(backward, f"Tensor? dy, Tensor? dstate, {parameters}", gradient_shapes, results=6)


_recurrence("selective_scan", "Tensor x, Tensor dt, Tensor a, Tensor b, Tensor c", "x", _scan_shapes)
_recurrence("gated_delta_rule", "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta", "v", _delta_rule_shapes)
