# The Kullback-Leibler divergence of two rows of logits.

cdef extern from "ops/kl_div.h" namespace "pkc::baseline":
    struct DivergenceParams:
        double temperature, dloss


cdef DivergenceParams read_divergence(temperature, bint in_double) except *:
    cdef double divisor = positive(temperature, "temperature", in_double)
    if not stays_finite(1 / divisor, in_double):
        raise ValueError(f"temperature must have a finite reciprocal, got {divisor}")
    return DivergenceParams(divisor, 0)


def kl_div(
    logits: ArrayLike,
    target_logits: ArrayLike,
    *,
    temperature: float = 1.0,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """KL(softmax(target_logits / temperature) || softmax(logits / temperature)) of each row along the last axis.

    With p the target's probabilities, q the others and `d = log p - log q`, it adds up `p (d + expm1(-d))`. No term
    is negative, so close rows keep their digits and equal rows give 0. It is not multiplied by the temperature's
    square.

    A class that is -inf in both rows adds nothing, and one that is -inf in `logits` alone makes the result infinite.
    So does a logit whose distance from its row's largest overflows when divided by the temperature.

    A probability has a relative error of at most `e(p) = 2^-21 (8 + abs(log p))`; beyond 2^18 classes, add `width /
    2^19` to the 8. With `E = e(p) + e(q)`, and short of underflow, a term's error is at most `E abs(p - q) + E^2
    max(p, q)`, plus `e(p)` of the term. Where `abs(d)` is 1/3 or more, that last part is `p e(p) (1 + abs(d)) + q
    e(q)`.

    >>> pkc.kl_div([[0, 0], [1, 2]], [[0, -np.inf], [1, 2]]) / np.log(2)
    array([1., 0.])
    """
    cdef RowJob job = begin_rows(logits, "logits", -1, backend)
    cdef View target = job.elementwise_input(target_logits, "target_logits")
    cdef DivergenceParams params = read_divergence(temperature, job.in_double)
    cdef View loss = job.new_rows(job.statistic_type())
    job.run(Op.KlDiv, (job.data, target, loss, job.saving(_statistics)), &params)
    return job.statistic(loss)


def kl_div_backward(
    dloss: ArrayLike,
    logits: ArrayLike,
    target_logits: ArrayLike,
    *,
    temperature: float = 1.0,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The gradient of `kl_div` in `logits`. dloss is a scalar, or one value a row.

    In the notation of `kl_div`, it is `dloss (q - p) / temperature`, with an error of at most `abs(dloss) (p e(p) + q
    e(q)) / temperature`.

    >>> pkc.kl_div_backward(1, [[0, 0]], [[0, -np.inf]])
    array([[-0.5,  0.5]])
    """
    cdef RowJob job = begin_rows(logits, "logits", -1, backend)
    cdef View target = job.elementwise_input(target_logits, "target_logits")
    cdef DivergenceParams params = read_divergence(temperature, job.in_double)
    cdef View dloss_view = job.number_a_row(dloss, "dloss", &params.dloss)
    job.output(out)
    return job.map(Op.KlDivBackward, (job.data, target, job.out, dloss_view, job.recalling(_statistics)), &params)
