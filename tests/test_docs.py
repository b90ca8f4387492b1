"""Every example in the docstrings and the manual runs."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import write_benchmarks

import pkc
import pkc.jax
import pkc.special
import pkc.torch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FUNCTIONS = {
    name: f for module in (pkc, pkc.testing) for name in module.__all__ if inspect.isroutine(f := getattr(module, name))
} | {"sum": pkc.sum, "pow": pkc.pow}


@pytest.mark.parametrize("documented", [*FUNCTIONS.values(), pkc.testing.BFloat16Bits], ids=lambda f: f.__name__)
def test_docstring(documented):
    test = doctest.DocTestParser().get_doctest(documented.__doc__, {"np": np, "pkc": pkc}, documented.__name__, None, 0)
    assert test.examples
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", text)), {"__name__": "page"})
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("module", [pkc, pkc.testing, pkc.special, pkc.torch, pkc.jax], ids=lambda each: each.__name__)
def test_every_public_name_has_a_docstring_for_the_reference(module):
    public = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, value in public.items() if callable(value) and not value.__doc__] == []


@pytest.mark.parametrize("page", write_benchmarks.PAGES, ids=lambda page: page.name)
def test_the_figures_are_those_of_the_reports(page):
    text = page.read_text()
    assert "<!-- generated: " in text
    assert text == write_benchmarks.filled(text, write_benchmarks.PARTS), "run tools/write_benchmarks.py"


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"(?m)^python3 .*pytest.*$", (ROOT / "README.md").read_text())
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.needs_all_draws  # the fit is slow, and the stored hashes catch a changed coefficient
def test_the_polynomials_are_what_their_script_fits():
    fitted = subprocess.check_output([sys.executable, ROOT / "tools/fit_polynomials.py"], text=True)
    assert re.findall(r"0x\S+p[-+]\d+", fitted) == re.findall(
        r"0x\S+p[-+]\d+", (ROOT / "src/math/polynomials.h").read_text()
    )
