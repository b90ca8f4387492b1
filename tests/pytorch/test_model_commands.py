"""`pkc check-model`, `pkc bench-models` and the compression example, on small saved models."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers
from architectures import tiny
from draws import some_of
from families import build

import pkc
import pkc.torch as pt
from pkc import cli
from pkc.bench import models, models_command
from pkc.torch.models.architectures import cures

EXAMPLE = Path(__file__).parents[2] / "examples" / "compress.py"
TEXT = "\ufeff Two  spaces , a tab\t<|endoftext|> é \U0001f600\r\n".encode() * 9


@pytest.fixture(autouse=True)
def one_round(monkeypatch):
    monkeypatch.setattr("pkc.check_model.checks.ROUNDS", 1)


def saved(family, folder):
    with pt.reproducible():
        build(family).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(("family", "count"), some_of([("llama", 5), ("t5", 5), ("bert", 4), ("vit", 2)]))
def test_check_model_counts_changes(family, count, tmp_path, capsys):
    assert cli.main(["check-model", saved(family, tmp_path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["format_version"] == 1 and report["passed"] and report["refused"] == []
    assert [each["changed"] for each in report["reproducible"]["changes"].values()] == [0] * count
    assert report["stock"]["seconds"].keys() == report["reproducible"]["seconds"].keys()
    if family == "llama":
        assert report["stock"]["changes"]["decoding"]["changed"] > 0
        assert cli.main(["check-model", str(tmp_path), "--backend", "scalar"]) == 0
        assert f"Fingerprint: {report['fingerprint']}" in capsys.readouterr().out


def test_check_model_lists_what_was_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        transformers.activations.SiLUActivation,
        "forward",
        lambda self, x: torch.special.bessel_j1(torch.special.bessel_j0(x)),
    )
    assert cli.main(["check-model", saved("llama", tmp_path)]) == 1
    assert "no promise: special_bessel_j0, special_bessel_j1" in capsys.readouterr().out


def report_on(folder, capsys, status):
    assert cli.main(["check-model", str(folder), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_check_model_takes_the_checkpoints_type(tmp_path, capsys):
    tiny.build("jamba", torch.bfloat16).save_pretrained(tmp_path)
    assert report_on(tmp_path, capsys, 0)["type"] == "bfloat16"


def test_check_model_decodes_a_model_that_also_takes_images(tmp_path, capsys):
    tiny.build("qwen3_5", kind=transformers.AutoModelForImageTextToText).save_pretrained(tmp_path)
    assert report_on(tmp_path, capsys, 0)["reproducible"]["changes"]["decoding"]["of"] > 0


@pytest.mark.needs_all_draws
def test_check_model_finds_mamba_2s_padding_without_its_cure(tmp_path, capsys):
    tiny.build("mamba2").save_pretrained(tmp_path)
    report_on(tmp_path, capsys, 0)
    token = cures.are_off.set(True)
    try:
        report = report_on(tmp_path, capsys, 1)
    finally:
        cures.are_off.reset(token)
    found = report["reproducible"]["changes"]["left_padding"]
    assert found["changed"] and found["first_module"].startswith("backbone.layers.0.mixer")
    assert report["notes"] == []


def test_check_model_names_the_first_module_that_changes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(transformers.activations.SiLUActivation, "forward", lambda self, x: x + x.mean(0))
    assert cli.main(["check-model", saved("llama", tmp_path)]) == 1
    assert "the batch, the first module whose output changes is model.layers.0.mlp.act_fn." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("family", "changes"),
    [("gpt2", {}), ("qwen3", {}), ("llama", {"num_hidden_layers": 1}), ("llama", {"num_hidden_layers": 3})],
    ids=["another model", "a relative", "fewer layers", "more layers"],
)
def test_check_model_refuses_another_models_weights(family, changes, tmp_path, capsys):
    config = transformers.AutoConfig.from_pretrained(saved("llama", tmp_path), **changes)
    saved(family, tmp_path)
    config.save_pretrained(tmp_path)
    assert cli.main(["check-model", str(tmp_path)]) == 2
    assert "its weights are not those of its LlamaForCausalLM" in capsys.readouterr().err


def test_check_model_says_why_a_model_cannot_be_had(tmp_path, capsys):
    def message(folder):
        assert cli.main(["check-model", str(folder)]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    assert "no such folder" in message(tmp_path / "absent")
    assert "no config.json" in message(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    assert "its own code" in message(tmp_path)
    assert not (tmp_path / "ran").exists()
    saved("bert", tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    assert "cannot load" in message(tmp_path)


@pytest.mark.parametrize("case", some_of(["train", "prefill", "decode_8"]))
@pytest.mark.needs_all_draws
def test_the_benchmark_of_models_runs_every_way(case, tmp_path, monkeypatch):
    config = transformers.LlamaConfig(
        vocab_size=20000, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    monkeypatch.setitem(models.CASES, case, (str(tmp_path), 2, 1 if case == "decode_8" else 4))
    monkeypatch.setattr(models, "NEW_TOKENS", 3)
    ways = ["unpatched", "patched", *["patched_compiled"] * (case == "decode_8"), "onnxruntime"]
    (cell,) = models.measure(case, "float32", [1], 1, ways)
    assert list(cell["ratios"]) == ["stock", *[way for way in ways if (case, way) != ("train", "onnxruntime")]]
    assert "geometric mean" in models_command._text([cell])
    assert list(models.CASES) == models_command.CASES


@pytest.mark.needs_all_draws
def test_the_benchmark_of_models_runs_a_recurrent_one(monkeypatch):
    monkeypatch.setitem(models.RECURRENT, "mamba", {"hidden_size": 8})
    monkeypatch.setattr(models, "PROMPT", (1, 4))
    (cell,) = models.measure("mamba", "float32", [1], 1, models_command.WAYS)
    assert list(cell["ratios"]) == ["stock", *models_command.WAYS[:2]]
    assert list(models.RECURRENT) == models_command.RECURRENT


@pytest.mark.needs_all_draws
def test_the_compression_example(tmp_path, monkeypatch, threads):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["compress.py", *map(str, arguments)])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    for name in ("model", "other"):
        transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2)).save_pretrained(
            tmp_path / name
        )
        tokenizer.save_pretrained(tmp_path / name)
    text, packed, back = (tmp_path / name for name in ("text", "packed", "back"))
    own_threads = torch.get_num_threads()
    for content in (b"", TEXT):
        text.write_bytes(content)
        run("compress", text, packed, "--model", tmp_path / "model", "--backend", pkc.backends()[0], "--threads", 1)
        run("decompress", packed, back, "--threads", own_threads)
        assert back.read_bytes() == content

    back.unlink()
    with pytest.raises(SystemExit, match="wrong model"):
        run("decompress", packed, back, "--model", tmp_path / "other")
    with pytest.raises(SystemExit, match="not in the format"):
        run("decompress", text, back)
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(SystemExit, match="damaged"):
        run("decompress", packed, back)
    assert not back.exists()
