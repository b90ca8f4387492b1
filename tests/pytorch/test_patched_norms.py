"""`patch` on norms, GELUs and rotary embeddings."""

import pickle

import pytest
import torch
from families import FAMILIES, build, inputs_for
from tiny_models import assert_trains_alike, with_patched_copy
from torch import nn
from torch.testing import assert_close
from transformers.activations import ACT2FN
from transformers.models.cohere.modeling_cohere import CohereLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm

import pkc.torch as pt
from pkc.torch.patching import rotary

FUSED = {
    "gpt2": {"layer_norm", "gelu"},
    "llama": {"rms_norm", "silu_mul"},
    "gemma2": {"rms_norm", "gelu_mul"},
    "bert": {"layer_norm", "gelu"},
    "t5": {"rms_norm", "gelu"},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_patched_model_computes_what_the_stock_one_does(family):
    stock, inputs = build(family), inputs_for(family, torch.float32)
    _, patched = with_patched_copy(stock)
    assert FUSED.get(family, set()) <= set(pt.patch(patched).swapped.values())
    with torch.no_grad():
        assert_close(patched(**inputs)[0], stock(**inputs)[0], rtol=1e-4, atol=1e-4)
    pt.unpatch(patched)
    assert [type(each) for each in patched.modules()] == [type(each) for each in stock.modules()]


@pytest.mark.filterwarnings("error::pkc.torch.StockCodeWarning")
@pytest.mark.parametrize("kind", [LlamaRMSNorm, GemmaRMSNorm, T5LayerNorm])
def test_a_models_own_norm_keeps_its_formula_and_its_types(kind):
    stock, x = kind(24, 0.3), torch.randn(3, 24)
    nn.init.normal_(stock.weight)
    _, patched = with_patched_copy(stock)
    patched = pickle.loads(pickle.dumps(patched))
    assert "pkc.torch.rms_norm" in repr(patched)
    assert_trains_alike(stock, patched, lambda norm: norm(x).sin().sum())
    assert torch.equal(torch.compile(patched, fullgraph=True, backend="eager")(x), patched(x))
    for of_weight, of_x in [(torch.float32, torch.bfloat16), (torch.bfloat16, torch.float32), (torch.bfloat16,) * 2]:
        assert_close(patched.to(of_weight)(x.to(of_x)), stock.to(of_weight)(x.to(of_x)), rtol=0.02, atol=0.02)


def test_a_norm_that_computes_something_else_is_left_alone(monkeypatch):
    assert "not an RMS norm" in pt.patch(CohereLayerNorm(24)).skipped[""]
    _, patched = with_patched_copy(LlamaRMSNorm(24))
    monkeypatch.setattr(LlamaRMSNorm, "forward", lambda self, x: -x)
    with pytest.warns(pt.StockCodeWarning, match="another forward"):
        assert patched(torch.ones(24)).sum() == -24


@pytest.mark.parametrize("name", ACT2FN)
def test_each_of_transformers_activations_keeps_its_values(name):
    (stock, patched), x = with_patched_copy(ACT2FN[name]), torch.linspace(-12, 12, 99)
    assert_close(patched(x), stock(x))
    is_gelu = name in ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate")
    assert isinstance(patched, pt.GELU) == is_gelu


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("family", ["llama", "phi"])
@torch.no_grad()
def test_the_fused_rotary_embedding_has_the_models_own_bits(family, dtype, monkeypatch):
    model, inputs, calls = build(family, dtype), inputs_for(family, dtype), []
    expected, kernel = model(**inputs).logits, rotary._IN_INFERENCE
    for layer in model.model.layers:
        assert "rotary" in pt.patch(layer.self_attn).swapped[""]
    model = pickle.loads(pickle.dumps(model))
    monkeypatch.setattr(rotary, "_IN_INFERENCE", lambda *arguments: calls.append(kernel(*arguments)) or calls[-1])
    assert torch.equal(model(**inputs).logits, expected)
    assert len(calls) == 4 and all(map(torch.is_tensor, calls))
    monkeypatch.setattr(f"{type(model).__module__}.rotate_half", torch.neg)
    assert not torch.equal(model(**inputs).logits, expected)
