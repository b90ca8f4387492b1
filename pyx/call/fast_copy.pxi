# The benchmark's ceiling.

cdef extern from "cpu/loops/fast_copy.h" namespace "pkc::cpu" nogil:
    enum:
        kCopyLineBytes
    void fast_copy(char* to, const char* source, int64_t size, int streams, bint past_cache) except +


def _fast_copy(cnp.ndarray out not None, cnp.ndarray x not None, int streams, bint past_cache):
    cdef int64_t size = cnp.PyArray_NBYTES(x)
    if not (cnp.PyArray_ISCARRAY(out) and cnp.PyArray_ISCARRAY_RO(x) and cnp.PyArray_NBYTES(out) == size):
        raise ValueError("out and x must be contiguous and of one size")
    if (<uintptr_t>cnp.PyArray_BYTES(out) | <uintptr_t>cnp.PyArray_BYTES(x)) % kCopyLineBytes:
        raise ValueError("out and x must start on a cache line")
    fast_copy(cnp.PyArray_BYTES(out), cnp.PyArray_BYTES(x), size, max(streams, 1), past_cache)
