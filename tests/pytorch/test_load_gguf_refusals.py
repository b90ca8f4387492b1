"""GGUF files that are damaged, or that ask for what pkc does not implement."""

import random
import struct
import warnings

import numpy as np
import pytest
from gguf_files import Format, changed, floats, stored

from pkc.torch import load_gguf
from pkc.torch.models.gguf import weights

DATA = stored("qwen3").read_bytes()
TOKENS = DATA.index(b"tokenizer.ggml.tokens") + len("tokenizer.ggml.tokens")  # then two types, a count and the strings
EMBEDDING = DATA.index(b"token_embd.weight") + len("token_embd.weight")  # then axes, two lengths, a format and a start


@pytest.fixture(autouse=True)
def no_weight_is_read(monkeypatch):
    monkeypatch.setattr(weights, "fill", lambda model, slots: None)


def refusal(path):
    with pytest.raises(ValueError, match=f"^cannot load {path}: ") as caught:
        load_gguf(path)
    return str(caught.value)


def with_number(place, number, kind="<Q"):
    return DATA[:place] + struct.pack(kind, number) + DATA[place + struct.calcsize(kind) :]


DAMAGED = {
    "it is empty": b"",
    "not a GGUF file: it starts with": b"\x10" * 100,
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "a web page": b"\n<!DOCTYPE html>",
    "older GGML format": b"tjgg\x03\0\0\0",
    "version 1 of GGUF": with_number(4, 1, "<I"),
    "big-endian": with_number(4, 3, ">I"),
    "table of 1,099,511,627,776 tensors needs": with_number(8, 2**40),
    "table of 1,099,511,627,776 settings needs": with_number(16, 2**40),
    "name of a setting needs": with_number(24, 2**63),
    "'tokenizer.ggml.tokens' has values of the unknown type 99": with_number(TOKENS, 99, "<I"),
    "'tokenizer.ggml.tokens' needs 8,796,": with_number(TOKENS + 8, 2**40),
    "'tokenizer.ggml.tokens' needs 1,099,": with_number(TOKENS + 16, 2**40),
    "not UTF-8": with_number(TOKENS + 24, 255, "B"),
    "'token_embd.weight' has 9 axes": with_number(EMBEDDING, 9, "<I"),
    "'token_embd.weight' has rows of 33 weights, and Q8_0 needs a multiple of 32": with_number(EMBEDDING + 4, 33),
    "'token_embd.weight' needs": with_number(EMBEDDING + 12, 2**62),
    "overlap": with_number(EMBEDDING + 12, 400),
    "'token_embd.weight' has format number 999": with_number(EMBEDDING + 20, 999, "<I"),
    "does not start at a multiple of 32": with_number(EMBEDDING + 24, 1),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damage_is_named(cause, tmp_path):
    (tmp_path / "a.gguf").write_bytes(DAMAGED[cause])
    assert cause in refusal(tmp_path / "a.gguf")


def test_a_file_may_be_cut_anywhere(tmp_path):
    for length in [*range(1, 80), *range(80, len(DATA), 211), len(DATA) - 1]:
        (tmp_path / "a.gguf").write_bytes(DATA[:length])
        assert "cut short" in refusal(tmp_path / "a.gguf")


def test_any_changed_byte_loads_or_is_refused(tmp_path):
    generator = random.Random(0)
    places = [*range(TOKENS + 40), *range(EMBEDDING - 900, EMBEDDING + 1200)]
    for place in generator.sample(places, 120):
        (tmp_path / "a.gguf").write_bytes(with_number(place, generator.choice([0, 1, 127, 255]), "B"))
        try:
            with warnings.catch_warnings(action="ignore"):
                load_gguf(tmp_path / "a.gguf")
        except ValueError as error:
            assert str(error).startswith("cannot load")


SETTINGS = {
    "its architecture is 'mamba', and pkc loads gemma2": {"general.architecture": "mamba"},
    "not a whole model": {"general.type": "adapter"},
    "lacks the setting qwen3.embedding_length": {"qwen3.embedding_length": None},
    "qwen3.block_count is 1000000": {"qwen3.block_count": 10**6},
    "qwen3.feed_forward_length is [32, 64]": {"qwen3.feed_forward_length": [32, 64]},
    "has shape (32, 32), and its settings call for (2000000000, 32)": {"qwen3.feed_forward_length": 2 * 10**9},
    "a divisor of the 4 heads": {"qwen3.attention.head_count_kv": 3},
    "qwen3.attention.causal is False": {"qwen3.attention.causal": False},
    "qwen3.pooling_type is 3": {"qwen3.pooling_type": 3},
    "qwen3.attention.sliding_window is 8": {"qwen3.attention.sliding_window": 8},
    "qwen3.rope.dimension_count is 8": {"qwen3.rope.dimension_count": 8},
    "qwen3.rope.freq_base is nan": {"qwen3.rope.freq_base": float("nan")},
    "qwen3.rope.scaling.type is 'new'": {"qwen3.rope.scaling.type": "new"},
    "lacks the tensor rope_factors_short": {"qwen3.rope.scaling.type": "longrope"},
    "sets qwen3.logit_scale = 0.5, which pkc does not implement": {"qwen3.logit_scale": 0.5},
    "sets prism.hadamard.version": {"prism.hadamard.version": 1},
    "tokenizer.ggml.model is 'bert'": {"tokenizer.ggml.model": "bert"},
    "tokenizer.ggml.pre is 'new'": {"tokenizer.ggml.pre": "new"},
    "tokenizer.ggml.eos_token_id is 352": {"tokenizer.ggml.eos_token_id": 352},
    "tokenizer.ggml.token_type is [1]": {"tokenizer.ggml.token_type": [1]},
    "the token 'a' more than once": {"tokenizer.ggml.tokens": ["a", "a"]},
    "the merge 'q q'": {"tokenizer.ggml.merges": ["q q"]},
    "adds a bos token": {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": None},
    "which is not a word": {"tokenizer.chat_template.../a": "a"},
}


@pytest.mark.parametrize("cause", SETTINGS)
def test_a_setting_is_never_ignored(cause, tmp_path):
    assert cause in refusal(changed(tmp_path, "qwen3", SETTINGS[cause]))


TENSORS = {
    "lacks the tensor blk.1.ffn_up.weight": {"blk.1.ffn_up.weight": None},
    "'cls.output.weight', for which Qwen3ForCausalLM has no place": {"cls.output.weight": floats(np.ones((2, 32)))},
    "352 tokens, and embeddings for 300": {"token_embd.weight": floats(np.ones((300, 32)))},
    "output_norm.weight is in I32, which neither": {"output_norm.weight": (np.ones(32, np.int32), Format.I32)},
    "rope_freqs.weight must have 8 numbers": {"rope_freqs.weight": floats([1, 2])},
    "not positive and finite": {"rope_freqs.weight": floats([0] * 8)},
}


@pytest.mark.parametrize("cause", TENSORS)
def test_a_tensor_is_never_ignored(cause, tmp_path):
    assert cause in refusal(changed(tmp_path, "qwen3", tensors=TENSORS[cause]))


@pytest.mark.parametrize(
    ("family", "values", "note"),
    [
        ("qwen3", {"tokenizer.ggml.pre": None}, "how to split words"),
        ("llama", {"tokenizer.ggml.scores": None}, "have no scores"),
        ("llama", {"tokenizer.ggml.metaspace.prepend_scheme": "first"}, "a space always goes before"),
    ],
)
def test_doubtful_tokens_get_a_warning(family, values, note, tmp_path):
    with pytest.warns(UserWarning, match=note):
        load_gguf(changed(tmp_path, family, values))
