"""Threads, signals, stacks, fork, and floating-point modes."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import UPDATED, arguments_for, as_list, fingerprint, plain_results
from processes import python

import pkc
from pkc.contracts import CONTRACTS, FORMATS, function_of

LARGE = np.random.default_rng(0).standard_normal((64, 20000), np.float32)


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


@pytest.mark.needs_neon
@pytest.mark.needs_linux  # the layout here is glibc's
def test_the_fpcr_changes_no_result_and_is_restored(backend):
    libm, saved, found = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 2)(), (ctypes.c_uint32 * 2)()
    # Flush to zero in 32 and 16 bits, the default NaN, and the float16 format that has no infinity.
    odd = (ctypes.c_uint32 * 2)(1 << 24 | 1 << 19 | 1 << 25 | 1 << 26, 0)
    arrays = [np.float32([-89, -100, 1e-40, 3] * 9), np.float16([-12, -16, np.inf, 1e-7] * 9)]
    expected = [pkc.silu(x, backend=backend).tobytes() for x in arrays]
    libm.fegetenv(saved)
    libm.fesetenv(odd)
    try:
        results = [pkc.silu(x, backend=backend).tobytes() for x in arrays]
        libm.fegetenv(found)
    finally:
        libm.fesetenv(saved)
    assert results == expected
    assert found[0] >> 24 == odd[0] >> 24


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


def test_every_op_from_many_threads_at_once(threads):
    """With no GIL, the bindings themselves run side by side, on the same inputs."""
    random, ops = np.random.default_rng(0), [op for op in CONTRACTS if op not in UPDATED]
    calls = [(op, arguments_for(op, shape, FORMATS["float32"], random)) for op in ops for shape in [(3, 9), (70, 300)]]
    expected = [fingerprint(plain_results(*call)) for call in calls]

    def results(number):
        threads(1 + number % 3)
        with pytest.raises(ValueError, match="axis"):
            pkc.softmax([1.0], 1)
        return [fingerprint(as_list(function_of(op)(**arguments))) for op, arguments in calls]

    with ThreadPoolExecutor(8) as pool:
        assert all(found == expected for found in pool.map(results, range(24)))


@pytest.mark.needs_free_threading
def test_importing_leaves_the_gil_off():
    assert python("import sys, pkc.special; print(sys._is_gil_enabled())") == "False"


def test_threads_may_be_the_first_to_pass_a_tensor_all_at_once():
    pytest.importorskip("torch")
    code = """
import threading, pkc, torch
from concurrent.futures import ThreadPoolExecutor
start, x = threading.Barrier(8), torch.zeros(9)
with ThreadPoolExecutor(8) as pool:
    print(set(pool.map(lambda _: (start.wait(), pkc.sigmoid(x)[0].item())[1], range(8))))
"""
    assert python(code) == "{0.5}"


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


def test_workers_that_are_no_longer_wanted_stay_asleep():
    code = """
import os, re, time, numpy as np, pkc
def wakes():
    time.sleep(0.3)
    texts = {task: open(f"/proc/self/task/{task}/status").read() for task in os.listdir("/proc/self/task")}
    return {task: re.findall(r"ctxt_switches:\\s+(\\d+)", text) for task, text in texts.items()}
x = np.zeros(2**24, np.float32)
pkc.set_num_threads(32)
pkc.sigmoid(x, out=x)
pkc.set_num_threads(2)
before = wakes()
for _ in range(50):
    pkc.sigmoid(x[: 2**20], out=x[: 2**20])
print(len(before), sum(count != before[task] for task, count in wakes().items()))
"""
    assert python(code, OPENBLAS_NUM_THREADS="1") == "32 2"


@pytest.mark.parametrize("count", [1, 3])
def test_ctrl_c_stops_a_long_call(count):
    """Each call takes another loop, and would run for minutes at least."""
    code = """
import signal, numpy as np, pkc
def repeated(*shape):
    return np.broadcast_to(np.float32(1), shape)
signal.signal(signal.SIGALRM, signal.default_int_handler)
x, labels = np.arange(5e6, dtype=np.float32) / 1e6, np.zeros(10**6, int)
expected = pkc.softmax(x)
for op, *arguments in [
    (pkc.logsumexp, repeated(10**6, 10**7)),
    (pkc.logsumexp, repeated(1, 10**13)),
    (pkc.logsumexp, repeated(10**7, 10**6), 0),
    (pkc.logsumexp, np.broadcast_to(np.ones(64, np.float32), (10**11, 64)), 0),
    (pkc.bias_add_backward, repeated(10**11, 100)),
    (pkc.cross_entropy, repeated(10**6, 10**7), labels),
    (pkc.token_logprobs, repeated(10**6, 10**7), labels),
    (pkc.matmul, repeated(100, 10**11), repeated(10**11, 100)),
    (pkc.matmul, repeated(1, 10**13), np.broadcast_to(x[:64], (10**13, 64))),
    (pkc.attention, *[repeated(1, 1, 10**6, 4)] * 3),
    (pkc.attention_backward, *[repeated(1, 2, 10**5, 4)] * 4),
    (pkc.gated_delta_rule, *[repeated(1, 10**6, 1, n) for n in (10**4, 10**4, 2)], *[repeated(1, 10**6, 1)] * 2),
]:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        op(*arguments)
    except KeyboardInterrupt:
        print(np.array_equal(pkc.softmax(x), expected))
"""
    assert python(code, PKC_NUM_THREADS=str(count)).split() == ["True"] * 12


def test_a_handler_that_returns_lets_the_call_finish():
    code = """
import signal, numpy as np, pkc
x, seen = np.broadcast_to(np.arange(5e4, dtype=np.float32) / 1e4, (20000, 50000)), []
signal.signal(signal.SIGALRM, lambda *_: seen.append(pkc.logsumexp(x[:100])[0]))
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.02)
result = pkc.logsumexp(x)
signal.setitimer(signal.ITIMER_REAL, 0)
print(len({*result, *seen}), len(seen) > 0)
"""
    assert python(code) == "1 True"


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer enlarges every frame")
@pytest.mark.needs_all_draws
def test_every_op_fits_a_small_stack():
    code = """
import threading, numpy as np, pkc
from calls import arguments_for
from pkc.contracts import CONTRACTS, FORMATS, function_of
random, done = np.random.default_rng(0), []
calls = [
    (function_of(op), arguments_for(op, shape, FORMATS[type], random))
    for op in CONTRACTS
    for shape in [(1, 2**18 + 1), (300, 10), (70, 300), (3, 5000)]
    for type in ("float32", "float16", "float64")
]
calls += [(pkc.log_softmax, {"x": np.zeros((1, 2**20), np.float32)})]
def call_all():
    for backend in set(pkc.backends()) - {"cuda"}:
        for function, arguments in calls:
            function(**arguments, backend=backend)
    print("done")
pkc.set_num_threads(2)
threading.stack_size(64 << 10)
threading.Thread(target=call_all).start()
"""
    assert python(code, PYTHONPATH=os.path.dirname(__file__)) == "done"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"cpu.max": "800000 100000", "a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 0),
        ("0::/seen/from/the/host", {"cpu.max": "400000 100000"}, 4),
        (
            "5:cpuset:/x\n4:cpu,cpuacct:/a\n0::/",
            {"cpu/a/cpu.cfs_quota_us": "250000", "cpu/a/cpu.cfs_period_us": "50000"},
            5,
        ),
        ("4:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, 0),
    ],
)
def test_the_quota_is_the_tightest_above_the_processs_own_cgroup(groups, files, cores, tmp_path):
    contents = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert pkc._kernels._cores_in_quota(tmp_path) == cores
