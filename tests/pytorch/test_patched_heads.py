"""`patch` reaches other models' gated MLPs and other heads' losses."""

import copy
import pickle
import warnings

import pytest
import torch
import transformers
from tiny_models import TINY, assert_trains_alike, batch, llama, with_patched_copy
from torch.testing import assert_close

import pkc.torch as pt

pytestmark = pytest.mark.filterwarnings("error::pkc.torch.StockCodeWarning")
SIZES = TINY | {"pad_token_id": 0, "num_key_value_heads": 2, "num_labels": 101, "use_cache": False}
SIZES |= {"num_local_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "decoder_start_token_id": 0}
SIZES |= {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 1, "decoder_layers": 1, "cls_token_id": 1, "sep_token_id": 2}


def built(family, head):
    config = transformers.AutoConfig.for_model(family, **SIZES)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()


def steps_of(loss):
    """The names of its graph's nodes."""
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.name() for node in seen}


def check(family, head, step, name, op):
    stock, model = with_patched_copy(built(family, head))
    inputs = batch(stock)
    assert pt.patch(model).swapped[name] == op
    assert step in steps_of(pickle.loads(pickle.dumps(model))(**inputs).loss)
    assert_trains_alike(stock, model, lambda model: model(**inputs).loss)
    with torch.no_grad():
        assert_close(model(**inputs).logits, stock(**inputs).logits)
    pt.unpatch(model)
    assert b"pkc" not in pickle.dumps(model)


@pytest.mark.parametrize(
    ("family", "name"), [("phi3", "mlp"), ("mixtral", "mlp.experts"), ("qwen3_moe", "mlp.experts")]
)
def test_a_gated_mlp_is_fused(family, name):
    check(family, "CausalLM", "PkcSiluMulBackward", f"model.layers.0.{name}", "silu_mul")


@pytest.mark.parametrize(
    ("family", "head", "name"),
    [
        ("bert", "MaskedLM", "loss"),
        ("bert", "TokenClassification", "loss"),
        ("modernbert", "MaskedLM", "loss_function"),
        ("llama", "TokenClassification", "loss_function"),
        ("t5", "Seq2SeqLM", "loss"),
        ("bart", "Seq2SeqLM", "loss"),
    ],
)
def test_a_heads_loss_is_pkcs(family, head, name):
    check(family, head, "PkcCrossEntropyBackward", name, "cross_entropy")


def test_a_masked_loss_divides_by_the_items_of_a_whole_batch():
    models = with_patched_copy(built("modernbert", "MaskedLM"))
    inputs = batch(models[0])
    assert_trains_alike(*models, lambda model: model(**inputs, num_items_in_batch=torch.tensor(50)).loss)


def test_a_loss_that_a_library_puts_in_the_models_module_is_used(monkeypatch):
    _, model = with_patched_copy(built("bert", "MaskedLM"))
    monkeypatch.setattr("transformers.models.bert.modeling_bert.CrossEntropyLoss", lambda: lambda *_: torch.tensor(7))
    assert model(**batch(model)).loss == 7


@pytest.mark.parametrize("fused_loss", [False, True])
def test_a_loss_type_that_is_set_after_patch_applies(fused_loss):
    warnings.filterwarnings("ignore", ".*its loss_function has been replaced")
    stock, patched = with_patched_copy(llama().train(), fused_loss=fused_loss)
    inputs = batch(stock)
    causal = stock(**inputs).loss
    for model in (stock, patched, copy.deepcopy(patched)):
        model.loss_type = "ForMaskedLM"
        assert not torch.isclose(model(**inputs).loss, causal)
        assert_close(model(**inputs).loss, stock(**inputs).loss)
    patched.loss_type = "ForCausalLM"
    assert_close(patched(**inputs).loss, causal)
    assert patched.loss_function is pt.causal_lm_loss


@pytest.mark.parametrize("family", ["mt5", "umt5"])
def test_a_heads_loss_is_pkcs_on_both_sides_of_the_block(family):
    """The first is patched outside it, and the second inside."""
    model = built(family, "Seq2SeqLM")
    (pt.patch if family == "mt5" else pt.reproducible()(pt.patch))(model)
    assert "PkcCrossEntropyBackward" in steps_of(model(**batch(model)).loss)
    with pt.reproducible():
        assert type(model.bfloat16()(**batch(model)).loss.grad_fn).__name__ == "PkcCrossEntropyBackward"
        assert model(**batch(model)).loss.dtype == torch.float32
