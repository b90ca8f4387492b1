"""pkc.llm's replies have the bits of the same PyTorch model in the block, however the work is scheduled."""

import json
import random

import gguf_files
import llm_models
import pytest
import torch
import transformers
from draws import SEED, TIMES, some_of
from llm_models import OPTIONS, logprobs_in_one_pass, prompts, sampled, save

import pkc.torch as pt
from pkc.llm import LLM, paged, speculation
from pkc.llm.sampling import Sampling


@pytest.fixture(autouse=True)
def recorded_soon(monkeypatch):
    monkeypatch.setattr(paged, "EAGER_STEPS", 1)


def assert_like_the_model(llm, model, has_pages=True):
    assert llm._engine.scheduler.runner.has_pages == has_pages
    asked = [each[: llm.context - OPTIONS["max_tokens"]] for each in prompts()]
    replies = llm.generate(asked[:3], seed=[5, 6, 7], **OPTIONS) + llm.generate(asked[3:], seed=8, **OPTIONS)
    for prompt, reply in zip(asked, replies, strict=True):
        assert reply.logprobs == logprobs_in_one_pass(model, prompt, reply.tokens)
    assert replies[3].tokens == sampled(model, asked[3], 8, **OPTIONS)
    assert llm.score(asked[2], replies[2].tokens) == replies[2].logprobs


def from_folder(folder, dtype="auto"):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


@pytest.mark.parametrize("name", llm_models.CHECKPOINTS)
def test_a_checkpoint(name, tmp_path):
    save(tmp_path, name)
    assert_like_the_model(LLM(tmp_path), from_folder(tmp_path), has_pages=name not in ("gpt2", "roberta", "mamba"))


@pytest.mark.parametrize("family", some_of(["mixtral", *sorted(set(gguf_files.FAMILIES) - {"mixtral"})]))
def test_a_gguf_file(family):
    assert_like_the_model(LLM(gguf_files.stored(family)), pt.load_gguf(gguf_files.stored(family))[0])


@pytest.mark.parametrize("dtype", some_of([torch.bfloat16, torch.float16]))
@pytest.mark.parametrize("name", some_of(["qwen3_moe", "llama", "mixtral", "gemma3_text", "gemma2"]))
def test_in_16_bits(name, dtype, tmp_path):
    save(tmp_path, name, dtype)
    assert_like_the_model(LLM(tmp_path), from_folder(tmp_path))


@pytest.mark.parametrize("stored_as", [torch.bfloat16, torch.float16])
def test_weights_from_a_16_bit_file_stay_that_small(stored_as, tmp_path):
    llm = LLM(save(tmp_path, "llama wide", stored_as), dtype="float32")
    assert llm._engine.scheduler.runner.modules[1].panels.dtype == stored_as
    assert_like_the_model(llm, from_folder(tmp_path, torch.float32))


@pytest.mark.parametrize(
    ("name", "dtype"),
    some_of([("qwen3_moe", torch.float32), ("llama wide", torch.float32), ("qwen3_moe", torch.bfloat16)]),
)
def test_quantised_on_loading(name, dtype, tmp_path):
    model = from_folder(save(tmp_path, name), dtype)
    pt.quantize(model, "Q4_0")
    assert_like_the_model(LLM(tmp_path, quantize="q4_0", dtype=dtype), model)


def test_weights_that_are_probabilities_take_the_general_path(tmp_path):
    model = from_folder(save(tmp_path, "llama wide"))
    model.model.layers[0].mlp.up_proj.weight.data[3] = torch.rand(288) / 288
    model.save_pretrained(tmp_path)
    assert_like_the_model(LLM(tmp_path), model, has_pages=False)


def test_a_checkpoints_penalties_apply_as_they_do_beside_a_sampler(tmp_path):
    model = from_folder(save(tmp_path, "llama"))
    settings = {"repetition_penalty": 3.0, "no_repeat_ngram_size": 2, "suppress_tokens": list(range(3, 200))}
    model.generation_config.update(**settings, do_sample=True, top_k=1)
    model.save_pretrained(tmp_path)
    assert_like_the_model(LLM(tmp_path), model)


