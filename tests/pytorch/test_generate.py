"""`generate` samples from a seed for each sequence, however it is reached."""

import threading

import pytest
import torch
import transformers
from families import TEXT, assert_same_bits, build
from generating import PROMPTS, SCORES, assert_same_alone, inputs_of, model_of, next_seeds, texts, tokenizer_of
from transformers.generation import GenerationMixin

import pkc
import pkc.torch as pt

SAMPLED = {"do_sample": True, "max_new_tokens": 4}


@pytest.fixture
def block():
    with pt.reproducible():
        yield


in_block = pytest.mark.usefixtures("block")


@in_block
@pytest.mark.parametrize("options", [{}, {"temperature": 1.7, "top_k": 90, "top_p": 0.8, "min_p": 0.05}], ids=len)
def test_token_n_is_pkc_sample_at_offset_n_with_one_seed_for_each_sequence(options):
    model = model_of()
    *seeds, following = next_seeds(5)
    output = model.generate(**inputs_of(model, PROMPTS), **SAMPLED, **SCORES, **options, eos_token_id=None)
    for offset, logits in enumerate(output.logits):
        expected = pkc.sample(logits, seeds, offset=offset, **{"top_k": 50} | options)
        assert torch.equal(output.sequences[:, 7 + offset], expected)
    assert next_seeds(1) == [following]


@in_block
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7, "top_p": 0.8, "min_p": 0.1},
        {"top_k": 0, "top_p": 0.5, "renormalize_logits": True},
        {"temperature": 2.0, "typical_p": 0.5, "repetition_penalty": 2.0},
        {"top_h": 0.5, "epsilon_cutoff": 0.01, "eta_cutoff": 0.02},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_scores_are_those_of_transformers_own_processors(options):
    model, prompt = model_of(), PROMPTS[1][None]
    output = model.generate(prompt, **SAMPLED, **SCORES, **options)
    config = model._prepare_generation_config(None, do_sample=True, **options)[0]
    processors = GenerationMixin._get_logits_processor.__wrapped__(model, config, 7)
    for step, (logits, scores) in enumerate(zip(output.logits, output.scores, strict=True)):
        assert torch.equal(scores, processors(output.sequences[:, : 7 + step], logits))
        assert scores[0, output.sequences[0, 7 + step]].isfinite()


@in_block
def test_the_callers_processors_and_criteria_run_with_true_scores():
    seen = []

    def even_tokens(input_ids, scores):
        return scores.index_fill(1, torch.arange(1, 211, 2), -torch.inf)

    def watch(input_ids, scores):
        seen.append(int(scores[-1].isfinite().sum()))
        return torch.tensor([False])

    options = {"logits_processor": [even_tokens], "stopping_criteria": [watch], "eos_token_id": None}
    output = model_of().generate(PROMPTS[0][None], **SAMPLED, **SCORES, **options)
    assert (output.sequences[0, 2:] % 2 == 0).all()
    assert seen == [50] * 4


@in_block
def test_a_pipeline_gives_the_same_texts_at_any_batch_size():
    pipeline = transformers.pipeline("text-generation", build("llama"), tokenizer=tokenizer_of())
    found = []
    for size in (1, 2, 3):
        transformers.set_seed(0)
        replies = pipeline(["w5 w6", "w9 w8 w7 w6", "w5 w6"], batch_size=size, max_new_tokens=4, num_return_sequences=2)
        found.append([each["generated_text"] for reply in replies for each in reply])
    assert found[0] == found[1] == found[2]
    assert len(set(found[0])) == 6


@in_block
@pytest.mark.parametrize(
    ("family", "options"),
    [("t5", {}), ("gpt2", {"embedded": True}), ("llama", {"num_beams": 3, "num_return_sequences": 2})],
    ids=["encoder-decoder", "inputs_embeds", "beams"],
)
def test_other_kinds_of_call_sample_the_same_alone(family, options):
    together = assert_same_alone(model_of(family), [*PROMPTS[:2], PROMPTS[0]], **SAMPLED, **options)
    assert together[0] != together[-options.get("num_return_sequences", 1)]


@in_block
def test_beam_sampling_with_no_choice_left_gives_what_is_forced():
    rows = model_of().generate(PROMPTS[0][None], **SAMPLED, num_beams=2, forced_eos_token_id=9)
    assert rows[0, -1] == 9


