import gc
import os

import pytest
from devices import CPU_BACKENDS, DEVICE, HOST_CUDA, PLACES

import pkc
from pkc.contracts import FORMATS, Runner

pytest_plugins = ["needs"]
# test_native.py runs this file, with the stand-in loaded.
collect_ignore = [] if HOST_CUDA else ["test_host_cuda.py"]
MISSING = {} if HOST_CUDA or DEVICE else pkc._kernels._describe()["missing"]
ABSENT_PLACES = [pytest.param(name, marks=getattr(pytest.mark, f"needs_{name}")) for name in MISSING]


def pytest_configure():
    # Workers and the tests' own processes inherit these. A thread that spins would take another worker's core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # PyTorch and transformers make millions of objects, which each full collection walks.
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that no worker is left to finish it alone."""
    items.sort(key=lambda item: "cuda_kernels_on_the_host" not in item.name)


@pytest.fixture(params=[*PLACES, *ABSENT_PLACES])
def place(request):
    return PLACES[request.param]


@pytest.fixture
def run(place):
    """Calls an op in float32 on each backend."""
    return Runner(format=FORMATS["float32"], **place)


@pytest.fixture(params=CPU_BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def threads():
    before = pkc.get_num_threads()
    yield pkc.set_num_threads
    pkc.set_num_threads(before)
