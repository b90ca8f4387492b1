"""Norms, functions, sums, embeddings, sampling and AdamW against PyTorch's own."""

import copy
import functools
import io
import pickle
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict
from torch.testing import assert_close

import pkc
import pkc.torch as pt


def leaf(*shape, device, dtype=torch.float64):
    return (torch.rand(shape, dtype=dtype, device=device) + 0.5).requires_grad_()


def assert_agree(ours, theirs, inputs):
    dy = torch.randn_like(theirs)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, inputs, dy), torch.autograd.grad(theirs, inputs, dy))


@pytest.mark.parametrize(
    "name", ["exp", "log", "tanh", "sin", "cos", "sqrt", "rsqrt", "log1p", "expm1", "erf", "erfinv"]
)
def test_a_function(name, device):
    ours, theirs, x = getattr(pt, name), getattr(torch, name), leaf(3, 5, device=device)
    assert_agree(ours(x / 2), theirs(x / 2), [x])
    whole = torch.arange(2 if name == "erfinv" else 4, device=device)
    assert_close(ours(whole, out=torch.empty(0, device=device)), theirs(whole))


def test_pow_broadcasts_and_promotes(device):
    draw = random.Random(0)
    for _ in range(100):
        shapes = [draw.choice([None, (), (3,), (2, 1), (2, 3)]), draw.choice([(), (3,), (2, 3)])]
        types = [draw.choice([torch.float32, torch.float64]) for _ in shapes]
        arguments = [2.5 if s is None else leaf(*s, device=device, dtype=t) for s, t in zip(shapes, types, strict=True)]
        draw.shuffle(arguments)
        inputs = [each for each in arguments if torch.is_tensor(each)]
        results = [f(*arguments) for f in (pt.pow, torch.pow)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), inputs) for y in results), rtol=1e-5, atol=1e-5)


def test_pow_at_zero(device):
    inputs = [torch.tensor(values, device=device, requires_grad=True) for values in ([0.0, 0, 0, 2], [0.0, 1, 2, 0])]
    assert_agree(pt.pow(*inputs), torch.pow(*inputs), inputs)


@pytest.mark.parametrize("name", ["sum", "mean", "norm"])
def test_a_sum_over_any_axes(name, device):
    draw = random.Random(0)
    for _ in range(60):
        x = leaf(*[draw.choice([1, 2, 70]) for _ in range(draw.randint(0, 3))], device=device)
        axes = [axis - draw.choice([0, x.ndim]) for axis in draw.sample(range(x.ndim), draw.randint(0, x.ndim))]
        options = {"dim": draw.choice([axes or None, *axes]), "keepdim": draw.random() < 0.5}
        stock = torch.linalg.vector_norm if name == "norm" else getattr(torch, name)
        assert_agree(getattr(pt, name)(x, **options), stock(x, **options), [x])
    narrow = torch.ones(3000, dtype=torch.bfloat16, device=device)
    for dtype in (None, torch.float32, torch.float64):
        assert_close(getattr(pt, name)(narrow, dtype=dtype), getattr(torch, name)(narrow, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LayerNorm", {"normalized_shape": 6}),
        ("LayerNorm", {"normalized_shape": (4, 6), "bias": False}),
        ("LayerNorm", {"normalized_shape": 6, "elementwise_affine": False, "eps": 0.1}),
        ("RMSNorm", {"normalized_shape": (4, 6)}),
        ("RMSNorm", {"normalized_shape": 6, "elementwise_affine": False}),
        ("GELU", {}),
        ("GELU", {"approximate": "tanh"}),
    ],
)
def test_a_module(name, options, dtype, device):
    ours, theirs = (getattr(library, name)(**options).to(device, dtype) for library in (pt, nn))
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    x = (torch.randn(3, 4, 6, device=device) * 0.03).to(dtype).requires_grad_()  # small enough for eps to show
    assert_close(ours(x), theirs(x))
    assert_close(torch.jit.script(ours)(x), theirs(x))
    if dtype == torch.float64:
        assert_close(*(torch.autograd.grad(each(x).sin().sum(), [x, *each.parameters()]) for each in (ours, theirs)))


@pytest.mark.parametrize("padding", [None, 2, -1])
def test_an_embedding(padding, device):
    weight, index = leaf(5, 7, device=device), torch.randint(5, (3, 20), device=device)
    assert_agree(pt.embedding(index, weight, padding), F.embedding(index, weight, padding), [weight])


