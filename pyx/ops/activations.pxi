# Sigmoid, SiLU and their relatives.

def sigmoid(x, *, out=None, backend="auto"):
    """1 / (1 + exp(-x)), within 2.5 ULP and never decreasing.

    >>> pkc.sigmoid(np.float32([0, -18]))
    array([5.000000e-01, 1.522998e-08], dtype=float32)
    """
    return unary(Op.Sigmoid, x, out, backend)


def sigmoid_backward(dy, x, *, out=None, backend="auto"):
    """The gradient of `sigmoid` at its input x, within 8 ULP.

    >>> pkc.sigmoid_backward([2.0], [0.0])
    array([0.5])
    """
    return binary(Op.SigmoidBackward, x, "x", dy, "dy", out, backend)


def silu(x, *, out=None, backend="auto"):
    """x * sigmoid(x), within 3.5 ULP.

    >>> pkc.silu([-np.inf, 0, 100])
    array([ -0.,   0., 100.])
    """
    return unary(Op.Silu, x, out, backend)


def silu_backward(dy, x, *, out=None, backend="auto"):
    """The gradient of `silu` at its input x, within 8 ULP away from the derivative's zero.

    >>> pkc.silu_backward([1, 1, 1], [-np.inf, 0, np.inf])
    array([0. , 0.5, 1. ])
    """
    return binary(Op.SiluBackward, x, "x", dy, "dy", out, backend)


def silu_mul(gate, up, *, out=None, backend="auto"):
    """silu(gate) * up in one pass, with the bits of the separate steps. The two may be halves of one array.

    >>> both = np.float32([[100, 0, 2, 3]])
    >>> pkc.silu_mul(both[:, :2], both[:, 2:])
    array([[200.,   0.]], dtype=float32)
    """
    return binary(Op.SiluMul, gate, "gate", up, "up", out, backend)


def silu_mul_backward(dy, gate, up, *, out=None, backend="auto"):
    """The gradients of `silu_mul`, as (dgate, dup). `out` takes dgate.

    >>> pkc.silu_mul_backward([1.0], [0.0], [4.0])
    (array([2.]), array([0.]))
    """
    return gated_backward(Op.SiluMulBackward, dy, gate, up, out, backend)


def softcap(x, cap, *, out=None, backend="auto"):
    """cap * tanh(x / cap), within 0.6 ULP, with -inf left masked: the logits that a loss with `softcap` sees.

    >>> pkc.softcap([-np.inf, 0, 1e6], 30)
    array([-inf,   0.,  30.])
    """
    cdef Job job = begin_map(x, "x", backend)
    cdef double limit = positive(cap, "cap", job.in_double)
    job.output(out)
    return job.map(Op.Softcap, (job.data, job.out), &limit)


def softcap_backward(dy, x, cap, *, out=None, backend="auto"):
    """The gradient of `softcap` at its input x, within 8 ULP.

    >>> pkc.softcap_backward([3, 3], [0, -np.inf], 30)
    array([3., 0.])
    """
    cdef Job job = begin_map(x, "x", backend)
    cdef double limit = positive(cap, "cap", job.in_double)
    cdef View dy_view = job.broadcast_input(dy, "dy")
    job.output(out)
    return job.map(Op.SoftcapBackward, (job.data, dy_view, job.out), &limit)


cdef View for_each_head(View table, View x):
    """(batch or 1, rows, width) as x's shape, or None if it does not fit."""
    cdef int64_t* shape = table.array.shape
    if table.array.ndim != 3 or table.array.type != x.array.type or shape[0] not in (1, x.array.shape[0]):
        return None
    if memcmp(shape + 1, x.array.shape + 2, 2 * sizeof(int64_t)):
        return None
    cdef View view = with_new_axis(table, 1)
    if shape[0] == 1:
        view.array.strides[0] = 0
    memcpy(view.array.shape, x.array.shape, 2 * sizeof(int64_t))
    return view


def _rotate(x, cos, sin):
    """The rotary embedding that pairs the halves of x, (batch, heads, rows, width). None for other shapes or types."""
    return rotated(x, cos, sin, "auto")


def _rotate_on(x, cos, sin, *, backend="auto"):
    """`_rotate` on a chosen backend, which its contract needs."""
    return rotated(x, cos, sin, backend)


cdef object rotated(x, cos, sin, backend):
    cdef Job job = begin(x, "x", backend)
    if job.data.array.ndim != 4 or job.width() % 2 or not is_float(job.data.array.type):
        return None
    cdef View cosines = for_each_head(job.input(cos, "cos"), job.data)
    cdef View sines = for_each_head(job.input(sin, "sin"), job.data)
    if cosines is None or sines is None:
        return None
    job.output(None)
    cdef int64_t half = job.width() // 2, first
    cdef double sign
    for first, sign in ((0, -1), (half, 1)):
        inputs = sliced(job.data, first, half), sliced(cosines, first, half), sliced(job.data, half - first, half)
        job.run(Op.Rotate, (*inputs, sliced(sines, first, half), sliced(job.out, first, half)), &sign)
    return job.result(job.out)
