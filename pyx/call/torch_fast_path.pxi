# The one way from a call on PyTorch's tensors to a kernel that skips the general path, and the one guard before it.
# A step of decoding streams its weights through the caches, so a line of Python costs several times what it usually does.

cdef bint is_plain_tensor(source, DLTensor* tensor) except -1:
    """Whether it is no subclass or wrapper, and has dense memory of its own. If so, `tensor` describes it."""
    if not is_torch(source) or type(source) not in torch_plain_classes or torch_exchange == NULL:
        return False
    try:
        torch_exchange.dltensor_from_py_object_no_sync(<PyObject*>source, tensor)
    except (RuntimeError, BufferError):
        return False
    return tensor.data != NULL or bytes_of(tensor) == 0


cdef int64_t bytes_of(const DLTensor* tensor) noexcept:
    cdef int64_t count = tensor.bits // 8
    for axis in range(tensor.ndim):
        count *= tensor.shape[axis]
    return count


cdef bint has_clear_order(const DLTensor* tensor) noexcept:
    """Whether a result like it would have PyTorch's strides. Those of axes shorter than 2 are its own, unless in C order."""
    cdef bint has_short_axis = False, is_in_c_order = True
    cdef int64_t stride = 1
    cdef int axis
    for axis in range(tensor.ndim - 1, -1, -1):
        has_short_axis |= tensor.shape[axis] < 2
        is_in_c_order &= tensor.strides[axis] == stride
        stride *= tensor.shape[axis]
    return is_in_c_order or not has_short_axis


cdef bint is_recorded(tuple arguments) except -1:
    """By autograd."""
    if not torch_is_grad_enabled():
        return False
    for each in arguments:
        if is_torch(each) and each.requires_grad:
            return True
    return False


@cython.final
cdef class _FastPath:
    """Calls `kernel` on plain tensors that nothing observes, and otherwise `general`, which must give the same bits.

    The kernel may pass a call on by returning NotImplemented. With no `general`, that is then the result.

    recorded       takes the kernel's place where autograd records the call. Without it, `general` does.
    one_type       says that the tensors must be floats of one type, on one device.
    only_tensors   says that there must be no other arguments.
    views          gives the kernel views in place of tensors, which it need not check again. The tensors must be on the
                   host. `general` gets a call that the kernel refuses, since PyTorch takes more, and has its own errors.
    is_dispatched  says that the call comes from below autograd, where the modes and transforms have had their turn.
    """

    cdef object kernel, general
    cdef public object recorded
    cdef bint one_type, only_tensors, views, is_dispatched

    def __init__(
        self, kernel, general=None, *,
        recorded=None, bint one_type=False, bint only_tensors=False, bint views=False, bint is_dispatched=False,
    ):
        self.kernel, self.general, self.recorded = kernel, general, recorded
        self.one_type, self.only_tensors, self.views, self.is_dispatched = one_type, only_tensors, views, is_dispatched

    cdef bint suits(self, source, const DLTensor* tensor, const DLTensor* first) except -1:
        cdef Type element = dlpack_type(tensor)
        if self.one_type and not (is_float(element) and element == dlpack_type(first) and tensor.device_type == first.device_type):
            return False
        if not self.views:
            return True
        if element == Type.Absent or tensor.device_type != kDLCPU:
            return False
        return has_clear_order(tensor) if self.is_dispatched else not source.is_neg()

    cdef tuple guarded(self, tuple arguments):
        """The guard. It gives the kernel's arguments, or None. The first must be a tensor."""
        cdef DLTensor first, tensor
        cdef list taken = list(arguments) if self.views else None
        cdef Py_ssize_t place
        for place in range(len(arguments)):
            source = arguments[place]
            if place and not self.only_tensors and not is_torch(source):
                continue
            if not is_plain_tensor(source, &tensor):
                return None
            if place == 0:
                first = tensor
            if not self.suits(source, &tensor, &first):
                return None
            if self.views:
                taken[place] = view_of_tensor(&tensor, TORCH, source, "input")
        if not arguments or (not self.is_dispatched and is_observed()):
            return None
        # A recorder gets pkc's ops through the dispatcher, so that it can run one again that it cannot record.
        if is_recording() and self.recorded is not None:
            return None
        return tuple(taken) if self.views else arguments

    def __call__(self, *arguments, **keywords):
        return self.call(arguments, keywords)

    cdef object call(self, tuple arguments, dict keywords):
        cdef tuple taken = None if self.only_tensors and keywords else self.guarded(arguments)
        result = NotImplemented
        if taken is None:
            pass
        elif self.is_dispatched or not is_recorded(arguments):
            try:
                result = PyObject_Call(self.kernel, taken, keywords)
            except (TypeError, ValueError):
                if not self.views:
                    raise
        elif self.recorded is not None:
            return self.recorded(*arguments)
        if result is not NotImplemented or self.general is None:
            return result
        return call_any(self.general, arguments, keywords)


cdef inline object call_any(function, tuple arguments, dict keywords):
    """Python's way to call a fast path would copy the keywords."""
    if type(function) is _FastPath:
        return (<_FastPath>function).call(arguments, keywords)
    return PyObject_Call(function, arguments, keywords)


cdef _FastPath no_options = _FastPath(None)


def _are_plain(*arguments):
    """The guard alone."""
    return no_options.guarded(arguments) is not None
