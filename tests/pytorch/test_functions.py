"""The functions and modules, beside their namesakes in PyTorch."""

import copy
import inspect
import itertools
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import pkc
import pkc.torch as pt

TYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.mark.parametrize("name", ["sigmoid", "silu", "dropout", "softmax", "log_softmax", "cross_entropy"])
def test_the_signature_begins_as_pytorchs(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(m, name)).parameters.values()] for m in (pt, F)
    )
    assert ours[: len(theirs)] == theirs


def assert_as_pytorch(name, x, *arguments, **options):
    """Against PyTorch in float64, in the type that PyTorch gives."""
    ours, exact = x.clone().requires_grad_(), x.double().clone().requires_grad_()
    result = getattr(pt, name)(ours, *arguments, **options)
    dtype = options.pop("dtype", None)
    expected = getattr(F, name)(exact, *arguments, **options)
    assert_close(result, expected.to(dtype or x.dtype))
    dy = torch.randn_like(result)
    result.backward(dy), expected.backward(dy.double())
    assert_close(ours.grad, exact.grad.to(x.dtype))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (7,), (3, 70), (2, 5, 3, 4), (0, 4), (4, 0)])
def test_any_shape_and_type(device, shape, dtype):
    x = torch.randn(shape, device=device).to(dtype)
    assert_as_pytorch("sigmoid", x), assert_as_pytorch("silu", x)
    for name, dim in itertools.product(["softmax", "log_softmax"], range(-1, len(shape))):
        assert_as_pytorch(name, x, dim)
        assert_as_pytorch(name, x, dim, dtype=torch.promote_types(dtype, torch.float32))


def test_conversions_as_in_pytorch(device):
    whole, x = torch.arange(4, device=device), torch.randn(3, 5, device=device)
    assert_close(pt.sigmoid(whole), torch.sigmoid(whole))
    assert_close(pt.softmax(whole, 0, dtype=torch.float32), F.softmax(whole, 0, dtype=torch.float32))
    assert_close(pt.softmax(x, 1, dtype=torch.bfloat16), F.softmax(x, 1, dtype=torch.bfloat16))
    with pytest.warns(UserWarning, match="dim"):
        assert_close(pt.log_softmax(x), F.log_softmax(x, 1))
    with pytest.raises(TypeError, match="input"):
        pt.silu(whole)
    assert pt.softmax(x.to("meta"), 1).shape == x.shape


@pytest.mark.parametrize("shape", [(5,), (6, 5), (2, 5, 3, 4)])
@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy(device, shape, soft):
    x = torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)
    axis = min(len(shape) - 1, 1)
    target = (
        torch.rand_like(x).requires_grad_()
        if soft
        else torch.randint(5, shape[:axis] + shape[axis + 1 :], device=device)
    )
    weights = [None, torch.rand(5, device=device, dtype=torch.float64)]
    for weight, reduction, smoothing in itertools.product(weights, ["mean", "sum", "none"], [0.0, 0.2]):
        options = {"reduction": reduction, "label_smoothing": smoothing} | (
            {} if soft or not axis else {"ignore_index": 2}
        )
        ours, theirs = (library.cross_entropy(x, target, weight, **options) for library in (pt, F))
        assert_close(ours, theirs)
        dy, leaves = torch.randn_like(ours), [x, target] if soft else [x]
        assert_close(torch.autograd.grad(ours, leaves, dy), torch.autograd.grad(theirs, leaves, dy))


def test_the_old_reduction_flags_and_the_losss_type():
    x, target = torch.randn(4, 3).bfloat16(), torch.tensor([0, 1, 2, 0])
    assert pt.cross_entropy(x, target).dtype == torch.float32
    assert_close(pt.cross_entropy(x, target, size_average=False), pt.cross_entropy(x, target, reduction="sum"))
    assert pt.cross_entropy(x, target, reduce=False).shape == (4,)
    loss, gradient = pt.cross_entropy_with_grad(x.requires_grad_(), target)
    assert torch.equal(torch.autograd.grad(loss, x)[0], gradient)


