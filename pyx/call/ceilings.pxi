# The fastest copy, read and multiply-add, which the benchmark compares the ops with.

def _fast_copy(cnp.ndarray out not None, cnp.ndarray x not None, int streams, bint past_cache):
    """The benchmark's ceiling."""
    cdef int64_t size = cnp.PyArray_NBYTES(x)
    if not (cnp.PyArray_ISCARRAY(out) and cnp.PyArray_ISCARRAY_RO(x) and cnp.PyArray_NBYTES(out) == size):
        raise ValueError("out and x must be contiguous and of one size")
    if (<uintptr_t>cnp.PyArray_BYTES(out) | <uintptr_t>cnp.PyArray_BYTES(x)) % 64:
        raise ValueError("out and x must start on a cache line")
    fast_copy(cnp.PyArray_BYTES(out), cnp.PyArray_BYTES(x), size, max(streams, 1), past_cache)


def _fast_read(cnp.ndarray x not None, int streams):
    """The ceiling of an op that only reads. It leaves out the last few cache lines."""
    if not cnp.PyArray_ISCARRAY_RO(x):
        raise ValueError("x must be contiguous")
    fast_read(cnp.PyArray_BYTES(x), cnp.PyArray_NBYTES(x), max(streams, 1))


def _multiply_adds(int64_t count):
    """The ceiling of a product."""
    multiply_adds(count)
