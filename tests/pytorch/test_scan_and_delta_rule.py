"""The recurrences against float64 autograd of plain loops."""

import pytest
import torch
from torch.testing import assert_close

import pkc.torch as pt

# Two sequences, three chunks, two groups of two heads, two bands and two runs.
BATCH, TOKENS, HEADS, GROUPS, WIDTH, SIZE = 2, 37, 4, 2, 67, 34


def plain_scan(x, dt, a, b, c, state):
    b, c = (each.repeat_interleave(x.shape[2] // GROUPS, 2) for each in (b, c))
    outputs = []
    for t in range(TOKENS):
        decay = torch.einsum("bh,hn->bhn", dt[:, t], a.reshape(len(a), -1)).exp()
        state = decay[:, :, None] * state + torch.einsum("bh,bhw,bhn->bhwn", dt[:, t], x[:, t], b[:, t])
        outputs.append(torch.einsum("bhwn,bhn->bhw", state, c[:, t]))
    return torch.stack(outputs, 1), state


def plain_delta_rule(q, k, v, g, beta, state):
    q, k = (each.repeat_interleave(HEADS // GROUPS, 2) for each in (q, k))
    outputs = []
    for t in range(TOKENS):
        state = g[:, t].reshape(BATCH, HEADS, -1, 1).exp() * state
        delta = beta[:, t, :, None] * (v[:, t] - torch.einsum("bhn,bhnw->bhw", k[:, t], state))
        state = state + torch.einsum("bhn,bhw->bhnw", k[:, t], delta)
        outputs.append(torch.einsum("bhn,bhnw->bhw", q[:, t], state))
    return torch.stack(outputs, 1), state


def scan_inputs(heads, width, *of_a):
    x, dt = torch.randn(BATCH, TOKENS, heads, width), torch.rand(BATCH, TOKENS, heads)
    b, c = torch.randn(2, BATCH, TOKENS, GROUPS, SIZE)
    return x, dt, -torch.rand(heads, *of_a), b, c, torch.randn(BATCH, heads, width, SIZE)


def delta_rule_inputs(*of_g):
    q, k = torch.randn(2, BATCH, TOKENS, GROUPS, SIZE) / SIZE**0.5
    g, beta = -torch.rand(BATCH, TOKENS, HEADS, *of_g) / 4, torch.rand(BATCH, TOKENS, HEADS)
    return q, k, torch.randn(BATCH, TOKENS, HEADS, WIDTH), g, beta, torch.randn(BATCH, HEADS, SIZE, WIDTH)


CASES = {
    "Mamba 2": (pt.selective_scan, plain_scan, lambda: scan_inputs(HEADS, WIDTH)),
    "Mamba 1": (pt.selective_scan, plain_scan, lambda: scan_inputs(GROUPS * WIDTH, 1, SIZE)),
    "wide heads with a decay for each row": (pt.selective_scan, plain_scan, lambda: scan_inputs(HEADS, 3, SIZE)),
    "Qwen3-Next": (pt.gated_delta_rule, plain_delta_rule, delta_rule_inputs),
    "Kimi Linear": (pt.gated_delta_rule, plain_delta_rule, lambda: delta_rule_inputs(SIZE)),
}


def results_and_gradients(function, inputs, upstream):
    leaves = [each.detach().requires_grad_() for each in inputs]
    results = function(*leaves)
    return *results, *torch.autograd.grad(results, leaves, [dy.to(y) for dy, y in zip(upstream, results, strict=True)])


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_those_of_a_plain_loop(name, device):
    function, plain, make = CASES[name]
    inputs = [each.to(device) for each in make()]
    upstream = [torch.randn_like(each) for each in function(*inputs)]
    expected = results_and_gradients(plain, [each.double() for each in inputs], upstream)
    for dtype, tolerance in {torch.float64: 1e-14, torch.float32: 3e-6}.items():
        found = results_and_gradients(function, [each.to(dtype) for each in inputs], upstream)
        for ours, exact in zip(found, expected, strict=True):
            assert_close(ours.double(), exact, rtol=0, atol=tolerance * exact.abs().max().item())


@pytest.mark.parametrize("name", ["Mamba 2", "Kimi Linear"])
def test_mixed_types_are_float32_rounded_once(name):
    function, _, make = CASES[name]
    inputs = [each.bfloat16() if each.shape[1:2] == (TOKENS,) and each.ndim == 4 else each for each in make()]
    upstream = [torch.randn_like(each) for each in function(*inputs)]
    found = results_and_gradients(function, inputs, upstream)
    assert [each.dtype for each in found] == [torch.bfloat16, torch.float32, *(each.dtype for each in inputs)]
    for ours, wide in zip(found, results_and_gradients(function, [each.float() for each in inputs], upstream)):  # noqa: B905
        assert torch.equal(ours, wide.to(ours.dtype))


@pytest.mark.parametrize(("op", "name"), [("selective_scan", "Mamba 1"), ("gated_delta_rule", "Qwen3-Next")])
def test_the_operators_describe_their_results(op, name):
    function, _, make = CASES[name]
    inputs = [each.bfloat16() for each in make()]
    checks = ("test_schema", "test_faketensor")
    for arguments in (inputs, [*inputs[:5], None]):
        torch.library.opcheck(getattr(torch.ops.pkc, op), tuple(arguments), test_utils=checks)
        upstream = function(*arguments)
        torch.library.opcheck(getattr(torch.ops.pkc, f"{op}_backward"), (*upstream, *arguments), test_utils=checks)


def test_what_is_not_a_tensor_of_floats_is_refused():
    x, dt, a, b, c, state = scan_inputs(HEADS, 2)
    with pytest.raises(TypeError, match=r"^a must be a tensor"):
        pt.selective_scan(x, dt, a.tolist(), b, c)
    with pytest.raises(TypeError, match=r"^state must hold floats"):
        pt.selective_scan(x, dt, a, b, c, state.long())
