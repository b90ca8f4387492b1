"""PyTorch's private names are in one module, and importing pkc.torch needs none of them."""

import ast
from pathlib import Path

import pytest
from processes import python

from pkc.torch.core import private_api

LAYER = Path(__file__).parents[2] / "pkc" / "torch"


def is_private(name):
    return name.startswith("_") and not name.startswith(("__", "_pkc_"))


def test_no_other_module_has_a_private_name_of_pytorchs():
    trees = {path: ast.parse(path.read_text()) for path in LAYER.rglob("*.py") if path.name != "private_api.py"}
    own = {"_kernels", "_panels", "_replace", "_fields", "_current_frames"}  # the last three are Python's
    own |= {"_init_weights", "_attn_implementation", "_pad_token_tensor"}  # these and the next are transformers'
    own |= {"_generation_defaults", "_get_default_generation_params"}
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
            own.add(getattr(node, "name", None) or node.id)
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own:
                assert ast.unparse(node.value).endswith(("self", "_kernels")), f"{path.name}: {ast.unparse(node)}"
            if isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
                names = [*node.module.split("."), *[each.name for each in node.names]]
                assert not any(map(is_private, names)), f"{path.name}: {ast.unparse(node)}"


def test_this_pytorch_has_them_all():
    assert all(getattr(private_api, name) is not None for name in private_api.NAMES)
    assert all(hasattr(*private_api.place(name)) for name in private_api.PLACES)


@pytest.mark.needs_all_draws
def test_the_import_looks_none_up():
    code = "from pkc.torch.core import private_api as p; print([*p.NAMES.keys() & vars(p).keys(), *p._OWNERS])"
    assert python(code) == "[]"


def test_one_that_is_gone_is_named(monkeypatch):
    monkeypatch.setitem(private_api.NAMES, "gone", "torch._C._gone")
    with pytest.raises(NotImplementedError, match=r"torch\._C\._gone, which PyTorch"):
        _ = private_api.gone
