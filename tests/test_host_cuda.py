"""Devices, streams and errors, as the CUDA stand-in records them. test_native.py runs this file."""

import ctypes
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from calls import arguments_for, as_list, fingerprint, plain_results
from devices import HOST_CUDA, StandInArray
from producers import Producer

import pkc
from pkc.contracts import CONTRACTS, FORMATS, function_of

pytestmark = pytest.mark.skipif(not HOST_CUDA, reason="runs inside test_native.py, with the stand-in loaded")
X = np.zeros((3, 50), np.float32)


class Record(ctypes.Structure):
    names = "launches device stream blocks threads cluster shared_bytes allocations unfinished"
    settings = "next_error capturing driver load_error_on_0 load_error_on_1"
    _fields_ = tuple((name, ctypes.c_int64) for name in f"{names} {settings}".split())


@pytest.fixture
def record():
    record = Record.in_dll(ctypes.CDLL(HOST_CUDA), "host_cuda_record")
    yield record
    record.capturing = record.load_error_on_0 = record.load_error_on_1 = 0
    record.driver = 13000
    pkc._kernels._load_cuda(HOST_CUDA)
    pkc._kernels._force_teams()


@pytest.mark.parametrize("op", CONTRACTS)
def test_host_arrays_go_there_and_back(op, record):
    random = np.random.default_rng(0)
    for format in list(FORMATS.values()) * 3:
        clean, launches = arguments_for(op, (2, 3, 37), format, random), record.launches
        expected = fingerprint(plain_results(op, clean))
        arguments = {
            name: np.asfortranarray(v) if isinstance(v, np.ndarray) and v.ndim else v for name, v in clean.items()
        }
        assert fingerprint(as_list(function_of(op)(**arguments, backend="cuda"))) == expected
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
        pkc.logsumexp(StandInArray(np.zeros(262144, np.float32), device))
        assert record.cluster == expected


def test_a_plain_call_holds_every_input_and_its_teams_stay(record):
    x, out = StandInArray(np.zeros((10, 1000), np.float32), 1), StandInArray(np.zeros((10, 1000), np.float32), 1)
    pkc.softmax_backward(x, x, out=out)
    assert (record.blocks, record.shared_bytes // 4000) == (3, 2)
    pkc.softmax_backward(StandInArray(np.zeros((10, 1001), np.float32)[:, 1:], 1), x, out=out)
    assert (record.blocks, record.shared_bytes // 4000) == (10, 1)
    pkc._kernels._force_teams(128, 1, False)
    pkc.softmax(x, out=out)
    assert (record.blocks, record.threads) == (10, 128)


def test_more_bands_of_rows_than_a_grid_has_along_y():
    rows = np.arange(2**16 + 1, dtype=np.float32)
    x = np.lib.stride_tricks.as_strided(rows, (len(rows), 129), (4, 0))
    assert np.array_equal(pkc.dropout_eval(StandInArray(x, 0)).fetch(), x)


def test_a_framework_with_no_stream_gets_its_arrays_back_when_the_call_returns(record):
    x = StandInArray(X, 0)
    result = pkc.sigmoid(x)
    assert (x.streams, record.stream, record.unfinished) == ([1], 0, 0)
    assert (result.fetch() == 0.5).all()
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_a_framework_like_cupy_gives_its_stream_and_memory(record, monkeypatch):
    class Array(Producer):
        device = nullcontext()

    def empty(shape, dtype):
        return Array(np.empty(shape, dtype), device_type=2, device_id=1)

    streams = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=100 + device))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, empty=empty, cuda=streams))
    x, labels = Array(X, device_type=2, device_id=1), StandInArray(np.zeros(3, int), 1)
    assert pkc.cross_entropy(x, labels).array == pytest.approx(np.log(50))
    assert (record.stream, x.streams, labels.streams, record.unfinished) == (101, [101], [101], 0)
    pkc.sigmoid(x)
    assert record.unfinished == 1, "a call waited, though its framework knows the stream"
    record.capturing = 1
    pkc.cross_entropy(x, labels)
    assert record.unfinished > 1, "a call waited during a graph's capture"