@in_block
def test_a_peft_model_samples_the_same_alone():
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    assert_same_alone(peft.get_peft_model(build("llama"), config).eval(), PROMPTS[:2], **SAMPLED)


@in_block
def test_a_thread_streams_the_same_text():
    model, tokenizer = model_of(), tokenizer_of()
    torch.manual_seed(1)
    expected = tokenizer.decode(model.generate(PROMPTS[0][None], **SAMPLED)[0, 2:])
    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    thread = threading.Thread(target=model.generate, args=[PROMPTS[0][None]], kwargs=SAMPLED | {"streamer": streamer})
    torch.manual_seed(1)
    thread.start()
    assert "".join(streamer) == expected
    thread.join()


@in_block
def test_whisper_samples_the_same_alone_or_refuses():
    sizes = {"d_model": 16, "num_mel_bins": 4, "max_source_positions": 5, "max_target_positions": 16, "init_std": 0.2}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    tokens = {name: TEXT[name] for name in ("vocab_size", "pad_token_id", "bos_token_id", "eos_token_id")}
    config = transformers.WhisperConfig(**sizes, **tokens, decoder_start_token_id=1, begin_suppress_tokens=None)
    model, sounds = transformers.WhisperForConditionalGeneration(config).eval(), torch.randn(2, 4, 10)
    options = {"max_new_tokens": 4, "force_unique_generate_call": True}
    torch.manual_seed(1)
    together = model.generate(sounds, temperature=1.5, **options)
    torch.manual_seed(1)
    assert torch.equal(together, torch.cat([model.generate(each[None], temperature=1.5, **options) for each in sounds]))
    with pytest.raises(pt.NotReproducibleError, match="Whisper"):
        model.generate(sounds, temperature=(0.0, 0.5), **options)


def test_a_generate_from_before_the_block_is_seeded_and_the_block_leaves_nothing():
    model, before = build("llama"), dict(vars(GenerationMixin))
    generate, config = model.generate, dict(vars(model.generation_config))
    with pt.reproducible():
        seeds = next_seeds(1)
        output = generate(PROMPTS[0][None], **SAMPLED, **SCORES)
    assert_same_bits(output.sequences[:, 2], pkc.sample(output.logits[0], seeds, top_k=50))
    assert dict(vars(GenerationMixin)) == before
    assert vars(model.generation_config) == config


def own_loop(model, input_ids, logits_processor, **others):
    return torch.multinomial(logits_processor(input_ids, model(input_ids).logits[:, -1]).softmax(-1), 1)


@in_block
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_time": 60.0}, "max_time"),
        ({"stopping_criteria": [transformers.MaxTimeCriteria(60.0)]}, "max_time"),
        ({"cache_implementation": "paged"}, "continuous batching"),
        ({"custom_generate": own_loop, "do_sample": True}, "a loop of its own"),
    ],
    ids=["max_time", "MaxTimeCriteria", "paged", "custom_generate"],
)
def test_what_depends_on_more_than_the_input_is_refused(options, cause):
    with pytest.raises(pt.NotReproducibleError, match=cause) as caught:
        model_of().generate(PROMPTS[0][None], max_new_tokens=2, **options)
    assert caught.value.operator == "generate"


def test_allow_lifts_a_refusal_and_the_draws_stay_seeded():
    with pt.reproducible(allow=["generate"]):
        assert_same_alone(model_of(), PROMPTS[:2], **SAMPLED, max_time=600.0)


def test_an_unknown_transformers_generates_only_what_needs_nothing_from_pkc(monkeypatch):
    with pt.reproducible():
        model = model_of()
        expected = texts(model, PROMPTS, max_new_tokens=2)
    monkeypatch.delattr(GenerationMixin, "_get_top_k_continuations")
    with pt.reproducible():
        assert texts(model, PROMPTS, max_new_tokens=2, do_sample=False, repetition_penalty=1.0) == expected
        assert len(texts(model, PROMPTS[:1], max_new_tokens=2, min_length=4)[0]) == 2
        for name, value in {"do_sample": True, "min_length": 4, "prompt_lookup_num_tokens": 2}.items():
            with pytest.raises(pt.NotReproducibleError, match=f"does not recognise the steps of generate that {name}"):
                texts(model, PROMPTS, max_new_tokens=2, **{name: value})
