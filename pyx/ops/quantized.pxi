# The kernels of quantised weights. They take a weight as its panels, the name of its format and its count of outputs.

cdef extern from "shapes/blocks.h" namespace "pkc":
    cdef enum class Quantized:
        Q8_0

    struct QuantizedParams:
        Quantized format
        int64_t outputs

cdef extern from "shapes/blocks.h" namespace "pkc::baseline":
    const int kPanelRows

    struct Scheme:
        int gguf_bytes, block

    Scheme scheme_of(Quantized)
    int panel_bytes_of(Quantized)

cdef extern from "call/quantized_layout.h" namespace "pkc":
    void start_quantized(Call&, int64_t rows, int64_t array_rows, int64_t width)
    void bind_quantized(Call&, int slot, const Array&, int axis)

cdef extern from "cpu/runtime/integer_kernels.h" namespace "pkc::cpu":
    struct IntegerKernels:
        const char* backend
        const char* name
        cbool is_present

    const IntegerKernels* integer_kernels(int number)
    void leave_out_integer_kernels(unsigned sets)

cdef tuple QUANTIZED_NAMES = (
    "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4",
)
cdef tuple MADE_BY_PKC = QUANTIZED_NAMES[:5]
cdef tuple ACTIVATIONS = ("int8", "float")
cdef int64_t EXPANDED_AT_ONCE = 1 << 20  # weights, where a product needs them as floats

# By each format's name: the weights in a block, and its bytes in GGUF.
_QUANTIZED_BLOCKS = {
    name: (scheme_of(<Quantized><int>number).block, scheme_of(<Quantized><int>number).gguf_bytes)
    for number, name in enumerate(QUANTIZED_NAMES)
}


cdef Quantized read_format(format, tuple names=QUANTIZED_NAMES) except *:
    """A name in any letter case, or a member of gguf's enum."""
    name = format if type(format) is str else getattr(format, "name", format)
    if not isinstance(name, str):
        raise TypeError(f"format must be a name such as 'Q8_0', or a GGMLQuantizationType, got {kind_of(format)}")
    name = name if name in names else name.strip().upper()
    if name not in names:
        advice = ". That names a mix of formats in a file, and a tensor has one" if name.rpartition("_")[0] in QUANTIZED_NAMES else ""
        raise ValueError(f"format must be one of {', '.join(names)}, got {name!r}{advice}")
    return <Quantized><int>names.index(name)


