# Matrix products.

cdef extern from "shapes/product.h" namespace "pkc::baseline":
    cdef enum class Order:
        Runs, ByValues

    const int kRun

_RUN = kRun  # the terms that one chain of a product takes


cdef View with_new_axis(View base, int place):
    """With an axis of one element there."""
    cdef View view = reshaped(base, base.array.ndim + 1)
    cdef int axis
    for axis in range(base.array.ndim):
        view.array.shape[axis + (axis >= place)] = base.array.shape[axis]
        view.array.strides[axis + (axis >= place)] = base.array.strides[axis]
    view.array.shape[place], view.array.strides[place] = 1, 0
    return view


cdef View transposed(View matrix):
    cdef View view = reshaped(matrix, 2)
    view.array.shape[0], view.array.shape[1] = matrix.array.shape[1], matrix.array.shape[0]
    view.array.strides[0], view.array.strides[1] = matrix.array.strides[1], matrix.array.strides[0]
    return view


cdef View as_matrix(Job job, View base):
    """With all axes but the last as one, in C order. It is a copy if they do not lie so."""
    cdef View view = reshaped(base, 2)
    cdef int axis, last = base.array.ndim - 1
    cdef int64_t rows = 1, stride = 0
    for axis in range(last - 1, -1, -1):
        if rows == 1:
            stride = base.array.strides[axis]
        elif base.array.shape[axis] > 1 and base.array.strides[axis] != rows * stride and base.array.size():
            return as_matrix(job, job.copy_of(base))
        rows *= base.array.shape[axis]
    view.array.shape[0], view.array.shape[1] = rows, base.array.shape[last]
    view.array.strides[0], view.array.strides[1] = stride, base.array.strides[last]
    return view


cdef int multiply(Job job, View a, View b, View bias, View y, Order order=Order.Runs) except -1:
    """y = a b + bias, for arrays of two axes or more that y does not overlap."""
    cdef Call call
    if y.array.size() == 0:
        return 0
    cdef const Array* bias_array = NULL
    if bias is not None:
        bias_array = &bias.array
    if not describe_product(call, declaration_of(<int>Op.Matmul), a.array, b.array, bias_array, y.array):
        raise ValueError(f"{job.data_name} has more than {kMaxRank - 1} axes that cannot be merged: make it contiguous")
    call.op, call.params, call.in_double, call.fresh_out = <int>Op.Matmul, &order, job.in_double, y.fresh
    return job.launch(&call)


cdef int require_axis(View view, str name) except -1:
    if view.array.ndim == 0:
        raise ValueError(f"{name} must have an axis to multiply along, got a 0-d array")
    return 0


cdef View read_weight(Job job, weight):
    require_axis(job.data, "x")
    cdef View view = job.input(weight, "weight")
    if view.array.ndim != 2 or view.array.shape[1] != job.width():
        raise ValueError(f"weight must have shape (outputs, {job.width()}) for x of shape {job.data.shape()}, got {view.shape()}")
    return view


cdef View new_weight_gradient(Job job, View weight):
    cdef Type element = weight.array.type
    if job.in_double or element == Type.Float64 or not is_float(element):
        element = job.statistic_type()
    return job.new(element, weight.array.ndim, weight.array.shape)


cdef object product_of(a, b, Order order, out, backend):
    cdef Job job = begin(a, "a", backend)
    cdef View left = job.data, right = job.input(b, "b")
    require_axis(left, "a")
    require_axis(right, "b")
    cdef int a_axes = left.array.ndim, b_axes = right.array.ndim
    if job.width() != right.array.shape[max(b_axes - 2, 0)]:
        raise ValueError(f"b must have {job.width()} rows for a of shape {left.shape()}, got shape {right.shape()}")

    cdef int64_t shape[kMaxAxes]
    cdef int64_t of_a, of_b
    cdef int axis, ndim = max(a_axes, b_axes, 2) - 2
    for axis in range(ndim):
        of_a = left.array.shape[axis + a_axes - 2 - ndim] if axis + a_axes - 2 >= ndim else 1
        of_b = right.array.shape[axis + b_axes - 2 - ndim] if axis + b_axes - 2 >= ndim else 1
        if of_a != of_b and of_a != 1 and of_b != 1:
            raise ValueError(f"b must have a batch that broadcasts with a's, got shapes {right.shape()} and {left.shape()}")
        shape[axis] = of_b if of_a == 1 else of_a
    if a_axes > 1:
        shape[ndim] = left.array.shape[a_axes - 2]
        ndim += 1
    if b_axes > 1:
        shape[ndim] = right.array.shape[b_axes - 1]
        ndim += 1
    job.shaped_output(out, ndim, shape)

    cdef View y = job.out
    left, right = job.apart(left), job.apart(right)
    if b_axes == 1:
        right, y = with_new_axis(right, 1), with_new_axis(y, ndim)
    if a_axes == 1:
        left, y = with_new_axis(left, 0), with_new_axis(y, y.array.ndim - 1)
    multiply(job, left, right, None, y, order)
    return job.result(job.out)


