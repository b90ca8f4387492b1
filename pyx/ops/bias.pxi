# Adding a bias along the last axis.

cdef object with_bias(Op op, x, bias, out, backend):
    if (result := short_call(op, x, bias, out, backend)) is not None:
        return result
    cdef Job job = begin_map(x, "x", backend)
    cdef View bias_view = job.bias_input(bias)
    job.output(out)
    return job.map(op, (job.data, bias_view, job.out))


def bias_add(x: ArrayLike, bias: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """x + bias, where bias runs along x's last axis, or otherwise broadcasts to x.

    >>> pkc.bias_add(np.float32([[1, 2], [3, 4]]), [10, 20])
    array([[11., 22.],
           [13., 24.]], dtype=float32)
    """
    return with_bias(Op.BiasAdd, x, bias, out, backend)


def bias_add_inplace(x: ArrayLike, bias: ArrayLike, *, backend: str = "auto") -> ArrayLike:
    """Adds bias to x itself, and returns x.

    >>> x = np.float32([1, 2])
    >>> pkc.bias_add_inplace(x, [10, 20]) is x
    True
    """
    cdef Job job = begin_map(x, "x", backend)
    cdef View bias_view = job.bias_input(bias)
    job.output(x, "x")
    return job.map(Op.BiasAdd, (job.data, bias_view, job.out))


def bias_add_backward(dy: ArrayLike, *, backend: str = "auto") -> ArrayLike:
    """The bias's gradient: dy summed over all axes but the last, in float32 or wider. x's gradient is dy itself.

    >>> pkc.bias_add_backward(np.ones((3000, 2), np.float16))
    array([3000., 3000.], dtype=float32)
    """
    cdef Job job = begin(dy, "dy", backend)
    job.require_last_axis("bias")
    cdef View dbias = job.new_column_sums()
    job.run(Op.BiasAddBackward, (job.data, dbias))
    return job.result(dbias)


def bias_silu(x: ArrayLike, bias: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """silu(bias_add(x, bias)) in one pass, with the same bits.

    >>> pkc.bias_silu([[-1, 99]], [1, 1])
    array([[  0., 100.]])
    """
    return with_bias(Op.BiasSilu, x, bias, out, backend)


def bias_silu_backward(
    dy: ArrayLike, x: ArrayLike, bias: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto"
) -> tuple[ArrayLike, ArrayLike]:
    """The gradients of `bias_silu`, as (dx, dbias).

    >>> pkc.bias_silu_backward([[1], [3]], [[-1], [-1]], [1])[1]
    array([2.])
    """
    cdef Job job = begin(x, "x", backend)
    cdef View bias_view = job.bias_input(bias)
    cdef View dy_view = job.broadcast_input(dy, "dy")
    job.output(out)
    cdef View dbias = job.new_column_sums()
    return job.map(Op.BiasSiluBackward, (job.data, bias_view, dy_view, job.out, dbias)), job.result(dbias)
