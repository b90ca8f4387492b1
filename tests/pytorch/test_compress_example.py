"""The compression example writes a file that decompresses, or nothing."""

import json
import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers
from architectures import tiny

EXAMPLE = Path(__file__).parents[2] / "examples" / "compress.py"
SHAPE = {"vocab_size": 384, "initializer_range": 0.2}
TEXT = b"A lighthouse!"
EARLIER = b"what the output held before"
GPT2 = transformers.GPT2LMHeadModel


def save_changed_model(name, folder):
    model = tiny.build(name, vocab_size=384, **({"ffn_dim": 600, "word_embed_proj_dim": 32} if name == "opt" else {}))
    for label, weight in model.state_dict().items():
        if ".fc1." in label:
            weight /= 512
    model.save_pretrained(folder)


@pytest.fixture
def folder(tmp_path):
    """With a small model, a text and an earlier output."""
    GPT2(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, **SHAPE)).save_pretrained(tmp_path / "model")
    transformers.ByT5Tokenizer().save_pretrained(tmp_path / "model")
    (tmp_path / "text").write_bytes(TEXT)
    (tmp_path / "packed").write_bytes(EARLIER)
    return tmp_path


@pytest.fixture
def run(folder, monkeypatch, threads):
    main = runpy.run_path(str(EXAMPLE))["main"]
    monkeypatch.setitem(main.__globals__, "WINDOW", 8)  # so that a short text has a batch, with padding
    options = ["--model", folder / "model", "--threads", torch.get_num_threads()]

    def run(action="compress", input="text", output="packed"):
        monkeypatch.setattr(
            sys, "argv", ["compress.py", action, *map(str, [folder / input, folder / output, *options])]
        )
        main()

    return run


def assert_refused(run, folder, message):
    with pytest.raises(SystemExit, match=message):
        run()
    assert (folder / "packed").read_bytes() == EARLIER
    assert sorted(path.name for path in folder.iterdir()) == ["model", "packed", "text"]


def test_mpt_gives_its_text_back(run, folder):
    config = transformers.MptConfig(d_model=32, n_heads=4, n_layers=2, **SHAPE)
    transformers.MptForCausalLM(config).save_pretrained(folder / "model")
    run()
    run("decompress", "packed", "back")
    assert (folder / "back").read_bytes() == TEXT


@pytest.mark.parametrize("name", ["mamba", "opt"])
def test_a_text_of_release_0_2_0_opens(name, run, folder):
    """These two models have had other bits since. The second has sparse activations, which look like probabilities."""
    save_changed_model(name, folder / "model")
    stored = Path(__file__).parent / "stored" / f"format_2_{name}.pkc"
    run("decompress", stored, "back")
    assert (folder / "back").read_bytes() == TEXT
    run()
    assert (
        json.loads(stored.read_bytes().splitlines()[1])["fingerprint"].encode() not in (folder / "packed").read_bytes()
    )


DIFFERS = {
    "in a batch": lambda ids, positions: len(ids) > 1,
    "with padding": lambda ids, positions: (ids[:, -1] == 0).any(),
    "at one length": lambda ids, positions: positions is not None and positions.tolist() == [[6]],
    "after one token": lambda ids, positions: ids.tolist() == [[ord("s") + 3]],
}


@pytest.mark.parametrize("where", DIFFERS)
def test_a_model_whose_last_bits_differ_anywhere_is_refused(where, run, folder, monkeypatch):
    def nudge(model, positional, named, outputs):
        if DIFFERS[where](positional[0] if positional else named["input_ids"], named.get("position_ids")):
            outputs.logits *= 1 + 2**-20

    def hooked(self, config, stock=GPT2.__init__):
        stock(self, config)
        self.register_forward_hook(nudge, with_kwargs=True)

    monkeypatch.setattr(GPT2, "__init__", hooked)
    assert_refused(run, folder, "decoding differs from its one pass")


@pytest.mark.parametrize("generate", [lambda *_, **__: 1 / 0, lambda *_, **__: None], ids=["raises", "stops at once"])
def test_a_model_that_cannot_generate_is_refused(generate, run, folder, monkeypatch):
    monkeypatch.setattr(GPT2, "generate", generate)
    assert_refused(run, folder, "would not decompress")


def test_a_model_whose_files_lack_some_weights_is_refused(run, folder):
    transformers.GPT2Config(n_layer=2, n_embd=8, n_head=2, **SHAPE).save_pretrained(folder / "model")
    assert_refused(run, folder, "would not decompress")


def test_a_failed_write_leaves_the_earlier_output(run, folder, monkeypatch):
    def full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    assert_refused(run, folder, "no space left")


def test_an_output_keeps_its_link_and_mode_and_may_be_a_pipe(run, folder):
    (folder / "packed").chmod(0o600)
    (folder / "link").symlink_to("packed")
    run(output="link")
    assert (folder / "link").is_symlink()
    assert (folder / "packed").stat().st_mode & 0o777 == 0o600
    os.mkfifo(folder / "pipe")
    with open(os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        run("decompress", "packed", "pipe")
        assert pipe.read() == TEXT
