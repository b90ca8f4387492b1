"""transformers' models as people load and call them: before the block, and padded with no `position_ids`."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import peft
import pytest
import torch
import transformers
from architectures import tiny
from architectures.checks import padded
from draws import some_of
from families import assert_same_bits, sequences
from torch import nn
from transformers.models.mamba2 import modeling_mamba2

import pkc.torch as pt
from pkc.torch.models.architectures import limits

ROWS = sequences([11, 4, 1])
WIDE_HEADS = {"head_dim": 64, "hidden_size": 256}  # enough frequencies for PyTorch to round some otherwise


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_ignores_padding(call, tokens=None):
    tokens = padded(ROWS, 14, on_left=True) if tokens is None else tokens
    for row, outputs in zip(tokens, call(tokens, (tokens != 0).long()), strict=True):
        own = row[row != 0][None]
        assert_same_bits(outputs[row != 0], call(own, torch.ones_like(own))[0])


def logits_of(model):
    return lambda tokens, mask: model(input_ids=tokens, attention_mask=mask)[0]


# ---- Loaded before the block


def test_smollm2_has_the_same_bits_loaded_before_and_is_as_it_was_afterwards():
    def load():
        return transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=torch.float32)

    early, tokens = load(), ROWS[0][None]
    before = early(tokens).logits
    with pt.reproducible():
        assert_same_bits(early(tokens).logits, load()(tokens).logits)
    assert_same_bits(early(tokens).logits, before)


SCALINGS = {
    "default": {},
    "yarn": {"factor": 3.0, "original_max_position_embeddings": 64},
    "llama3": {"factor": 3.0, "original_max_position_embeddings": 64, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
}


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("prepare", [lambda m: m, copy.deepcopy, nn.Module.double], ids=["as is", "copied", "cast"])
def test_rotary_frequencies_are_those_of_a_model_made_inside(scaling, prepare):
    def build():
        options = {"rope_type": scaling, "rope_theta": 1e5} | SCALINGS[scaling]
        return prepare(tiny.build("llama", rope_parameters=options, **WIDE_HEADS))

    early = build()
    with pt.reproducible():
        late = build()
        state = torch.get_rng_state()
        assert not torch.equal(early.model.rotary_emb.inv_freq, late.model.rotary_emb.inv_freq)
        assert_same_bits(early(ROWS[0][None]).logits, late(ROWS[0][None]).logits)
        assert torch.equal(state, torch.get_rng_state())


def test_constants_that_the_program_set_stay():
    model = tiny.build("llama", **WIDE_HEADS)
    frequencies = model.model.rotary_emb.inv_freq.div_(4).clone()
    with pt.reproducible():
        model(ROWS[0][None])
        assert torch.equal(model.model.rotary_emb.inv_freq, frequencies)


def test_the_block_keeps_no_model_alive():
    with pt.reproducible():
        model = tiny.build("llama")
        model(ROWS[0][None])
        alive = weakref.ref(model.model), weakref.ref(model.model.rotary_emb.inv_freq)
        del model
        gc.collect()
        assert [each() for each in alive] == [None, None]


# ---- Padding with a mask alone

CALLS = {
    "by position": lambda m: lambda tokens, mask: m.base_model(tokens, attention_mask=mask)[0],
    "forward": lambda m: lambda tokens, mask: m.forward(tokens, attention_mask=mask)[0],
    "embedded": lambda m: (
        lambda tokens, mask: m(inputs_embeds=m.get_input_embeddings()(tokens), attention_mask=mask)[0]
    ),
    "a mask of booleans": lambda m: lambda tokens, mask: m(tokens, attention_mask=mask.bool())[0],
    "LoRA": lambda m: logits_of(peft.get_peft_model(m, peft.LoraConfig("CAUSAL_LM", target_modules="all-linear"))),
    "patched": lambda m: pt.patch(m, fused_loss=True) and logits_of(m),
}


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("call", CALLS)
def test_left_padding_needs_no_positions(call, family):
    model = tiny.build(family)
    with pt.reproducible():
        assert_ignores_padding(CALLS[call](model))


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert", "mpnet", "deberta-v2", "albert"])
def test_an_encoder_ignores_left_padding(family):
    model = tiny.build(family, kind=transformers.AutoModel, is_decoder=False)
    tokens = padded(ROWS, 14, on_left=True)
    if family == "mpnet":  # whose padding token is always 1
        model.register_forward_pre_hook(
            lambda m, _, k: ((), k | {"input_ids": k["input_ids"].clamp(min=1)}), with_kwargs=True
        )
    with pt.reproducible():
        assert_ignores_padding(logits_of(model), tokens)


def test_a_pooler_reads_the_first_token():
    model, tokens = tiny.build("bert", kind=transformers.AutoModel, is_decoder=False), padded(ROWS, 14, on_left=True)
    with pt.reproducible():
        assert_same_bits(model(tokens, tokens.sign()).pooler_output[1:2], model(ROWS[1][None]).pooler_output)


def test_the_programs_own_positions_stay():
    model, tokens = tiny.build("gpt2"), padded(ROWS[:2], 11, on_left=True)
    inputs = {"attention_mask": (tokens != 0).long(), "position_ids": torch.arange(11)[None]}
    expected = model(tokens, **inputs).logits
    with pt.reproducible():
        torch.testing.assert_close(model(tokens, **inputs).logits[tokens != 0], expected[tokens != 0])


@pytest.mark.parametrize("family", some_of(["llama", "gemma2", "mpt", "llama4_text"]))
def test_a_static_cache_has_the_bits_of_one_pass(family):
    model, tokens = tiny.build(family), padded(ROWS[:2], 11, on_left=True)
    options = {"max_new_tokens": 9, "return_dict_in_generate": True, "output_logits": True, "suppress_tokens": [0, 2]}
    with pt.reproducible():
        output = model.generate(tokens, attention_mask=(tokens != 0).long(), cache_implementation="static", **options)
        assert_same_bits(torch.stack(output.logits, 1)[1], model(output.sequences[1:, 7:-1]).logits[0, -9:])


class OwnModel(transformers.PreTrainedModel):
    config_class = transformers.LlamaConfig

    def __init__(self, config):
        super().__init__(config)
        self.table = nn.Embedding(211, 8)
        self.register_buffer("scale", torch.rand(8), persistent=False)
        self.post_init()

    def forward(self, input_ids, attention_mask=None):
        return (self.table(input_ids) * self.scale,)


def test_a_users_own_model_runs_as_it_is_written():
    model = OwnModel(tiny.configuration("llama"))
    expected = model(ROWS[0][None])[0]
    with pt.reproducible():
        assert_ignores_padding(logits_of(model))
        assert_same_bits(model(ROWS[0][None])[0], expected)


def test_a_users_own_initialiser_never_runs_again():
    class WithValueHead(transformers.GPTJForCausalLM):
        def _init_weights(self, module):
            self.lm_head.weight.data.zero_()

    model = WithValueHead(tiny.configuration("gptj"))
    model.register_buffer("scale", torch.rand(8), persistent=False)
    model.lm_head.weight.fill_(1)
    with pt.reproducible():
        model(ROWS[0][None])
    assert (model.lm_head.weight == 1).all()


def test_a_module_that_only_looks_like_one_of_transformers_runs():
    class OwnRotaryEmbedding(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("original_inv_freq", torch.rand(4), persistent=False)

        def _init_weights(self):
            raise AssertionError

    model = tiny.build("llama")
    model.extra = OwnRotaryEmbedding()
    with pt.reproducible():
        assert_ignores_padding(logits_of(model))


def test_recurrent_gemma_keeps_each_calls_states_apart():
    model, prompt = tiny.build("recurrent_gemma"), ROWS[1][None]
    options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True, "output_scores": True}
    with pt.reproducible():
        guided = model.generate(prompt, guidance_scale=1.5, **options)
        assert_same_bits(torch.stack(guided.logits, 1), model(guided.sequences[:, :-1]).logits[:, -5:])
        beams = [model.generate(prompt, num_beams=3, use_cache=each, **options) for each in (True, False)]
        assert_same_bits(*(each.sequences_scores for each in beams))


# ---- Refusals


@pytest.mark.parametrize("family", ["bert", "distilbert", "mobilebert"])
def test_an_encoders_classifier_refuses_the_padding_that_would_change_it(family):
    model = tiny.build(family, kind=transformers.AutoModelForSequenceClassification, is_decoder=False)
    left, right = (padded(ROWS, 14, on_left) for on_left in (True, False))
    with pt.reproducible():
        with pytest.raises(pt.NotReproducibleError, match="Pad on the right"):
            model(left, attention_mask=left.sign())
        if family == "mobilebert":
            with pytest.raises(pt.NotReproducibleError, match="mixes its padding"):
                model(right, attention_mask=right.sign())
        else:
            assert_same_bits(model(right, attention_mask=right.sign()).logits[1:2], model(ROWS[1][None]).logits)


def test_a_recurrent_model_refuses_a_mask_that_goes_past_its_tokens():
    model = tiny.build("qwen3_next")
    inputs = {"attention_mask": (torch.arange(9) < 4)[None], "cache": transformers.StaticCache(model.config, 9)}
    with pt.reproducible(), pytest.raises(pt.NotReproducibleError, match="unused places"):
        model(ROWS[1][None], **inputs)


def test_packed_sequences_are_refused_by_a_recurrent_model():
    model, positions = tiny.build("qwen3_next"), torch.tensor([[0, 1, 0, 1]])
    with pt.reproducible(), pytest.raises(pt.NotReproducibleError, match="one packed sequence into the next"):
        model(ROWS[1][None], position_ids=positions, use_cache=False)


def test_mamba_refuses_to_go_on_after_padding():
    model, tokens = tiny.build("mamba"), padded(ROWS[:2], 11, on_left=False)
    with pt.reproducible():
        cache = model(tokens, attention_mask=tokens.sign(), use_cache=True).cache
        with pytest.raises(pt.NotReproducibleError, match="between two tokens"):
            model(tokens[:, :1], cache=cache)


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "dynamic", "factor": 2.0},
        {"rope_type": "longrope", "factor": 2.0, "short_factor": [1.0] * 4, "long_factor": [2.0] * 4},
    ],
    ids=["dynamic", "longrope"],
)
def test_scaling_by_the_longest_sequence_is_refused_once_it_would_start(scaling):
    options = scaling | {"rope_theta": 1e4, "original_max_position_embeddings": 11}
    model = tiny.build("llama", rope_parameters=options, max_position_embeddings=11)
    with pt.reproducible():
        assert_ignores_padding(logits_of(model))  # 14 wide, but with 11 tokens at most
        with pytest.raises(pt.NotReproducibleError, match=f"beyond 11 tokens, '{scaling['rope_type']}'"):
            model(sequences([12])[0][None])
    with pt.reproducible(allow=["architecture"]):
        assert model(sequences([12])[0][None]).logits.isfinite().all()


@pytest.mark.parametrize("family", ["mamba2", "mistral", "mpt"])
def test_padding_between_tokens_is_refused_where_it_would_count(family):
    tokens = torch.tensor([[5, 6, 0, 0, 7, 8, 9, 10]])
    model = tiny.build(family)
    with pt.reproducible(), pytest.raises(pt.NotReproducibleError, match="between two tokens"):
        model(tokens, attention_mask=(tokens != 0).long())


def test_internals_that_pkc_does_not_know_are_refused_only_for_their_model(monkeypatch):
    monkeypatch.delattr(modeling_mamba2, "mamba2_scan_forward")
    with pt.reproducible():
        tiny.build("llama")(ROWS[0][None])
        with pytest.raises(pt.NotReproducibleError, match=r"does not recognise mamba2_scan_forward in transformers 5"):
            tiny.build("mamba2")(ROWS[0][None])


def test_an_architecture_that_the_sweep_never_saw_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "checked_classes", set)
    with pt.reproducible(), pytest.raises(pt.NotReproducibleError, match="does not recognise LlamaForCausalLM"):
        tiny.build("llama")(ROWS[0][None])


# ---- Entering and leaving

IMPORTS_INSIDE = """
import sys, torch, pkc.torch
with pkc.torch.reproducible(), torch.no_grad():
    assert "transformers" not in sys.modules
    import transformers
    model = transformers.Mamba2Model(transformers.Mamba2Config(
        vocab_size=9, hidden_size=16, num_heads=4, head_dim=8, n_groups=1, num_hidden_layers=1, initializer_range=0.2
    ))
    tokens = torch.tensor([[0, 0, 0, 3, 4, 5, 6, 7]])
    assert torch.equal(model(tokens, attention_mask=tokens.sign())[0][:, 3:], model(tokens[:, 3:])[0])
    module = sys.modules[type(model).__module__]
    inside = module.Mamba2Mixer.forward