@pytest.mark.parametrize("grad", [False, True])
def test_in_place(device, grad):
    leaf, bias = torch.randn(4, 9, device=device, requires_grad=True), torch.randn(9, device=device)
    for in_place, plain in [
        (lambda x: pt.silu(x, inplace=True), pt.silu),
        (lambda x: pt.dropout(x, 0.5, inplace=True, seed=3), lambda x: pt.dropout(x, 0.5, seed=3)),
        (lambda x: pt.bias_add_inplace(x, bias), lambda x: pt.bias_add(x, bias)),
    ]:
        with torch.set_grad_enabled(grad):
            x = leaf.clone()
            assert in_place(x) is x
            assert torch.equal(x, plain(leaf))
        if grad:
            assert torch.equal(*(torch.autograd.grad(y.sum(), leaf)[0] for y in (x, plain(leaf))))


def test_dropout(device):
    x = torch.full((100, 100), torch.inf, device=device, requires_grad=True)
    assert pt.dropout(x, 0.5, training=False) is x
    assert pt.dropout(x, 0.0) is x
    assert not (y := pt.dropout(x, 1.0)).any()
    assert not torch.autograd.grad(y.sum(), x)[0].any()
    with pytest.raises(ValueError, match="p must"):
        pt.dropout(x, 1.1)
    torch.manual_seed(5)
    first, second = pt.dropout(x, 0.3), pt.dropout(x, 0.3)
    torch.manual_seed(5)
    assert torch.equal(pt.dropout(x, 0.3), first)
    assert not torch.equal(first, second)
    assert 0.28 < (first == 0).float().mean() < 0.32
    stream = {"seed": 2**64 - 1, "offset": 2**63 + 5, "row_stride": 2**63}
    assert torch.equal(pt.dropout(x, 0.3, **stream), pkc.dropout(x.detach(), 0.3, **stream))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Sigmoid", {}),
        ("SiLU", {"inplace": True}),
        ("Dropout", {"p": 0.0}),
        ("Softmax", {"dim": 0}),
        ("LogSoftmax", {"dim": 1}),
        ("CrossEntropyLoss", {"weight": torch.tensor([1.0, 2, 3]), "label_smoothing": 0.1, "ignore_index": 1}),
    ],
)
def test_modules_copy_and_pickle(name, options):
    ours, theirs = getattr(pt, name)(**options), getattr(nn, name)(**options)
    x, target = torch.randn(4, 3), [torch.tensor([0, 1, 2, 0])] * (name == "CrossEntropyLoss")
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert isinstance(module, type(theirs))
        assert_close(module(x.clone(), *target), theirs(x.clone(), *target))


def test_autocast_gives_pytorchs_types(device):
    layer, x, target = nn.Linear(8, 5).to(device), torch.randn(4, 8, device=device), torch.arange(4, device=device)
    with torch.autocast(device, torch.bfloat16):
        h = layer(x)
        for name, more in {
            "sigmoid": (),
            "silu": (),
            "dropout": (),
            "softmax": (1,),
            "log_softmax": (1,),
            "cross_entropy": (target,),
        }.items():
            assert getattr(pt, name)(h, *more).dtype == getattr(F, name)(h, *more).dtype, name
        fused = pt.linear_cross_entropy(x, layer.weight, target, linear_bias=layer.bias)
        plain = F.cross_entropy(h, target)
    assert_close(*(torch.autograd.grad(loss, layer.parameters()) for loss in (fused, plain)), atol=0.01, rtol=0.02)


def test_inference_mode(device):
    with torch.inference_mode():
        x = torch.randn(4, 5, device=device)
        assert_close(
            pt.cross_entropy(pt.silu(x.clone(), inplace=True), x.argmax(1)), F.cross_entropy(F.silu(x), x.argmax(1))
        )
