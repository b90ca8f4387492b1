"""`patch`, on transformers' models."""

import copy

import pytest
import transformers
from tiny_models import batch, llama
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import pkc.torch as pt


def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


@pytest.fixture(params=[llama, distilgpt2])
def model(request, device):
    return request.param().to(device).train()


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
    swapped = [what for what in swapped if not what.startswith("rotary")]  # which training does not use
    assert sorted(name.removeprefix("pkc::") for name in ran if name.startswith("pkc::")) == swapped
    assert len(swapped) == (8 if model.config.model_type == "llama" else 33)
    assert len(report.skipped) == model.config.num_hidden_layers
    assert "attention dropout" in str(report)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.needs_all_draws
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
