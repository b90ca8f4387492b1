# The parts of running a recorded program that a line of Python for each tensor would make slow.

cdef extern from "call/replay.h" namespace "pkc" nogil:
    struct Stage:
        int64_t first_word, end_word, units, units_of_tile, scratch_bytes

    cdef cppclass Replay:
        vector[int64_t] words
        vector[Stage] stages
        cbool needs_threads
        int64_t run(Backend, char** buffers, ShouldStop) except +

    struct Extent:
        uintptr_t start, end
        int64_t number

    void add_overlaps(vector[int64_t]& numbers, vector[Extent]& extents) except +

    const int64_t kFinished "pkc::Replay::kFinished", kInterrupted "pkc::Replay::kInterrupted"


@cython.final
cdef class _Launches:
    """Launches that run one after another, with no Python between them."""

    cdef Replay replay
    cdef dict numbers  # of the buffers, by their slots. 0 is each thread's scratch memory.
    cdef double elements

    def __init__(self):
        self.numbers = {}

    def add_stage(self, list launches, int64_t units=0, int64_t units_of_tile=0, int64_t scratch_bytes=0):
        """Each launch comes with a slot and an offset for each of its `operands`, and whether its output is new.

        A slot is a place in the list that `run` gets, or None for scratch memory.
        """
        cdef Call call
        cdef int64_t first_word = self.replay.words.size()
        cdef int operand
        for launch, places, is_new in launches:
            call = (<_Launch?>launch).call
            call.fresh_out = call.fresh_out and is_new
            remaining = iter(places)
            for operand in range(call.declared.operands):
                if call.operand[operand].data != NULL:
                    slot, offset = next(remaining)
                    number = 0 if slot is None else self.numbers.setdefault(slot, len(self.numbers) + 1)
                    call.operand[operand].data = address_of_buffer(number) + <int64_t>offset
            record_call(call, self.replay.words)
            self.elements += elements_of(&call)
            self.replay.needs_threads |= units > 0 or elements_of(&call) >= <int>ELEMENTS_THAT_KEEP_THE_GIL
        self.replay.stages.push_back(Stage(first_word, self.replay.words.size(), units, units_of_tile, scratch_bytes))

    def run(self, list tensors):
        """Returns None, or the number of a stage that found an index out of range."""
        cdef vector[char*] buffers
        cdef DLTensor tensor
        buffers.resize(1)
        for slot in self.numbers:
            torch_exchange.dltensor_from_py_object_no_sync(<PyObject*>tensors[slot], &tensor)
            buffers.push_back(<char*>tensor.data + tensor.byte_offset)
        cdef Backend backend = <Backend><int>(auto_on_host - SCALAR)
        cdef ShouldStop watch = watch_for_elements(self.elements)
        cdef int64_t outcome
        with nogil:
            outcome = self.replay.run(backend, buffers.data(), watch)
        if outcome == kInterrupted:
            raise_interruption()
        return None if outcome == kFinished else outcome


def _expect_large_array(source):
    cdef View view = borrow_torch(source, "out")
    expect_large_array(view.array.data, view.array.span().high)


def _form_of(tuple values):
    """All but the tensors' values and addresses, as a key for programs.

    It is a str that says why, if they are not plain tensors on the CPU, numbers and None, or if the call is observed.
    """
    cdef vector[int64_t] numbers
    cdef vector[Extent] extents
    cdef uintptr_t start
    cdef DLTensor tensor
    cdef int64_t place, axis, reach
    cdef list others = []
    cdef bint needs_gradient = False, is_wanted
    if is_observed() or is_recording() or not is_default_floating_point():
        return "a mode, a tracer or a transform has to see its operators"
    numbers.reserve(8 * len(values))
    for place in range(len(values)):
        value = values[place]
        if value is None or type(value) in (int, float, bool):
            numbers.push_back(-1)
            others.append(repr(value))  # since 1, 1.0 and True are equal, and so are the two zeros
            continue
        if not is_plain_tensor(value, &tensor) or dlpack_type(&tensor) == Type.Absent or value.is_neg():
            return f"it takes a {kind_of(value)} that is not a plain tensor of real numbers"
        if tensor.device_type != kDLCPU:
            return "it takes a tensor that is not on the CPU"
        is_wanted = value.requires_grad
        needs_gradient |= is_wanted
        start = <uintptr_t>tensor.data + tensor.byte_offset
        # A kernel may copy bytes that do not start on a multiple of 4.
        numbers.push_back(<int>dlpack_type(&tensor) << 16 | tensor.ndim << 8 | is_wanted << 2 | start % 4 * (tensor.bits == 8))
        numbers.insert(numbers.end(), tensor.shape, tensor.shape + tensor.ndim)
        numbers.insert(numbers.end(), tensor.strides, tensor.strides + tensor.ndim)
        reach = 1
        for axis in range(tensor.ndim):
            reach += (tensor.shape[axis] - 1) * tensor.strides[axis]
        if bytes_of(&tensor):
            extents.push_back(Extent(start, start + reach * (tensor.bits // 8), place))
    add_overlaps(numbers, extents)
    return needs_gradient, (<char*>numbers.data())[: numbers.size() * sizeof(int64_t)], *others
