# The parts of `pkc.torch.reproducible` that Python cannot do: those that Ctrl-C must not cut short, and those that
# stand before every operator, where a line of Python would cost too much.

cdef extern from "core/environment.h" namespace "pkc":
    """
    static thread_local int64_t checked_block = 0;
    """
    cbool is_default_floating_point "pkc::DefaultFloatingPoint::is_set"()
    int64_t checked_block "checked_block"  # the last in which this thread's helpers were checked

cdef enum:
    PARALLEL_ELEMENTS = 32768  # from which PyTorch shares an operator among threads
    MOST_INTERRUPTS = 100

cdef int64_t outermost_blocks = 0
cdef object refuse_floating_point = None, check_helpers = None, watch_result = None
# By thread: the last result that autograd records. It gets its node only after its kernel has returned.
cdef dict unwatched = {}
_unwatched = unwatched
# By thread: kernels that were taken out while it might have been about to run one. See pkc/torch/block/registration.py.
cdef dict claims = {}
_claims = claims


def _start_checks(refuse, check, watch):
    """`refuse` raises for a thread that flushes or rounds otherwise, and `check` if PyTorch's helpers do.

    `watch` gets each result that autograd has recorded.
    """
    global outermost_blocks, refuse_floating_point, check_helpers, watch_result
    with first_use:
        look_up_torch()
    outermost_blocks += 1
    refuse_floating_point, check_helpers, watch_result = refuse, check, watch


def _is_default_floating_point():
    return is_default_floating_point()


cdef int check_helpers_if_needed(source) except -1:
    """Not before a call that starts them anyway, since a child of fork would wait for them for ever."""
    global checked_block
    cdef DLTensor tensor
    if not is_plain_tensor(source, &tensor) or not is_float(dlpack_type(&tensor)) or tensor.device_type != kDLCPU:
        return 0
    if bytes_of(&tensor) > PARALLEL_ELEMENTS * (tensor.bits // 8):
        _unrecorded(_rehearse, check_helpers, (), {})
        checked_block = outermost_blocks
    return 0


@cython.final
cdef class _BlockKernel:
    """What PyTorch's dispatcher calls inside the block."""

    cdef object kernel, original
    cdef bint is_below_autograd

    def __init__(self, kernel, original, bint is_below_autograd=False):
        self.kernel, self.original, self.is_below_autograd = kernel, original, is_below_autograd

    def __call__(self, *arguments, **keywords):
        if claims:
            claims.pop(<unsigned long>PyThread_get_thread_ident(), None)
        if is_rehearsing:
            return self.original(*arguments, **keywords)
        if not is_default_floating_point():
            refuse_floating_point()
        if checked_block != outermost_blocks and arguments:
            check_helpers_if_needed(arguments[0])
        if unwatched:
            watch_result(unwatched.pop(<unsigned long>PyThread_get_thread_ident(), None))
        result = call_any(self.kernel, arguments, keywords)
        if self.is_below_autograd and is_recorded(arguments):
            unwatched[<unsigned long>PyThread_get_thread_ident()] = result
        return result


cdef int close_block(block, list entry) except -1:
    """`_close` goes on from where it was stopped. The first exception is raised once it is through."""
    first = None
    for _ in range(MOST_INTERRUPTS):
        try:
            block._close(entry)
            break
        except BaseException as error:
            first = error if first is None else first
    if first is not None:
        raise first
    return 0


def _enter_block(block):
    """`__enter__`. Python would run a signal's handler between its last step and its return."""
    entry = block._new_entry()
    try:
        block._open(entry)
    except BaseException:
        close_block(block, [entry])
        raise


def _exit_block(block, *exception):
    """`__exit__`. Python would run a signal's handler before its first step."""
    close_block(block, [])
