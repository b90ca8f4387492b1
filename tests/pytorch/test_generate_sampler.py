"""A Sampler names each sequence's seed."""

import pytest
import torch
import transformers
from families import build, sequences
from generating import PROMPTS, SCORES, inputs_of, model_of, next_seeds, texts, tokenizer_of

import pkc
import pkc.torch as pt

SHORT = {"max_new_tokens": 4}


@pt.reproducible()
def test_a_sampler_follows_pkc_sample_and_starts_again_for_a_new_prompt():
    model, rows, seeds = build("llama"), sequences([4, 4]), [7, 2**64 - 1]
    sampler = pt.Sampler(seeds, temperature=2.0, top_k=50, min_p=0.01)
    options = {"max_new_tokens": 5, "min_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    for do_sample in (False, True):
        output = model.generate(torch.stack(rows), logits_processor=[sampler], do_sample=do_sample, **options)
        for offset, logits in enumerate(output.logits):
            logits[:, 2] = -torch.inf  # what min_new_tokens does
            expected = pkc.sample(logits, seeds, offset=offset, temperature=2.0, top_k=50, min_p=0.01)
            assert torch.equal(output.sequences[:, 4 + offset], expected)


def test_a_sampler_names_what_is_wrong():
    with pytest.raises(ValueError, match="seeds must hold one for each of the 3 sequences, got 2"):
        pt.Sampler([1, 2])(torch.zeros(3, 1, dtype=torch.long), torch.zeros(3, 5))
    with pytest.raises(TypeError, match="seeds"):
        pt.Sampler([1.5])
    with pytest.raises(ValueError, match="top_p"):
        pt.Sampler([1], top_p=2)

    with pt.reproducible():
        with pytest.raises(ValueError, match=r"temperature is 0\.5 for the Sampler and 2\.0 for generate"):
            texts(model_of(), PROMPTS[:1], **SHORT, logits_processor=[pt.Sampler(1, temperature=0.5)], temperature=2.0)
        with pytest.raises(ValueError, match="beam search"):
            texts(model_of(), PROMPTS[:1], **SHORT, logits_processor=[pt.Sampler([1, 2])], num_beams=2)
        with pytest.raises(ValueError, match="one Sampler at most"):
            texts(model_of(), PROMPTS[:1], **SHORT, logits_processor=[pt.Sampler(1), pt.Sampler(2)])


def sampled(model, sampler, **options):
    return texts(model, PROMPTS[: len(sampler.seeds)], logits_processor=[sampler], **SHORT, **options)


@pt.reproducible()
@pytest.mark.parametrize("do_sample", [False, True])
def test_the_options_given_to_generate_apply(do_sample):
    model, options = model_of(), {"temperature": 2.0, "top_p": 0.7}
    assert sampled(model, pt.Sampler([1, 2]), do_sample=do_sample, top_k=1) == texts(model, PROMPTS[:2], **SHORT)
    expected = sampled(model, pt.Sampler([1, 2], **options))
    config = transformers.GenerationConfig(do_sample=do_sample, **options)
    assert sampled(model, pt.Sampler([1, 2]), generation_config=config) == expected
    assert sampled(model, pt.Sampler([1, 2], top_p=0.7), do_sample=do_sample, **options) == expected


@pt.reproducible()
def test_it_gives_the_text_of_do_sample_with_the_same_seeds_and_takes_none_itself():
    seeds, options = next_seeds(2), {"do_sample": True, "temperature": 2.0, "top_k": 60, "typical_p": 0.6}
    named = sampled(model_of(), pt.Sampler(seeds), **options)
    assert named == texts(model_of(), PROMPTS[:2], **SHORT, **options)


@pt.reproducible()
def test_no_default_applies():
    model, sampler = build("llama"), pt.Sampler([1], temperature=3.0)
    expected = sampled(model, sampler)
    assert sampled(model, sampler, do_sample=True) == expected
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer_of())
    (reply,) = pipeline(pipeline.tokenizer.decode(PROMPTS[0]), logits_processor=[sampler], return_tensors=True, **SHORT)
    assert [reply["generated_token_ids"][2:]] == expected
    model.generation_config.update(do_sample=True, temperature=0.1, top_k=2, top_p=0.3, typical_p=0.2)
    assert sampled(model, sampler) == expected
    prepared = model._prepare_generation_config(None)[0]  # as a model's own `generate` hands it on
    assert sampled(model, sampler, generation_config=prepared) == expected


@pt.reproducible()
@pytest.mark.parametrize("options", [{}, {"top_k": 9}, {"top_k": 30, "top_p": 0.6}, {"min_p": 0.3}], ids=str)
def test_the_transition_scores_are_the_tokens_log_probabilities(options):
    model, sampler = model_of(), pt.Sampler([1, 2], temperature=1.5, **options)
    output = model.generate(**inputs_of(model, PROMPTS[:2]), logits_processor=[sampler], **SHORT, **SCORES)
    logits = torch.stack(output.logits, 1).double() / 1.5
    ordered = logits.sort(descending=True).values
    kept = logits >= ordered[..., options.get("top_k", 211) - 1, None]
    kept &= (logits - ordered[..., :1]).exp() >= options.get("min_p", 0)
    chances = logits.masked_fill(~kept, -torch.inf).softmax(-1)
    kept &= (chances[..., None, :] * (logits[..., None, :] > logits[..., None])).sum(-1) < options.get("top_p", 2)
    expected = logits.masked_fill(~kept, -torch.inf).log_softmax(-1).gather(-1, output.sequences[:, 7:, None])
    found = model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
    torch.testing.assert_close(found, expected[..., 0].float())


@pytest.mark.parametrize("is_inside", [True, False])
def test_its_own_last_output_gets_the_text_of_a_first_call(is_inside):
    with pt.reproducible():
        model = model_of()

    def generate(prompt, sampler):
        return model.generate(prompt, logits_processor=[sampler], **SHORT)

    generate = pt.reproducible()(generate) if is_inside else generate
    sampler = pt.Sampler([1], temperature=2.0)
    first = generate(PROMPTS[0][None], sampler)
    assert torch.equal(generate(first, sampler), generate(first, pt.Sampler([1], temperature=2.0)))


def test_outside_the_block_it_draws_alike_and_refuses_what_it_cannot_do():
    model, sampler = build("llama"), pt.Sampler([1], temperature=2.0)
    outside = sampled(model, sampler, do_sample=True)
    assert sampled(model, sampler, prompt_lookup_num_tokens=2) == outside
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer_of(), device="cpu")
    assert pipeline("w5", logits_processor=[sampler], **SHORT), "a pipeline's default temperature is no error"
    with pt.reproducible():
        assert sampled(model, sampler) == outside
    with pytest.raises(ValueError, match="top_k cannot work"):
        sampled(model, sampler, do_sample=True, top_k=1)
    with pytest.raises(ValueError, match="output_scores cannot work"):
        model.generate(PROMPTS[0][None], logits_processor=[sampler], **SHORT, **SCORES)


def test_in_a_loop_of_the_programs_own_it_counts_the_steps():
    sampler, scores = pt.Sampler([1, 2]), torch.zeros(2, 1000)
    for _ in ("first prompt", "second prompt"):
        tokens = torch.ones(2, 3, dtype=torch.int64)
        for offset in range(3):
            tokens = torch.cat([tokens, sampler(tokens, scores).argmax(-1, keepdim=True)], 1)
            assert torch.equal(tokens[:, -1], pkc.sample(scores, [1, 2], offset=offset))
