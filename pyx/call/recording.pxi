# While pkc/torch/compile/recorder.py watches a thread, that thread's kernels still run, and it is told of each.

cdef extern from *:
    """
    static thread_local PyObject* recorder = nullptr;
    """
    PyObject* recorder "recorder"  # borrowed from whoever set it

cdef extern from "cpu/runtime/exact.h" namespace "pkc::cpu":
    cdef enum class Exact(int64_t):
        Scatter

    struct ExactParams:
        Exact operation
        int64_t least, end, ignored, stride

cdef extern from "call/replay.h" namespace "pkc":
    bint is_cut_by_columns(const Call&)

cdef tuple EXACT_NAMES = (
    "convert", "equal", "not equal", "less", "less or equal", "maximum", "minimum", "abs", "threshold",
    "add", "subtract", "multiply", "and", "or", "xor", "where", "offset", "gather", "scatter",
)


cdef inline bint is_recording() noexcept:
    return recorder != NULL and not is_rehearsing


def _is_recording():
    return is_recording()


def _set_recorder(watcher):
    """For this thread. The caller keeps it alive until it sets None."""
    global recorder
    recorder = <PyObject*>NULL if watcher is None else <PyObject*>watcher


cdef inline int note_value_read() except -1:
    """For code that reads an array's values on the host, and so would do otherwise for other values."""
    if is_recording():
        (<object>recorder).note_value_read()
    return 0


def _note_value_read():
    note_value_read()


def _unrecorded(function, *arguments):
    """For work that is no part of the call in which it happens."""
    if not is_recording():
        return function(*arguments)
    watcher = <object>recorder
    with watcher.unwatched():
        return function(*arguments)


def _as_constant(make, *arguments):
    """For a tensor that is made from numbers alone, and that nothing writes."""
    if not is_recording():
        return make(*arguments)
    return (<object>recorder).constant(make, *arguments)


@cython.final
cdef class _OwnKernel:
    """One of PyTorch's kernels for a device, which the block calls without the dispatcher."""

    cdef str name
    cdef object kernel, keys

    def __init__(self, str name, kernel, keys):
        self.name, self.kernel, self.keys = name, kernel, keys

    def __call__(self, *arguments, **keywords):
        if is_recording():
            return (<object>recorder).run_own_kernel(self.name, self, arguments, keywords)
        return PyObject_Call(self.kernel, (self.keys, *arguments), keywords)


@cython.final
cdef class _Launch:
    """A Call that is kept, with the addresses that its arrays had."""

    cdef Call call
    cdef int64_t params[kMostParamsWords]

    @property
    def tiling(self):
        """The length of the axis along which it may be cut into tiles, or 0."""
        cdef const Declaration* declared = self.call.declared
        cdef int slot
        if declared.shape != Shape.Map and declared.shape != Shape.Row:
            return 0
        if self.call.op == kExact and self.params[0] >= EXACT_NAMES.index("offset"):
            return 0
        for slot in range(declared.operands):
            if declared.role[slot] == Role.Index:
                return 0
            if declared.role[slot] in (Role.ColumnSums, Role.Total, Role.Constant) and self.call.operand[slot].data != NULL:
                return 0
        return self.call.width if is_cut_by_columns(self.call) else self.call.shape[0]

    def operands(self):
        """For each that is present: its address, whether it is written, and how the first axis of `tiling` runs.

        That is the bytes from one of that axis's elements to the next, and those that one of them reaches over.
        """
        cdef list found = []
        cdef const Operand* operand
        cdef int64_t stride, reach
        cdef int slot, axis
        for slot in range(self.call.declared.operands):
            operand = &self.call.operand[slot]
            if operand.data == NULL:
                continue
            stride, reach = operand.step, size_of(operand.type)
            if not is_cut_by_columns(self.call):
                stride = operand.stride[0]
                reach += (operand.length - 1) * operand.step
                for axis in range(1, self.call.rank):
                    reach += (self.call.shape[axis] - 1) * operand.stride[axis]
            found.append((<uintptr_t>operand.data, is_written(self.call.declared.role[slot]), stride, reach))
        return found


cdef _Launch kept(const Call* call):
    cdef _Launch launch = _Launch.__new__(_Launch)
    memcpy(&launch.call, call, sizeof(Call))
    assert call.declared.params_bytes <= 8 * kMostParamsWords
    if call.params != NULL:
        memcpy(launch.params, call.params, call.declared.params_bytes)
    launch.call.params = launch.params
    launch.call.workspace = NULL
    return launch


cdef _Launch planned_map(int op, const void* params, tuple inputs, out, int leader):
    """It is not run. None if an input overlaps the output in part, or if there are too many axes."""
    cdef const Declaration* declared = declaration_of(op)
    cdef View result = borrow_torch(out, "out"), view
    cdef Plan plan
    cdef int slot
    plan.start(declared, result.array, max(result.array.ndim - 1, 0))
    for slot in range(declared.inputs):
        if slot >= len(inputs) or inputs[slot] is None:
            plan.leave_absent(slot)
            continue
        view = broadcast(borrow_torch(inputs[slot], "input"), result)
        if view is None or (may_overlap(view.array, result.array) and not same_elements(view.array, result.array)):
            return None
        plan.bind(slot, view.array)
    plan.bind(declared.inputs, result.array)
    if not plan.finish(leader):
        return None
    plan.call.op, plan.call.params = op, params
    plan.call.in_double, plan.call.fresh_out = result.array.type == Type.Float64, False
    return kept(&plan.call)


def _plan_copy(out, source):
    return planned_map(<int>Op.Copy, NULL, (source,), out, 1)


def _plan_arithmetic(form, out, x, a, double number):
    """As `_fused_arithmetic`, computed in float32 unless `out` is float64."""
    cdef ArithmeticParams params = arithmetic_params(form, number)
    return planned_map(<int>Op.FusedArithmetic, &params, (x, a), out, 3)


def _plan_exact(name, out, *inputs, least=0, end=0, ignored=0, stride=0):
    """src/cpu/runtime/exact.h says what each computes."""
    cdef ExactParams params = ExactParams(<Exact><int64_t>EXACT_NAMES.index(name), least, end, ignored, stride)
    return planned_map(kExact, &params, inputs, out, 1 if params.operation == Exact.Scatter else 4)
