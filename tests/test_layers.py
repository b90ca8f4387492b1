"""Imports point one way, and a backend knows no op. import-linter checks the Python, by .importlinter."""

import re
from collections import Counter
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


def test_no_folder_of_the_pytorch_layer_has_more_than_16_modules():
    counts = Counter(path.parent for path in (ROOT / "pkc/torch").rglob("*.py"))
    assert max(counts.values()) <= 16, counts.most_common(1)