cdef object linear_of(x, weight, bias, Order order, out, backend):
    cdef Job job = begin(x, "x", backend)
    cdef View weight_view = read_weight(job, weight)
    cdef View bias_view = None if bias is None else job.input(bias, "bias")
    if bias_view is not None and (bias_view.array.ndim != 1 or bias_view.array.shape[0] != weight_view.array.shape[0]):
        raise ValueError(
            f"bias must have shape ({weight_view.array.shape[0]},) for weight of shape {weight_view.shape()}, got {bias_view.shape()}"
        )
    cdef int ndim = job.data.array.ndim
    cdef int64_t shape[kMaxAxes]
    memcpy(shape, job.data.array.shape, ndim * sizeof(int64_t))
    shape[ndim - 1] = weight_view.array.shape[0]
    job.shaped_output(out, ndim, shape)

    cdef View rows = job.apart(job.data), y = job.out
    if ndim == 1:
        rows, y = with_new_axis(rows, 0), with_new_axis(y, 0)
    multiply(job, rows, transposed(job.apart(weight_view)), None if bias is None else job.apart(bias_view), y, order)
    return job.result(job.out)


def matmul(a: ArrayLike, b: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """The matrix product, with NumPy's rules for vectors and batches. A row's bits do not depend on the other rows.

    Nor do they depend on the other columns, on either operand's layout, or on zeros at the end of the shared axis. No
    term is skipped, so 0 times an infinity is NaN. A shared axis of length 0 gives zeros. The result is in C order,
    and has a's type.

    With k terms, the error is at most `R(k) u sum(abs(a b))`, to first order and short of underflow and overflow.
    Here `R(k) = min(k, 256) + k / 256 + 1`, and `u` is 2^-24, or 2^-53 for float64.

    >>> pkc.matmul(np.float32([[1, 2], [3, 4]]), [10, 1])
    array([12., 34.], dtype=float32)
    """
    return product_of(a, b, Order.Runs, out, backend)


def _matmul_by_values(a, b, *, out=None, backend="auto"):
    """`matmul`, but a result is one chain if its row of a or its column of b holds probabilities.

    Zeros anywhere among those probabilities change none of its bits.
    """
    return product_of(a, b, Order.ByValues, out, backend)


def linear(
    x: ArrayLike,
    weight: ArrayLike | QuantizedWeight,
    bias: ArrayLike | None = None,
    *,
    activations: str = "int8",
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """x @ weight.T + bias, where weight has shape (outputs, inputs). The bias is added before the result is rounded.

    It has the bits of `matmul`, and a bias adds half a ULP to the bound.

    With a `QuantizedWeight`, each block of 32 or 256 values in a row of x is first rounded to 8 bits, and a row's bits
    still depend on no other row. A NaN or an infinity makes its row's outputs NaN. The result has x's type, but is
    computed in float32 even for float64. Against the dequantised weights `w`, in b blocks, the error is at most

        sum(abs(w) step) / 2 + (b + 6) u sum(size (abs(x) + step / 2))

    to first order and short of underflow and overflow. A block's `step` is its largest `abs(x)` over 127. `size` is
    `abs(w)`, or for a format with an offset, the sizes of a weight's two parts added. `activations="float"` does not
    round x, and gives the bits of `linear(x, weight.dequantize())`. The option has no effect on other weights.

    >>> pkc.linear(np.float32([[1, 2]]), [[1, 1], [10, 0], [0, 10]], [0, 0, 5])
    array([[ 3., 10., 25.]], dtype=float32)
    """
    if isinstance(weight, quantized_weight_type):
        require_one_matrix(weight)
        return quantized_linear_of(x, weight._panels, weight.format, weight.shape[0], bias, activations, out, backend)
    choice(activations, "activations", ACTIVATIONS)
    return linear_of(x, weight, bias, Order.Runs, out, backend)


def _linear_by_values(x, weight, bias=None, *, out=None, backend="auto"):
    """`linear`, with the bits of `_matmul_by_values`."""
    return linear_of(x, weight, bias, Order.ByValues, out, backend)


def linear_backward(
    dy: ArrayLike, x: ArrayLike, weight: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto"
) -> tuple[ArrayLike, ArrayLike]:
    """The gradients of `linear`, as (dx, dweight). The bias's is `bias_add_backward(dy)`.

    dweight has the weight's type if that is float32 or narrower and x is not float64. Otherwise it has the type in
    which x is computed.

    >>> pkc.linear_backward([[1, 10]], [[2, 3, 4]], np.eye(2, 3))
    (array([[ 1., 10.,  0.]]), array([[ 2.,  3.,  4.],
           [20., 30., 40.]]))
    """
    cdef Job job = begin(x, "x", backend)
    cdef View weight_view = read_weight(job, weight)
    cdef View dy_view = job.input(dy, "dy")
    expected = (*job.data.shape()[:job.data.array.ndim - 1], weight_view.array.shape[0])
    if dy_view.shape() != expected:
        raise ValueError(f"dy must have the shape of the layer's result, {expected}, got {dy_view.shape()}")
    job.output(out)
    cdef View dweight = new_weight_gradient(job, weight_view)

    # x is read first, so it may be `out` with no copy.
    dy_view, weight_view = job.apart(dy_view), job.apart(weight_view)
    multiply(job, transposed(as_matrix(job, dy_view)), as_matrix(job, job.data), None, dweight)
    cdef View dx = job.out
    if dx.array.ndim == 1:
        dy_view, dx = with_new_axis(dy_view, 0), with_new_axis(dx, 0)
    multiply(job, dy_view, weight_view, None, dx)
    return job.result(job.out), job.result(dweight)
