"""Compares a compiled function with eager, in the block."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import pkc.torch as pt
from pkc.torch.compile import gradients


@pytest.fixture(autouse=True)
def block(monkeypatch):
    monkeypatch.setattr(gradients, "WATCHED_CALLS", 1)
    torch.compiler.reset()
    with pt.reproducible():
        yield


def described(value):
    """All that a program could see of it, with one NaN for all."""
    if not isinstance(value, torch.Tensor):
        return value
    values = value.detach()
    values = values.double().nan_to_num(12345.678, torch.inf, -torch.inf) if values.is_floating_point() else values
    return value.dtype, value.shape, value.stride(), value.requires_grad, values.numpy().tobytes()


def assert_alike(found, expected):
    for number, (ours, theirs) in enumerate(zip(tree_leaves(found), tree_leaves(expected), strict=True)):
        ours, theirs = described(ours), described(theirs)
        is_same = ours == theirs  # pytest would take minutes to show where the bytes differ
        assert is_same, f"value {number}: {ours!r:.150}, where eager has {theirs!r:.150}"


def compare(run, function, compiled=None, calls=4):
    """`run(function, call)` makes that call's inputs from the generator. Returns the last report."""
    compiled = torch.compile(function) if compiled is None else compiled
    for call in range(calls):
        torch.manual_seed(call)
        expected = run(function, call), torch.get_rng_state()
        torch.manual_seed(call)
        report = pt.explain(run, compiled, call)
        assert_alike((report.result, torch.get_rng_state()), expected)
    return report


def assert_native(report):
    assert report.programs and not report.splits and not report.recorded, str(report)


def assert_replayed(report):
    """No whole piece of a graph ran eagerly."""
    assert report.programs and not any("part of a graph" in what for what, _, _ in report.splits), str(report)
