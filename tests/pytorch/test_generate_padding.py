"""Whatever `generate`'s options, a padded prompt gets the text that it gets alone."""

import pytest
import torch
import transformers
from families import DECODERS, padded, sequences
from generating import PROMPTS, assert_same_alone, block, inputs_of, model_of, texts, tokenizer_of  # noqa: F401

import pkc.torch as pt

SHORT = {"max_new_tokens": 4}
ENDS = {"eos_token_id": [2, *range(100, 211)]}  # so that texts end early
# Padding is likely under this bias, so an option that reads the padding changes the text.
PADS = {"sequence_bias": [[[0], 6.0]], "max_new_tokens": 4, "forced_eos_token_id": 9}
CASES = {
    "min_length": SHORT | ENDS | {"min_length": 5},
    "min_new_tokens": SHORT | ENDS | {"min_new_tokens": 2},
    "max_length": {"max_length": 9},
    "max_length, static": {"max_length": 9, "cache_implementation": "static"},
    "max_length, sampled": {"max_length": 8, "do_sample": True, "num_return_sequences": 2},
    "max_length, beams": {"max_length": 9, "num_beams": 2, "forced_eos_token_id": 9},
    "forced_eos": {"max_length": 9, "forced_eos_token_id": 9},
    "forced_bos": SHORT | {"forced_bos_token_id": 9, "begin_suppress_tokens": list(range(9, 200))},
    "repetition_penalty": PADS | {"repetition_penalty": 9.0},
    "no_repeat_ngram_size": PADS | {"no_repeat_ngram_size": 1},
    "encoder_repetition_penalty": SHORT | {"encoder_repetition_penalty": 30.0},
    "encoder_no_repeat_ngram_size": PADS | {"encoder_no_repeat_ngram_size": 1},
    "bad_words_ids": SHORT | {"bad_words_ids": [[0, int(PROMPTS[2]), token] for token in range(3, 200)]},
    "sequence_bias": SHORT | {"sequence_bias": [[[0, int(PROMPTS[2]), 9], 50.0]]},
    "prefix_allowed_tokens_fn": SHORT | {"prefix_allowed_tokens_fn": lambda prompt, tokens: [10 + len(tokens)]},
    "exponential_decay": SHORT | {"exponential_decay_length_penalty": (1, 4.0)},
    "guidance_scale": {"max_new_tokens": 2, "guidance_scale": 3.0},
    "length_penalty": SHORT | ENDS | {"num_beams": 2, "length_penalty": 2.0, "min_length": 4},
    "synthid": SHORT | {"watermarking_config": transformers.SynthIDTextWatermarkingConfig(3, [1, 2], 8, 0, 64)},
    "watermark": {"max_new_tokens": 2, "watermarking_config": {"context_width": 3, "bias": 9.0}},
    "a processor": SHORT
    | ENDS
    | {"logits_processor": [transformers.MinLengthLogitsProcessor(5, ENDS["eos_token_id"])]},
    "a criterion": {"max_new_tokens": 9, "stopping_criteria": [transformers.MaxLengthCriteria(8)]},
    "embedded max_length": {"embedded": True, "max_length": 9, "forced_eos_token_id": 9},
    "embedded min_length": SHORT | ENDS | {"embedded": True, "min_length": 5},
    "embedded repetition_penalty": PADS | {"embedded": True, "repetition_penalty": 9.0},
}


@pytest.mark.filterwarnings("ignore:Passing `repetition_penalty` with `inputs_embeds`")
@pytest.mark.parametrize("case", CASES)
def test_an_option_counts_each_sequences_own_tokens(case):
    assert any(assert_same_alone(model_of(), PROMPTS[1:3], **CASES[case]))


@pytest.mark.parametrize("case", ["encoder_repetition_penalty", "encoder_no_repeat_ngram_size", "length_penalty"])
def test_an_option_ignores_an_encoders_padding(case):
    options = CASES[case] | {"forced_eos_token_id": 9, "num_beams": 2}
    assert any(assert_same_alone(model_of("t5"), PROMPTS[1:3], **options))


def test_a_stop_string_does_not_match_the_padding():
    model, tokenizer = model_of(), tokenizer_of()
    first = texts(model, PROMPTS[2:3], **SHORT)[0][0]
    options = SHORT | {"tokenizer": tokenizer, "stop_strings": [f"> w{int(PROMPTS[2])} w{first}"]}
    assert len(assert_same_alone(model, PROMPTS[1:3], **options)[1]) == 4


def test_a_sequence_that_stops_gets_padding_even_with_no_end_token():
    model, prompts = model_of(), sequences([3, 3])
    first = texts(model, prompts, **SHORT)[0][0]
    options = SHORT | {"stopping_criteria": [lambda tokens, scores: tokens[:, -1] == first], "eos_token_id": None}
    assert [len(text) for text in assert_same_alone(model, prompts, **options)] == [1, 4]
    with pytest.raises(pt.NotReproducibleError, match="pad_token_id"):
        texts(model, prompts, pad_token_id=None, **options)


def test_padding_between_two_turns_is_skipped_too():
    model, options = model_of(), PADS | {"repetition_penalty": 9.0, "min_length": 6}
    tokens = torch.tensor([[5, 0, 0, 6], [7, 8, 9, 10]])
    together = model.generate(tokens, attention_mask=tokens != 0, **options)
    assert torch.equal(together[0, 4:], model.generate(torch.tensor([[5, 6]]), **options)[0, 2:])


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_the_default_length_counts_new_tokens_and_refuses_to_pass_the_last_position():
    config = transformers.GPT2Config(**DECODERS["gpt2"], max_position_embeddings=22)
    model = transformers.GPT2LMHeadModel(config).eval()
    assert [len(text) for text in assert_same_alone(model, sequences([1, 2]))] == [20, 20]
    with pytest.raises(pt.NotReproducibleError, match="22 positions"):
        texts(model, sequences([17, 20]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (padded(PROMPTS, "right"), "padded on the right"),
        ({"num_beams": 2, "early_stopping": "never"}, "early_stopping"),
        (
            {
                "guidance_scale": 2.0,
                "negative_prompt_ids": padded(PROMPTS)["input_ids"],
                "negative_prompt_attention_mask": padded(PROMPTS)["attention_mask"],
            },
            "negative prompt",
        ),
    ],
    ids=["right", "never", "negative"],
)
def test_padding_that_cannot_be_skipped_is_refused(options, cause):
    with pytest.raises(pt.NotReproducibleError, match=cause):
        model_of().generate(**inputs_of(model_of(), PROMPTS) | options, max_length=9)


def test_a_decoders_padded_prompts_are_refused():
    model = model_of("t5")
    starts = {f"decoder_{name}": each for name, each in inputs_of(model_of(), PROMPTS).items()}
    with pytest.raises(pt.NotReproducibleError, match="decoder_input_ids"):
        texts(model, PROMPTS, **SHORT, **starts)
