"""A test that is marked `needs_<name>` is deselected where that is absent, and counted in one line at the end.

PKC_TEST_REQUIRE lists names, with commas between them, whose absence is an error.
"""

import collections
import ctypes
import functools
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import count_instructions
import numpy as np
import pytest
from devices import DEVICE, HOST_CUDA
from draws import TIMES

import pkc

BACKENDS = pkc.backends()
ARCHITECTURES = pkc._kernels._describe()["cuda_architectures"] or ""
ABSENT = pytest.StashKey[dict[str, int]]()


def _installed(*modules: str) -> bool:
    return all(map(find_spec, modules))


def _has_cuobjdump() -> bool:
    return all(shutil.which(tool, path=count_instructions.PATH) for tool in ("cuobjdump", "nvdisasm"))


def _gpus() -> int:
    return import_module("torch").cuda.device_count() if "cuda" in BACKENDS else 0


def _jax_has_a_gpu() -> bool:
    return "cuda" in BACKENDS and _installed("jax") and import_module("jax").default_backend() == "gpu"


# By name: what the summary calls it, and whether it is here.
NEEDS: dict[str, tuple[str, Callable[[], object]]] = {
    **{name: (name, functools.partial(BACKENDS.__contains__, name)) for name in ("scalar", "avx2", "avx512", "neon")},
    "narrow_x86": ("an x86 without avx512", lambda: "avx2" in BACKENDS and "avx512" not in BACKENDS),
    "cuda": ("a GPU", lambda: "cuda" in BACKENDS),
    "device": ("a GPU", lambda: "cuda" in BACKENDS or HOST_CUDA or DEVICE),
    "torch_cuda": ("a GPU in PyTorch", _gpus),
    "two_gpus": ("several GPUs", lambda: _gpus() >= 2),
    "three_gpus": ("several GPUs", lambda: _gpus() >= 3),
    "jax_cuda": ("a GPU in JAX", lambda: DEVICE == "cpu" or _jax_has_a_gpu()),
    "torch_2_13": ("PyTorch 2.13 or later", lambda: import_module("torch").__version__ >= "2.13"),
    "cupy": ("CuPy", lambda: _installed("cupy")),
    "cuda_build": ("a build with CUDA", lambda: ARCHITECTURES),
    "cpu_build": ("a build without CUDA", lambda: not ARCHITECTURES),
    "sm_90_build": ("a build for sm_90", lambda: re.search(r"\b90(?!-virtual)", ARCHITECTURES)),
    "nvcc": ("nvcc", lambda: shutil.which("nvcc")),
    "gcc": ("GCC on Linux", lambda: sys.platform == "linux" and shutil.which("g++")),
    "linux": ("Linux", lambda: sys.platform == "linux"),
    "mallinfo": ("glibc's count of its memory", lambda: hasattr(ctypes.CDLL(None), "mallinfo2")),
    "long_double": ("a wide long double", lambda: np.finfo(np.longdouble).nmant >= 60),
    "free_threading": ("a free-threaded Python", lambda: sysconfig.get_config_var("Py_GIL_DISABLED")),
    "bench": ("pkc[bench]", lambda: _installed("openvino", "ai_edge_litert")),
    "clients": ("pkc[clients]", lambda: _installed("ray", "lm_eval")),
    "zig": ("pkc[cross]", lambda: _installed("ziglang", "Cython", "tvm_ffi")),
    "cuobjdump": ("pkc[cross]", _has_cuobjdump),
    "all_draws": ("PKC_TEST_DRAWS=1", lambda: TIMES >= 1),
    "dry_run": ("PKC_TEST_DRY_RUN=1", lambda: os.environ.get("PKC_TEST_DRY_RUN")),
}


@functools.cache
def is_here(name: str) -> bool:
    return bool(NEEDS[name][1]())


def pytest_configure(config: pytest.Config) -> None:
    for name, (called, _) in NEEDS.items():
        config.addinivalue_line("markers", f"needs_{name}: deselected without {called}")
    required = re.findall(r"[^,\s]+", os.environ.get("PKC_TEST_REQUIRE", ""))
    if unknown := [name for name in required if name not in NEEDS]:
        raise pytest.UsageError(f"PKC_TEST_REQUIRE names {', '.join(unknown)}, but takes only {', '.join(NEEDS)}")
    if missing := [name for name in required if not is_here(name)]:
        raise pytest.UsageError(f"PKC_TEST_REQUIRE names what is absent here: {', '.join(missing)}")


@pytest.hookimpl(trylast=True)  # so that it counts only what -k and -m have left
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    kept, dropped = [], []
    counts: collections.Counter[str] = collections.Counter()
    for item in items:
        names = [mark.name.removeprefix("needs_") for mark in item.iter_markers() if mark.name.startswith("needs_")]
        if absent := [name for name in names if not is_here(name)]:
            counts[NEEDS[absent[0]][0]] += 1
        (dropped if absent else kept).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
    config.stash[ABSENT] = dict(counts.most_common())
    if hasattr(config, "workeroutput"):
        config.workeroutput["absent"] = config.stash[ABSENT]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    """Under xdist only the workers collect, each of them every test."""
    if not error:
        node.config.stash[ABSENT] = node.workeroutput.get("absent", {})


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if counts := config.stash.get(ABSENT, {}):
        each = ", ".join(f"{called} ({count})" for called, count in counts.items())
        terminalreporter.write_line(f"{sum(counts.values())} deselected for want of: {each}")
