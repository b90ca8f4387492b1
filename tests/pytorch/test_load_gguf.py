"""Models and tokenizers from GGUF files, against what llama.cpp made of the same files."""

import copy
import json
import pickle
import shutil
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
import transformers
from calls import random_blocks
from gguf_files import EXPECTED, FAMILIES, INPUTS, STORED, Format, changed, contents, converted, floats, logits, stored

import pkc.torch
from pkc import cli
from pkc.torch import load_gguf
from pkc.torch.models.gguf import weights


def error_from_llama_cpp(model, family):
    wanted = np.load(STORED / f"{family}.npy")
    return np.linalg.norm(logits(model)[-len(wanted) :].numpy() - wanted) / np.linalg.norm(wanted)


def same_logits(path, family="llama", **options):
    return torch.equal(logits(load_gguf(path, **options)[0]), logits(load_gguf(stored(family))[0]))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_packed_model_has_llama_cpps_logits_tokens_and_ends(family):
    with warnings.catch_warnings(action="error", category=UserWarning):
        model, tokenizer = load_gguf(stored(family))
    assert model.dtype == torch.float32 and not any(each.training for each in model.modules())
    assert all(each.ndim == 1 or name.endswith("mlp.gate.weight") for name, each in model.named_parameters())
    assert not any(each.is_meta for each in (*model.parameters(), *model.buffers()))
    assert error_from_llama_cpp(model, family) < (0.1 if family == "gemma3" else 0.05)  # activations have 8 bits
    assert tokenizer(EXPECTED["texts"]).input_ids == EXPECTED[family]["tokens"]
    assert sorted(model.generation_config.eos_token_id) == EXPECTED[family]["ends"]
    for text in EXPECTED["texts"][:-1]:
        assert tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True) == text


@pytest.mark.parametrize("family", FAMILIES)
def test_in_floats_the_logits_are_llama_cpps_to_rounding(family, tmp_path):
    model, _ = load_gguf(changed(tmp_path, family, to=Format.F32))
    # llama.cpp's GELU is a table in float16.
    assert error_from_llama_cpp(model, family) < (2e-3 if "gemma" in family else 1e-5)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == model.config.tie_word_embeddings


@pytest.mark.parametrize("family", ["llama3", "qwen3moe", "gemma3"])
def test_in_the_block_decoding_has_the_bits_of_one_pass(family):
    model, _ = load_gguf(stored(family))
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    with pkc.torch.reproducible(), torch.no_grad():
        output = model.generate(INPUTS[:, :9], **options)
        assert torch.equal(torch.stack(output.logits, 1), model(output.sequences[:, :-1]).logits[:, -3:])


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_the_model_and_the_tokenizer_can_be_kept(family, tmp_path):
    model, tokenizer = load_gguf(stored(family))
    assert torch.equal(logits(pickle.loads(pickle.dumps(model))), logits(model))
    tokenizer.save_pretrained(tmp_path)
    for each in (copy.deepcopy(tokenizer), transformers.AutoTokenizer.from_pretrained(tmp_path)):
        assert each(EXPECTED["texts"]).input_ids == EXPECTED[family]["tokens"]


def test_other_formats_are_expanded_and_named(tmp_path):
    tensors = contents("qwen3moe")[1]
    formats = {"blk.0.attn_q": Format.BF16, "blk.1.attn_q": Format.BF16, "blk.0.ffn_up_exps": Format.Q4_0}
    others = {f"{name}.weight": converted(tensors[f"{name}.weight"], to) for name, to in formats.items()}
    with pytest.warns(UserWarning, match=r"2 in BF16 \(attn_q\).*Q8_0 \(ffn_gate_exps\).*Q4_0 \(ffn_up_exps\)"):
        model, _ = load_gguf(changed(tmp_path, "qwen3moe", tensors=others))
    assert type(model.model.layers[0].self_attn.q_proj.weight) is torch.nn.Parameter
    assert error_from_llama_cpp(model, "qwen3moe") < 0.15


@pytest.mark.parametrize("rows", [48, 176])
def test_a_long_matrix_is_packed_in_pieces(rows, tmp_path, monkeypatch):
    table = np.random.default_rng(0).normal(size=(357, 32))  # which ends inside a panel
    path = changed(tmp_path, "qwen3", tensors={"token_embd.weight": converted(floats(table), Format.Q8_0)})
    whole = logits(load_gguf(path)[0])
    monkeypatch.setattr(weights, "ROWS_AT_ONCE", rows)
    assert torch.equal(logits(load_gguf(path)[0]), whole)


