# The numbers that the block's random fills start from, on the host.

cdef extern from "math/random.h" namespace "pkc::baseline" nogil:
    const uint64_t kGolden
    uint64_t all_random_bits(uint64_t counter, uint64_t seed)


def _uniform_draws(uint64_t seed, uint64_t start, Py_ssize_t count, bint in_double):
    """The top 24 bits of each word of the stream, or 53 for float64, as a fraction. It gives a NumPy array."""
    cdef cnp.ndarray draws = np.empty(count, np.float64 if in_double else np.float32)
    cdef void* data = cnp.PyArray_DATA(draws)
    cdef Py_ssize_t i
    cdef uint64_t word
    with nogil:
        for i in range(count):
            word = all_random_bits((start + i) * kGolden, seed)
            if in_double:
                (<double*>data)[i] = <int64_t>(word >> 11) * (1.0 / 9007199254740992.0)
            else:
                (<float*>data)[i] = <int32_t>(word >> 40) * <float>(1.0 / 16777216.0)
    return draws
