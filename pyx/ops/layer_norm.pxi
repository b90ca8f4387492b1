# Layer normalisation along the last axis.

def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """(x - mean) / sqrt(variance + eps) * weight + bias along the last axis. A mean far from 0 costs no digits.

    >>> pkc.layer_norm(np.float32([65536, 65537, 65538]))
    array([-1.2247357,  0.       ,  1.2247357], dtype=float32)
    """
    cdef RowJob job = begin_rows(x, "x", -1, backend, may_be_empty=True)
    cdef NormParams params
    cdef View weight_view = read_norm(job, weight, eps, &params)
    cdef View bias_view = None if bias is None else job.column_input(bias, "bias")
    job.output(out)
    return job.map(Op.LayerNorm, (job.data, weight_view, bias_view, job.out), &params)


def layer_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """The gradients of `layer_norm`, as (dx, dweight, dbias). With no weight, dweight is that of a weight of ones.

    >>> pkc.layer_norm_backward([[1, 0]], [[3, 1]], eps=0)
    (array([[0., 0.]]), array([1., 0.]), array([1., 0.]))
    """
    return norm_backward(Op.LayerNormBackward, Op.LayerNormWeightGradient, dy, x, weight, eps, out, backend)