def test_a_large_embedding_is_never_held_as_read(tmp_path):
    path = changed(tmp_path, "qwen3", tensors={"token_embd.weight": (np.zeros((400_000, 34), np.uint8), Format.Q8_0)})
    load_gguf(stored("qwen3"))
    tracemalloc.start()  # which counts NumPy's memory, and not the packed copy in PyTorch's
    load_gguf(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


def test_a_mix_of_k_formats_stays_packed(tmp_path):
    """Only a matrix with 256 inputs or more can have them, so the MLPs are made wider."""
    random, tensors = np.random.default_rng(0), {}
    for layer, format in enumerate(["Q4_K", "Q6_K"]):
        for name in ("gate", "up"):
            tensors[f"blk.{layer}.ffn_{name}.weight"] = converted(
                floats(random.normal(size=(256, 32)) / 8), Format.Q5_0
            )
        tensors[f"blk.{layer}.ffn_down.weight"] = random_blocks(random, format, 32, 256), Format[format]
    model, _ = load_gguf(changed(tmp_path, "qwen3", {"qwen3.feed_forward_length": 256}, tensors))
    for number, layer in enumerate(model.model.layers):
        assert np.array_equal(layer.mlp.down_proj.weight.packed.blocks(), tensors[f"blk.{number}.ffn_down.weight"][0])
    before = logits(model)
    model.init_weights()
    assert before.isfinite().all() and torch.equal(logits(model), before)


def test_only_a_large_file_has_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(transformers.utils.logging, "_tqdm_active", True)
    load_gguf(stored("llama"))
    assert not capsys.readouterr().err
    monkeypatch.setattr(weights, "QUIET_BYTES", 1000)
    load_gguf(stored("llama"))
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_a_sliding_window_hides_earlier_tokens(family, tmp_path):
    windowed = logits(load_gguf(changed(tmp_path, family, {f"{family}.attention.sliding_window": 4}, to=Format.F32))[0])
    full = logits(load_gguf(changed(tmp_path, family, to=Format.F32))[0])
    assert torch.allclose(windowed[:4], full[:4], atol=1e-4) and not torch.allclose(windowed[4], full[4], atol=1e-2)


def test_any_divisors_of_the_frequencies_are_honoured(tmp_path):
    assert load_gguf(stored("llama3"))[0].config.rope_parameters["rope_type"] == "llama3"
    divisors = {"rope_freqs.weight": floats([2, 1, 5, 4])}
    model, _ = load_gguf(changed(tmp_path, "llama", {"llama.rope.scaling.type": "none"}, divisors))
    assert model.model.rotary_emb.inv_freq.tolist() == pytest.approx([1 / 2, 0.1, 0.01 / 5, 0.001 / 4])
    assert model.model.rotary_emb.attention_scaling == 1


def test_a_layer_has_a_bias_just_where_the_file_has_one(tmp_path):
    tensors = {"blk.0.attn_output.bias": None, "output.bias": floats(np.arange(352))}
    model, _ = load_gguf(changed(tmp_path, "llama", tensors=tensors))
    first, second = (layer.self_attn for layer in model.model.layers)
    assert first.o_proj.bias is None and first.q_proj.bias is not None and second.o_proj.bias is not None
    assert (logits(model).argmax(-1) > 340).all()


def test_chat_templates_and_sampling_settings(tmp_path):
    values = {"tokenizer.chat_template.tool_use": "tools", "general.sampling.temp": 0.6, "general.sampling.top_k": 20}
    with pytest.warns(UserWarning, match="generate lacks .* mirostat"):
        model, tokenizer = load_gguf(changed(tmp_path, "qwen3", values | {"general.sampling.mirostat": 2}))
    chat = [{"role": "user", "content": "Hi"}]
    assert tokenizer.decode(tokenizer.apply_chat_template(chat).input_ids) == "<|im_start|>user\nHi<|im_end|>\n"
    assert tokenizer.apply_chat_template(chat, chat_template="tool_use", tokenize=False) == "tools"
    config = model.generation_config
    assert (config.do_sample, config.temperature, config.top_k) == (True, 0.6, 20)


def test_a_chat_template_runs_only_in_the_sandbox(tmp_path):
    _, tokenizer = load_gguf(changed(tmp_path, "qwen3", {"tokenizer.chat_template": "{{ ''.__class__.__mro__ }}"}))
    with pytest.raises(Exception, match="unsafe"):
        tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}])


def test_a_path_may_be_a_folder_or_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"has no \.gguf file"):
        load_gguf(tmp_path)
    shutil.copy(stored("llama"), tmp_path / "my model.GGUF")
    (tmp_path / "mmproj-f16.gguf").touch()
    assert same_logits("~/my model.GGUF") and same_logits(tmp_path)
    shutil.copy(stored("qwen3"), tmp_path / "other.gguf")
    assert same_logits("~", "qwen3", filename="other.gguf")
    with pytest.raises(ValueError, match=r"Pass one as filename: my model\.GGUF, other\.gguf"):
        load_gguf(tmp_path)
    for absent in ("absent.gguf", "models/absent.gguf", tmp_path / "absent"):
        with pytest.raises(FileNotFoundError, match="there is no file"):
            load_gguf(absent)


def test_a_split_file_loads_from_any_part_and_from_the_hub(tmp_path, monkeypatch):
    changed(tmp_path, "llama", split_max_tensors=14, small_first_shard=True)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 4 and same_logits(parts[2]) and same_logits(tmp_path)
    repository = {f"Q8_0/{part.name}": str(part) for part in parts}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: {"a/b": repository}[name][file])
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda name: ["README.md", *repository])
    assert same_logits("a/b", filename=f"Q8_0/{parts[0].name}") and same_logits("a/b")
    parts[3].write_bytes(parts[3].read_bytes()[:-200])
    with pytest.raises(ValueError, match=f"in its part {parts[3].name}, it is cut short"):
        load_gguf(tmp_path)
    parts[0].rename(tmp_path / "renamed.gguf")
    with pytest.raises(ValueError, match="is part 1 of 4, and must be named"):
        load_gguf(tmp_path / "renamed.gguf")
    with pytest.raises(FileNotFoundError, match=f"{parts[0].name} is missing"):
        load_gguf(parts[1])


@pytest.mark.needs_all_draws
def test_check_model_takes_a_file(tmp_path, capsys):
    assert cli.main(["check-model", str(stored("qwen3")), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["class"] == "Qwen3ForCausalLM"
    assert cli.main(["check-model", str(stored("qwen3")), "--type", "float16"]) == 2
    assert cli.main(["check-model", str(tmp_path / "absent.gguf")]) == 2
    assert "there is no file" in capsys.readouterr().err


def test_gguf_and_transformers_are_needed_only_by_the_call():
    code = "import sys; sys.modules.update(gguf=None, transformers=None); import pkc.torch; pkc.torch.load_gguf('a')"
    assert (
        "install pkc with its `gguf` extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
