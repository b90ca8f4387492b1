"""The pkc command and the examples, as a user runs them."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from draws import some_of

import pkc
from pkc import cli
from pkc.bench import measure, report
from pkc.bench.workloads import MODEL_STEP, MODES, WORKLOADS, Cell, Contender, aligned_copy
from pkc.contracts import CONTRACTS, PRIVATE, QUANTIZED, function_of, stored

ROOT = Path(__file__).parent.parent
BENCH_PEERS = ("openvino", "xnnpack")  # the test extra has the others


def python(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_both_ways_to_start_it(tmp_path):
    assert python("-m", "pkc", "--version") == f"pkc {pkc.__version__}\n"
    assert "verify" in python(Path(sys.executable).with_name("pkc"), "--help", cwd=tmp_path)


def test_info(capsys):
    assert cli.main(["info"]) == 0
    text = capsys.readouterr().out
    for backend in ("scalar", "avx2", "avx512", "neon", "cuda"):
        assert (f"{backend} is missing" in text) == (backend not in pkc.backends())


def test_verify_needs_only_numpy():
    blocked = "import sys; sys.modules.update(dict.fromkeys(['ml_dtypes', 'mpmath', 'torch', 'scipy', 'pytest']))"
    ops = [op for op in CONTRACTS if op == "sigmoid" or op in some_of(CONTRACTS)]
    command = ["verify", "--json", "--backends=Scalar"]
    if len(ops) < len(CONTRACTS):
        command.append(f"--ops={','.join(ops)}")
    report = json.loads(python("-c", f"{blocked}; import pkc.cli; sys.exit(pkc.cli.main({command}))"))
    assert (report["format_version"], report["passed"], list(report["ops"])) == (1, True, ops)
    assert [result["type"] for result in report["ops"]["sigmoid"]["results"]] == [
        "float32",
        "bfloat16",
        "float16",
        "float64",
    ]
    assert any("--exhaustive" in note for note in report["not_checked"])


@pytest.mark.parametrize("fault", ["bound", "hash"])
def test_a_failure_exits_non_zero_with_lines_that_reproduce_it(fault, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        if fault == "bound":
            patch.setattr(pkc, "silu", lambda x, backend, silu=pkc.silu: silu(x) * np.float32(1.00001))
        else:
            patch.setitem(stored.hashes()["silu"], "float32", "another")
        assert cli.main(["verify", "--ops", "silu", "--types", "float32", "--backends", "scalar"]) == 1
    text = capsys.readouterr().out
    assert "FAILED: silu, float32, scalar" in text
    assert python("-c", "\n".join(re.findall(r"(?m)^    (.*)", text))).strip()


@pytest.mark.parametrize("op", PRIVATE)
def test_a_private_ops_failure_has_lines_that_reproduce_it(op, monkeypatch, capsys):
    function = function_of(op)

    def negated(*arrays, **named):
        results = function(*arrays, **named)
        return tuple(-each for each in results) if isinstance(results, tuple) else -results

    with monkeypatch.context() as patch:
        patch.setattr(pkc._kernels, function.__name__, negated)
        assert cli.main(["verify", "--ops", op, "--types", "float32", "--backends", "scalar"]) == 1
    lines = re.findall(r"(?m)^    (.*)", capsys.readouterr().out)
    exec("\n".join(lines), {})
    assert capsys.readouterr().out.startswith(("[", "(array(["))
    assert not hasattr(pkc, op)


@pytest.mark.parametrize(
    "arguments", [["verify", "--ops", "tan"], ["bench", "--shapes", "64"], ["bench", "--threads", "0"], []]
)
def test_a_bad_option_is_a_usage_error(arguments):
    with pytest.raises(SystemExit) as exit:
        cli.main(arguments)
    assert exit.value.code == 2


def test_bench_writes_its_table_report_and_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(measure.PEERS, "jax", ("jax_peer", "jit", ["not_installed"]))
    files = ["--json", str(tmp_path / "report.json"), "--plot", str(tmp_path / "plot.png")]
    assert cli.main(["bench", "--ops=silu,dropout", "--shapes=4x300", "--peers=numpy,jax", "--rounds=1", *files]) == 0
    assert re.search("(?s)Without seeded dropout.*Missing peer: jax", capsys.readouterr().out)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["format_version"], list(report["missing_peers"])) == (1, ["jax"])
    assert report["machine"]["cpu"]
    assert [list(cell["seconds"]) for cell in report["cells"]] == [["pkc", "copy", "scalar", "numpy"]] * 2
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_bench_compares_with_the_cells_of_an_earlier_report(tmp_path, capsys):
    cell = {"op": "silu", "shape": [4, 300], "type": "float32", "mode": "out", "backend": "auto", "threads": 1}
    cells = [cell | {"seconds": {"pkc": 2.0, "copy": 1.0, "numpy": 1.0}}]
    (earlier := tmp_path / "earlier.json").write_text(
        json.dumps({"format_version": 1, "machine": {"cpu": "Z80"}, "cells": cells})
    )
    options = ["bench", "--compare", str(earlier), "--peers=numpy", "--rounds=1", "--json", str(earlier)]
    assert cli.main(options) == 0
    now = json.loads(earlier.read_text())["cells"]
    assert [each["op"] for each in now] == ["silu"]
    gain = 2 / now[0]["seconds"]["pkc"]
    assert re.search(
        rf"silu +4 x 300 +2000 ms .* {gain:.2f} +0.50 -> [\d.]+ numpy(?s:.*)another processor: Z80",
        capsys.readouterr().out,
    )
    assert cli.main([*options, "--ops=sigmoid", "--shapes=4x300"]) == 0
    assert "has none of these cells" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "could not be read"),
        ("[]", "not a report"),
        ('{"format_version": 1, "backends": {}}', "not a report"),
        ('{"format_version": 2, "cells": []}', "format version 2"),
        ('{"format_version": 1, "cells": []}', "no cells"),
    ],
)
def test_bench_refuses_to_compare_with_another_file(content, message, tmp_path, capsys):
    (earlier := tmp_path / "earlier.json").write_text(content)
    with pytest.raises(SystemExit):
        cli.main(["bench", "--compare", str(earlier)])
    assert re.search(f"--compare.*{message}", capsys.readouterr().err)


def test_bench_leaves_out_the_peers_that_it_cannot_hold_to_avx2(monkeypatch, capsys):
    monkeypatch.setattr("pkc.bench.command._holds_peers", lambda backend: True)
    assert cli.main(["bench", "--ops=silu", "--shapes=4x300", "--peers=numpy,onnxruntime", "--rounds=1"]) == 0
    text = capsys.readouterr().out
    assert "onnxruntime left out: it cannot be held to AVX2" in text
    assert "against numpy" in text


@pytest.mark.needs_bench
@pytest.mark.parametrize(
    ("op", "shape", "mode", "timed"),
    [
        ("silu", (4, 300), "out", {"openvino", "xnnpack", "onnxruntime"}),
        ("softmax", (4, 300), "out", {"openvino", "xnnpack", "onnxruntime"}),
        ("bias_add", (4, 300), "fresh", {"openvino", "onnxruntime", "onnxruntime+arena"}),
        ("cross_entropy_axis1", (2, 5, 3, 4), "out", {"openvino", "onnxruntime", "read"}),
    ],
)
def test_the_inference_engines_run_the_ops_that_they_have(op, shape, mode, timed, threads):
    result = measure.measure(Cell(op, shape, "float32", mode, "auto", 1), ["onnxruntime", "openvino", "xnnpack"], 1)
    assert result["seconds"].keys() - {"pkc", "copy", "scalar"} == timed
    assert "openvino_telemetry" not in sys.modules


def cells_of(op: str) -> list[Cell]:
    shape = (1, 8) if op == MODEL_STEP else (4, 300)
    if axes := WORKLOADS[op].axes:
        shape = (4,) * len(axes.letters)
    cells = [Cell(op, shape, "float32", mode, "auto", pkc.get_num_threads()) for mode in MODES]
    return [cell for cell in cells if cell.exists]


@pytest.mark.parametrize("op", [op for op, each in WORKLOADS.items() if not each.format])
@pytest.mark.needs_all_draws
def test_every_peer_computes_what_pkc_does(op, threads, monkeypatch):
    monkeypatch.setattr(measure, "ROUND_SECONDS", 0)
    for cell in cells_of(op):
        first = "jax" if cell.mode == "jax" else "torch"
        peers = measure.peers_for(cell.mode, "auto") if op in some_of(WORKLOADS) else [first]
        result = measure.measure(cell, [peer for peer in peers if peer not in ("torch.compile", *BENCH_PEERS)], 1)
        assert set(result["absent"].values()) <= {"not offered"}
        assert first in result["seconds"]


@pytest.mark.needs_bench
@pytest.mark.parametrize("op", some_of(WORKLOADS))
def test_the_bench_extras_peers_compute_what_pkc_does(op, threads, monkeypatch):
    monkeypatch.setattr(measure, "ROUND_SECONDS", 0)
    for cell in cells_of(op):
        if peers := [peer for peer in measure.peers_for(cell.mode, "auto") if peer in BENCH_PEERS]:
            result = measure.measure(cell, peers, 1)
            assert set(result["absent"].values()) <= {"not offered"}


@pytest.mark.parametrize("op", ["linear_q4_0", "linear_q6_k"])
def test_onnx_runtime_computes_a_quantised_product(op, threads, monkeypatch):
    monkeypatch.setattr(measure, "ROUND_SECONDS", 0)
    monkeypatch.setattr("pkc.bench.quantized.STREAMED_BYTES", 10_000)
    result = measure.measure(Cell(op, (3, 256, 20), "float32", "out", "auto", 1), ["onnxruntime", "ggml", "torch"], 1)
    assert list(result["seconds"]) == ["pkc", "read", "onnxruntime"] and result["absent"] == {"ggml": "not offered"}
    assert "read" in report.text([result], None)


def test_every_op_has_a_workload():
    timed = " ".join(f"{workload.forward} {workload.backward}" for workload in WORKLOADS.values())
    # One runs bias_add's kernel, and the private ones run only as parts of a model. Quantised ones go by `linear`.
    assert {op for op in CONTRACTS if f"pkc.{op}(" not in timed} == {"bias_add_inplace", *PRIVATE, *QUANTIZED}


@pytest.mark.parametrize("way", measure.COPIES)
def test_each_way_to_copy_copies(way, threads):
    threads(3)
    for size in (0, 5, 1000, 1_000_003):
        x = aligned_copy(np.random.default_rng(0).integers(1, 256, size, np.uint8))
        out = aligned_copy(np.zeros(size + 1, np.uint8))
        eval(way, {"np": np, "copy": pkc._kernels._fast_copy, "x": x, "out": out[:-1]})
        assert np.array_equal(out, np.append(x, 0))


@pytest.mark.parametrize("expression", ["x", "out"])
@pytest.mark.parametrize("op", ["silu", "dropout"])
def test_a_peer_that_disagrees_is_not_timed(op, expression, threads, monkeypatch):
    monkeypatch.setattr("pkc.bench.numpy_peers.numpy", lambda cell, arrays: Contender(expression, arrays))
    result = measure.measure(Cell(op, (4, 300), "float32", "out", "auto", 1), ["numpy"], 1)
    assert result["absent"] == {"numpy": "disagrees"}
    assert "numpy" not in result["seconds"]


def test_the_digits_example():
    results = re.findall(r"([\d.]+)% of .* weights (\w+)", python("examples/digits.py"))
    assert len(results) == len(pkc.backends())
    assert len(set(results)) == 1
    assert float(results[0][0]) >= 95


@pytest.mark.needs_all_draws
def test_the_scoring_example(tmp_path, monkeypatch, capsys):
    import torch
    import transformers

    monkeypatch.setattr(sys, "argv", ["score_text.py", "--plot", str(tmp_path / "plot.png")])
    runpy.run_path(str(ROOT / "examples/score_text.py"), run_name="__main__")
    output = capsys.readouterr().out
    name, text = "distilbert/distilgpt2", (ROOT / "examples/lighthouse.txt").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = transformers.AutoModelForCausalLM.from_pretrained(name)(tokens, labels=tokens).loss.exp()
    assert float(re.search(r"perplexity ([\d.]+)", output)[1]) == pytest.approx(expected.item(), abs=0.01)
    assert (tmp_path / "plot.png").exists()


@pytest.mark.needs_all_draws
def test_the_finetuning_example(tmp_path):
    import transformers

    (text := tmp_path / "text.txt").write_text("One short line, which the model can learn by heart.")
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained(tmp_path)
    output = python(
        "examples/finetune.py", text, "--model", tmp_path, "--steps=3", "--length=32", "--plot", tmp_path / "plot.png"
    )
    first, _, last = np.array(re.findall(r"stock ([\d.]+), patched ([\d.]+)", output), float)
    assert (last < first).all()
    assert output.count("s a step, peak memory") == 2
