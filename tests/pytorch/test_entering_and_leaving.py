"""Entering and leaving the block leaks nothing, survives interrupts and threads, and spares others' kernels."""

import ctypes
import gc
import itertools
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from block_state import X, state
from families import assert_same_bits
from torch.utils._python_dispatch import TorchDispatchMode

import pkc
import pkc.torch as pt


def bytes_from_malloc():
    class Info(ctypes.Structure):
        _fields_ = [(f"field{place}", ctypes.c_size_t) for place in range(10)]

    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    return mallinfo().field4 + mallinfo().field7  # mapped apart, and in use on the heap


@pytest.mark.needs_mallinfo
@pytest.mark.needs_all_draws
def test_entering_leaks_nothing():
    def enter(times):
        for _ in range(times):
            with pt.reproducible(allow="svd"):
                X.exp()

    enter(4)
    before = bytes_from_malloc()
    enter(20)
    assert bytes_from_malloc() - before < 20 * 4000  # one handle of each stock kernel would be 100,000


def lines_run(stop_at=None):
    """Enters and leaves. KeyboardInterrupt is raised at that visit to that line of the block's own code."""
    visits = {}

    def trace(frame, event, argument):
        name = frame.f_code.co_filename
        if not name.endswith(("block/context.py", "block/settings.py", "registration.py", "late_backward.py")):
            return None
        place = name, frame.f_lineno, event
        visits[place] = visits.get(place, 0) + 1
        if (place, visits[place]) == stop_at:
            raise KeyboardInterrupt
        return trace

    block = pt.reproducible()
    sys.settrace(trace)
    try:
        with block:
            pass
    finally:
        sys.settrace(None)
    return visits


@pytest.mark.needs_all_draws
def test_an_interrupt_anywhere_leaves_pytorch_as_it_was():
    before = state()
    lines_run()
    visits = lines_run()
    stops = [(place, (count + 1) // 2) for place, count in visits.items()]
    in_block = [stop for stop in stops if stop[0][0].endswith("context.py") and stop[0][2] != "line"]
    assert len(in_block) >= 6
    for stop in in_block + stops[::5]:
        with pytest.raises(KeyboardInterrupt):
            lines_run(stop)
        assert state() == before, stop
    with pt.reproducible():
        assert_same_bits(X.exp(), pkc.exp(X))


def test_other_threads_may_run_operators_meanwhile():
    square, is_over, errors = X[:64].view(8, 8), threading.Event(), []
    expected = (F.linear(square, square).exp() * 2).sum()

    def work():
        try:
            while not is_over.is_set():
                torch.testing.assert_close((F.linear(square, square).exp() * 2).sum(), expected)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            with pt.reproducible():
                assert_same_bits(X.exp(), pkc.exp(X))
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    assert errors == []


class PassingOn(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        return operator(*arguments, **keywords or {})


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize(("key", "is_late"), [*itertools.product(["CPU", "AutogradCPU"], [False, True])])
def test_another_librarys_python_kernels_outlast_the_block(key, is_late):
    rows, calls = X[:900].view(3, 300), []

    def linear(x, weight, bias=None):
        calls.append("linear")
        return x @ weight.T

    def register():
        library.impl("linear", linear, key)
        library.impl("exp", lambda x: calls.append("exp") or x.clone(), "CPU")

    with torch.library._scoped_library("aten", "IMPL") as library:
        if not is_late:
            register()
        with pt.reproducible():
            if is_late:
                register()
            for mode in (torch.no_grad(), torch.inference_mode()):
                with mode:
                    assert_same_bits(F.linear(rows, rows), pkc.linear(rows, rows))
                    assert_same_bits(X.exp(), pkc.exp(X))
            assert X.to("meta").exp().is_meta
        calls.clear()
        with PassingOn():
            F.linear(rows, rows).exp()
        assert calls == ["linear", "exp"]
    with pt.reproducible():
        assert_same_bits(X.exp(), pkc.exp(X))
