"""tools/gpu_report.sh, as far as it runs with no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_report import __main__ as report
from gpu_report import shapes, speed
from gpu_report.settings import Settings
from gpu_report.stages import STAGES, Stage

from pkc import contracts
from pkc.bench import earlier

OPS = "sigmoid,cross_entropy_with_grad"
pytestmark = pytest.mark.needs_linux


def outcomes_in(summary):
    return [line[14:27].strip() for line in summary.splitlines() if not line.startswith(" ")]


@pytest.mark.needs_dry_run  # it takes a minute, and the `build` extra
def test_a_dry_run_takes_every_stage(tmp_path):
    # It stands for compute-sanitizer, and runs what follows its options, for one of the tools.
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\n[ "$1" = --tool=memcheck ] || exit 0\nshift 4\n"$@"\n')
    sanitizer.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [report.ROOT / "tools/gpu_report.sh", "new folder", "--dry-run", "--minutes=60", "--ops", OPS]
    # Compiling PyTorch's side would take a minute, and run no other line of the report.
    environment = os.environ | {"PATH": path, "TORCHDYNAMO_DISABLE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr

    folder = tmp_path / "new folder"
    summary = (folder / "summary.txt").read_text()
    # The test of whole models names no op, so --ops leaves it out.
    assert outcomes_in(summary) == ["skipped" if name == "models" else "passed" for name in STAGES]
    assert done.stdout.endswith(summary)
    assert "4 passed" in (folder / "report.log").read_text().partition("==== sanitizer")[2]
    assert "{8 << 10, {" in summary
    assert len(earlier.read(str(folder / "speed.json")).results) == 6
    for cell in json.loads((folder / "peers.json").read_text())["cells"]:
        assert {"pkc", "copy", "torch", "torch.compile"} <= cell["seconds"].keys()


def test_it_goes_on_after_a_stage_fails_or_hangs(tmp_path, monkeypatch, capsys):
    def stage(script, seconds):
        return Stage("", seconds, lambda _: [["sh", "-c", script]])

    stages = {
        "fails": stage("exit 3", 5),
        "hangs": stage("trap '' INT; echo so far; sleep 600 & wait", 1),
        "absent": Stage("", 1, lambda _: []),
        "works": stage("echo done", 4),
    }
    monkeypatch.setattr(report, "STAGES", stages)
    monkeypatch.setattr(report, "GRACE_SECONDS", 0.5)
    monkeypatch.setattr(sys, "argv", ["gpu_report", str(tmp_path), "--minutes=0.2"])
    assert report.main() == 1
    outcomes = outcomes_in((tmp_path / "summary.txt").read_text())
    assert outcomes == ["FAILED", "OUT OF TIME", "skipped", "passed"]
    assert "so far" in capsys.readouterr().out
    assert "so far" in (tmp_path / "report.log").read_text()


def test_an_unknown_op_stops_it_at_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(report.ROOT / "tools"))
    monkeypatch.setattr(sys, "argv", ["gpu_report", str(tmp_path), "--dry-run", "--stages=speed", "--ops=tan"])
    assert report.main() == 1
    assert outcomes_in((tmp_path / "summary.txt").read_text()) == ["FAILED"]
    assert "'tan' is not one of" in capsys.readouterr().out


def test_a_run_on_a_gpu_times_every_workload():
    cells = speed.cells_of(Settings("", False, []), "speed")
    assert {cell.op for cell in cells if cell.mode == "fresh"} == {
        op for op, each in contracts.WORKLOADS.items() if not each.format
    }
    assert all(cell.backend == "cuda" and (cell.workload.axes or cell.elements > 2**27) for cell in cells)


def test_the_sweep_covers_the_table():
    source = (report.ROOT / "src/cuda/runtime/row_plan.cpp").read_text()
    for most, kilobytes in shapes.KILOBYTES.items():
        entries = [shapes.table_entry(most, teams) for teams in shapes.candidates(kilobytes)]
        assert any(entry in source for entry in entries), most
