"""Patched models that were pickled by a release.

Each file in `stored` is `torch.save` of a `tiny_models.LanguageModel`, patched by the release of its format version.
"""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from tiny_models import LanguageModel, assert_trains_alike

import pkc.torch as pt

TOKENS = torch.tensor([[1, 5, 2, 0, 6]])


@pytest.fixture(params=["format_1.pt", "format_1_fused.pt"])
def stored(request):
    return torch.load(Path(__file__).with_name("stored") / request.param, weights_only=False), "fused" in request.param


def stock_copy(model):
    stock = LanguageModel()
    stock.load_state_dict(model.state_dict())
    return stock


def test_it_trains_and_is_stored_again(stored):
    model, fused = stored
    for version in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        assert_trains_alike(stock_copy(model), version, lambda each: each(TOKENS, TOKENS)[0])
        assert (version(TOKENS, TOKENS)[1] is None) == fused
    assert pt.patch(model) == pt.patch(stock_copy(model), fused_loss=fused)


def test_it_can_be_unpatched(stored):
    model, _ = stored
    pt.unpatch(model)
    assert b"pkc" not in pickle.dumps(model)
    assert torch.equal(model(TOKENS, TOKENS)[1], stock_copy(model)(TOKENS, TOKENS)[1])


def test_each_function_is_where_the_first_releases_pickles_name_it():
    places = {
        "distributed": "vocab_parallel_cross_entropy",
        "dropouts": "bias_dropout_add dropout dropout_eval dropout_train",
        "elementwise": "bias_add bias_add_inplace bias_silu sigmoid silu silu_mul",
        "linear_loss": "linear_cross_entropy",
        "losses": "causal_lm_loss cross_entropy cross_entropy_with_grad",
        "modules": "CrossEntropyLoss Dropout LogSoftmax Sigmoid SiLU Softmax",
        "patching": "PatchReport patch",
        "rows": "log_softmax logsumexp softmax token_logprobs",
    }
    for module, names in places.items():
        for name in names.split():
            assert pickle.loads(f"cpkc.torch.{module}\n{name}\n.".encode()) is getattr(pt, name)
