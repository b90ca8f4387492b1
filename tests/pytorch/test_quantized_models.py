"""`pkc.torch.quantize`, against the same model with its weights expanded to floats."""

import copy
import io
import multiprocessing.reduction
import pickle

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
from architectures import checks, tiny
from families import assert_same_bits, sequences
from torch import nn
from torch.testing import assert_close

import pkc
import pkc.torch as pt

WIDE = {"hidden_size": 64, "head_dim": 16, "intermediate_size": 96, "moe_intermediate_size": 32}
FAMILIES = {
    "llama": WIDE | {"tie_word_embeddings": True},
    "gemma2": WIDE,
    "gpt2": {},
    "falcon": {},
    "qwen3_moe": WIDE,
    "gpt_oss": WIDE,
    "mamba": {"time_step_rank": 32},
}
TOKENS = sequences([9])[0][None]
each_family = pytest.mark.parametrize("family", FAMILIES)


def quantized(family, format="Q8_0", dtype=torch.float32):
    model = tiny.build(family, dtype, **FAMILIES[family])
    pt.quantize(model, format)
    return model


def with_expanded_copy(family, format):
    expanded = tiny.build(family, **FAMILIES[family])
    model = copy.deepcopy(expanded)
    for path in pt.quantize(model, format).swapped:
        module, _, name = path.rpartition(".")
        expanded.get_parameter(path).data = getattr(model.get_submodule(module), name).clone()
    return model, expanded


def error_of(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@each_family
@torch.no_grad()
def test_it_is_near_its_expanded_weights_and_never_expands_them(family, monkeypatch):
    model, expanded = with_expanded_copy(family, "Q4_0")
    assert model.num_parameters() < expanded.num_parameters() * (
        0.9 if family == "mamba" else 0.5 + 0.3 * (family == "gpt2")
    )
    assert 0 < error_of(model(TOKENS).logits, expanded(TOKENS).logits) < 0.1
    if family != "mamba":  # which multiplies by one small weight from the left
        with torch.profiler.profile() as profile:
            model(TOKENS)
        assert sum(each.name == "pkc::dequantize" for each in profile.events()) <= 1, "more than the look-up"


@each_family
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@torch.no_grad()
def test_it_is_invariant_in_the_block(family, dtype):
    model = quantized(family, "Q5_1", dtype)
    with pt.reproducible():
        subject = checks.Subject(model)
        for name in ("in a batch", "padded on the left", "decoded in a padded batch"):
            for pair in checks.CHECKS[name](subject):
                assert_same_bits(*pair)
    with pt.reproducible("scalar"):
        assert_same_bits(subject.logits(subject.rows[1][None])[0], subject.alone[1])


def test_a_layer_has_the_kernels_bits_and_the_gradient_of_its_expanded_weights(device):
    layer = nn.Linear(64, 19, device=device)
    weight = pkc.quantize(layer.weight.detach(), "Q4_1")
    pt.quantize(layer, "q4_1")
    x = torch.randn(2, 3, 64, device=device, requires_grad=True)
    y, dy = layer(x), torch.randn(2, 3, 19, device=device)
    assert_same_bits(y, pkc.linear(x.detach(), weight, layer.bias.detach()))
    assert_same_bits(F.linear(x, layer.weight, layer.bias), y)
    assert_same_bits(torch.vmap(layer)(x), y)
    dx, dbias = torch.autograd.grad(y, (x, layer.bias), dy)
    assert_close(dx.double(), dy.double() @ weight.dequantize().double(), rtol=0, atol=1e-5)
    assert_close(dbias, dy.sum((0, 1)))
    assert_same_bits(layer.weight * 1, weight.dequantize())
    with torch.autocast(device, torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    assert layer.half()(x.half()).dtype == layer.weight.dtype == torch.float16


def test_the_operators_describe_their_results():
    panels = pkc.quantize(torch.randn(19, 64), "Q4_0")._panels
    calls = {"quantized_linear": (torch.randn(3, 64), panels, "Q4_0", 19, None)}
    calls |= {"quantized_linear_backward": (torch.randn(3, 19), panels, "Q4_0", 19)}
    calls |= {"dequantize": (panels, "Q4_0", 19, torch.tensor([[1, 18]]))}
    for name, arguments in calls.items():
        torch.library.opcheck(getattr(torch.ops.pkc, name), arguments, test_utils=("test_schema", "test_faketensor"))


def test_it_says_what_it_left():
    model = nn.ModuleDict({"odd": nn.Linear(40, 8), "even": nn.Linear(32, 8), "heads": nn.MultiheadAttention(32, 2)})
    report = pt.quantize(model)
    assert report.swapped == {"even.weight": "Q8_0"}
    assert list(report.skipped) == ["odd.weight", "heads.out_proj.weight"] and "40 inputs" in str(report)
    assert "Q8_0" in repr(model) and "Q8_0 already" in str(pt.quantize(model, "Q4_0"))


def test_after_an_error_the_model_is_as_it_was():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 2))
    model[1].weight.data[1, 3] = torch.nan
    with pytest.raises(ValueError, match=r"1\.weight.*row 1"):
        pt.quantize(model)
    with pytest.raises(ValueError, match="format must be one of Q8_0"):
        pt.quantize(model, "Q4_K")
    assert [type(each.weight) for each in model] == [nn.Parameter] * 2


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.data.add_(1),
        lambda weight: setattr(weight, "data", torch.zeros(2, 32)),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: weight.__iadd__(1),
        lambda weight: torch.add(torch.zeros(2, 32), 1, out=weight),
        lambda weight: weight.data[0].zero_(),
        lambda weight: weight.view(-1)[3:].mul_(2),
        lambda weight: weight.chunk(2)[0].float().zero_(),
        lambda weight: torch._foreach_zero_([weight]),
        lambda weight: torch.ops.aten.add_.Tensor(weight, 1),
        lambda weight: F.relu(weight, inplace=True),
        lambda weight: weight.requires_grad_(),
        nn.init.normal_,
        nn.init.zeros_,
    ],
)
def test_a_write_is_an_error(write):
    layer = nn.Linear(32, 2)
    pt.quantize(layer)
    with pytest.raises(RuntimeError, match="cannot be changed or trained"):
        write(layer.weight)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "qwen3_moe"])
