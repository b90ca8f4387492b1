"""What the tests of `generate` share."""

import functools

import families
import pytest
import tokenizers
import torch
import transformers
from families import padded, sequences

import pkc.torch as pt

PROMPTS = sequences([2, 7, 1, 4])
SCORES = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


@pytest.fixture(autouse=True, scope="module")
def block():
    with pt.reproducible():
        yield


@functools.cache
def model_of(family="llama", dtype=torch.float32):
    """Shared, so a test that changes its model builds its own."""
    return families.build(family, dtype)


def tokenizer_of(count=211):
    """Each word is a token, whose number is in its name. The letters are for what stop_strings tries out."""
    words = ["<pad>", "<s>", "</s>", "abcdef", *(f"w{number}" for number in range(4, count))]
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "abcdef"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, padding_side="left", **special)


def inputs_of(model, prompts, embedded=False):
    batch = padded(prompts, "right" if model.config.is_encoder_decoder else "left")
    del batch["position_ids"]
    if embedded:
        batch["inputs_embeds"] = model.get_input_embeddings()(batch.pop("input_ids"))
    return batch


def texts(model, prompts, embedded=False, **options):
    """The new tokens of each returned sequence, up to its end."""
    batch = inputs_of(model, prompts, embedded)
    start = 0 if embedded else 1 if model.config.is_encoder_decoder else batch["input_ids"].shape[1]
    ends = torch.tensor(options.get("eos_token_id", 2) or 2).flatten().tolist()
    rows = model.generate(**batch, **options)[:, start:].tolist()
    for row in rows:
        while row and row[-1] in (0, ends[0]):  # beam search pads with the first end
            row.pop()
    return rows


def assert_same_alone(model, prompts=PROMPTS, **options):
    torch.manual_seed(5)
    together = texts(model, prompts, **options)
    state = torch.get_rng_state()
    torch.manual_seed(5)
    assert together == [text for prompt in prompts for text in texts(model, [prompt], **options)]
    assert torch.equal(state, torch.get_rng_state())
    return together


def next_seeds(count):
    """Those that `generate` is about to take."""
    state = torch.get_rng_state()
    seeds = [int(torch.empty((), dtype=torch.int64).random_()) for _ in range(count)]
    torch.set_rng_state(state)
    return seeds
