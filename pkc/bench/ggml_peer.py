"""ggml's own product, from a build of llama.cpp. Its weights go where llama.cpp would put them, and so get repacked."""

import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from pkc.bench.workloads import Cell, Contender, NotOffered

FOLDER = "PKC_BENCH_GGML"  # the variable by which the command names the build to its workers
FLOAT32 = 0
TYPES = {"Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "Q2_K": 10, "Q3_K": 11, "Q4_K": 12, "Q5_K": 13}
TYPES |= {"Q6_K": 14, "IQ4_NL": 20, "IQ4_XS": 23, "MXFP4": 39}


class _Options(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("allocates_no_data", c_bool))


# Each function's result and then its parameters.
_FUNCTIONS: dict[str, list[Any]] = {
    "version": [c_char_p],
    "init": [c_void_p, _Options],
    "free": [None, c_void_p],
    "new_tensor_2d": [c_void_p, c_void_p, c_int, c_int64, c_int64],
    "mul_mat": [c_void_p] * 4,
    "new_graph_custom": [c_void_p, c_void_p, c_size_t, c_bool],
    "build_forward_expand": [None, c_void_p, c_void_p],
    "get_data": [c_void_p] * 2,
    "backend_cpu_init": [c_void_p],
    "backend_cpu_reg": [c_void_p],
    "backend_cpu_buffer_type": [c_void_p],
    "backend_cpu_set_n_threads": [None, c_void_p, c_int],
    "backend_free": [None, c_void_p],
    "backend_get_device": [c_void_p] * 2,
    "backend_reg_get_proc_address": [c_void_p, c_void_p, c_char_p],
    "backend_supports_op": [c_bool, c_void_p, c_void_p],
    "backend_alloc_ctx_tensors_from_buft": [c_void_p] * 3,
    "backend_buffer_free": [None, c_void_p],
    "backend_tensor_alloc": [c_int] + [c_void_p] * 3,
    "backend_tensor_set": [None, c_void_p, c_void_p, c_size_t, c_size_t],
    "backend_graph_compute": [c_int, c_void_p, c_void_p],
}


def library_in(folder: str) -> Path | None:
    """In a build's folder, or in its `bin`."""
    found = [path for place in (".", "bin") for path in Path(folder, place).glob("libggml-cpu.*")]
    return min(found, default=None)


@functools.cache
def library(folder: str) -> Any:
    loaded = ctypes.CDLL(str(library_in(folder)))
    functions = {name: getattr(loaded, f"ggml_{name}") for name in _FUNCTIONS}
    for name, (result, *parameters) in _FUNCTIONS.items():
        functions[name].restype, functions[name].argtypes = result, parameters
    silent = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda level, text, unused: None)
    loaded.ggml_log_set(silent, None)
    return SimpleNamespace(**functions, silent=silent)


class _Product:
    """One graph of all the products, which keeps ggml's threads awake from one to the next."""

    def __init__(self, ggml: Any, cell: Cell, x: Any, blocks: Any, copies: int) -> None:
        self.ggml, (rows, inputs, outputs) = ggml, cell.shape
        self.backend = self._owned(ggml.backend_cpu_init(), ggml.backend_free)
        ggml.backend_cpu_set_n_threads(self.backend, cell.threads)
        for place in self._places():
            of_weights, others = self._context(copies), self._context(copies)
            weights = [ggml.new_tensor_2d(of_weights, TYPES[cell.workload.format], inputs, outputs)]
            trial = ggml.backend_alloc_ctx_tensors_from_buft(of_weights, place)
            self._owned(trial, ggml.backend_buffer_free)
            data = ggml.new_tensor_2d(others, FLOAT32, inputs, rows)
            results = [ggml.mul_mat(others, weights[0], data)]
            if ggml.backend_supports_op(self.backend, results[0]):
                break
        shared = self._allocate(others, ggml.backend_cpu_buffer_type())
        weights += [
            ggml.new_tensor_2d(of_weights, TYPES[cell.workload.format], inputs, outputs) for _ in range(copies - 1)
        ]
        self._allocate(of_weights, place)
        ggml.backend_tensor_set(data, x.ctypes.data, 0, x.nbytes)
        self.graph = ggml.new_graph_custom(others, 2 * copies + 2, False)
        address = ggml.get_data(results[0])
        for weight in weights[1:]:
            results.append(ggml.mul_mat(others, weight, data))
            ggml.backend_tensor_alloc(shared, results[-1], address)  # as pkc's, they share one output
        for weight, result in zip(weights, results, strict=True):
            ggml.backend_tensor_set(weight, blocks.ctypes.data, 0, blocks.nbytes)
            ggml.build_forward_expand(self.graph, result)
        self.out = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), (rows, outputs))

    def _owned(self, address: int, free: Any) -> int:
        weakref.finalize(self, free, address)
        return address

    def _context(self, copies: int) -> int:
        return self._owned(self.ggml.init(_Options(2**20 + 2048 * copies, None, True)), self.ggml.free)

    def _allocate(self, context: int, place: int) -> int:
        return self._owned(self.ggml.backend_alloc_ctx_tensors_from_buft(context, place), self.ggml.backend_buffer_free)

    def _places(self) -> Iterator[int]:
        """The kinds of buffer that repack weights, and then the plain one."""
        ggml = self.ggml
        address = ggml.backend_reg_get_proc_address(ggml.backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts")
        extras = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(ggml.backend_get_device(self.backend))
        yield from itertools.takewhile(bool, extras)
        yield ggml.backend_cpu_buffer_type()

    def __call__(self) -> Any:
        self.ggml.backend_graph_compute(self.backend, self.graph)
        return self.out


def product(cell: Cell, x: Any, blocks: Any, copies: int) -> Contender:
    if FOLDER not in os.environ:
        raise NotOffered
    return Contender("run()", {"run": _Product(library(os.environ[FOLDER]), cell, x, blocks, copies)}, "ggml_mul_mat")