@torch.no_grad()
def test_state_dicts_pickles_and_copies_hold_ggufs_bytes(family):
    model = quantized(family, "Q4_0")
    pt.patch(model)
    expected, stored = model(TOKENS).logits, io.BytesIO()
    torch.save(model.state_dict(), stored)
    stored.seek(0)
    state, other = torch.load(stored), quantized(family, "Q8_0")
    assert torch.equal(
        state["lm_head.weight"],
        pkc.quantize(tiny.build(family, **FAMILIES[family]).lm_head.weight.data, "Q4_0").blocks(),
    )
    other.load_state_dict(state)
    pt.patch(other)
    for each in (other, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        each.tie_weights()
        assert_same_bits(each(TOKENS).logits, expected)
        assert family == "qwen3_moe" or each.lm_head.weight.packed is each.get_input_embeddings().weight.packed
    assert model.lm_head.weight.packed._panels.numpy().tobytes()[:200] not in pickle.dumps(model)
    with pytest.raises(RuntimeError, match="To load floats"):
        other.load_state_dict(tiny.build(family, **FAMILIES[family]).state_dict())


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("patches_first", [False, True])
def test_it_works_with_patch(family, patches_first):
    model, expected = tiny.build(family, **FAMILIES[family]), quantized(family)(TOKENS, labels=TOKENS).loss
    for step in (pt.patch, pt.quantize) if patches_first else (pt.quantize, pt.patch):
        step(model)
    assert_close(model(TOKENS, labels=TOKENS).loss, expected, rtol=0.01, atol=0)
    assert "plain nn.Linear" in str(pt.patch(model, fused_loss=True))
    pt.unpatch(model)
    assert_same_bits(model(TOKENS, labels=TOKENS).loss, expected)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_lora_trains_as_on_the_expanded_weights(family):
    def with_adapters(model):
        torch.manual_seed(0)
        options = peft.LoraConfig(
            "CAUSAL_LM", target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=family == "gpt2"
        )
        return peft.get_peft_model(model, options).eval()

    def gradients(model):
        model(TOKENS, labels=TOKENS).loss.backward()
        return torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])

    with pt.reproducible():
        model, expanded = map(with_adapters, with_expanded_copy(family, "Q8_0"))
        assert error_of(gradients(model), gradients(expanded)) < 0.2
        optimizer, before = torch.optim.AdamW(model.parameters(), 1e-2), model(TOKENS, labels=TOKENS).loss
        optimizer.step()
        assert model(TOKENS, labels=TOKENS).loss < before
    with pytest.raises(RuntimeError, match="dequantize"):
        model.merge_and_unload()
    pt.dequantize(model)
    assert_close(model(TOKENS).logits, model.merge_and_unload()(TOKENS).logits, rtol=1e-3, atol=1e-3)