def test_the_divergence(device):
    inputs = [leaf(3, 9, device=device) for _ in range(2)]
    log_q, log_p = (F.log_softmax(each / 0.7, -1) for each in inputs)
    theirs = F.kl_div(log_q, log_p, reduction="none", log_target=True).sum(-1)
    assert_agree(pt.kl_div(*inputs, temperature=0.7), theirs, inputs)
    masked = [each.where(torch.arange(9, device=device) > 1, -torch.inf) for each in inputs]
    assert_agree(pt.kl_div(*masked), pt.kl_div(*(each[:, 2:] for each in inputs)), inputs)


@pytest.mark.parametrize("seed", [2**63 + 1, [1, 2**64 - 1, 3]])
def test_sampling_eager_and_compiled(seed, device):
    logits = leaf(3, 900, device=device)
    wanted = pkc.sample(logits.detach(), seed, offset=2**63, top_p=0.8)
    for function in (pt.sample, torch.compile(pt.sample, fullgraph=True, backend="aot_eager")):
        assert torch.equal(function(logits, seed, offset=2**63, top_p=0.8), wanted)


def test_a_top_p_of_0_gives_the_largest_class(device):
    logits = leaf(3, 900, device=device)
    for function in (pt.sample, torch.compile(pt.sample, fullgraph=True, backend="aot_eager")):
        assert torch.equal(function(logits, 5, top_p=0), logits.argmax(-1))
    scores = pt.Sampler([1, 2, 3], top_p=0)(torch.zeros(3, 1, dtype=torch.int64, device=device), logits.detach())
    assert torch.equal(scores.argmax(-1), logits.argmax(-1))


def test_a_compiled_step_updates_its_buffers(device):
    eager, compiled = torch.rand(4, 9, device=device).expand(2, 4, 9).clone()
    pt.adamw(*eager, 3, lr=0.1)
    buffers = [each.clone() for each in compiled]
    torch.compile(pt.adamw, fullgraph=True, backend="aot_eager")(*buffers, 3, lr=0.1)
    assert torch.equal(torch.stack(buffers), eager)
    assert not torch.equal(compiled, eager)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: pt.sample(x, n, offset=n),
        lambda x, n: pt.dropout(x, 0.5, seed=n),
        lambda x, n: pt.pow(x, n / 7) + pt.pow(n, x),
        lambda x, n: pt.adamw(x.clone(), x, x.clone(), x.clone(), n, lr=n / 70)[0],
    ],
)
def test_a_number_may_vary_under_compile(function):
    torch.compiler.reset()
    x, compiled = torch.rand(2, 50), torch.compile(function, fullgraph=True, backend="aot_eager")
    for number in range(2, 14):
        assert torch.equal(compiled(x, number), function(x, number))


def test_a_narrow_powers_gradient_does_not_overflow_on_the_way():
    x = torch.tensor([200.0], dtype=torch.float16, requires_grad=True)
    assert torch.autograd.grad(pt.pow(x, 3), x, torch.full_like(x, 2**-10))[0] == 120000 / 1024


def test_a_bad_group_stops_the_step_before_any_is_written():
    weights = [nn.Parameter(torch.ones(3)) for _ in range(2)]
    sum(weights).sum().backward()
    optimizer = pt.AdamW([{"params": [weights[0]]}, {"params": [weights[1]], "lr": -1}])
    with pytest.raises(ValueError, match=r"^lr"):
        optimizer.step()
    assert (weights[0] == 1).all()


def test_the_moments_of_bfloat16_weights_keep_moving():
    weight = nn.Parameter(torch.ones(3, dtype=torch.bfloat16))
    weight.grad, optimizer = torch.ones_like(weight), pt.AdamW([weight])
    for _ in range(2000):
        optimizer.step()
    assert_close(optimizer.state[weight]["exp_avg_sq"], torch.full((3,), 1 - 0.999**2000), rtol=1e-4, atol=0)


def test_a_small_float16_gradient_takes_a_step_of_the_learning_rate():
    weight = nn.Parameter(torch.ones(3, dtype=torch.float16))
    weight.grad, optimizer = torch.full_like(weight, 1e-4), pt.AdamW([weight], lr=0.125, weight_decay=0)
    for _ in range(4):
        optimizer.step()
    assert (weight == 0.5).all()


