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

    `eps` may be 0. A constant row gives exactly the bias, and a row with an infinity or a NaN gives NaN.

    Let `n` be the normalised row and `s = max(n) - min(n)`, which is about 8 on normal data and never above `sqrt(2
    width)`. The error is at most `4.5 + s^2 / 2^14` ULP of `abs(n weight) + abs(bias)`, plus `2^-39 (s + 2^-30)
    abs(weight)` from the mean.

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

    An infinity or a NaN in x makes its row of dx NaN, and all of dweight. One in `dy * weight` makes its row of dx
    NaN. With no `eps`, a constant row's dx is 0.

    With `n` and `s` as in `layer_norm`, let `r` be what the row is divided by, `g = dy weight`, and `t = abs(g) +
    mean(abs(g)) + abs(n) mean(abs(g n))`. Short of overflow and underflow, the error of dx is at most:

        ((12 + 3 s^2 / 2^14) ulp(t) + 2^-37 (1 + abs(n)) (1 + s) max(abs(g))) / r + ulp(dx)

    Each term of dweight has the error of `layer_norm` with dy as the weight.

    >>> pkc.layer_norm_backward([[1, 0]], [[3, 1]], eps=0)
    (array([[0., 0.]]), array([1., 0.]), array([1., 0.]))
    """
    return norm_backward(Op.LayerNormBackward, Op.LayerNormWeightGradient, dy, x, weight, eps, out, backend)
