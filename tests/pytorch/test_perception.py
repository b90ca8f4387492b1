"""Models of images, sound and control have the stored bits: alone, in a batch, and after 20 steps of training."""

import json
import os
import subprocess
import sys

import perception
import pytest
import transformers
from draws import some_of

import pkc.torch as pt
from pkc import cli

STORED = json.loads(perception.STORED.read_text())


@pytest.mark.parametrize("name", perception.WORKS)
@pt.reproducible()
def test_the_stored_hashes(name):
    assert perception.hash_of_work(perception.WORKS[name]) == STORED[name]


@pytest.mark.needs_all_draws
def test_with_another_backend_thread_count_and_instruction_set():
    settings = os.environ | {"ATEN_CPU_CAPABILITY": "default", "OMP_NUM_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, perception.__file__, "--backend", "scalar"], env=settings)
    assert json.loads(printed) == STORED


AUDIO = [
    (transformers.AutoModelForSpeechSeq2Seq, "whisper", perception.WHISPER, ["batch", "decoding", "threads"]),
    (transformers.AutoModelForCTC, "wav2vec2", perception.WAV2VEC2 | {"conv_stride": [50, 8]}, ["batch", "threads"]),
    (transformers.AutoModel, "encodec", perception.ENCODEC | {"upsampling_ratios": [20, 20]}, ["batch", "threads"]),
    (transformers.AutoModel, "whisper", perception.WHISPER, ["batch", "threads"]),
]


@pytest.mark.parametrize(("kind", "model_type", "settings", "checks"), some_of(AUDIO))
def test_check_model_takes_sound(kind, model_type, settings, checks, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pkc.check_model.checks.ROUNDS", 1)
    perception.built(kind, model_type, settings).save_pretrained(tmp_path)
    assert cli.main(["check-model", str(tmp_path), "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["reproducible"]["changes"]) == checks


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SMALL |= {"image_size": 16, "patch_size": 8}
OTHERS = {
    "ViTMAEModel": ("vit_mae", SMALL),  # which draws random numbers
    "VideoMAEForVideoClassification": ("videomae", SMALL | {"num_frames": 2}),
    "MoonshineForConditionalGeneration": ("moonshine", {"hidden_size": 32, "intermediate_size": 16, "vocab_size": 50}),
}


@pytest.mark.parametrize("name", some_of(OTHERS))
def test_check_model_keeps_the_head_and_says_if_the_model_draws(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pkc.check_model.checks.ROUNDS", 1)
    model_type, settings = OTHERS[name]
    getattr(transformers, name)(transformers.AutoConfig.for_model(model_type, **settings)).save_pretrained(tmp_path)
    assert cli.main(["check-model", str(tmp_path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["class"] == name and bool(report["notes"]) == (model_type == "vit_mae")
