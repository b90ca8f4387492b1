"""Each fast path of the block gives the bits of the general kernel behind it, and of NumPy or pkc's function."""

import itertools
import operator

import pytest
import torch
import torch.nn.functional as F
from families import TYPES, assert_same_bits

import pkc
import pkc.torch as pt
from pkc.records import FUNCTIONS
from pkc.torch.block import kernels


def drawn(dtype, shape=(2, 3, 5, 8)):
    order = torch.randperm(len(shape) - 1).tolist()
    return torch.empty_permuted(shape, [*order, len(order)], dtype=dtype).copy_(torch.rand(shape) / 2 + 0.25)


def in_numpy(op):
    def reference(a, b):
        wide = torch.promote_types(a.dtype, torch.float32)
        b = b.to(wide).numpy() if torch.is_tensor(b) else b
        return torch.from_numpy(op(a.to(wide).numpy(), b)).to(a.dtype)

    return reference


# Each call, of two tensors, and what it must give.
CALLS = {
    "square": (lambda a, b: a**2, lambda a, b: in_numpy(operator.mul)(a, a)),
    "mean": (lambda a, b: a.mean(-1, keepdim=True), lambda a, b: pkc.mean(a, -1, keepdims=True).to(a.dtype)),
    "copy": (lambda a, b: a.float().clone(), lambda a, b: torch.tensor(a.tolist(), dtype=torch.float64).float()),
    "linear": (lambda a, b: F.linear(a, b[0, 0], b[1, 1, :, 0]), lambda a, b: pkc.linear(a, b[0, 0], b[1, 1, :, 0])),
    "attention": (lambda a, b: F.scaled_dot_product_attention(a, b, b), lambda a, b: pkc.attention(a, b, b)),
    "silu": (lambda a, b: F.silu(a), lambda a, b: pkc.silu(a)),
}
for _name in (*FUNCTIONS, "sigmoid"):
    CALLS[_name] = (lambda a, b, name=_name: getattr(a, name)(), lambda a, b, name=_name: getattr(pkc, name)(a))
for _name, _form in itertools.product(["add", "sub", "mul", "truediv"], ["", "i"]):
    _op, _reference = getattr(operator, _form + _name), in_numpy(getattr(operator, _name))
    CALLS[_form + _name] = (lambda a, b, op=_op: op(a.clone(), b), _reference)
    CALLS[f"{_form}{_name} a number"] = (
        lambda a, b, op=_op: op(a.float().clone(), 0.3),
        lambda a, b, reference=_reference: reference(a.float(), 0.3),
    )


@pytest.fixture(params=["compiled", "general"])
def path(request, monkeypatch):
    """Counts the calls that reach a general kernel from behind a fast path."""
    reached, with_fast_path = [], kernels.with_fast_path

    def chosen(original, general):
        def counted(*arguments, **keywords):
            reached.append(original.name)
            return general(*arguments, **keywords)

        if with_fast_path(original, general) is general:
            return general
        return counted if request.param == "general" else with_fast_path(original, counted)

    monkeypatch.setattr(kernels, "with_fast_path", chosen)
    monkeypatch.setattr(kernels, "_made_once", kernels._made_once.__wrapped__)
    return request.param, reached


@pytest.mark.parametrize("dtype", [*TYPES.values(), torch.float64], ids=str)
def test_both_paths_give_the_references_bits_and_pytorchs_strides(path, dtype):
    a, b = drawn(dtype), drawn(dtype)
    expected = {name: (reference(a, b), call(a, b).stride()) for name, (call, reference) in CALLS.items()}
    with pt.reproducible(), torch.no_grad():
        for name, (call, _) in CALLS.items():
            call(a, b)  # which makes its constants
            path[1].clear()
            found = call(a, b)
            if dtype == torch.float32:
                assert bool(path[1]) == (path[0] == "general"), name
            assert_same_bits(found, expected[name][0])
            assert found.stride() == expected[name][1], name


def test_short_axes_get_pytorchs_strides():
    def strides():
        parts = [torch.rand(4, 3, 5, 6)[:1, :, :columns] for columns in (5, 1)]
        views = [x.permute(order) for x in parts for order in itertools.permutations(range(4))]
        return [y.stride() for x in views for y in (x.exp(), x.mean(-1, keepdim=True), x**2)]

    expected = strides()
    with pt.reproducible(), torch.no_grad():
        assert strides() == expected