def train(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        x = torch.full((3, 4), step / 3).to(model.weight)
        optimizer.step(lambda x=x: model(x).sin().sum().backward())


@pytest.mark.parametrize("options", [{}, {"lr": 0.1, "betas": (0.5, 0.9), "weight_decay": 0.3, "maximize": True}])
def test_the_optimizers_state_goes_to_pytorchs_and_back(options, device):
    mixed = nn.Linear(4, 5, device=device, dtype=torch.float64)
    stock = copy.deepcopy(mixed)
    train(stock, torch.optim.AdamW(stock.parameters(), **options), range(9))
    optimizer = pt.AdamW(mixed.parameters(), **options)
    for first, following in [(0, torch.optim.AdamW), (3, pt.AdamW), (6, pt.AdamW)]:
        train(mixed, optimizer, range(first, first + 3))
        state, optimizer = optimizer.state_dict(), following(mixed.parameters())
        optimizer.load_state_dict(state)
    assert_close(mixed.state_dict(), stock.state_dict(), rtol=1e-12, atol=0)


def moments(optimizer):
    return [state[name] for state in optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")]


def through_a_file(model, optimizer):
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    resumed = pt.AdamW(model.parameters())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"))
    return model, resumed


def through_the_checkpoint_helpers(model, optimizer, **options):
    resumed, options = pt.AdamW(model.parameters()), StateDictOptions(**options)
    model.zero_grad()
    state = get_optimizer_state_dict(model, optimizer, options=options)
    set_optimizer_state_dict(model, resumed, copy.deepcopy(state), options=options)
    return model, resumed


RESUMES = {
    "file": through_a_file,
    "pickle": lambda *both: pickle.loads(pickle.dumps(both)),
    "deepcopy": lambda *both: copy.deepcopy(both),
    "helpers": through_the_checkpoint_helpers,
    "flat helpers": functools.partial(through_the_checkpoint_helpers, flatten_optimizer_state_dict=True),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", RESUMES)
def test_a_resumed_run_equals_an_unbroken_one(way, dtype, device):
    model = nn.Linear(4, 5, device=device, dtype=dtype)
    unbroken = copy.deepcopy(model)
    optimizer, unbroken_optimizer = (pt.AdamW(each.parameters(), lr=0.1) for each in (model, unbroken))
    train(unbroken, unbroken_optimizer, range(6))
    train(model, optimizer, range(3))
    model, optimizer = RESUMES[way](model, optimizer)
    train(model, optimizer, range(3, 6))
    assert {each.dtype for each in moments(optimizer)} == {torch.float32}
    assert_close(moments(optimizer), moments(unbroken_optimizer), rtol=0, atol=0)
    assert_close(model.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", ["file", "pickle"])
def test_16_bit_moments_are_widened_as_they_load_and_go_back_to_pytorch(way, dtype):
    model = nn.Linear(4, 5, dtype=dtype)
    stock = torch.optim.AdamW(model.parameters(), eps=1e-3)
    train(model, stock, range(1, 4))
    narrow = moments(stock)
    old = pt.AdamW(model.parameters())
    old.state = stock.state
    model, optimizer = RESUMES[way](model, old)
    assert_close(moments(optimizer), [each.float() for each in narrow], rtol=0, atol=0)
    stock.load_state_dict(optimizer.state_dict())
    assert_close(moments(stock), narrow, rtol=0, atol=0)


def test_loading_follows_the_callers_hooks_and_leaves_unused_weights_alone():
    weights = [nn.Parameter(torch.ones(3, dtype=torch.bfloat16)) for _ in range(2)]
    weights[0].grad = torch.rand_like(weights[0])
    first, second, seen = pt.AdamW(weights), pt.AdamW(weights), []
    first.step()
    second.register_load_state_dict_pre_hook(lambda _, saved: saved | {"state": {1: saved["state"][0]}})
    second.register_load_state_dict_post_hook(lambda optimizer: seen.extend(moments(optimizer)))
    with pytest.raises(ValueError, match="size"):
        second.load_state_dict(first.state_dict() | {"param_groups": [{"params": [0]}]})
    second.load_state_dict(first.state_dict())
    assert [each in second.state for each in weights] == [False, True]
    assert_close(seen, moments(first), rtol=0, atol=0)


def test_the_optimizer_follows_a_schedule_and_refuses_what_it_lacks():
    weight = nn.Parameter(torch.zeros(3))
    optimizer = pt.AdamW([weight], lr=torch.tensor(0.5), weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(2):
        weight.grad = torch.ones(3)
        optimizer.step()
        schedule.step()
    assert_close(weight.detach(), torch.full((3,), -0.75))
    with pytest.raises(ValueError, match=r"^amsgrad"):
        pt.AdamW([weight], amsgrad=True)
