"""Gradients, what they save, and the rest of PyTorch's machinery."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from draws import some_of
from function_cases import FUNCTIONS, ROWS, WIDTH, inputs_of, labels
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import pkc
import pkc.torch as pt


@pytest.fixture(params=FUNCTIONS)
def case(request, device):
    return FUNCTIONS[request.param][1], [each.requires_grad_() for each in inputs_of(request.param, device)]


def test_gradcheck(case):
    assert torch.autograd.gradcheck(*case, check_forward_ad=True, check_batched_grad=True)


def test_a_second_backward_pass_gives_the_same(case):
    function, inputs = case
    before, total = [x.detach().clone() for x in inputs], function(*inputs).sum()  # whose gradient has stride 0
    first, second = (torch.autograd.grad(total, inputs, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, (*first, *inputs), (*second, *before)))


def test_checkpointing_gives_the_same_gradients(case):
    function, inputs = case
    totals = function(*inputs).sum(), checkpoint(function, *inputs, use_reentrant=False).sum()
    assert all(map(torch.equal, *(torch.autograd.grad(total, inputs) for total in totals)))


def test_second_derivatives(case):
    assert torch.autograd.gradgradcheck(*case, check_fwd_over_rev=True, fast_mode=True)


def test_it_compiles_to_one_graph(case):
    function, inputs = case
    torch.compiler.reset()
    results = torch.compile(function, fullgraph=True, backend="aot_eager")(*inputs), function(*inputs)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.square().sum(), inputs) for result in results))


@pytest.mark.parametrize("case", some_of(FUNCTIONS), indirect=True)
def test_opcheck(case):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            if op.namespace == "pkc":
                calls.setdefault(op, arguments)
            return op(*arguments, **keywords or {})

    (function, inputs), calls = case, {}
    with Recorder():
        torch.autograd.grad(function(*inputs).square().sum(), inputs)
    assert calls or function is pt.dropout_eval
    for op, arguments in calls.items():
        forward = "backward" not in op.name()
        leaves = [
            a.detach().requires_grad_(forward and a.requires_grad) if torch.is_tensor(a) else a for a in arguments
        ]
        assert set(torch.library.opcheck(op, leaves).values()) == {"SUCCESS"}


def block(x, matrix, target):
    hidden = pt.dropout(pt.silu(x @ matrix), 0.5)
    return pt.cross_entropy(pt.bias_dropout_add(hidden, matrix[0], x, 0.2).T.contiguous().T, target)


@pytest.fixture
def inputs(device):
    return *(torch.randn(n, 32, device=device, requires_grad=True) for n in (16, 32)), torch.arange(16, device=device)


def test_the_default_compiler_with_any_size(inputs):
    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    with torch._inductor.config.patch(fallback_random=True):
        for rows in (16, 9):
            gradients = []
            for function in (compiled, block):
                torch.manual_seed(1)
                gradients.append(
                    torch.autograd.grad(function(inputs[0][:rows], inputs[1], inputs[2][:rows]), inputs[:2])
                )
            assert_close(*gradients)


def test_compiled_dropout_draws_a_new_mask_and_keeps_it_for_backward(device):
    x, compiled = torch.ones(999, device=device, requires_grad=True), torch.compile(pt.Dropout(0.5), fullgraph=True)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(inputs, reentrant):
    results = []
    for function in (block, lambda *arguments: checkpoint(block, *arguments, use_reentrant=reentrant)):
        torch.manual_seed(1)
        inputs[0].grad = inputs[1].grad = None
        (loss := function(*inputs)).backward()
        results.append((loss, inputs[0].grad, inputs[1].grad))
    assert all(map(torch.equal, *results))


def test_what_is_saved():
    x = torch.randn(50, 40, requires_grad=True)
    for function, new_elements in [
        (pt.dropout, 1),
        (pt.silu, 0),
        (lambda x: pt.log_softmax(x, 1), 0),
        (lambda x: pt.cross_entropy(x, torch.arange(50) % 40), 50),
    ]:
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, saved=saved: saved.append(t) or t, lambda t: t):
            function(x)
        assert sum(t.numel() for t in saved if t is not x) == new_elements


def test_a_seed_tensor_may_advance_before_backward():
    x, seed = torch.ones(99, requires_grad=True), torch.tensor(4)
    y = pt.dropout(x, 0.5, seed=seed)
    seed += 1
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_logits_are_overwritten_on_request(device):
    leaf = torch.randn(ROWS, WIDTH, device=device, requires_grad=True)
    (expected,) = torch.autograd.grad(pt.cross_entropy(leaf, labels(leaf)), leaf)
    loss = pt.cross_entropy(logits := leaf.clone(), labels(leaf), overwrite_logits=True)
    assert torch.equal(logits, leaf)
    assert torch.equal(torch.autograd.grad(loss, leaf, retain_graph=True)[0], expected)
    assert torch.equal(logits, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_wide_operand_stays_wide_under_autocast(device):
    x, residual = torch.ones(1, 4, dtype=torch.bfloat16, device=device), torch.full((1, 4), 1000.25, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(pt.bias_dropout_add(x, -x[0], residual, 0.5), residual, rtol=0, atol=0)
        assert_close(pt.bias_dropout_add(x, residual[0], residual, 0.0), x + residual + residual, rtol=0, atol=0)
        assert_close(pt.silu_mul(x, residual), F.silu(x) * residual, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "cross_entropy"])
@pytest.mark.parametrize("lossy", [False, True])
def test_wide_rows_get_the_bits_of_the_plain_backward_op(name, lossy):
    x, targets = (torch.randn(9, 300) * 3 - 100).requires_grad_(), torch.arange(9)
    second = targets if name == "cross_entropy" else -1
    rounded = lambda saved: saved.bfloat16().float() if saved.is_floating_point() else saved  # noqa: E731
    with torch.autograd.graph.saved_tensors_hooks(rounded, rounded) if lossy else contextlib.nullcontext():
        y = getattr(pt, name)(x, second)
    dy = torch.randn_like(y)
    expected = getattr(pkc, f"{name}_backward")(dy, (rounded(x) if lossy else x).detach(), second)
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(y, x, dy, retain_graph=True)[0], expected)


def test_a_tensor_that_torch_func_left_behind_is_an_ordinary_one():
    left = []
    torch.func.grad(lambda bias: left.append(bias) or bias.sum())(torch.ones(3))
    assert pt.bias_add(torch.ones(2, 3), left[0]).tolist() == [[2, 2, 2]] * 2
