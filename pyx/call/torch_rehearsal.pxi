# The part of pkc/torch/block/rehearsal.py that runs at every call: seeing that one like it was rehearsed before.

cdef extern from *:
    """
    static thread_local bool is_rehearsing = false, is_in_replacement = false;
    """
    cbool is_rehearsing "is_rehearsing"  # whether this thread runs PyTorch's own kernels
    cbool is_in_replacement "is_in_replacement"

cdef enum:
    MOST_KNOWN_CALLS = 1024  # of one operator


def _rehearse(function, tuple arguments, dict keywords):
    """Calls it with PyTorch's own kernels in this thread."""
    global is_rehearsing
    cdef bint was_rehearsing = is_rehearsing
    is_rehearsing = True
    try:
        return function(*arguments, **keywords)
    finally:
        is_rehearsing = was_rehearsing


cdef bint add_tensor(vector[int64_t]& numbers, source, const DLTensor* written) except -1:
    """All but its values. False if it is not a plain one."""
    cdef DLTensor tensor
    if not is_plain_tensor(source, &tensor):
        return False
    numbers.push_back(tensor.code << 16 | tensor.bits << 8 | tensor.device_type)
    numbers.push_back(tensor.ndim << 1 | <bint>source.requires_grad)
    numbers.insert(numbers.end(), tensor.shape, tensor.shape + tensor.ndim)
    numbers.insert(numbers.end(), tensor.strides, tensor.strides + tensor.ndim)
    cdef int64_t distance
    if written != NULL:
        distance = (<char*>tensor.data + tensor.byte_offset) - (<char*>written.data + written.byte_offset)
        numbers.push_back(distance if -bytes_of(&tensor) < distance < bytes_of(written) else 1 << 62)
    return True


cdef bint add_values(vector[int64_t]& numbers, list others, values, const DLTensor* written) except -1:
    """A number comes with its type, since 1, 1.0 and True are equal."""
    for value in values:
        if is_torch(value):
            others.append(torch_plain_classes)
            if not add_tensor(numbers, value, written):
                return False
        elif type(value) is list:
            others.append(list)
            others.append(len(value))
            if not add_values(numbers, others, value, written):
                return False
        else:
            others.append(type(value))
            others.append(None if type(value) is torch.Generator else value)
    return True


@cython.final
cdef class _Rehearsed:
    """Calls `function` through `with_rehearsal`, or directly if that had nothing to change in a call like this one.

    `with_rehearsal` returns the result, and whether that is so. `written` is the place or the name of the argument that
    the call writes, and `settings` gives what else the stock kernel depends on. The operators that the function calls
    in turn are pkc's own choice, and are not rehearsed.
    """

    cdef object function, with_rehearsal, written, settings
    cdef set known

    def __init__(self, function, with_rehearsal, written, settings):
        self.function, self.with_rehearsal, self.written, self.settings = function, with_rehearsal, written, settings
        self.known = set()

    cdef tuple key_of(self, tuple arguments, dict keywords):
        cdef vector[int64_t] numbers
        cdef DLTensor destination
        cdef const DLTensor* written = NULL
        if self.written is not None:
            if not is_plain_tensor(arguments[0] if self.written == 0 else keywords[self.written], &destination):
                return None
            written = &destination
        cdef list others = [self.settings and self.settings(), *keywords]
        numbers.reserve(64)
        if not add_values(numbers, others, arguments, written) or not add_values(numbers, others, keywords.values(), written):
            return None
        others.append((<char*>numbers.data())[: numbers.size() * sizeof(int64_t)])
        return tuple(others)

    def __call__(self, *arguments, **keywords):
        global is_in_replacement
        if is_in_replacement:
            return PyObject_Call(self.function, arguments, keywords)
        is_in_replacement = True
        try:
            key = self.key_of(arguments, keywords)
            if key in self.known:
                return PyObject_Call(self.function, arguments, keywords)
            result, changes_nothing = self.with_rehearsal(arguments, keywords)
            if len(self.known) >= MOST_KNOWN_CALLS:
                self.known.clear()
            if changes_nothing and key is not None:
                self.known.add(key)
            return result
        finally:
            is_in_replacement = False
