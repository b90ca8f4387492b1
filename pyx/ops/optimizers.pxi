# AdamW's step, and the few steps that PyTorch's own optimizers fuse.

cdef extern from "ops/optimizers.h" namespace "pkc::baseline":
    struct AdamParams:
        double lr, beta1, beta2, eps, weight_decay
        int64_t step

    cdef enum class ArithmeticForm:
        pass

    struct ArithmeticParams:
        double number, high
        ArithmeticForm form


cdef AdamParams read_adam(step, lr, betas, eps, weight_decay, bint in_double) except *:
    cdef AdamParams params
    params.step = integer(step, "step")
    if params.step < 1:
        raise ValueError(f"step must be at least 1, got {params.step}")
    params.lr = not_negative(lr, "lr", in_double)
    params.eps = not_negative(eps, "eps", in_double)
    params.weight_decay = not_negative(weight_decay, "weight_decay", in_double)
    try:
        beta1, beta2 = betas
    except (TypeError, ValueError):
        raise TypeError(f"betas must be a pair of numbers, got {kind_of(betas)}") from None
    params.beta1 = real(beta1, "betas")
    params.beta2 = real(beta2, "betas")
    if not (0 <= params.beta1 < 1 and 0 <= params.beta2 < 1):
        raise ValueError(f"betas must be in [0, 1), got {(params.beta1, params.beta2)}")
    return params


cdef inline View destination_of(View output):
    return output if output.stands_for is None else output.stands_for


def adamw(
    param: ArrayLike,
    grad: ArrayLike,
    m: ArrayLike,
    v: ArrayLike,
    step: int,
    *,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """One step of AdamW on param, m and v themselves, which it returns. `step` counts from 1.

    The four arrays have one shape and may not overlap. Each has its own float type, so 16-bit weights may have
    float32 moments. float16 weights need them: a small gradient's square is 0 in float16, and the next step can then
    be huge. On a GPU, a `step` below 1 or a negative `lr` that is given as an array makes the weights NaN.

    `fma(a, b, c)` is `a * b + c` with one rounding. Each value in brackets is computed in double, with powers by
    repeated squaring, and rounded once. A 16-bit moment is rounded only as it is stored.

        m     = fma(grad - m, [1 - beta1], m)    or, for a beta1 of at most 0.5, fma(grad - m, -[beta1], grad)
        v     = fma(grad * [1 - beta2], grad, v * [beta2])
        u     = m / fma(sqrt(v), [1 / sqrt(1 - beta2^step)], [eps])
        param = fma(param, [1 - lr weight_decay], u * -[lr / (1 - beta1^step)])

    Short of overflow and underflow, v is within 3 ULP, and m within `3 ulp(min(beta1, 1 - beta1) (abs(grad) + abs(old
    m))) + ulp(m)`. param has what m's error carries over, and 10 ULP of the update, 2 of the decayed weight and 1 of
    the result.

    >>> param, m, v = np.ones(2), np.zeros(2), np.zeros(2)
    >>> pkc.adamw(param, [5, 0], m, v, 1, lr=0.1)[0]
    array([0.899, 0.999])
    """
    cdef Job job = begin(param, "param", backend)
    cdef View step_view = job.integer_off_host(step, "step"), lr_view = None, factors = None
    cdef double rate = 0
    if job.data.device != HOST and is_array(lr):
        lr_view = job.number(lr, "lr", &rate)
        lr = rate
    cdef AdamParams params = read_adam(step if step_view is None else 1, lr, betas, eps, weight_decay, job.in_double)
    names = ("param", "grad", "m", "v")
    inputs = (job.data, job.elementwise_input(grad, "grad"), job.elementwise_input(m, "m"), job.elementwise_input(v, "v"))
    job.out = job.writable(param, "param", None, Type.Absent)
    outputs = (job.out, job.writable(m, "m", None, Type.Absent), job.writable(v, "v", None, Type.Absent))
    buffers = (destination_of(job.out), inputs[1], destination_of(outputs[1]), destination_of(outputs[2]))
    cdef int later, earlier
    for later in range(4):
        for earlier in range(later):
            if may_overlap((<View>buffers[later]).array, (<View>buffers[earlier]).array):
                raise ValueError(f"{names[later]} must not overlap {names[earlier]}")
    cdef int64_t count = 3
    if step_view is not None or lr_view is not None:
        factors = job.scratch(job.statistic_type(), 1, &count)
        job.run(Op.FindAdamFactors, (lr_view if step_view is None else step_view, factors, step_view, lr_view), &params)
    job.run(Op.Adamw, (*inputs, *outputs, factors), &params)
    return tuple([job.result(view) for view in outputs])


cdef ArithmeticParams arithmetic_params(form, double number) except *:
    cdef ArithmeticParams params
    memset(&params, 0, sizeof(params))  # with its padding, which a recorded program holds
    params.number = number
    params.form = <ArithmeticForm>choice(form, "form", ("product", "quotient", "lerp", "multiply", "divide", "clamp", "choose"))
    return params


def _fused_arithmetic(form, x, a, b, double number, *, high=0.0, out=None, backend="auto"):
    """The form "product" is x + number a b, "quotient" x + number a / b, and "lerp" x + number b (a - x).

    "multiply" is x a, "divide" x / a, and "clamp" x held from number to high, which must not be NaN. "choose" is a where
    x is positive, and else number b. For an array that a form does not read, x is quicker than None.
    """
    cdef Job job = begin(x, "x", backend)
    cdef ArithmeticParams params = arithmetic_params(form, number)
    params.high = real(high, "high")
    cdef View a_view = job.broadcast_input(a, "a")
    cdef View b_view = None if b is None and form != "quotient" else job.broadcast_input(b, "b")
    job.output(out)
    return job.map(Op.FusedArithmetic, (job.data, a_view, b_view, job.out), &params)
