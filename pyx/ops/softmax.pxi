# Softmax, its logarithm, and logsumexp.

cdef object normalised(Op op, x, axis, dtype, out, backend, _Statistics statistics):
    if type(axis) is int and axis == -1 and dtype is None and statistics is None:
        if (result := short_call(op, x, None, out, backend)) is not None:
            return result
    cdef RowJob job = begin_rows(x, "x", axis, backend)
    if dtype is not None:
        job.result_type = float_type(dtype)
        job.in_double = job.in_double or job.result_type == Type.Float64
    job.output(out)
    return job.map(op, (job.data, job.out, job.saving(statistics)))


cdef object normalised_backward(Op op, dy, x, axis, out, backend, _Statistics statistics):
    cdef RowJob job = begin_rows(x, "x", axis, backend)
    cdef View dy_view = job.elementwise_input(dy, "dy")
    job.output(out)
    return job.map(op, (job.data, dy_view, job.out, job.recalling(statistics)))


cdef object log_normaliser(x, axis, keepdims, backend, _Statistics statistics):
    cdef RowJob job = begin_rows(x, "x", axis, backend)
    cdef int64_t shape[kMaxAxes]
    cdef View result, values
    if flag(keepdims, "keepdims"):
        result = job.new(job.statistic_type(), job.kept_shape(shape), shape)
        values = job.without_class_axis(result)
    else:
        result = values = job.new_rows(job.statistic_type())
    job.run(Op.Logsumexp, (job.data, values, job.saving(statistics)))
    return job.statistic(result)


cdef object log_normaliser_backward(dy, x, axis, out, backend, _Statistics statistics):
    cdef RowJob job = begin_rows(x, "x", axis, backend)
    cdef double every_dy = 0
    cdef View dy_view = job.number_a_row(dy, "dy", &every_dy)
    job.output(out)
    return job.map(Op.LogsumexpBackward, (job.data, job.out, dy_view, job.recalling(statistics)), &every_dy)


def log_softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dtype: object = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """x - logsumexp(x) along an axis, accurate even for the largest value of a confident row.

    `dtype` is the result's type, such as float32 from 16-bit logits.

    >>> pkc.log_softmax(np.float32([20, 0]))
    array([-2.0611537e-09, -2.0000000e+01], dtype=float32)
    """
    return normalised(Op.LogSoftmax, x, axis, dtype, out, backend, _statistics)


def log_softmax_backward(
    dy: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The gradient of `log_softmax` at its input x.

    >>> pkc.log_softmax_backward([1, 0], [0, 0])
    array([ 0.5, -0.5])
    """
    return normalised_backward(Op.LogSoftmaxBackward, dy, x, axis, out, backend, _statistics)


def softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dtype: object = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """exp(x) / sum(exp(x)) along an axis, or over several, or with None over all. `dtype` is the result's type.

    >>> pkc.softmax([1, 2, 3])
    array([0.09003057, 0.24472847, 0.66524096])
    """
    return normalised(Op.Softmax, x, axis, dtype, out, backend, _statistics)


def softmax_backward(
    dy: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The gradient of `softmax` at its input x.

    Where its terms cancel, a small result may have no right digit. For dy = [1, 0] and x = [20, 0], float32 gives 0
    in place of 2.06e-9, which is inside the bound of 4.5e-6.

    >>> pkc.softmax_backward([1, 0], [0, 0])
    array([ 0.25, -0.25])
    """
    return normalised_backward(Op.SoftmaxBackward, dy, x, axis, out, backend, _statistics)


def logsumexp(
    x: ArrayLike, axis: Axes = -1, *, keepdims: bool = False, backend: str = "auto", _statistics: object = None
) -> ArrayLike:
    """log(sum(exp(x))) along an axis, in float32 or wider.

    >>> pkc.logsumexp([[1000, 1000], [-np.inf, -np.inf]])
    array([1000.69314718,          -inf])
    """
    return log_normaliser(x, axis, keepdims, backend, _statistics)


def logsumexp_backward(
    dy: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The gradient of `logsumexp` at its input x. dy is a scalar, or has the shape of either form of its result.

    >>> pkc.logsumexp_backward([4], [[0, 0]])
    array([[2., 2.]])
    """
    return log_normaliser_backward(dy, x, axis, out, backend, _statistics)
