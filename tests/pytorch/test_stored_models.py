"""What a release has pickled opens, and what is pickled now names nothing that may move.

Each file in `stored` is `torch.save` by the release of its format version: of a patched `tiny_models.LanguageModel`,
of a patched Llama and BERT with their reports and outputs, or of the other public objects with their next results.
"""

import copy
import io
import pickle
import pickletools
import zipfile
from pathlib import Path

import pytest
import torch
from families import assert_same_bits
from processes import python
from tiny_models import LanguageModel, assert_trains_alike

import pkc.torch as pt

TOKENS = torch.tensor([[1, 5, 2, 0, 6]])


FOLDER = Path(__file__).with_name("stored")


def load(name):
    return torch.load(FOLDER / f"{name}.pt", weights_only=False)


@pytest.fixture(params=["format_1", "format_1_fused", "format_2", "format_2_fused"])
def stored(request):
    return load(request.param), "fused" in request.param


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


def test_transformers_models_give_their_stored_outputs():
    saved = load("format_2_transformers")
    for models in (saved["models"], pickle.loads(pickle.dumps(saved["models"]))):
        with pt.reproducible(), torch.no_grad():
            for model, output in zip(models, saved["outputs"], strict=True):
                assert_same_bits(model(TOKENS, labels=TOKENS).loss, output.loss)
        assert [pt.patch(model) for model in models] == saved["reports"]
    logits = torch.randn(1, 5, 7)
    assert_same_bits(saved["losses"][0](logits, TOKENS, 7), pt.cross_entropy(logits[0], TOKENS[0]))


def test_a_sampler_and_an_optimizer_go_on_where_they_were():
    saved = load("format_2_objects")
    assert torch.equal(saved["sampler"](saved["seen"], saved["scores"]).argmax(-1), saved["next_tokens"])
    (weight,) = saved["optimizer"].param_groups[0]["params"]
    weight.grad = torch.linspace(0.5, 2, 5)
    saved["optimizer"].step()
    assert_same_bits(weight.detach(), saved["next_weight"])
    assert [name for name, each in saved["names"].items() if each is not getattr(pt, name)] == []
    with saved["block"]:
        assert pt.is_reproducible()
    # As cloudpickle stores it for a decorated function.
    assert pickle.loads(b"\x80\x04cpkc.torch.block\nreproducible.clone\n.")(saved["block"]) is saved["block"]


def test_a_module_that_the_program_built_stays_pkcs():
    built = [*load("format_2_objects")["modules"], pt.SiLU(), pt.Dropout(), pt.CrossEntropyLoss()]
    model = pickle.loads(pickle.dumps(torch.nn.ModuleList(built)))
    pt.unpatch(model)
    assert [type(each) for each in model] == [getattr(pt, type(each).__name__) for each in built]


def test_an_old_pickle_opens_before_pkc_is_imported():
    code = f"import torch; print(torch.load({str(FOLDER / 'format_2_objects.pt')!r}, weights_only=False)['modules'][0])"
    assert python(code) == "pkc.torch.SiLU()"


def test_a_new_pickle_names_only_public_names_and_one_function():
    file = io.BytesIO()
    torch.save([load(f"format_2{name}") for name in ("", "_fused", "_objects", "_transformers")], file)
    steps = pickletools.genops(zipfile.ZipFile(file).read("archive/data.pkl"))
    named = {name for step, name, _ in steps if step.name == "GLOBAL" and name.startswith("pkc")}
    assert {name for name in named if not name.startswith("pkc.torch ")} == {"pkc.torch.pickles restore"}


def test_a_later_releases_key_is_named():
    with pytest.raises(ValueError, match=r"'future'.*later release"):
        pickle.loads(b"cpkc.torch.pickles\nrestore\n(Vfuture\ntR.")
