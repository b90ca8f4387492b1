"""A seeded part of the sweep over transformers' causal language models, and the architectures that have cures."""

import contextlib
import copy
import json
import random

import numpy as np
import pytest
import torch
from architectures import sweep, tiny
from architectures.checks import padded
from draws import SEED, TIMES, some_of
from families import assert_same_bits, sequences
from torch.testing import assert_close

import pkc.torch as pt
from pkc.torch.models.architectures.limits import CHECKED

STORED = json.loads(CHECKED.read_text())
RECURRENT = ["qwen3_5_text", "qwen3_next", "mamba", "mamba2", "falcon_h1", "granitemoehybrid"]
NAMED = [*RECURRENT, "llama4_text", "deepseek_v2", "mpt", "bloom", "xglm"]
OTHERS_WITH_CURES = ["jamba", "bamba", "minimax", "recurrent_gemma", "zamba", "kimi_linear", "trocr with sines"]
DRAWN = random.Random(SEED).sample([name for name in STORED if name not in NAMED], min(round(32 * TIMES), 150))


def test_every_causal_language_model_has_a_result_and_nine_in_ten_are_invariant():
    assert list(STORED) == sweep.NAMES, "run tools/architectures"
    built = [each["result"] for each in STORED.values() if each["result"] != "not built"]
    assert set(built) == {"invariant", "refused"} and built.count("invariant") >= 0.9 * len(built)
    assert {STORED[name]["result"] for name in NAMED + OTHERS_WITH_CURES} == {"invariant"}


@pytest.mark.parametrize("name", NAMED + DRAWN)
def test_an_architecture_ends_as_stored(name):
    assert sweep.result_of(name) == STORED[name]


def logits_and_gradients(model, tokens):
    logits = model(input_ids=tokens, attention_mask=(tokens != 0).long(), use_cache=False).logits[tokens != 0]
    logits.backward(torch.from_numpy(np.random.default_rng(0).standard_normal(logits.shape, np.float32)).to(logits))
    return logits.detach(), {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


@contextlib.contextmanager
def in_float64(model):
    """XGLM makes a constant in the default type."""
    torch.set_default_dtype(torch.float64)
    try:
        yield copy.deepcopy(model).double()
    finally:
        torch.set_default_dtype(torch.float32)


def error_of(found, exact):
    return ((found.double() - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("name", NAMED + OTHERS_WITH_CURES)
def test_logits_and_gradients_are_within_rounding_of_stock_float64(name):
    """Stock's float64 still takes some steps in float32, such as norms and scans."""
    tokens = padded(sequences([70, 21]), 70, on_left=False)
    model = tiny.build(name, experts_implementation="eager")
    with in_float64(model) as wide:
        exact_logits, exact_gradients = logits_and_gradients(wide, tokens)
    with pt.reproducible():
        logits, gradients = logits_and_gradients(model, tokens)
    assert error_of(logits, exact_logits) < 1e-5
    assert gradients.keys() == exact_gradients.keys()
    floor = 1e-6 * max(each.abs().max().item() for each in exact_gradients.values())  # some are 0 but for rounding
    for label, exact in exact_gradients.items():
        assert_close(gradients[label].double(), exact, rtol=0, atol=1e-4 * exact.abs().max().item() + floor, msg=label)


@pytest.mark.parametrize("name", some_of(NAMED))
@torch.no_grad()
def test_bfloat16_is_about_as_near_to_float64_as_stocks(name):
    tokens = sequences([70])[0][None]
    model = tiny.build(name, torch.bfloat16, experts_implementation="eager")
    with in_float64(model) as wide:
        exact = wide(tokens).logits
    stock = model(tokens).logits
    with pt.reproducible():
        assert error_of(model(tokens).logits, exact) < 2 * error_of(stock, exact)


@pytest.mark.parametrize("name", some_of(RECURRENT))
def test_a_recurrent_model_trains_alike_with_checkpoints_and_on_another_backend(name):
    def trained(is_checkpointed):
        model = tiny.build(name).train()
        if is_checkpointed:
            model.gradient_checkpointing_enable()
        optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-2), []
        for _ in range(3):
            losses.append(model(tokens, attention_mask=(tokens != 0).long(), labels=tokens, use_cache=False).loss)
            losses[-1].backward()
            optimizer.step()
            optimizer.zero_grad()
        assert losses[-1] < losses[0]
        return torch.cat([each.flatten() for each in model.parameters()])

    tokens = padded(sequences([40, 21]), 40, on_left=True)
    with pt.reproducible():
        first = trained(False)
    with pt.reproducible("scalar"):
        assert_same_bits(trained(True), first)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["qwen3_next", "granitemoehybrid", "deepseek_v2"])
@torch.no_grad()
def test_the_ways_to_run_experts_agree(name, dtype):
    tokens = sequences([19])[0][None]
    with pt.reproducible():
        ways = [tiny.build(name, dtype, experts_implementation=way) for way in ("grouped_mm", "batched_mm")]
        assert_same_bits(*(model(tokens).logits for model in ways))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["qwen3_next", "mamba2", "lfm2"])
def test_inference_has_the_bits_of_a_pass_with_gradients(name, dtype):
    tokens = padded(sequences([19, 2]), 19, on_left=True)
    with pt.reproducible():
        model = tiny.build(name, dtype)
        with torch.no_grad():
            found = model(tokens, attention_mask=tokens.sign()).logits
        assert_same_bits(found, model(tokens, attention_mask=tokens.sign()).logits)
