"""Threads, fork, and floating-point modes."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pkc

LARGE = np.random.default_rng(0).standard_normal((64, 20000), np.float32)


def python(code, **environment):
    clean = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=clean | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_flush_to_zero_changes_no_result_and_is_restored():
    code = """
import numpy as np, pkc, torch
x, tiny = np.full(1_000_000, -89, np.float32), np.float32([1e-40])
assert torch.set_flush_denormal(True)
pkc.set_num_threads(4)  # the workers start now, and inherit the mode
print({int(bits) for backend in pkc.backends() for bits in np.unique(pkc.sigmoid(x, backend=backend).view(np.uint32))})
print((tiny * np.float32(2)).view(np.uint32)[0])
"""
    assert python(code).split() == [str({int(pkc.sigmoid(np.float32(-89)).view(np.uint32))}), "0"]


def test_a_rounding_mode_changes_no_result_and_is_restored(backend):
    libm, upward = ctypes.CDLL(None), 0x800 if os.uname().machine == "x86_64" else 0x400000

    def results():
        return pkc.dropout(LARGE, 0.3, 1, backend=backend).tobytes(), pkc.cross_entropy(
            LARGE, [0] * 64, label_smoothing=0.3, backend=backend
        ).tobytes()

    expected = results()
    assert libm.fesetround(upward) == 0
    try:
        found, mode = results(), libm.fegetround()
    finally:
        libm.fesetround(0)
    assert (found, mode) == (expected, upward)


def test_the_pool_restarts_after_fork():
    code = """
import os, numpy as np, pkc
pkc.set_num_threads(3)
x = np.arange(4e6, dtype=np.float32) / 1e6
before = pkc.sigmoid(x)
if (child := os.fork()) == 0:
    os._exit(int(not np.array_equal(pkc.sigmoid(x), before) or len(os.listdir("/proc/self/task")) != 3))
print(os.waitpid(child, 0)[1], np.array_equal(pkc.sigmoid(x), before))
"""
    assert python(code) == "0 True"


def test_eight_callers_at_once(threads):
    threads(4)
    expected = pkc.log_softmax(LARGE).tobytes()
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: pkc.log_softmax(LARGE).tobytes() == expected, range(64)))


def test_a_large_call_releases_the_gil():
    code = """
import sys, threading, numpy as np, pkc
sys.setswitchinterval(1000)  # so that the other thread runs only where the GIL is released
x, go, seen = np.zeros(30_000_000, np.float32), threading.Event(), []
threading.Thread(target=lambda: go.wait() and seen.append(1)).start()
go.set()
for _ in range(20):
    seen or pkc.sigmoid(x, out=x)
print(seen)
"""
    assert python(code) == "[1]"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"PKC_NUM_THREADS": "5", "OMP_NUM_THREADS": "3"}, 5),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"PKC_NUM_THREADS": "many"}, 1),
        ({}, 1),
    ],
)
def test_the_default_thread_count(environment, expected):
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import pkc; print(pkc.get_num_threads())"
    )
    assert python(code, **environment) == str(expected)


def test_importing_loads_nothing_optional_and_starts_no_thread():
    code = """
import os, sys, numpy as np
threads = len(os.listdir("/proc/self/task"))
import pkc
pkc.sigmoid(np.zeros(64))
print({"torch", "ml_dtypes", "jax", "scipy"} & set(sys.modules), len(os.listdir("/proc/self/task")) - threads)
print("libpkc_cuda" in open("/proc/self/maps").read())
"""
    assert python(code).split() == ["set()", "0", "False"]


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer reserves more than the cap")
def test_a_result_that_cannot_fit_is_refused_at_once():
    code = """
import resource, numpy as np, pkc
resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
for rows in (2**22, 2**40):
    x, labels = np.broadcast_to(np.float32(0), (rows, 2**20)), np.broadcast_to(0, rows)
    for op, more in ((pkc.sigmoid, ()), (pkc.softmax, ()), (pkc.cross_entropy_with_grad, (labels,))):
        try:
            op(x, *more)
        except MemoryError:
            print("refused")
"""
    assert python(code, OPENBLAS_NUM_THREADS="1").split() == ["refused"] * 6
