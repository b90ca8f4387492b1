"""pkc.llm's own kernels have the bits of the public ones, which have contracts against float64."""

import random

import pytest
import torch
from draws import SEED, TIMES

import pkc
import pkc.torch as pt
from pkc import _kernels
from pkc.llm import layers

TYPES = [torch.float32, torch.bfloat16, torch.float16]


@pytest.fixture
def rng(backend, threads):
    threads(3)
    torch.manual_seed(SEED)
    with pt.reproducible(backend):
        yield random.Random(SEED)


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    assert found.float().nan_to_num(7).view(torch.int32).equal(expected.float().nan_to_num(7).view(torch.int32))


def attend_in_pieces(rng, keys, values, queries, window):
    """Each sequence comes in two steps. Its pages lie anywhere in a cache that is full of NaN."""
    heads, width = keys[0].shape[1], keys[0].shape[3]
    counts = [-(-each.shape[2] // 16) for each in keys]
    cache = torch.full((sum(counts), heads, 2 * 256 * -(-width // 16)), torch.nan)
    free = rng.sample(range(sum(counts)), sum(counts))
    tables = [[free.pop() for _ in range(count)] for count in counts]
    cuts = [rng.choice([each.shape[2] - 1, rng.randrange(1, each.shape[2])]) for each in keys]
    results = []
    for spans in [range(cut) for cut in cuts], [range(cut, k.shape[2]) for cut, k in zip(cuts, keys, strict=True)]:
        words, row, place = [], 0, 5 + 4 * len(spans)
        for span, table in zip(spans, tables, strict=True):
            words += [row, len(span), span.start, place]
            row, place = row + len(span), place + len(table)
        plan = torch.tensor([0, row, 0, 0, len(spans), *words, *(page for table in tables for page in table)])
        parts = [[x[:, :, span] for x, span in zip(each, spans, strict=True)] for each in (queries, keys, values)]
        flat = [torch.cat([*each, each[0][:, :, :1]], 2) for each in parts]  # with a spare row
        y = _kernels._paged_attention(*flat, cache, plan, 0.3, window, False, 0)
        assert not y[:, row:].any()
        results.append(y.transpose(1, 2)[:, :, :row].split([len(span) for span in spans], 2))
    return [torch.cat(pair, 2) for pair in zip(*results, strict=True)]


def test_paged_attention(rng):
    for _ in range(round(40 * TIMES)):
        heads, group, width = rng.randint(1, 3), rng.choice([1, 2, 3, 7, 29]), rng.choice([2, 10, 64, 80, 130, 264])
        dtype, window = rng.choice(TYPES), rng.choice([1, 5, 16, 37, 1000])
        lengths = [rng.choice([2, 17, rng.randrange(2, 150)]) for _ in range(rng.randint(1, 3))]
        queries, keys, values = (
            [torch.randn(1, count, length, width).to(dtype) for length in lengths]
            for count in (heads * group, heads, heads)
        )
        if rng.random() < 0.4:
            rng.choice([keys, values])[0][0, 0, rng.randrange(lengths[0]), 0] = rng.choice([torch.inf, torch.nan])
        found = attend_in_pieces(rng, keys, values, queries, window)
        for y, q, k, v, length in zip(found, queries, keys, values, lengths, strict=True):
            mask = torch.ones(length, length, dtype=bool).triu(1 - window)
            assert_same(y, pkc.attention(q, k, v, mask, causal=True, scale=0.3))


def test_products_of_panels(rng):
    for _ in range(round(40 * TIMES)):
        rows, inputs, outputs = rng.choice([1, 2, 3, 7, 13, 140]), rng.choice([1, 37, 256, 600]), rng.randrange(1, 200)
        dtype = rng.choice(TYPES)
        weight = torch.randn(outputs, inputs).to(rng.choice(TYPES)).to(dtype)
        x, bias = torch.randn(1, rows + 2, inputs).to(dtype), rng.choice([None, torch.randn(outputs).to(dtype)])
        if rng.random() < 0.5:
            x[0, rng.randint(1, rows)] = torch.rand(inputs) / inputs  # probabilities, which are one chain
        y = layers.Projection([weight], bias, torch.tensor([1, rows + 1]))(x)
        assert_same(y[:, 1:-1], torch.nn.functional.linear(x[:, 1:-1], weight, bias))
        assert not y[:, [0, -1]].any()


def test_the_top_indices_are_a_stable_sorts(rng):
    x = torch.tensor([[rng.choice([0.0, -0.0, 1, 2, -torch.inf, torch.nan]) for _ in range(9)] for _ in range(50)])
    assert torch.equal(layers.top_indices(x, 4), x.sort(descending=True, stable=True).indices[:, :4])
