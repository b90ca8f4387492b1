"""Devices, streams and errors, as the CUDA stand-in records them. test_native.py runs this file."""

import ctypes
import gc
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from calls import arguments_for, as_list, fingerprint, plain_results
from devices import HOST_CUDA, Producer, StandInArray

import pkc
from pkc.contracts import CONTRACTS, FORMATS

pytestmark = pytest.mark.skipif(not HOST_CUDA, reason="runs inside test_native.py, with the stand-in loaded")
X = np.zeros((3, 50), np.float32)


class Record(ctypes.Structure):
    names = ("launches", "device", "stream", "largest_cluster", "allocations", "events", "waiting_stream", "next_error")
    _fields_ = tuple((name, ctypes.c_int64) for name in names)


@pytest.fixture
def record():
    return Record.in_dll(ctypes.CDLL(HOST_CUDA), "host_cuda_record")


@pytest.mark.parametrize("op", CONTRACTS)
def test_host_arrays_go_there_and_back(op, record):
    random = np.random.default_rng(0)
    for format in list(FORMATS.values()) * 3:
        clean, launches = arguments_for(op, (2, 3, 37), format, random), record.launches
        expected = fingerprint(plain_results(op, clean))
        arguments = {
            name: np.asfortranarray(v) if isinstance(v, np.ndarray) and v.ndim else v for name, v in clean.items()
        }
        assert fingerprint(as_list(getattr(pkc, op)(**arguments, backend="cuda"))) == expected
        assert record.launches > launches


def test_kernels_run_on_the_arrays_device_and_allocate_nothing(record):
    allocations = record.allocations
    for device in (1, 0):
        pkc.bias_add_backward(StandInArray(X, device))
        assert (record.device, record.allocations) == (device, allocations)
        pkc.sigmoid(StandInArray(X, 1))
    pkc.sigmoid(X, backend="cuda")
    assert record.device == 0, "the thread's device was not restored"


def test_clusters_are_used_only_where_they_exist(record):
    for device, expected in ((1, 1), (0, 16)):
        record.largest_cluster = 0
        pkc.logsumexp(StandInArray(np.zeros(262144, np.float32), device))
        assert record.largest_cluster == expected


def test_a_framework_with_no_stream_is_ordered_by_events(record):
    x, record.waiting_stream = StandInArray(X, 0), 0
    pkc.sigmoid(x)
    assert (x.streams, record.stream, record.waiting_stream) == ([1], 0, StandInArray.STREAM)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is not None, "the input was released while a kernel could still read it"
    pkc.sigmoid(StandInArray(X, 0))
    assert alive() is None
    assert record.events <= 2


def test_a_framework_like_cupy_gives_its_stream_and_memory(record, monkeypatch):
    class Array(Producer):
        device = nullcontext()

    def empty(shape, dtype):
        return Array(np.empty(shape, dtype), device_type=2, device_id=1)

    streams = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=100 + device))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, empty=empty, cuda=streams))
    x, labels = Array(X, device_type=2, device_id=1), StandInArray(np.zeros(3, int), 1)
    assert pkc.cross_entropy(x, labels).array == pytest.approx(np.log(50))
    assert (record.stream, x.streams, labels.streams) == (101, [101], [101])


def test_a_producer_that_cannot_allocate_needs_out():
    x, out = Producer(X, device_type=2), Producer(X.copy(), device_type=2)
    with pytest.raises(TypeError, match="pass out"):
        pkc.sigmoid(x)
    assert (pkc.sigmoid(x, out=out).array == 0.5).all()


def test_arrays_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="bias is on GPU 1, but x is on GPU 0"):
        pkc.bias_add(StandInArray(X, 0), StandInArray(X[0], 1))


@pytest.mark.parametrize(("code", "error"), [(719, RuntimeError), (2, MemoryError)])
def test_a_cuda_error_becomes_an_exception(record, code, error):
    for x in (X, StandInArray(X, 0)):
        record.next_error = code
        with pytest.raises(error, match="CUDA"):
            pkc.softmax(x, backend="cuda")
    with pytest.raises(RuntimeError, match="CUDA"):
        pkc.sigmoid(StandInArray(X, 5))
