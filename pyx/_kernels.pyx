# cython: language_level=3, auto_pickle=False, cdivision=True, boundscheck=False
# cython: wraparound=False, infer_types=False
"""The public functions. They are one extension module, so that a call crosses no module and no Python frame."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_Destructor, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy
from libcpp cimport bool as cbool
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlerror, dlopen, dlsym

import math
import os
import sys
import threading

import numpy as np

cnp.import_array()

include "call/native.pxi"
include "call/arguments.pxi"
include "call/missing_arguments.pxi"
include "call/backends.pxi"
include "call/interrupts.pxi"

include "arrays/view.pxi"
include "arrays/numpy_arrays.pxi"
include "arrays/masked_arrays.pxi"
include "arrays/dlpack.pxi"
include "arrays/torch_tensors.pxi"
include "arrays/frameworks.pxi"

include "call/job.pxi"
include "call/row_job.pxi"

include "ops/activations.pxi"
include "ops/bias.pxi"
include "ops/dropout.pxi"
include "ops/softmax.pxi"
include "ops/cross_entropy.pxi"
include "ops/token_logprobs.pxi"
include "ops/shards.pxi"
include "call/fast_copy.pxi"

name_missing_arguments(sigmoid)

__version__ = PKC_VERSION.decode()