@pytest.mark.parametrize("name", some_of(llm_models.HASHED))
def test_the_stored_hashes(name, backend, tmp_path):
    assert llm_models.hash_of_replies(name, tmp_path, backend) == json.loads(llm_models.STORED.read_text())[name]


def random_requests(rng):
    """Many share a beginning."""
    stems = [[rng.randrange(4) for _ in range(rng.randrange(1, 60))] for _ in range(3)]
    for _ in range(12):
        prompt = rng.choice(stems) + [rng.randrange(4) for _ in range(rng.choice([0, 0, 1, 5, 20]))]
        sampling = Sampling(rng.choice([0, 0, 0.3, 1]), rng.choice([None, 2]), rng.choice([1, 0.8]))
        yield prompt, rng.randrange(1, 40), sampling, rng.randrange(3), ()


@pytest.mark.parametrize("way", ["lookup", "draft", "general"])
def test_no_schedule_changes_a_reply(way, tmp_path, threads, monkeypatch):
    few = {"vocab_size": 4, "eos_token_id": None}  # so that a lookup finds something
    folder = save(tmp_path / "model", "gpt2" if way == "general" else "mistral", **few)
    draft = save(tmp_path / "draft", "mistral", sliding_window=17, **few) if way == "draft" else None
    alone = LLM(folder, speculate=False)
    # Eight pages hold the longest request, and little else.
    token_bytes = alone._engine.scheduler.runner.token_bytes * (2 if draft else 1)
    engine = LLM(folder, draft=draft, cache_bytes=8 * 16 * token_bytes)._engine
    scheduler, cached = engine.scheduler, 0
    rng = random.Random(SEED)
    stock_count = speculation.Speculation.count_for
    monkeypatch.setattr(speculation.Speculation, "count_for", lambda *all: max(stock_count(*all), rng.randrange(5)))
    for _ in range(round(4 * TIMES)):
        requests = list(random_requests(rng))
        waiting = [engine.to_draw(*request) for request in requests]
        made, abandoned = [*waiting], rng.choice(waiting)
        threads(rng.randrange(1, 4))
        with engine.running():
            while waiting or scheduler.sequences:
                while waiting and (not scheduler.sequences or rng.random() < 0.5):
                    scheduler.add(waiting.pop())
                scheduler.step_tokens = rng.choice([1, 3, 7, 30, 256])
                assert scheduler.step()
                if abandoned.logprobs:
                    scheduler.remove(abandoned)
        for (prompt, most, sampling, seed, _), sequence in zip(requests, made, strict=True):
            alone.clear_cache()
            (expected,) = alone.generate([prompt], max_tokens=most, seed=seed, **vars(sampling))
            assert sequence is abandoned or sequence.reply() == expected
            cached += sequence.cached_tokens
        assert not scheduler.cache._users
    assert scheduler.evictions
    assert way == "general" or (cached and 0 < scheduler.guessed_right < scheduler.guessed)


@pytest.mark.needs_all_draws
@pytest.mark.parametrize("quantize", [None, "Q8_0"])
def test_a_real_model_beyond_one_step(quantize):
    name = "HuggingFaceTB/SmolLM2-135M"
    llm, model = LLM(name, quantize=quantize), from_folder(name)
    if quantize:
        pt.quantize(model, quantize)
    prompt = llm.encode("The keeper climbed the stairs, and lit the lamp. " * 25)
    reply = llm.generate(["Rain", prompt], seed=1, max_tokens=12)[1]
    assert reply.logprobs == logprobs_in_one_pass(model, prompt, reply.tokens)
    assert reply.text == llm.tokenizer.decode(reply.tokens, skip_special_tokens=True)
    assert not pt.is_reproducible()
