"""`patch`, on transformers' models."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import pkc.torch as pt

TINY = {"vocab_size": 101, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY))


def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


@pytest.fixture(params=[llama, distilgpt2])
def model(request, device):
    return request.param().to(device).train()


def batch(model):
    tokens = torch.randint(100, (2, 9), device=model.device)
    return {"input_ids": tokens, "labels": tokens.masked_fill(tokens % 4 == 0, -100)}


@pytest.mark.parametrize("fused", [False, True])
def test_every_reported_swap_runs(model, fused):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            ran.append(op.name())
            return op(*arguments, **keywords or {})

    keys, ran = list(model.state_dict()), []
    report = pt.patch(model, fused_loss=fused)
    assert list(model.state_dict()) == keys
    assert pt.patch(model, fused_loss=fused) == report
    with Recorder():
        output = model(**batch(model))
    assert (output.logits is None) == fused
    swapped = sorted(what.replace("causal_lm_loss", "cross_entropy") for what in report.swapped.values())
    assert sorted(name.removeprefix("pkc::") for name in ran if name.startswith("pkc::")) == swapped
    assert len(swapped) == (3 if model.config.model_type == "llama" else 14)
    assert len(report.skipped) == model.config.num_hidden_layers
    assert "attention dropout" in str(report)


@pytest.mark.parametrize("fused", [False, True])
def test_loss_and_gradients_match_stock(model, fused):
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    patched, batches = copy.deepcopy(model), [batch(model), batch(model)]
    pt.patch(patched, fused_loss=fused)
    counted = sum((each["labels"][:, 1:] != -100).sum() for each in batches)
    for accumulation in ({}, {"num_items_in_batch": counted}):
        for each in batches:
            losses = [version(**each, **accumulation).loss for version in (model, patched)]
            assert_close(*losses)
            sum(losses).backward()
        for stock, ours in zip(model.parameters(), patched.parameters(), strict=True):
            assert (stock.grad - ours.grad).norm() <= 2e-4 * stock.grad.norm()
            stock.grad = ours.grad = None


def test_a_fused_model_still_evaluates_generates_copies_and_compiles():
    stock = llama()
    model, inputs = copy.deepcopy(stock), batch(stock)
    pt.patch(model, fused_loss=True)
    assert inspect.signature(model.forward) == inspect.signature(stock.forward)
    expected = stock(**inputs)
    for version in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        (loss := version(**inputs).loss).backward()
        assert_close(loss, expected.loss)
        assert version.lm_head.weight.grad is not None
        assert model.lm_head.weight.grad is None
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(**inputs).loss, expected.loss)
    assert model(**inputs, return_dict=False)[1] is None
    assert_close(model.eval()(**inputs).logits, expected.logits)
    assert torch.equal(
        *(m.generate(inputs["input_ids"], max_new_tokens=3, do_sample=False) for m in (model, stock.eval()))
    )


def test_a_model_that_changes_its_logits_is_not_fused():
    model = transformers.Gemma2ForCausalLM(transformers.Gemma2Config(**TINY, num_key_value_heads=4, head_dim=8)).train()
    inputs = batch(model)
    expected, report = model(**inputs).loss, pt.patch(model, fused_loss=True)
    assert report.swapped == {"loss_function": "causal_lm_loss"}
    assert "final_logit_softcapping" in str(report)
    assert_close(model(**inputs).loss, expected)


def test_a_plain_model():
    model = nn.Sequential(nn.Linear(3, 3), nn.SiLU(), nn.Dropout(0.25)).eval()
    report = pt.patch(model, fused_loss=True)
    assert (report.swapped, list(report.skipped)) == ({"1": "silu", "2": "dropout"}, ["fused_loss"])
    assert (type(model[2]), model[2].p, model[2].training) == (pt.Dropout, 0.25, False)


def test_a_gated_mlp_that_computes_something_else_keeps_its_forward():
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate_proj, self.up_proj, self.down_proj, self.act_fn = (
                nn.Linear(2, 2),
                nn.Linear(2, 2),
                nn.Linear(2, 2),
                nn.SiLU(),
            )

        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x)) + self.up_proj(x))

    assert pt.patch(Summing()).swapped == {"act_fn": "silu"}
