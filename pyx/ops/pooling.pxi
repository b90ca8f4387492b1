# Pooling in one to three axes of space.

cdef extern from "shapes/pooling.h" namespace "pkc::baseline":
    struct PoolingParams:
        Sliding sliding
        int64_t is_adaptive, counts_padding, divisor


@cython.final
@cython.no_gc
cdef class PoolingJob(Job):
    cdef PoolingParams params
    cdef int64_t shape[2 + kSpace]  # of the pooled result

    cdef int read(self, x, size, stride, padding, dilation, ceil_mode, adaptive, backend) except -1:
        self.open(x, "x", backend)
        cdef int axis, space = space_of(self.data, "x")
        cdef Sliding* sliding = &self.params.sliding
        cdef bint rounds_up = flag(ceil_mode, "ceil_mode")
        cdef int64_t length
        if not 0 < math.prod(self.data.shape()[2:]) <= MOST_STEP:
            raise ValueError(f"x must have at least one place in space, and fewer than 2**31, got shape {self.data.shape()}")
        self.params.is_adaptive = flag(adaptive, "adaptive")
        read_steps(size, "size", space, 1, sliding.size)
        read_steps(size if stride is None else stride, "stride", space, 1, sliding.stride)
        read_steps(padding, "padding", space, 0, sliding.padding)
        read_steps(dilation, "dilation", space, 1, sliding.dilation)
        if math.prod([sliding.size[axis] for axis in range(kSpace)]) >> 62:
            raise ValueError(f"size must have fewer than 2**62 places, got {size}")
        self.shape[0], self.shape[1] = self.data.array.shape[0], self.data.array.shape[1]
        for axis in range(kSpace - space, kSpace):
            if self.params.is_adaptive:
                if stride is not None or sliding.padding[axis] or sliding.dilation[axis] > 1 or rounds_up:
                    raise ValueError("adaptive pooling takes no stride, padding, dilation or ceil_mode")
                length = sliding.size[axis]
            elif 2 * sliding.padding[axis] > (sliding.size[axis] - 1) * sliding.dilation[axis] + 1:
                raise ValueError(f"padding must be at most half of a window, got {padding} for size {size}")
            else:
                length = count_windows(sliding, axis, self.data, rounds_up)
            self.shape[axis + 2 + space - kSpace] = length
        return 0

    cdef int read_divisor(self, count_include_pad, divisor_override) except -1:
        self.params.counts_padding = flag(count_include_pad, "count_include_pad")
        self.params.divisor = 0 if divisor_override is None else integer(divisor_override, "divisor_override")
        if divisor_override is not None and not self.params.divisor:
            raise ValueError("divisor_override must not be 0")
        return 0

    cdef View pooled_input(self, source, str name):
        cdef View view = self.input(source, name)
        require_shape_of_result(view, self.data.array.ndim, self.shape)
        return view

    cdef int pool(self, Op op, tuple operands) except -1:
        cdef const int64_t* size = self.params.sliding.size
        cdef double work = self.data.array.size() * (1 if self.params.is_adaptive else <double>size[0] * size[1] * size[2])
        return run_on_volumes(self, op, operands, &self.params, work) if self.data.array.size() else 0


cdef PoolingJob begin_pooling(x, size, stride, padding, dilation, ceil_mode, adaptive, backend):
    cdef PoolingJob job = PoolingJob.__new__(PoolingJob)
    job.read(x, size, stride, padding, dilation, ceil_mode, adaptive, backend)
    return job


def max_pool(
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The largest value in each window of x, which is (batch, channels, *space). It is exact, and a NaN wins.

    The options are those of PyTorch's `max_pool1d`, `max_pool2d` and `max_pool3d`. With `adaptive`, `size` is that of the
    result, and the windows share out the space as in `adaptive_max_pool2d`. The result is in C order.

    >>> pkc.max_pool(np.float32([[[1, 5, 2, 0, 3]]]), 2, ceil_mode=True)
    array([[[5., 2., 3.]]], dtype=float32)
    """
    cdef PoolingJob job = begin_pooling(x, size, stride, padding, dilation, ceil_mode, adaptive, backend)
    job.shaped_output(out, job.data.array.ndim, job.shape)
    cdef View indices = None if _statistics is None else job.writable(_statistics, "indices", job.out.shape(), Type.Int64)
    job.pool(Op.MaxPool, (job.apart(job.data), job.out, indices))
    if indices is not None:
        job.result(indices)
    return job.result(job.out)


def max_pool_backward(
    dy: ArrayLike,
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The gradient of `max_pool`. A window's dy goes to the first of its largest values, or to its last NaN.

    An element's terms are added from +0, in the order of their windows.

    >>> pkc.max_pool_backward([[[1, 10, 100]]], [[[0, 7, 7, 2]]], 2, stride=1)
    array([[[  0.,  11., 100.,   0.]]])
    """
    cdef PoolingJob job = begin_pooling(x, size, stride, padding, dilation, ceil_mode, adaptive, backend)
    cdef View gradient = job.pooled_input(dy, "dy"), indices
    job.output(out)
    if _statistics is None:
        indices = job.scratch(Type.Int64, job.data.array.ndim, job.shape)
        job.pool(Op.MaxPool, (job.data, job.scratch(job.result_type, job.data.array.ndim, job.shape), indices))
    else:
        indices = job.pooled_input(_statistics, "indices")
        if indices.array.type != Type.Int64:
            raise TypeError(f"indices must have type int64, got {name_of(indices.array.type)}")
    job.pool(Op.MaxPoolBackward, (job.apart(gradient), indices, job.out))
    return job.result(job.out)


def avg_pool(
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """The mean of each window of x, which is (batch, channels, *space).

    The options are those of PyTorch's `avg_pool1d`, `avg_pool2d` and `avg_pool3d`, and `adaptive` is as in `max_pool`. A
    window's n values are added from +0 in C order, and then divided. So the error is at most `(n + 1) u sum(abs(x))`
    over the divisor, to first order and short of overflow. For a window as large as an image, `mean` is more accurate.

    >>> pkc.avg_pool(np.float32([[[1, 5, 2, 0]]]), 2)
    array([[[3., 1.]]], dtype=float32)
    """
    cdef PoolingJob job = begin_pooling(x, size, stride, padding, 1, ceil_mode, adaptive, backend)
    job.read_divisor(count_include_pad, divisor_override)
    job.shaped_output(out, job.data.array.ndim, job.shape)
    job.pool(Op.AvgPool, (job.apart(job.data), job.out))
    return job.result(job.out)


def avg_pool_backward(
    dy: ArrayLike,
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """The gradient of `avg_pool`. It does not read the values of x.

    Each of the n windows that cover an element gives it dy over its divisor. Those are added from +0 in the order of the
    windows, so the error is at most `(n + 1) u` times the sum of their sizes.

    >>> pkc.avg_pool_backward([[[2, 20]]], np.zeros((1, 1, 3)), 2, stride=1)
    array([[[ 1., 11., 10.]]])
    """
    cdef PoolingJob job = begin_pooling(x, size, stride, padding, 1, ceil_mode, adaptive, backend)
    job.read_divisor(count_include_pad, divisor_override)
    cdef View gradient = job.pooled_input(dy, "dy")
    job.output(out)
    job.pool(Op.AvgPoolBackward, (job.apart(gradient), job.out))
    return job.result(job.out)
