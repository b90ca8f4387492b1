# The elementary functions. Their special values are C99's.

cdef extern from "ops/functions.h" namespace "pkc::baseline":
    struct PowParams:
        double number
        cbool data_is_exponent


def exp(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """e**x, within 1 ULP.

    >>> pkc.exp(np.float32([0, -np.inf, 89]))
    array([ 1.,  0., inf], dtype=float32)
    """
    return unary(Op.Exp, x, out, backend)


def log(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The natural logarithm, within 1 ULP.

    >>> pkc.log([1, 0, -1])
    array([  0., -inf,  nan])
    """
    return unary(Op.Log, x, out, backend)


def tanh(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The hyperbolic tangent, within 2 ULP.

    >>> pkc.tanh([-np.inf, 0, 30])
    array([-1.,  0.,  1.])
    """
    return unary(Op.Tanh, x, out, backend)


def sin(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The sine, within 1 ULP however large x is.

    Angles from 2^17 on take longer, or from 2^30 in float64.

    >>> pkc.sin(1e22)
    array(-0.85220085)
    """
    return unary(Op.Sin, x, out, backend)


def cos(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The cosine, within 1 ULP however large x is.

    Angles from 2^17 on take longer, or from 2^30 in float64.

    >>> pkc.cos([0, np.pi])
    array([ 1., -1.])
    """
    return unary(Op.Cos, x, out, backend)


def sqrt(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The square root, correctly rounded.

    >>> pkc.sqrt([4, -0.0, -1])
    array([ 2., -0., nan])
    """
    return unary(Op.Sqrt, x, out, backend)


def rsqrt(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """1 / sqrt(x), within 0.51 ULP.

    >>> pkc.rsqrt([4, 0, np.inf])
    array([0.5, inf, 0. ])
    """
    return unary(Op.Rsqrt, x, out, backend)


cdef object unary_in_double(Op op, x, out, backend):
    cdef Job job = begin_map(x, "x", backend)
    job.in_double = True
    job.output(out)
    return job.map(op, (job.data, job.out))


def log1p(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """log(1 + x), even for a tiny x. It is computed in float64, and so is within 0.51 ULP in float32.

    >>> pkc.log1p(np.float32([1e-30, -1]))
    array([1.e-30,   -inf], dtype=float32)
    """
    return unary_in_double(Op.Log1p, x, out, backend)


def expm1(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """exp(x) - 1, even for a tiny x. It is computed in float64, and so is within 0.51 ULP in float32.

    >>> pkc.expm1(np.float32([1e-30, -np.inf]))
    array([ 1.e-30, -1.e+00], dtype=float32)
    """
    return unary(Op.Expm1, x, out, backend)


def erf(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The error function. It is computed in float64, and so is within 0.51 ULP in float32.

    >>> pkc.erf(np.float32([0, 0.5, -np.inf]))
    array([ 0.       ,  0.5204999, -1.       ], dtype=float32)
    """
    return unary(Op.Erf, x, out, backend)


def erfinv(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The inverse of `erf`, on [-1, 1]. It is computed in float64, and so is within 0.51 ULP in float32.

    >>> pkc.erfinv(np.float32([0.5, -1, 2]))
    array([0.47693628,       -inf,        nan], dtype=float32)
    """
    return unary_in_double(Op.Erfinv, x, out, backend)


cdef bint is_scalar(value, str name) except -1:
    if is_number(value):
        return True
    return (value.ndim if hasattr(value, "ndim") else view_of(value, name, None).array.ndim) == 0


def pow(x: ArrayLike, y: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """x**y, within 1 ULP. y broadcasts to x, unless x is a number or a 0-d array, and y is the data.

    A square is correctly rounded. A number is first rounded to the type in which the data is computed.

    >>> pkc.pow(np.float32([-2, 10]), 3), pkc.pow(4, [0.5, -1])
    (array([  -8., 1000.], dtype=float32), array([2.  , 0.25]))
    """
    cdef PowParams params
    memset(&params, 0, sizeof(params))  # with its padding, which a recorded program holds
    if not is_number(y):
        params.data_is_exponent = is_number(x) or (is_scalar(x, "x") and not is_scalar(y, "y"))
    data, data_name, other, other_name = (y, "y", x, "x") if params.data_is_exponent else (x, "x", y, "y")
    cdef Job job = begin_map(data, data_name, backend)
    cdef View view
    if is_scalar(other, other_name):
        view = job.number(job.unmasked(other), other_name, &params.number)
    else:
        view = job.broadcast_input(other, other_name)
    job.output(out)
    return job.map(Op.Pow, (job.data, view, job.out), &params)
