# Arrays that do not exist yet. A function that is given them checks its arguments as ever, and records its kernels
# in a program, which XLA runs later. Like a GPU's, their values are never read here.

cdef extern from "call/program.h" namespace "pkc":
    enum:
        kBufferBits, kMostParamsWords
    char* address_of_buffer(int64_t number)
    void record_call(Call, vector[int64_t]& words) except +

cdef extern from "call/xla_handler.h" namespace "pkc::xla":
    const PkcCuda* cuda_library
    void* run_on_host(void* frame)
    void* run_on_gpu(void* frame)


@cython.final
cdef class _Program:
    """One that is planned for a GPU also runs on a CPU."""

    cdef vector[int64_t] words
    cdef int backend
    cdef readonly list layouts  # each buffer's type and shape

    def __init__(self, bint for_gpu):
        global cuda_library
        self.backend = CUDA if for_gpu else widest_cpu_backend
        self.layouts = []
        require_backend(self.backend)
        if for_gpu:
            cuda_library = cuda

    def buffer(self, str element, tuple shape, str name="out"):
        """The next one, in C order."""
        if element not in TYPE_NAMES:
            raise unsupported_type(name, element)
        if math.prod(shape) * 8 >> kBufferBits:
            raise MemoryError(f"cannot allocate an array of shape {shape}")
        cdef _Buffer buffer = _Buffer.__new__(_Buffer)
        buffer.program, buffer.number, buffer.ndim = self, len(self.layouts), len(shape)
        self.layouts.append((element, shape))
        return buffer

    def code(self):
        return np.array(self.words, np.int64)


@cython.final
cdef class _Buffer:
    cdef _Program program
    cdef readonly int number, ndim


cdef View view_of_buffer(_Buffer buffer):
    element, shape = buffer.program.layouts[buffer.number]
    cdef View view = new_view(PLANNED, buffer, len(shape))
    view.array.data, view.array.type = address_of_buffer(buffer.number), <Type><int>TYPE_NAMES.index(element)
    view.device, view.writable = NOWHERE, True
    for axis, length in enumerate(shape):
        view.array.shape[axis] = length
    lay_out_in_c_order(view)
    return view


cdef inline _Program program_of(View view):
    return (<_Buffer>view.source).program


cpdef int _refuse_jax_tracer(source, str name) except -1:
    if isinstance(source, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise TypeError(f"{name} is being traced by JAX, which cannot see these functions: use pkc.jax") from None
    return 0


def _xla_handlers():
    """By JAX's name for the platform."""
    return {"cpu": PyCapsule_New(<void*>run_on_host, NULL, NULL), "CUDA": PyCapsule_New(<void*>run_on_gpu, NULL, NULL)}
