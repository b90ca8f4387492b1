# cython: language_level=3, auto_pickle=False, cdivision=True, boundscheck=False
# cython: wraparound=False, infer_types=False, annotation_typing=False, freethreading_compatible=True
"""The public functions. They are one extension module, so that a call crosses no module and no Python frame."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyObject_Call, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_Destructor, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset
from libcpp cimport bool as cbool
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlerror, dlopen, dlsym

import builtins
import math
import os
import re
import sys
import threading
import typing
from collections.abc import Iterable, Sequence

import numpy as np

cnp.import_array()

# For the annotations. An array is NumPy's, PyTorch's, CuPy's or JAX's, any other with DLPack, or what NumPy can read.
ArrayLike = typing.Any
Axes = int | Sequence[int] | None
Steps = int | Sequence[int]  # one number for all the axes of space, or one for each

# Held while a library is looked up or loaded. With no GIL, two threads must not set one global at once.
cdef object first_use = threading.RLock()

include "op_list.pxi"  # like families.pxi, made from src/core/op_list.txt
include "call/native.pxi"
include "call/arguments.pxi"
include "call/backends.pxi"
include "call/threads.pxi"
include "call/ceilings.pxi"
include "call/cuda_library.pxi"
include "call/interrupts.pxi"

include "arrays/view.pxi"
include "arrays/numpy_arrays.pxi"
include "arrays/masked_arrays.pxi"
include "arrays/dlpack.pxi"
include "arrays/torch_tensors.pxi"
include "arrays/planned_arrays.pxi"
include "arrays/frameworks.pxi"

include "call/recording.pxi"
include "call/job.pxi"
include "call/class_axes.pxi"
include "call/row_job.pxi"
include "call/short_call.pxi"
include "call/ptx.pxi"

include "ops/common/elementwise.pxi"
include "ops/common/labelled.pxi"
include "ops/common/norm.pxi"
include "ops/common/volumes.pxi"
include "families.pxi"
include "ops/common/quantized_weight.pxi"
include "call/torch_fast_path.pxi"
include "call/torch_rehearsal.pxi"
include "call/torch_block.pxi"
include "call/replay.pxi"
include "call/llm.pxi"
include "call/top_indices.pxi"
include "call/uniform_draws.pxi"

_FAMILIES = list(dict.fromkeys([family for family, _ in STRUCTS.values()]))
__version__ = PKC_VERSION.decode()
__all__ = ["BackendUnavailableError", "QuantizedWeight", "Shard", "__version__"]
__all__ += [name for name, value in globals().items() if type(value) is type(sigmoid) and not name.startswith("_")]
__all__ = [name for name in __all__ if not hasattr(builtins, name)]  # `import *` must leave `sum` and `pow` alone