assert module.Mamba2Mixer.forward is inside.__wrapped__
"""


def test_a_recurrent_model_is_unpickled_inside_the_block():
    model = tiny.build("qwen3_next")
    with pt.reproducible():
        assert_same_bits(pickle.loads(pickle.dumps(model))(ROWS[0][None]).logits, model(ROWS[0][None]).logits)


@pytest.mark.needs_all_draws
def test_transformers_may_be_imported_inside_the_block():
    subprocess.run([sys.executable, "-c", IMPORTS_INSIDE], check=True)


def test_transformers_is_as_it_was_after_the_block():
    def members():
        modules = [each for name, each in sys.modules.copy().items() if name.startswith("transformers.")]
        owners = modules + [each for module in modules for each in vars(module).values() if isinstance(each, type)]
        return {(id(owner), name): value for owner in owners for name, value in vars(owner).items() if callable(value)}

    models = [tiny.build(name) for name in ("mamba2", "mpt", "bart")]
    for model in models:
        model.generate(ROWS[0][None], max_new_tokens=2)
    before, finders = members(), list(sys.meta_path)
    with pt.reproducible():
        for model in models:
            model.generate(ROWS[0][None], max_new_tokens=2, do_sample=True)
    after = members()
    assert sys.meta_path == finders
    assert [key for key in before.keys() | after.keys() if before.get(key) is not after.get(key)] == []
