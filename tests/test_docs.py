"""Every example in the docstrings and the manual runs."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pkc
import pkc.jax
import pkc.special
import pkc.torch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def test_the_manual_names_every_function():
    for page, module in {"api": pkc, "pytorch": pkc.torch, "jax": pkc.jax, "scipy": pkc.special}.items():
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", text)] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"(?m)^python3 .*pytest.*$", (ROOT / "README.md").read_text())
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.needs_all_draws  # the fit is slow, and the stored hashes catch a changed coefficient
def test_the_polynomials_are_what_their_script_fits():
    fitted = subprocess.check_output([sys.executable, ROOT / "tools/fit_polynomials.py"], text=True)
    assert re.findall(r"0x\S+p[-+]\d+", fitted) == re.findall(
        r"0x\S+p[-+]\d+", (ROOT / "src/math/polynomials.h").read_text()
    )
