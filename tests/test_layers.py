"""Imports point one way, and a backend knows no op."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ["core", "math", "shapes"]
MAY_INCLUDE = {
    "core": ["core"],
    "math": ["core", "math"],
    "shapes": SHARED,
    "ops": [*SHARED, "ops"],
    "cpu": [*SHARED, "cpu"],
    "cuda": [*SHARED, "cuda"],
}


@pytest.mark.parametrize("folder", sorted(path.name for path in (ROOT / "src").iterdir()))
def test_a_folder_includes_only_those_below_it(folder):
    for path in (ROOT / "src" / folder).rglob("*.*"):
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= set(MAY_INCLUDE[folder]), path


def test_the_bindings_import_nothing_from_the_package():
    sources = list((ROOT / "pyx").rglob("*.p[xy]*"))
    assert sources
    for path in sources:
        assert not re.findall(r"(?m)^\s*(?:from|import) (?:pkc\b|\.)", path.read_text()), path


def test_the_contracts_import_neither_the_benchmark_nor_the_pytorch_layer():
    for path in (ROOT / "pkc/contracts").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not re.search(r"\b(bench|torch)\b", ast.unparse(node)), path
