# Dropout, with a given mask or a seed.

cdef extern from "ops/dropout.h" namespace "pkc::baseline":
    struct DropoutParams:
        double p
        uint64_t seed, offset


cdef double probability(p) except -1:
    cdef double number = real(p, "p")
    if not 0 <= number < 1:
        raise ValueError(f"p must be in [0, 1), got {number}")
    return number


cdef View read_stream(Job job, p, seed, offset, DropoutParams* params):
    """Returns the seed's array where a GPU or a recorded program will read it."""
    params.p = probability(p)
    params.offset = unsigned_integer(offset, "offset")
    params.seed = 0
    if type(seed) is int or not is_array(seed):
        params.seed = unsigned_integer(seed, "seed")
        return None
    cdef View view = job.beside_data(view_of(seed, "seed", job), "seed")
    if view.array.type not in (Type.Int64, Type.UInt64):
        raise TypeError(f"seed must be an integer or an array of 64-bit integers, got {name_of(view.array.type)}")
    if view.array.size() != 1:
        raise ValueError(f"seed must have one element, got shape {view.shape()}")
    if view.device != HOST or is_recording():
        return view
    memcpy(&params.seed, view.array.data, sizeof(uint64_t))
    return None


def dropout_train(
    x: ArrayLike, mask: ArrayLike, p: float, *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike:
    """(mask * x) / (1 - p), and +0 wherever mask is 0. On dy, it is its own backward pass.

    >>> pkc.dropout_train(np.float32([1, 2, np.inf]), [True, True, False], 0.5)
    array([2., 4., 0.], dtype=float32)
    """
    cdef double rate = probability(p)
    if (result := short_call(Op.DropoutTrain, x, mask, out, backend, &rate)) is not None:
        return result
    cdef Job job = begin_map(x, "x", backend)
    cdef View mask_view = job.broadcast_input(mask, "mask")
    job.output(out)
    return job.map(Op.DropoutTrain, (job.data, mask_view, job.out), &rate)


def dropout_eval(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """A copy of x, bit for bit.

    >>> pkc.dropout_eval(np.float32([1, -0.0]))
    array([ 1., -0.], dtype=float32)
    """
    cdef Job job = begin_map(x, "x", backend)
    job.output(out)
    if job.result_type == job.data.array.type:
        return job.map(Op.Copy, (job.data, job.out))
    # Integer data must become float64, which dropping nothing does.
    cdef DropoutParams nothing = DropoutParams(0, 0, 0)
    return job.map(Op.Dropout, (job.data, job.out), &nothing)


cdef object seeded(data, str name, p, seed, offset, row_stride, bint return_mask, out, backend):
    cdef DropoutParams params
    if type(seed) is int and row_stride is None and not return_mask:
        read_stream(None, p, seed, offset, &params)
        if (result := short_call(Op.Dropout, data, None, out, backend, &params)) is not None:
            return result
    cdef Job job = begin_map(data, name, backend)
    job.output(out)
    cdef View seed_view = read_stream(job, p, seed, offset, &params)
    cdef View mask = job.new_like_data(Type.Bool) if return_mask else None
    y = job.map(Op.Dropout, (job.data, job.out, mask, row_stride, seed_view), &params)
    return (y, job.result(mask)) if return_mask else y


def dropout(
    x: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    return_mask: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """Drops each element with probability p, and scales the others by 1 / (1 - p).

    p is in [0, 1), and the scale is computed in double and rounded once. With `return_mask`, the result is (y, mask).
    The seed is in [0, 2**64), or is a one-element 64-bit integer array on x's device, which a CUDA graph reads again
    at each replay.

    The mask depends only on the seed and on each element's index `i`. So a part of a larger array, given its `offset`
    and `row_stride`, gets its part of that array's mask. Rows are the leading axes in C order, and `row_stride`
    defaults to the last axis's length. This is pkc's random stream, modulo 2^64 and with `G = 0x9E3779B97F4A7C15`:

        i    = offset + row * row_stride + column
        z    = (seed xor (i * G)) + G
        z    = (z xor (z >> 30)) * 0xBF58476D1CE4E5B9
        z    = (z xor (z >> 27)) * 0x94D049BB133111EB
        z    =  z xor (z >> 31)
        keep = (z >> 40) / 2^24 >= float32(p)

    >>> x = np.ones((2, 6), np.float32)
    >>> whole = pkc.dropout(x, 0.5, seed=7)
    >>> np.array_equal(pkc.dropout(x[:, 2:], 0.5, seed=7, offset=2, row_stride=6), whole[:, 2:])
    True
    """
    return seeded(x, "x", p, seed, offset, row_stride, flag(return_mask, "return_mask"), out, backend)


def dropout_backward(
    dy: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """The gradient of `dropout`, whose mask it draws again.

    >>> np.array_equal(pkc.dropout_backward(np.ones(9), 0.5, 7), pkc.dropout(np.ones(9), 0.5, 7))
    True
    """
    return seeded(dy, "dy", p, seed, offset, row_stride, False, out, backend)


def bias_dropout_add(
    x: ArrayLike,
    bias: ArrayLike,
    residual: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """residual + dropout(bias_add(x, bias)) in one pass, with the same bits.

    >>> pkc.bias_dropout_add([[1, 2]], [10, 20], [[100, 200]], 0.0, seed=7)
    array([[111., 222.]])
    """
    cdef Job job = begin_map(x, "x", backend)
    cdef View bias_view = job.bias_input(bias)
    cdef View residual_view = job.broadcast_input(residual, "residual")
    job.output(out)
    cdef DropoutParams params
    cdef View seed_view = read_stream(job, p, seed, offset, &params)
    return job.map(Op.BiasDropoutAdd, (job.data, bias_view, residual_view, job.out, row_stride, seed_view), &params)


def bias_dropout_add_backward(
    dy: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]:
    """The gradients of `bias_dropout_add`, as (dx, dbias). The residual's is dy itself.

    >>> pkc.bias_dropout_add_backward(np.ones((3, 2)), 0.0, seed=7)[1]
    array([3., 3.])
    """
    cdef Job job = begin(dy, "dy", backend)
    job.require_last_axis("bias")
    job.output(out)
    cdef DropoutParams params
    cdef View seed_view = read_stream(job, p, seed, offset, &params)
    cdef View dbias = job.new_column_sums()
    dx = job.map(Op.BiasDropoutAddBackward, (job.data, job.out, dbias, row_stride, seed_view), &params)
    return dx, job.result(dbias)
