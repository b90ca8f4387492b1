# RMS normalisation along the last axis.

def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-6,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """x / sqrt(mean(x**2) + eps) * weight along the last axis. The squares neither overflow nor vanish.

    >>> pkc.rms_norm(np.float32([3e20, 4e20]))
    array([0.8485281, 1.1313708], dtype=float32)
    """
    cdef RowJob job = begin_rows(x, "x", -1, backend, may_be_empty=True)
    cdef NormParams params
    cdef View weight_view = read_norm(job, weight, eps, &params)
    job.output(out)
    return job.map(Op.RmsNorm, (job.data, weight_view, job.out), &params)


def rms_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-6,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]:
    """The gradients of `rms_norm`, as (dx, dweight). With no weight, dweight is that of a weight of ones.

    >>> pkc.rms_norm_backward([[1, 0]], [[2, 2]], eps=0)
    (array([[ 0.25, -0.25]]), array([1., 0.]))
    """
    return norm_backward(Op.RmsNormBackward, Op.RmsNormWeightGradient, dy, x, weight, eps, out, backend)
