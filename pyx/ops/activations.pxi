# Sigmoid, SiLU and their relatives.

def sigmoid(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """1 / (1 + exp(-x)), within 2.5 ULP and never decreasing.

    >>> pkc.sigmoid(np.float32([0, -18]))
    array([5.000000e-01, 1.522998e-08], dtype=float32)
    """
    return unary(Op.Sigmoid, x, out, backend)


def sigmoid_backward(dy: ArrayLike, x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The gradient of `sigmoid` at its input x, within 8 ULP.

    >>> pkc.sigmoid_backward([2.0], [0.0])
    array([0.5])
    """
    return binary(Op.SigmoidBackward, x, "x", dy, "dy", out, backend)


def silu(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """x * sigmoid(x), within 3.5 ULP.

    It never decreases for x > 0, and stays above -0.279, or -0.28 in bfloat16.

    >>> pkc.silu([-np.inf, 0, 100])
    array([ -0.,   0., 100.])
    """
    return unary(Op.Silu, x, out, backend)


def silu_backward(dy: ArrayLike, x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The gradient of `silu` at its input x, within 8 ULP away from the derivative's zero.

    For x in [-2, -0.5], around that zero, the error may instead be `2^-22 abs(dy)`.

    >>> pkc.silu_backward([1, 1, 1], [-np.inf, 0, np.inf])
    array([0. , 0.5, 1. ])
    """
    return binary(Op.SiluBackward, x, "x", dy, "dy", out, backend)


def silu_mul(gate: ArrayLike, up: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """silu(gate) * up in one pass, with the bits of the separate steps. The two may be halves of one array.

    >>> both = np.float32([[100, 0, 2, 3]])
    >>> pkc.silu_mul(both[:, :2], both[:, 2:])
    array([[200.,   0.]], dtype=float32)
    """
    return binary(Op.SiluMul, gate, "gate", up, "up", out, backend)


def silu_mul_backward(
    dy: ArrayLike, gate: ArrayLike, up: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto"
) -> tuple[ArrayLike, ArrayLike]:
    """The gradients of `silu_mul`, as (dgate, dup). `out` takes dgate.

    >>> pkc.silu_mul_backward([1.0], [0.0], [4.0])
    (array([2.]), array([0.]))
    """
    return gated_backward(Op.SiluMulBackward, dy, gate, up, out, backend)


def softcap(x: ArrayLike, cap: float, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """cap * tanh(x / cap), within 0.6 ULP, with -inf left masked: the logits that a loss with `softcap` sees.

    >>> pkc.softcap([-np.inf, 0, 1e6], 30)
    array([-inf,   0.,  30.])
    """
    cdef Job job = begin_map(x, "x", backend)
    cdef double limit = positive(cap, "cap", job.in_double)
    job.output(out)
    return job.map(Op.Softcap, (job.data, job.out), &limit)


def softcap_backward(
    dy: ArrayLike, x: ArrayLike, cap: float, *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike:
    """The gradient of `softcap` at its input x, within 8 ULP.

    >>> pkc.softcap_backward([3, 3], [0, -np.inf], 30)
    array([3., 0.])
    """
    cdef Job job = begin_map(x, "x", backend)
    cdef double limit = positive(cap, "cap", job.in_double)
    cdef View dy_view = job.broadcast_input(dy, "dy")
    job.output(out)
    return job.map(Op.SoftcapBackward, (job.data, dy_view, job.out), &limit)


cdef View for_each_head(Job job, source, str name):
    """A table of (batch or 1, rows, width), in the data's shape."""
    cdef View x = job.data, table = job.input(source, name)
    cdef int64_t* shape = table.array.shape
    if table.array.type != x.array.type:
        raise TypeError(f"{name} must have the type of x, {name_of(x.array.type)}, got {name_of(table.array.type)}")
    if table.array.ndim != 3 or shape[0] not in (1, x.array.shape[0]) or memcmp(shape + 1, x.array.shape + 2, 2 * sizeof(int64_t)):
        raise ValueError(f"{name} must be (batch or 1, rows, width) of x, {x.shape()}, got {table.shape()}")
    cdef View view = with_new_axis(table, 1)
    if shape[0] == 1:
        view.array.strides[0] = 0
    memcpy(view.array.shape, x.array.shape, 2 * sizeof(int64_t))
    return view


def _rotate(x, cos, sin, *, backend="auto"):
    """The rotary embedding that pairs the halves of each row."""
    cdef Job job = begin(x, "x", backend)
    if not is_float(job.data.array.type):
        raise TypeError(f"x must hold floats, got {name_of(job.data.array.type)}")
    if job.data.array.ndim != 4 or job.width() % 2:
        raise ValueError(f"x must be (batch, heads, rows, an even width), got shape {job.data.shape()}")
    cdef View cosines = for_each_head(job, cos, "cos")
    cdef View sines = for_each_head(job, sin, "sin")
    job.output(None)
    cdef int64_t half = job.width() // 2, first
    cdef double sign
    for first, sign in ((0, -1), (half, 1)):
        inputs = sliced(job.data, first, half), sliced(cosines, first, half), sliced(job.data, half - first, half)
        job.run(Op.Rotate, (*inputs, sliced(sines, first, half), sliced(job.out, first, half)), &sign)
    return job.result(job.out)


def _lstm_cell(x, input_gate, forget_gate, candidate, output_gate, *, out=None, backend="auto"):
    """An LSTM's new cell and its output, from the old cell x and the gates before their activations. `out` takes the cell."""
    cdef Job job = begin_map(x, "x", backend)
    gates = (
        job.broadcast_input(input_gate, "input_gate"),
        job.broadcast_input(forget_gate, "forget_gate"),
        job.broadcast_input(candidate, "candidate"),
        job.broadcast_input(output_gate, "output_gate"),
    )
    job.output(out)
    cdef View output = job.new_like_data(job.result_type)
    return job.map(Op.LstmCell, (job.data, *gates, job.out, output), NULL), job.result(output)
