# Normalising each row along the last axis.

cdef extern from "ops/norms.h" namespace "pkc::baseline":
    struct NormParams:
        double eps
        int64_t width


cdef View read_norm(RowJob job, weight, eps, NormParams* params):
    """Returns the weight's view, or None."""
    job.require_last_axis("norm")
    params.width = job.width()
    params.eps = finite(eps, "eps", job.in_double)
    if params.eps < 0:
        raise ValueError(f"eps must be at least 0, got {params.eps}")
    return None if weight is None else job.column_input(weight, "weight")


def rms_norm(x, weight=None, *, eps=1e-6, out=None, backend="auto"):
    """x / sqrt(mean(x**2) + eps) * weight along the last axis. The squares neither overflow nor vanish.

    >>> pkc.rms_norm(np.float32([3e20, 4e20]))
    array([0.8485281, 1.1313708], dtype=float32)
    """
    cdef RowJob job = begin_rows(x, "x", -1, backend, may_be_empty=True)
    cdef NormParams params
    cdef View weight_view = read_norm(job, weight, eps, &params)
    job.output(out)
    return job.map(Op.RmsNorm, (job.data, weight_view, job.out), &params)


def rms_norm_backward(dy, x, weight=None, *, eps=1e-6, out=None, backend="auto"):
    """The gradients of `rms_norm`, as (dx, dweight). With no weight, dweight is that of a weight of ones.

    >>> pkc.rms_norm_backward([[1, 0]], [[2, 2]], eps=0)
    (array([[ 0.25, -0.25]]), array([1., 0.]))
    """
    cdef RowJob job = begin_rows(x, "x", -1, backend, may_be_empty=True)
    cdef NormParams params
    cdef View weight_view = read_norm(job, weight, eps, &params)
    cdef View dy_view = job.elementwise_input(dy, "dy")
    job.output(out)
    cdef View dweight = job.new_column_sums()
    cdef View power = job.new_rows(job.statistic_type(), fields=-1, is_scratch=True)
    cdef View factor = job.new_rows(job.statistic_type(), fields=-1, is_scratch=True)
    cdef View x_view = job.apart(job.data)
    dy_view = job.apart(dy_view)
    job.run(Op.RmsNormBackward, (x_view, dy_view, weight_view, job.out, power, factor), &params)
    job.run(Op.RmsNormWeightGradient, (x_view, dy_view, power, factor, dweight))
    return job.result(job.out), job.result(dweight)
