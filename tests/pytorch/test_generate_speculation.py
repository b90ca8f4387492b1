"""Prompt lookup and assistants give the text and the scores of plain decoding."""

import copy

import pytest
import torch
import transformers
from families import DECODERS, build
from generating import PROMPTS, SCORES, block, inputs_of, model_of, tokenizer_of  # noqa: F401

import pkc.torch as pt

# With few tokens to choose from, a text repeats itself, and so guesses are often right.
FEW = {"suppress_tokens": [*range(4), *range(8, 211)], "max_new_tokens": 8}
PROMPT = torch.tensor([[4, 5, 6, 7, 4, 4, 6, 5, 5, 7, 7, 6, 6, 4]])
DRAWS = {
    "greedy": {},
    "sampled": {"do_sample": True, "temperature": 1.5, "top_p": 0.9},
    "Sampler": {"logits_processor": [pt.Sampler([3], temperature=1.5)]},
}


def assistant(family="gpt2", **sizes):
    if sizes:
        config = transformers.AutoConfig.for_model(family, **DECODERS[family] | sizes)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
    else:
        model = copy.deepcopy(model_of(family))
    model.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0.0)
    return model


GUESSERS = {
    "lookup": lambda: {"prompt_lookup_num_tokens": 3},
    "assistant": lambda: {"assistant_model": assistant()},
    "early exit": lambda: {"assistant_early_exit": 1},
    "another tokenizer": lambda: {
        "assistant_model": assistant(vocab_size=220),
        "tokenizer": tokenizer_of(),
        "assistant_tokenizer": tokenizer_of(220),
    },
}


def assert_plain(model, guesser, **options):
    """Returns the sequences."""
    outputs, states = [], []
    for more in ({}, guesser):
        torch.manual_seed(2)
        outputs.append(model.generate(**{"input_ids": PROMPT} | options | more, **SCORES))
        states.append(torch.get_rng_state())
    plain, guessed = outputs
    assert torch.equal(plain.sequences, guessed.sequences)
    assert torch.equal(torch.stack(plain.scores), torch.stack(guessed.scores))
    assert torch.equal(*states)
    return plain.sequences


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("guesser", GUESSERS)
def test_guesses_change_nothing(guesser, draw):
    assert_plain(model_of(), GUESSERS[guesser](), **FEW, **DRAWS[draw])


def test_heads_that_guess_several_tokens_change_nothing(monkeypatch):
    from transformers.modeling_layers import MtpModel

    model = build("llama")
    model.config.num_mtp_layers = 2
    heads = MtpModel(model, 2).eval()
    monkeypatch.setattr(MtpModel, "from_pretrained", lambda *arguments, **keywords: heads)
    assert_plain(model, {"use_mtp": True}, **FEW, **DRAWS["sampled"])
    sizes = DECODERS["llama"] | {"block_size": 3, "mask_token_id": 3, "target_layer_ids": [0]}
    blocks = transformers.MuseGlimmerAssistantModel(transformers.MuseGlimmerAssistantConfig(**sizes)).eval()
    assert_plain(model, {"assistant_model": blocks, "speculation_type": "dflash"}, **FEW, **DRAWS["sampled"])


@pytest.mark.parametrize("draw", ["sampled", "Sampler"])
def test_an_assistant_draws_with_the_same_seeds(draw):
    model, twin, passes = build("llama"), assistant("llama"), []
    model.register_forward_hook(lambda *arguments: passes.append(None))
    output = model.generate(PROMPT, assistant_model=twin, max_new_tokens=8, eos_token_id=None, **DRAWS[draw])
    assert (output.shape[1] - PROMPT.shape[1], len(passes)) == (8, 2)


@pytest.mark.parametrize(
    "options",
    [
        {"guidance_scale": 2.0},
        {"watermarking_config": transformers.SynthIDTextWatermarkingConfig(3, [1, 2], 8, 0, 64)},
        {"forced_eos_token_id": 5, "no_repeat_ngram_size": 4, "min_new_tokens": 3, "eos_token_id": 7},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_processor_never_sees_a_wrong_guess(options):
    assert_plain(model_of(), GUESSERS["assistant"](), **FEW, **DRAWS["sampled"], **options)


def test_a_text_stops_in_the_middle_of_right_guesses():
    model, tokenizer = model_of(), tokenizer_of()
    second = model.generate(PROMPT, max_new_tokens=2)[0, -1]
    options = {"max_new_tokens": 8, "stop_strings": [f"w{second}"], "tokenizer": tokenizer}
    assert assert_plain(model, {"assistant_model": assistant("llama")}, **options).shape[1] == PROMPT.shape[1] + 2


def test_a_sliding_window_a_padded_prompt_and_an_encoder_decoder():
    assert_plain(model_of("gemma2", torch.bfloat16), GUESSERS["lookup"](), **FEW, **DRAWS["sampled"])
    batch = {name: each[:1] for name, each in inputs_of(model_of(), PROMPTS).items()}
    assert_plain(model_of(), GUESSERS["assistant"](), **batch, max_length=9, **DRAWS["sampled"])
    assert_plain(model_of("t5"), {"assistant_model": assistant("t5")}, **FEW, **DRAWS["sampled"])


def test_what_would_give_another_text_is_refused():
    model, options = model_of(), GUESSERS["assistant"]() | {"max_new_tokens": 2}
    causes = {
        "assistant_ensemble_weight": {"input_ids": PROMPT, "assistant_ensemble_weight": 0.5},
        "inputs_embeds": inputs_of(model, PROMPTS[:1], embedded=True),
        "a cache": {"input_ids": PROMPT, "cache": model(PROMPT[:, :3], use_cache=True).cache},
    }
    for cause, inputs in causes.items():
        with pytest.raises(pt.NotReproducibleError, match=cause):
            model.generate(**inputs, **options)
