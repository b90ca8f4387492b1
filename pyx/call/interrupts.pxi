# Lets Python's signal handlers run during a long call, and stops the call if one raises, as Ctrl-C's does.

cdef enum:
    ELEMENTS_THAT_KEEP_THE_GIL = 1 << 14
    ELEMENTS_THAT_ARE_NOT_WATCHED = 1 << 22

cdef object interruption = None  # what the handler raised, until the kernels have unwound


cdef cbool handler_raised() noexcept with gil:
    global interruption
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        interruption = error
        return True
    return False


cdef inline double elements_of(const Call* call) noexcept:
    """A double, since broadcast arrays can have more than an integer holds."""
    return <double>call.rows * (call.width + call.row_values)


cdef inline ShouldStop watch_for(const Call* call) except? NULL:
    return watch_for_elements(elements_of(call))


cdef inline ShouldStop watch_for_elements(double elements) except? NULL:
    """Handlers run on the main thread alone, so no other has a reason to take the GIL."""
    if elements < <int>ELEMENTS_THAT_ARE_NOT_WATCHED:
        return NULL
    if threading.get_ident() != threading.main_thread().ident:
        return NULL
    return <ShouldStop>handler_raised


cdef int raise_interruption() except -1:
    global interruption
    error, interruption = interruption, None
    raise error
