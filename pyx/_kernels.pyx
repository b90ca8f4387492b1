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

include "native.pxi"
include "arguments.pxi"
include "missing_arguments.pxi"
include "backends.pxi"
include "interrupts.pxi"

include "view.pxi"
include "numpy_arrays.pxi"
include "masked_arrays.pxi"
include "dlpack.pxi"
include "torch_tensors.pxi"
include "frameworks.pxi"

include "job.pxi"
include "row_job.pxi"

include "activations.pxi"
include "bias.pxi"
include "dropout.pxi"
include "softmax.pxi"
include "cross_entropy.pxi"
include "token_logprobs.pxi"
include "shards.pxi"
include "fast_copy.pxi"

name_missing_arguments(sigmoid)

__version__ = PKC_VERSION.decode()
