"""Distances, bags, reductions into indexed places, ranks, and the fused optimizers, inside the block."""

import math

import pytest
import torch
import torch.nn.functional as F
from accuracy import assert_accurate, with_gradients
from families import TYPES, assert_same_bits

import pkc.torch as pt
from pkc.torch.block.operators.retrieval import bags, margins

INDEX = torch.arange(270).view(30, 9) * 7 % 11 % 6
OFFSETS = torch.tensor([0, 0, 4, 20])
CALLS = {
    **{
        f"cdist {p}": lambda x, y, p=p: torch.cdist(x, y, p, "donot_use_mm_for_euclid_dist")
        for p in (1, 2, 3, math.inf)
    },
    "cdist of batches": lambda x, y: torch.cdist(x.view(2, 1, 4, 9), y.view(3, 10, 9)),
    "pdist": lambda x, y: (F.pdist(x), F.pdist(y, 1.5)),
    **{
        f"bag {mode}": lambda x, y, mode=mode: F.embedding_bag(INDEX[:, 0], x, OFFSETS, mode=mode, padding_idx=3) * y[0]
        for mode in ("sum", "mean", "max")
    },
    "weighted bag": lambda x, y: F.embedding_bag(INDEX, x, mode="sum", per_sample_weights=y),
    **{
        f"scatter {how} {own}": lambda x, y, how=how, own=own: x.scatter_reduce(0, INDEX, y, how, include_self=own)
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
    },
    **{
        f"index {how}": lambda x, y, how=how: x.index_reduce(0, INDEX[:, 0], y, how) for how in ("prod", "mean", "amax")
    },
    "put": lambda x, y: x.put(INDEX, y, True) * y.take(INDEX[:8]),
    "ranks": lambda x, y: (x.median(), y.median(0), y.nanmedian(1), x.kthvalue(3, 1, True), y.cummax(0), x.cummin(1)),
    "logcumsumexp": lambda x, y: ((x * 30).logcumsumexp(1), y.logcumsumexp(0)),
    "margins": lambda x, y: F.multi_margin_loss(y, INDEX[:, 0], 2) + F.multilabel_margin_loss(x, INDEX[:8] - 1),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", CALLS)
def test_it_is_near_float64(name):
    assert_accurate(
        CALLS[name],
        torch.randn(8, 9),
        torch.randn(30, 9),
        roundings=8,
        gradient_roundings=100 if "cumsum" in name else 12,
    )


def test_a_distance_is_accurate_and_the_same_for_any_number_of_rows():
    a = torch.randn(40, 300) + 1000
    b = torch.cat([a, a + 1e-3, torch.randn(20, 300)]).requires_grad_()
    exact = torch.cdist(a.double(), b.double(), compute_mode="donot_use_mm_for_euclid_dist")
    with pt.reproducible():
        found = torch.cdist(a, b)
        assert_same_bits(torch.cdist(a[3:4], b[41:44]), found[3:4, 41:44])
    assert ((found - exact).abs() <= 3 * 2.0**-24 * exact).all()
    torch.testing.assert_close(
        *[pt.reproducible()(torch.autograd.grad)(each.sum(), b) for each in (found, exact)], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("dtype", [*TYPES.values(), torch.float64], ids=str)
@pt.reproducible()
def test_topk_is_the_start_of_a_stable_sort(dtype):
    x = (torch.randn(3, 2000, 2) * 3).round().to(dtype)
    x[0, ::7], x[1, 5::9], x[2, :50] = math.nan, -math.inf, -0.0
    for k in (1, 9, 300, 2000):
        for largest in (True, False):
            found, expected = x.topk(k, 1, largest), x.sort(dim=1, descending=largest, stable=True)
            assert torch.equal(found.indices, expected.indices[:, :k])
            assert torch.equal(found.values.nan_to_num(77), expected.values[:, :k].nan_to_num(77))


@pt.reproducible()
def test_ties_padding_and_untouched_zeros():
    x = torch.tensor([2.0, 1, 2, 1, 2, 0])
    assert [tuple(map(int, each)) for each in (x.median(0), x.kthvalue(5), x.mode())] == [(1, 3), (2, 2), (2, 4)]
    assert_same_bits(F.pad(x, (5, 3), value=-math.inf).logcumsumexp(0)[5:-3], x.logcumsumexp(0))
    sums = torch.full((3,), -0.0).scatter_add(0, torch.tensor([1]), torch.tensor([-0.0]))
    assert sums.signbit().tolist() == [True, False, True]


@pt.reproducible()
def test_a_sum_into_few_places_has_the_bits_of_one_into_many():
    x, terms, index = torch.randn(9999), torch.randn(200), torch.randint(5, (200,))
    assert_same_bits(x.clone().scatter_add_(0, index, terms)[:5], x[:5].clone().scatter_add_(0, index, terms))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.3}),
        (torch.optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
        (torch.optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "betas": (0.9, 0.5)}),
        (torch.optim.AdamW, {"amsgrad": True, "betas": (0.9, 0.5)}),
    ],
)
def test_a_fused_optimizer(kind, options):
    start, gradients = torch.randn(99), torch.randn(6, 99)

    def trained(dtype, fused):
        weight = start.to(dtype, copy=True).requires_grad_()
        optimizer = kind([weight], lr=0.1, fused=fused, **options)
        for gradient in gradients:
            weight.grad = gradient.to(dtype, copy=True)
            optimizer.step()
        return weight.detach()

    exact = trained(torch.float64, False)
    with pt.reproducible():
        found = trained(torch.float32, True)
        if "amsgrad" not in options:
            assert_same_bits(found, trained(torch.float32, False))
    torch.testing.assert_close(found.double(), exact, atol=2e-6, rtol=0)


@pytest.mark.parametrize("name", ["bag mean", "bag max", "weighted bag", "margins"])
@pt.reproducible()
def test_chunks_change_no_bit(name, monkeypatch):
    inputs = torch.randn(8, 45 if "bag" in name else 9), torch.randn(30, 45 if name.startswith("bag") else 9)
    whole = with_gradients(CALLS[name], inputs)
    monkeypatch.setitem(bags._CHUNK, "cpu", 100)
    monkeypatch.setattr(margins, "_CHUNK", 100)
    assert all(map(torch.equal, with_gradients(CALLS[name], inputs), whole))
