"""Random graphs of the block's operators, with views, aliases and writes in place, recorded and compared with eager."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from compiling import block, compare  # noqa: F401
from draws import SEED, TIMES

from pkc.torch.compile.gradients import Differentiable, SecondOrderWatch

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def fitted(x, like):
    """A view or a copy of x that broadcasts with `like`."""
    if x.shape == like.shape:
        return x
    return x.mT if x.mT.shape == like.shape else x[:1, :1, :1]


def places(x, length):
    return (x.detach()[0, 0].float().nan_to_num(0, 0, 0).clamp(-99, 99) * 7).long() % length


# Each takes two tensors of three axes, of which the second broadcasts with the first, and gives another.
VIEWS = [
    lambda x, y: x.mT,
    lambda x, y: x.transpose(0, 1),
    lambda x, y: x[:, ::2],
    lambda x, y: x[..., x.shape[2] // 2 :],
    lambda x, y: x[:, -1:],
    lambda x, y: x.reshape(x.shape[0], x.shape[2], x.shape[1]),
    lambda x, y: x.contiguous(),
    lambda x, y: x.detach(),
]
MAPS = [
    lambda x, y: x + y,
    lambda x, y: x - 0.3 * y,
    lambda x, y: 1.5 - x * y,
    lambda x, y: x / (y.abs() + 1),
    lambda x, y: -x / 3,
    lambda x, y: torch.add(x, y, alpha=0.7),
    lambda x, y: torch.addcmul(x, y, y, value=0.1),
    lambda x, y: x.tanh(),
    lambda x, y: F.gelu(x),
    lambda x, y: F.silu(x) * y,
    lambda x, y: x.relu(),
    lambda x, y: x**3,
    lambda x, y: x.clamp(-0.3, 0.7),
    lambda x, y: torch.maximum(x, y),
    lambda x, y: torch.where((x > y) & (y != 0.5) | ~(x <= 0.1), x, y),
    lambda x, y: x.masked_fill(y < 0, 0.1),
    lambda x, y: x * (y >= 0),
    lambda x, y: x.bfloat16(),
    lambda x, y: x.half(),
    lambda x, y: x.float(),
    lambda x, y: x.double(),
    lambda x, y: x.clone(),
    lambda x, y: x.softmax(-1),
    lambda x, y: x.log_softmax(1),
    lambda x, y: F.layer_norm(x, x.shape[-1:]),
    lambda x, y: x * (x.square().mean(-1, keepdim=True) + 1e-3).rsqrt(),
    lambda x, y: x - x.sum((0, 2), keepdim=True) / 99,
]
OTHERS = [
    lambda x, y: x @ x.mT / x.shape[2],
    lambda x, y: F.linear(x, x[0, :9]),
    lambda x, y: torch.cat([x[..., 1:], y.expand_as(x)[..., :1]], -1),
    lambda x, y: F.pad(x[..., 1:], (1, 0), value=0.5),
    lambda x, y: x.index_select(1, places(y, x.shape[1])),
    lambda x, y: x[:, :, places(y, x.shape[2]) - 1],
    lambda x, y: x + torch.arange(x.shape[2]),
    lambda x, y: x.cumsum(1),
    lambda x, y: F.dropout(x, 0.2),
]
WRITES = [
    lambda x, y: x.add_(y.clone()),
    lambda x, y: x.mul_(0.9),
    lambda x, y: x.copy_(y.clone()),
    lambda x, y: x[:, :1].fill_(0.25),
    lambda x, y: x.masked_fill_(y > 0, -1),
    lambda x, y: x.index_copy_(2, places(y, x.shape[2])[:1], x[..., :1] * 2),
]


def random_function(draws, steps):
    kinds = draws.choices([VIEWS, MAPS, OTHERS, WRITES], [3, 8, 2, 2], k=steps)
    plan = [
        (draws.choice(kind), draws.choice([-1, -1, -2, draws.randrange(99)]), draws.randrange(99)) for kind in kinds
    ]
    returned = [draws.randrange(99) for _ in range(draws.randrange(3))]

    def function(*inputs):
        values = list(inputs)
        for step, first, second in plan:
            x = values[first % len(values)]
            values.append(step(x, fitted(values[second % len(values)], x)))
        return [values[-1], *[values[each % len(values)] for each in returned]]

    return function


def runner(draws, is_large, needs_gradients):
    shape = (
        draws.choice([1, 2, 3]),
        *(draws.choice([131, 256, 320] if is_large else [1, 5, 16, 33]) for _ in range(2)),
    )
    dtype, shares = draws.choice(FLOATS), draws.random() < 0.3

    def run(function, call):
        leaves = [torch.randn(shape).to(dtype).requires_grad_(needs_gradients) for _ in range(2)]
        inputs = [each.clone() for each in leaves]
        inputs[1] = inputs[0][:, 1:] if shares and shape[1] > 1 else inputs[1]
        results = function(*inputs)
        outputs = [each for each in results + inputs if each.requires_grad]
        try:
            upstream = [torch.randn(each.shape).to(each.dtype) for each in outputs]
            gradients = torch.autograd.grad(outputs, leaves, upstream, allow_unused=True) if outputs else ()
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            gradients = ()
        memories = [each.untyped_storage().data_ptr() for each in results + inputs]
        return results, inputs, gradients, [memories.index(each) for each in memories]

    return run


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "in tiles"])
@pytest.mark.parametrize("needs_gradients", [False, True], ids=["forward", "backward"])
def test_the_recorder(is_large, needs_gradients):
    programs = 0
    for number in range(round((24 if is_large else 120) * TIMES)):
        draws = random.Random(f"{SEED} {number} {is_large} {needs_gradients}")
        function = random_function(draws, draws.randrange(3, 16))
        recorded = Differentiable(function, f"graph {number}", SecondOrderWatch(calls=0))
        programs += compare(runner(draws, is_large, needs_gradients), function, recorded, calls=2).programs
    assert programs


@pytest.mark.parametrize("needs_gradients", [False, True], ids=["forward", "backward"])
def test_the_backend(needs_gradients):
    programs = 0
    for number in range(round(24 * TIMES)):
        torch.compiler.reset()
        draws = random.Random(f"{SEED} {number} {needs_gradients}")
        function = random_function(draws, draws.randrange(3, 16))
        programs += compare(runner(draws, False, needs_gradients), function).programs
    assert programs


@pytest.mark.needs_all_draws
def test_pytorchs_samples_of_its_operators():
    tool = Path(__file__).parents[2] / "tools" / "check_programs.py"
    subprocess.run([sys.executable, tool, "--share", "0.005", "--seed", str(SEED)], check=True)