def test_a_step_a_rate_and_an_offset_may_be_on_the_device():
    x = np.random.default_rng(0).standard_normal((3, 50), np.float32)
    expected = (*pkc.adamw(x.copy(), x, X.copy(), X.copy(), 3, lr=0.25), pkc.sample(x, 1, offset=3))
    three, arrays = StandInArray(np.array(3), 0), [StandInArray(each.copy(), 0) for each in (x, x, X, X)]
    found = (*pkc.adamw(*arrays, three, lr=StandInArray(np.array(0.25), 0)), pkc.sample(arrays[1], 1, offset=three))
    assert fingerprint([each.fetch() for each in found]) == fingerprint(expected)


def test_xlas_handler_queues_a_program_on_its_stream(record):
    """The frame is words of 64 bits. test_jax.py compares its layout with XLA's header."""
    kept = []

    def address(*words):
        kept.append(np.array(words, np.uint64))
        return kept[-1].ctypes.data

    def buffers(arrays):
        return 0, 0, len(arrays), 0, address(*[address(0, 0, 0, each.ctypes.data) for each in arrays])

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint64))
    def get_stream(query):
        query[3] = 77

    x, program = np.random.default_rng(0).standard_normal((300, 50), np.float32), pkc._kernels._Program(for_gpu=True)
    result = pkc.bias_add_backward(program.buffer("float32", x.shape))
    arrays = [x, *(np.empty(shape, element) for element, shape in program.layouts[1:])]
    assert len(arrays) == 3, "it has no workspace"
    api = address(*[0] * 10, ctypes.cast(get_stream, ctypes.c_void_p).value)
    attributes = 0, 0, 1, 0, 0, address(address(0, len(program.code()), address(*program.code().view(np.uint64))))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    handler = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(pkc._kernels._xla_handlers()["CUDA"], None)
    frame = address(0, 0, api, 0, 3, *buffers(arrays[:1]), *buffers(arrays[1:]), *attributes)
    assert ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(handler)(frame) is None
    assert record.stream == 77
    assert np.array_equal(arrays[result.number], pkc.bias_add_backward(x))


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
    with pytest.raises(pkc.BackendUnavailableError, match="cudaError"):
        pkc.sigmoid(StandInArray(X, 5))


@pytest.mark.parametrize(
    ("code", "driver", "message"),
    [
        (222, 12010, r"PTX from CUDA {toolkit}, which needs {for_ptx}.* only CUDA 12\.1.*ARCHITECTURES=90"),
        (35, 11080, r"CUDA {toolkit} needs driver {for_machine_code} or later.* only CUDA 11\.8"),
        (35, 0, "no NVIDIA driver"),
        (209, 13000, "no code for host stand-in.*ARCHITECTURES=90"),
    ],
)
def test_a_device_that_cannot_load_a_kernel_is_not_listed(record, code, driver, message):
    record.load_error_on_0, record.driver = code, driver
    pkc._kernels._load_cuda(HOST_CUDA)
    assert "cuda" not in pkc.backends()
    toolkit = pkc._kernels._describe()["cuda_runtime"]
    for_ptx = {"12.9": "driver 575", "13.0": "driver 580"}.get(toolkit, "(a )?driver")
    message = message.format(toolkit=toolkit, for_ptx=for_ptx, for_machine_code=525 if toolkit < "13" else 580)
    for x in (X, StandInArray(X, 0)):
        with pytest.raises(pkc.BackendUnavailableError, match=message):
            pkc.sigmoid(x, backend="cuda")
    assert (pkc.sigmoid(StandInArray(X, 1)).fetch() == 0.5).all(), "the other device was refused too"


def test_a_device_that_was_full_is_tried_again(record):
    record.load_error_on_0 = 2
    pkc._kernels._load_cuda(HOST_CUDA)
    assert "cuda" not in pkc.backends()
    record.load_error_on_0 = 0
    assert "cuda" in pkc.backends()
