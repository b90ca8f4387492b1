# Sums, means and norms over any axes.

cdef extern from "shapes/binned_sum.h" namespace "pkc::baseline":
    const int64_t kMostBinnedTerms
    const int kBinnedWords

cdef extern from "call/sum_layout.h" namespace "pkc":
    int arrange_for_sum(const Array& x, uint64_t summed, Array& to)


cdef View squeezed(View base):
    cdef View view = reshaped(base, base.array.ndim)
    view.array.ndim = 0
    cdef int axis
    for axis in range(base.array.ndim):
        if base.array.shape[axis] != 1:
            view.array.shape[view.array.ndim] = base.array.shape[axis]
            view.array.strides[view.array.ndim] = base.array.strides[axis]
            view.array.ndim += 1
    return view


@cython.final
@cython.no_gc
cdef class SumJob(RowJob):
    cdef Op op
    cdef double divisor

    cdef int run_rows(self, View rows, View result, View bins, View earlier) except -1:
        self.axis = rows.array.ndim - 1
        return self.run(self.op, (rows, result, bins, earlier), NULL if self.op == Op.Norm else &self.divisor)

    cdef int64_t groups_of_parts(self, int64_t rows, int64_t length, int64_t stride) noexcept:
        """A GPU needs many rows, so it cuts each of a few long ones into so many groups of 32 parts."""
        if self.backend != CUDA:
            return 0
        cdef bint is_dense = stride == size_of(self.data.array.type)
        cdef int64_t wanted_rows = 1 << 10 if is_dense else 1 << 16, shortest = 4096 if is_dense else 64
        return min(32, wanted_rows // rows // 32, length // shortest // 32)

    cdef int run_axes(self, View terms, int kept, View result) except -1:
        """Sums along the last axis, and then merges the bins along each of the others that are not kept."""
        cdef int64_t length = terms.array.shape[kept], stride = terms.array.strides[kept], part
        cdef int64_t groups = self.groups_of_parts(result.array.size(), length, stride)
        cdef View rows = terms, rest = None, earlier = None, bins
        if groups and terms.array.ndim == kept + 1:
            part = length // (32 * groups)
            rows = with_axes(terms, terms.axes()[:kept] + [(groups, 32 * part * stride), (32, part * stride), (part, stride)])
            rest = sliced(terms, 32 * groups * part, length % (32 * groups))
        while rows.array.ndim > kept + 1:
            self.data, self.axis = rows, rows.array.ndim - 1
            bins = self.new_rows(self.statistic_type(), kBinnedWords, True)
            self.run_rows(rows, None, bins, earlier)
            words = (rows.array.shape[self.axis - 1] * kBinnedWords, size_of(bins.array.type))
            earlier = with_axes(bins, bins.axes()[: self.axis - 1] + [words])
            rows = with_axes(rows, rows.axes()[: self.axis - 1] + [(0, 0)])
        return self.run_rows(rows if rest is None else rest, result, None, earlier)


cdef object summed_over(Op op, bint is_mean, x, axis, keepdims, backend):
    cdef SumJob job = SumJob.__new__(SumJob)
    job.open(x, "x", backend)
    cdef uint64_t summed = named_axes(axis, job.data.array.ndim)
    cdef bint keeps_dims = flag(keepdims, "keepdims"), is_summed
    cdef int64_t shape[kMaxAxes]
    cdef int ndim = 0, i
    cdef double count = 1
    for i in range(job.data.array.ndim):
        is_summed = summed >> i & 1
        if is_summed:
            count *= job.data.array.shape[i]
        if keeps_dims or not is_summed:
            shape[ndim] = 1 if is_summed else job.data.array.shape[i]
            ndim += 1
    if count > kMostBinnedTerms:
        raise ValueError(f"x must have at most {kMostBinnedTerms} elements in each sum, got {count:.0f}")
    job.op, job.divisor = op, count if is_mean else 1
    cdef View result = job.new(job.statistic_type(), ndim, shape)
    cdef View terms = reshaped(job.data, job.data.array.ndim + 1)
    if result.array.size():
        job.run_axes(terms, arrange_for_sum(job.data.array, summed, terms.array), squeezed(result))
    return job.statistic(result)


def sum(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, backend: str = "auto") -> ArrayLike:
    """The sum over all axes, or over these, in float32 or wider. Neither the order nor added zeros change a bit.

    `axis` is one axis, a tuple of them, or None for all. The sum overflows only where its exact value does, and has
    fewer than 2^34 terms. A sum of nothing, or of zeros, is +0.

    >>> pkc.sum(np.ones(20_000_000, np.float16))
    np.float32(2e+07)
    """
    return summed_over(Op.DividedSum, False, x, axis, keepdims, backend)


def mean(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, backend: str = "auto") -> ArrayLike:
    """`sum` over the number of its terms, with no overflow on the way.

    A mean of nothing is NaN.

    >>> pkc.mean(np.float32([[3e38, 3e38], [1, 2]]), axis=1)
    array([3.0e+38, 1.5e+00], dtype=float32)
    """
    return summed_over(Op.DividedSum, True, x, axis, keepdims, backend)


def norm(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, backend: str = "auto") -> ArrayLike:
    """sqrt(sum(x**2)), whose squares neither overflow nor vanish.

    >>> pkc.norm(np.float32([3e-30, 4e-30]))
    np.float32(5e-30)
    """
    return summed_over(Op.Norm, False, x, axis, keepdims, backend)
