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

    `eps` may be 0. A row of zeros gives zeros, and a row with an infinity or a NaN gives NaN. The normalised row is
    not rounded to 16 bits before the product with `weight`, as it is in transformers' modules.

    The error is at most 4 ULP on rows of up to 2^18 values, and `width / 2^18` more beyond that. Where a normalised
    value is subnormal, add `abs(weight)` times the smallest subnormal number.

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

    Infinities and NaNs spread as in `layer_norm_backward`. With no `eps`, a row of zeros has a dx of 0.

    Let `n` be the normalised row, `r` what it is divided by, `g = dy weight`, and `t = mean(abs(g n)) + 2^-20
    sqrt(width) max(abs(g))`. For up to 2^18 columns, and unless `2 g sqrt(width)` overflows, the error of dx is at
    most:

        8 (ulp(g) + abs(n) ulp(t) + t ulp(n)) / r + ulp(dx)

    Each term of dweight has the error of `rms_norm` with dy as the weight.

    >>> pkc.rms_norm_backward([[1, 0]], [[2, 2]], eps=0)
    (array([[ 0.25, -0.25]]), array([1., 0.]))
    """
    return norm_backward(Op.RmsNormBackward, Op.RmsNormWeightGradient, dy, x, weight, eps, out, backend)
