# The ops of pkc.llm, which src/cpu/llm/calls.h describes. Their one caller lays out the arrays, so nothing is checked.

cdef extern from "cpu/llm/calls.h" namespace "pkc::cpu":
    const int kPagedAttention, kPanelProduct, kProjection, kPanelColumns

    struct PagedAttentionParams:
        double scale
        int64_t key_heads, window, is_written_out
        double softcap

    struct ProjectionParams:
        int64_t product, format

cdef extern from *:
    """
    #ifdef __GLIBC__
    #include <malloc.h>
    #else
    static int malloc_trim(size_t) { return 0; }
    #endif
    """
    int malloc_trim(size_t)

_PANEL_COLUMNS = kPanelColumns


def _release_free_memory():
    """glibc keeps the holes in its heap, and would put larger arrays elsewhere."""
    malloc_trim(0)


cdef object run_on_rows(Job job, int op, const void* params, tuple operands, int64_t width, int64_t row_values):
    """The first operand has two axes that count rows. So has each other operand, or it has only those, or it is one row."""
    cdef Call call
    cdef View view = operands[0]
    cdef Operand* operand
    cdef int slot, ndim
    memset(&call, 0, sizeof(Call))
    call.op, call.declared, call.params = op, declaration_of(op), params
    call.rank, call.width, call.row_values = 2, width, row_values
    call.shape[0], call.shape[1] = view.array.shape[0], view.array.shape[1]
    call.rows = call.shape[0] * call.shape[1]
    for slot in range(len(operands)):
        if operands[slot] is None:
            continue
        view = operands[slot] if type(operands[slot]) is View else job.input(operands[slot], "operand")
        operand, ndim = &call.operand[slot], view.array.ndim
        operand.data, operand.type = view.array.data, view.array.type
        operand.length, operand.step = 1, size_of(view.array.type)
        if ndim != 2 and view.array.shape[ndim - 1] > 1:
            operand.length, operand.step = view.array.shape[ndim - 1], view.array.strides[ndim - 1]
        if ndim > 1:
            operand.stride[0], operand.stride[1] = view.array.strides[0], view.array.strides[1]
    job.launch(&call)
    return job.result(job.out)


def _paged_attention(q, k, v, cache, plan, double scale, int64_t window, bint is_written_out, double softcap):
    """From (1, heads, tokens, width) to (1, tokens, heads, width). The cache is float32 of (pages, heads, values)."""
    cdef Job job = begin(q, "q", "auto")
    cdef int64_t[4] shape = [1, job.data.array.shape[2], job.data.array.shape[1], job.width()]
    cdef PagedAttentionParams params = PagedAttentionParams(scale, k.shape[1], window, is_written_out, softcap)
    job.shaped_output(None, 4, shape)
    inputs = [with_only(view, (2, 1, 3)) for view in (job.data, job.input(k, "k"), job.input(v, "v"))]
    operands = *inputs, with_only(job.out, (1, 2, 3)), cache, plan
    return run_on_rows(job, kPagedAttention, &params, operands, shape[3], 1 << 14)


def _project(x, panels, format, int64_t outputs, bias, experts, span):
    """x is (1, tokens, inputs), or (tokens, rows, inputs) with `experts`, and its rows are contiguous.

    `panels` is (experts, panels, values), and `format` is None for floats. With no `span`, every token counts.
    """
    cdef Job job = begin(x, "x", "auto")
    cdef int64_t[3] shape = [job.data.array.shape[0], job.data.array.shape[1], outputs]
    cdef ProjectionParams params = ProjectionParams(kPanelProduct, 0)
    if format is not None:
        params = ProjectionParams(<int>Op.QuantizedLinear, <int>read_format(format))
    job.shaped_output(None, 3, shape)
    axes = (1, 0, 2) if experts is None else (0, 1, 2)
    operands = with_only(job.data, axes), panels, bias, with_only(job.out, axes), experts, span
    return run_on_rows(job, kProjection, &params, operands, outputs, job.width() * outputs // 16)