@cython.final
@cython.no_gc
cdef class Panels:
    """A checked weight, for one call."""

    cdef View view
    cdef QuantizedParams params
    cdef int64_t inputs

    cdef Panels part(self, int64_t first, int64_t outputs, int64_t start, int64_t inputs):
        """It begins at a panel's first row, and at a block's start."""
        cdef Panels part = Panels.__new__(Panels)
        cdef int64_t block = scheme_of(self.params.format).block, size = panel_bytes_of(self.params.format)
        part.view = sliced(self.view, start // block * size, inputs // block * size)
        part.view.array.data += first // kPanelRows * self.view.array.strides[0]
        part.view.array.shape[0] = (outputs + kPanelRows - 1) // kPanelRows
        part.params, part.inputs = QuantizedParams(self.params.format, outputs), inputs
        return part


cdef View with_whole_rows(Job job, View view, int alignment):
    """A copy, unless each row's bytes lie in order from such a multiple."""
    cdef bint is_aligned = (<uintptr_t>view.array.data | view.array.strides[0]) % alignment == 0
    return view if view.array.strides[1] == 1 and is_aligned else job.copy_of(view)


cdef Panels read_panels(Job job, View view, format, outputs):
    cdef Panels panels = Panels.__new__(Panels)
    panels.params = QuantizedParams(read_format(format), integer(outputs, "outputs"))
    cdef int64_t size = panel_bytes_of(panels.params.format)
    if (
        view.array.type != Type.UInt8
        or view.array.ndim != 2
        or view.array.shape[1] % size
        or not max(kPanelRows * (view.array.shape[0] - 1), -1) < panels.params.outputs <= kPanelRows * view.array.shape[0]
    ):
        raise ValueError(f"panels must be those of {outputs} rows of {format}, got {name_of(view.array.type)} of shape {view.shape()}")
    panels.view = with_whole_rows(job, view, 4)
    panels.inputs = view.array.shape[1] // size * scheme_of(panels.params.format).block
    return panels


cdef int run_quantized(Job job, Op op, tuple operands, int panels_slot, QuantizedParams params, int64_t rows, int64_t width) except -1:
    cdef Call call
    cdef int slot
    if rows == 0 or width == 0:
        return 0
    call.op, call.declared, call.params = <int>op, declaration_of(<int>op), &params
    call.in_double = call.fresh_out = False
    start_quantized(call, rows, params.outputs if op == Op.PackPanels else rows, width)
    for slot in range(len(operands)):
        if operands[slot] is not None:
            bind_quantized(call, slot, (<View>operands[slot]).array, slot == panels_slot)
    if op == Op.QuantizedLinear:
        call.row_values = (<View>operands[panels_slot]).array.size() // 16
    return job.launch(&call)


cdef int expand(Job job, Panels panels, View index, View weight) except -1:
    return run_quantized(job, Op.Dequantize, (panels.view, index, weight), 0, panels.params, weight.array.shape[0], panels.inputs)


cdef View room_to_expand(Job job, int64_t rows, int64_t columns):
    cdef int64_t[2] shape = [rows, columns]
    return job.scratch(Type.Float32, 2, shape)


def _inputs_in_panels(length, format):
    """From the length of their last axis."""
    cdef Quantized kind = read_format(format)
    return length // panel_bytes_of(kind) * scheme_of(kind).block


def _quantize(weight, format, *, backend="auto"):
    """GGUF's bytes for a matrix or a stack. A block with a value that is not finite has a scale of NaN."""
    cdef Job job = begin(weight, "weight", backend)
    cdef QuantizedParams params = QuantizedParams(read_format(format, MADE_BY_PKC), 0)
    cdef Scheme scheme = scheme_of(params.format)
    cdef int ndim = job.data.array.ndim
    if ndim not in (2, 3) or job.width() % scheme.block:
        raise ValueError(f"weight must have shape (outputs, inputs), where inputs is a multiple of 32, got {job.data.shape()}")
    params.outputs = job.data.array.shape[ndim - 2]
    cdef int64_t[3] shape = [job.data.array.shape[0], params.outputs, job.width() // scheme.block * scheme.gguf_bytes]
    cdef View blocks = job.new(Type.UInt8, ndim, &shape[3 - ndim])
    for number in range(shape[0] if ndim == 3 else 1):
        operands = matrix_in(job.data, number), matrix_in(blocks, number)
        run_quantized(job, Op.Quantize, operands, -1, params, params.outputs, job.width())
    return job.result(blocks)


def _pack(blocks, format):
    """The panels of GGUF's bytes, with shape (..., outputs / 16 rounded up, bytes). Any other axes stack matrices."""
    cdef Job job = begin(blocks, "blocks", "auto")
    cdef QuantizedParams params = QuantizedParams(read_format(format), 0)
    cdef Scheme scheme = scheme_of(params.format)
    cdef int ndim = job.data.array.ndim
    if job.data.array.type != Type.UInt8:
        raise TypeError(f"blocks must hold uint8, got {name_of(job.data.array.type)}. For floats, use pkc.quantize")
    if ndim not in (2, 3):
        raise ValueError(f"blocks must have shape (outputs, bytes) or (experts, outputs, bytes), got {job.data.shape()}")
    if job.width() % scheme.gguf_bytes:
        raise ValueError(
            f"a row of {QUANTIZED_NAMES[<int>params.format]} must be whole blocks of {scheme.gguf_bytes} bytes, got {job.width()} bytes"
        )
    params.outputs = job.data.array.shape[ndim - 2]
    cdef int64_t count = job.width() // scheme.gguf_bytes
    cdef int64_t[3] shape = [job.data.array.shape[0], (params.outputs + kPanelRows - 1) // kPanelRows, count * panel_bytes_of(params.format)]
    job.result_type = Type.UInt8
    out = on_a_cache_line(tuple([shape[axis] for axis in range(3 - ndim, 3)])) if job.origin.kind == NUMPY else None
    job.shaped_output(out, ndim, &shape[3 - ndim])
    for number in range(shape[0] if ndim == 3 else 1):
        operands = with_whole_rows(job, matrix_in(job.data, number), 1), matrix_in(job.out, number)
        run_quantized(job, Op.PackPanels, operands, 1, params, shape[1] * kPanelRows, count * scheme.block)
    return job.result(job.out)


cdef object on_a_cache_line(tuple shape):
    """New bytes. NumPy's own start only on a multiple of 16, where every other vector would lie across two lines."""
    memory = np.empty(math.prod(shape) + 63, np.uint8)
    return np.ndarray(shape, np.uint8, memory, -memory.ctypes.data % 64)


cdef View matrix_in(View stack, int64_t number):
    cdef View view = with_axes(stack, stack.axes()[stack.array.ndim - 2 :])
    view.array.data += number * stack.array.strides[0]
    return view


cdef object each_matrix(Op op, Job job, format, outputs):
    """GGUF's bytes or the floats of the job's data, which is the panels of one matrix or of a stack."""
    cdef int ndim = job.data.array.ndim
    if ndim not in (2, 3):
        raise ValueError(f"panels must have two or three axes, got shape {job.data.shape()}")
    cdef Quantized kind = read_format(format)
    cdef int64_t count = job.width() // panel_bytes_of(kind)
    cdef bint is_bytes = op == Op.UnpackPanels
    cdef int64_t[3] shape = [job.data.array.shape[0], max(integer(outputs, "outputs"), 0), 0]
    shape[2] = count * (scheme_of(kind).gguf_bytes if is_bytes else scheme_of(kind).block)
    cdef View result = job.new(Type.UInt8 if is_bytes else Type.Float32, ndim, &shape[3 - ndim])
    cdef Panels panels
    for number in range(shape[0] if ndim == 3 else 1):
        panels = read_panels(job, matrix_in(job.data, number), format, outputs)
        operands = (panels.view, matrix_in(result, number)) if is_bytes else (panels.view, None, matrix_in(result, number))
        run_quantized(job, op, operands, 0, panels.params, shape[1], panels.inputs)
    return job.result(result)


def _unpack(panels, format, outputs):
    """GGUF's bytes again."""
    return each_matrix(Op.UnpackPanels, begin(panels, "panels", "auto"), format, outputs)


def _dequantize(panels, format, outputs, index=None, *, backend="auto"):
    """The weights in float32, or only the rows at `index`. On a GPU, an index out of range gives a row of NaN."""
    cdef RowJob job = begin_rows(panels, "the weight", -1, backend, may_be_empty=True)
    if index is None:
        return each_matrix(Op.Dequantize, job, format, outputs)
    cdef Panels weight = read_panels(job, job.data, format, outputs)
    cdef View indices = job.input(index, "index")
    if not is_integer(indices.array.type) and indices.array.size():
        raise TypeError(f"index must hold integers, got {name_of(indices.array.type)}")
    if weight.params.outputs == 0 and indices.array.size():
        raise IndexError("index must be empty, since the weight has no rows")
    if indices.device == HOST:
        job.count_indices(indices, "index", weight.params.outputs, 0)
    cdef View column = with_new_axis(indices, indices.array.ndim), rows = reshaped(column, column.array.ndim)
    memcpy(rows.array.shape, column.array.shape, column.array.ndim * sizeof(int64_t))
    rows.array.shape[indices.array.ndim] = weight.inputs
    rows = job.new(Type.Float32, rows.array.ndim, rows.array.shape)
    expand(job, weight, as_matrix(job, column), as_matrix(job, rows))
    return job.result(rows)


cdef View result_as_matrix(Job job, out, int64_t columns):
    """Sets a result with the data's rows. `finish_matrix` hands it over."""
    cdef int ndim = job.data.array.ndim
    cdef int64_t shape[kMaxAxes]
    memcpy(shape, job.data.array.shape, ndim * sizeof(int64_t))
    shape[ndim - 1] = columns
    job.shaped_output(out, ndim, shape)
    return as_matrix(job, job.out)


cdef object finish_matrix(Job job, View matrix):
    """If the rows of `out` did not lie as a matrix's do, the kernel wrote to a copy."""
    if matrix.owner is not job.out:
        job.copy(<View>matrix.owner, job.out)
    return job.result(job.out)


cdef object quantized_linear_of(x, panels, format, outputs, bias, activations, out, backend):
    cdef Job job = begin(x, "x", backend)
    cdef bint rounds_x = choice(activations, "activations", ACTIVATIONS) == 0
    require_axis(job.data, "x")
    cdef Panels weight = read_panels(job, job.input(panels, "weight"), format, outputs), part
    cdef int64_t count = weight.params.outputs, first = 0, most
    if weight.inputs != job.width():
        raise ValueError(f"weight must have shape (outputs, {job.width()}) for x of shape {job.data.shape()}, got {(count, weight.inputs)}")
    cdef View bias_view = None if bias is None else job.vector_input(bias, "bias", count), expanded
    cdef View y = result_as_matrix(job, out, count), rows = as_matrix(job, job.apart(job.data))
    weight.view = job.apart(weight.view)
    bias_view = None if bias is None else job.apart(bias_view)
    if rounds_x:
        run_quantized(job, Op.QuantizedLinear, (rows, weight.view, bias_view, y), 1, weight.params, y.array.shape[0], count)
        return finish_matrix(job, y)
    most = min(count, max(EXPANDED_AT_ONCE // (weight.inputs + 1) // kPanelRows, 4) * kPanelRows)
    expanded = room_to_expand(job, most, weight.inputs)
    while first < count:
        part = weight.part(first, min(most, count - first), 0, weight.inputs)
        expanded.array.shape[0] = part.params.outputs
        expand(job, part, None, expanded)
        own_bias = None if bias is None else sliced(bias_view, first, part.params.outputs)
        multiply(job, rows, transposed(expanded), own_bias, sliced(y, first, part.params.outputs))
        first += most
    return finish_matrix(job, y)


def _quantized_linear(x, panels, format, outputs, bias=None, activations="int8", *, out=None, backend="auto"):
    """`linear`, for the parts of a QuantizedWeight."""
    return quantized_linear_of(x, panels, format, outputs, bias, activations, out, backend)


def _quantized_linear_backward(dy, panels, format, outputs, *, out=None, backend="auto"):
    """The gradient for x, which has the bits of `matmul(dy, weight.dequantize())`. It expands a few columns at a time."""
    cdef Job job = begin(dy, "dy", backend)
    require_axis(job.data, "dy")
    cdef Panels weight = read_panels(job, job.input(panels, "weight"), format, outputs), part
    cdef int64_t count = weight.params.outputs, block = scheme_of(weight.params.format).block, start = 0
    if count != job.width():
        raise ValueError(f"dy must have {count} values along its last axis, got shape {job.data.shape()}")
    cdef View dx = result_as_matrix(job, out, weight.inputs), rows = as_matrix(job, job.apart(job.data))
    weight.view = job.apart(weight.view)
    cdef int64_t most = min(weight.inputs, max(EXPANDED_AT_ONCE // (count + 1) // block, (block + 63) // block) * block)
    cdef View expanded = room_to_expand(job, count, most)
    while start < weight.inputs:
        part = weight.part(0, count, start, min(most, weight.inputs - start))
        expand(job, part, None, sliced(expanded, 0, part.inputs))
        multiply(job, rows, sliced(expanded, 0, part.inputs), None, sliced(dx, start, part.inputs))
        start += most
    return finish_matrix(job, dx)


def _integer_instructions():
    """For each vector backend, the names of its sets of quantised kernels that this processor has. It uses the last."""
    found, number = {}, 0
    while integer_kernels(number) != NULL:
        backend = integer_kernels(number).backend.decode()
        if integer_kernels(number).is_present and why_missing(BACKEND_NAMES.index(backend)) is None:
            found.setdefault(backend, []).append(integer_kernels(number).name.decode())
        number += 1
    return found


def _leave_out_integer_instructions(*names):
    """In every thread, so that a check can reach a backend's earlier sets. With no names, all are used again."""
    cdef unsigned sets = 0
    cdef int number = 0
    while integer_kernels(number) != NULL:
        sets |= <unsigned>(integer_kernels(number).name.decode() in names) << number
        number += 1
    leave_out_integer_kernels(sets)