def test_any_reader_gets_the_weights():
    layer, x = nn.Linear(32, 32), torch.randn(3, 32)
    weight = pkc.quantize(layer.weight.detach().numpy())
    pt.quantize(layer)
    layer.weight.requires_grad = False
    layer.weight.grad = None
    expected = torch.from_numpy(weight.dequantize())
    for found in (torch.as_tensor(layer.weight, dtype=torch.float64).float(), layer.weight[:].clone().add_(0)):
        assert torch.equal(found, expected)
    assert not layer.weight.numpy().flags.writeable
    with pytest.raises((TypeError, ValueError), match="weight"):
        pkc.linear(x, layer.weight)
    for each in (weight, layer.weight):
        assert_same_bits(pt.linear(x, each, layer.bias), layer(x))
    layer.weight = layer.weight.T
    assert_close(layer(x), x @ expected + layer.bias)


@pytest.mark.parametrize("adapts_first", [False, True])
def test_a_head_that_peft_saves_trains(adapts_first):
    model = tiny.build("llama", **WIDE)
    options = peft.LoraConfig("CAUSAL_LM", target_modules=["q_proj"], modules_to_save=["lm_head"])
    if not adapts_first:
        pt.quantize(model)
    model = peft.get_peft_model(model, options)
    if adapts_first:
        pt.quantize(model)
    model(TOKENS, labels=TOKENS).loss.backward()
    assert model.lm_head.modules_to_save["default"].weight.grad.any()
    assert "Q8_0" in repr(model.model.model.layers[0].mlp)


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_moe"])
@torch.no_grad()
def test_it_is_saved_for_transformers_only_once_it_is_floats_again(family, tmp_path):
    model, expanded = with_expanded_copy(family, "Q4_0")
    with pytest.raises(RuntimeError, match="dequantize"):
        model.save_pretrained(tmp_path)
    pt.dequantize(model)
    assert b"pkc." not in pickle.dumps(model) and model.num_parameters() == expanded.num_parameters()
    model.save_pretrained(tmp_path)
    assert_close(transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(TOKENS).logits, expanded(TOKENS).logits)


@torch.no_grad()
def test_compiling_exporting_and_sending_it_to_a_child_keep_its_bits():
    model, x = nn.Sequential(nn.Embedding(7, 32), nn.Linear(32, 7, bias=False)), torch.tensor([[1, 5]])
    model[1].weight = model[0].weight
    pt.quantize(model)
    sent = multiprocessing.reduction.ForkingPickler.dumps(model)
    assert b"rebuild_storage_fd" not in bytes(sent)
    for each in (
        torch.compile(model, backend="aot_eager"),
        torch.export.export(model, (x,)).module(),
        pickle.loads(sent),
    ):
        assert_same_bits(each(x), model(x))
