"""Tests for what is absent are counted and not run, unless it is required."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pkc

ROOT = Path(__file__).parent.parent
ABSENT = "avx2" if "neon" in pkc.backends() else "neon"
TESTS = f"""
import pytest

@pytest.mark.needs_scalar
def test_present():
    assert True

@pytest.mark.needs_{ABSENT}
@pytest.mark.parametrize("case", range(3))
def test_absent(case):
    assert False
"""


def run(folder: Path, *options: str, required: str = "") -> subprocess.CompletedProcess[str]:
    (folder / "test_marked.py").write_text(TESTS)
    path = os.pathsep.join([str(ROOT / "tests"), str(ROOT / "tools"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "PKC_TEST_REQUIRE": required, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "needs", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("options", [[], ["-p", "xdist.plugin", "-n", "2"]], ids=["alone", "xdist"])
def test_one_line_counts_them(options: list[str], tmp_path: Path) -> None:
    done = run(tmp_path, *options, required="scalar")
    assert done.returncode == 0, done.stdout + done.stderr
    *_, counts, total = done.stdout.splitlines()
    assert counts == f"3 deselected for want of: {ABSENT} (3)"
    assert " 1 passed" in total


@pytest.mark.parametrize(("name", "message"), [(ABSENT, f"absent here: {ABSENT}"), ("avx3", "names avx3, but takes")])
def test_a_requirement_that_is_not_met_fails_the_run(name: str, message: str, tmp_path: Path) -> None:
    done = run(tmp_path, required=f"scalar,{name}")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr
