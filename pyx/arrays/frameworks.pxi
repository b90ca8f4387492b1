# Reading any kind of array, making new ones of the same kind, and handing them back.

cdef View view_of(source, str name, Job job):
    if type(source) is View:  # from a fast path
        return <View>source
    if cnp.PyArray_Check(source):
        if not cnp.PyArray_CheckExact(source):
            refuse_masked(source, name)
        if not cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>source):
            source = in_native_order(np.asarray(source))
        return view_of_numpy(<cnp.ndarray>source, name)
    if is_torch(source):
        return view_of_torch(source, name, job)
    if type(source) is BFloat16Bits:
        return view_of_raw_bfloat16(source)
    if type(source) is _Buffer:
        return view_of_buffer(source)
    _refuse_jax_tracer(source, name)
    if isinstance(source, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
        raise TypeError(f"{name} is being traced by torch.fx, which cannot see these functions: use pkc.torch's modules")
    if hasattr(source, "__dlpack__") and not isinstance(source, np.generic):
        return view_of_producer(source, name, job)
    if source is None:
        raise unsupported_type(name, None)
    try:
        array = np.asanyarray(source)
    except MemoryError:
        raise
    except Exception as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} could not be read as an array: {error}") from error
    refuse_masked(source, name)  # NumPy drops the masks of a list's items
    cdef View view = view_of(array, name, job)
    view.writable = False
    return view


cdef bint is_array(source) except -1:
    if type(source) is _Buffer or type(source) is BFloat16Bits:
        return True
    return hasattr(source, "__dlpack__") and not isinstance(source, (int, np.generic))


cdef void* current_stream(Kind kind, int device) except? NULL:
    """A framework that names none gets the legacy default stream."""
    if kind == TORCH:
        return torch_stream(device)
    if kind == CUPY:
        return <void*><uintptr_t>sys.modules["cupy"].cuda.get_current_stream(device).ptr
    return NULL


cdef object importer_of(source):
    """The array API namespace of a producer that can import DLPack, or None."""
    namespace = source.__array_namespace__() if hasattr(source, "__array_namespace__") else None
    return namespace if hasattr(namespace, "from_dlpack") else None


cdef bint has_own_order(View view) except -1:
    """Whether a NumPy array's axes lie in an order other than C's that a result should follow."""
    if not cnp.PyArray_Check(view.source) or cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>view.source):
        return False
    return all([view.array.strides[axis] for axis in range(view.array.ndim)])


cdef View new_array(Job job, Type element, int ndim, const int64_t* shape, bint like_data):
    """A result, of the data's kind and on its device. With `like_data` it has the data's shape and memory order."""
    cdef View data = job.origin, view
    if data.kind == TORCH:
        view = new_torch(data, element, ndim, shape, like_data)
    elif data.kind == PLANNED:
        view = view_of_buffer(program_of(data).buffer(name_of(element), tuple([shape[axis] for axis in range(ndim)])))
    elif data.kind == CUPY:
        with data.source.device:
            array = sys.modules["cupy"].empty([shape[axis] for axis in range(ndim)], numpy_dtype(element))
        view = view_of_producer(array, "out", job)
    elif data.kind == RAW_BFLOAT16 and element == Type.BFloat16:
        view = view_of_raw_bfloat16(BFloat16Bits(new_numpy(np.dtype(np.uint16), ndim, shape).source))
    elif data.kind == OTHER and (data.device != HOST or importer_of(data.source) is not None):
        view = new_for_importer(job, element, ndim, shape)
    else:
        view = new_numpy(numpy_dtype(element), ndim, shape, data.source if like_data and has_own_order(data) else None)
    view.fresh = True
    return view


cdef View new_for_importer(Job job, Type element, int ndim, const int64_t* shape):
    """Raw bytes that are imported once written, since JAX's own arrays are immutable. It takes 64-byte alignment."""
    cdef View data = job.origin, memory
    size = 64 + size_of(element) * math.prod([shape[axis] for axis in range(ndim)])
    if size >= 2**63:
        raise MemoryError(f"cannot allocate {size} bytes")
    if data.device == HOST:
        memory = view_of_numpy(np.empty(size, np.uint8), "out")
    elif (namespace := importer_of(data.source)) is not None:
        memory = view_of_producer(namespace.empty((size,), dtype=namespace.uint8, device=data.source.device), "out", job)
    else:
        raise TypeError(f"a {kind_of(data.source)} on a GPU cannot allocate a result: pass out, to an op that has no other")
    cdef View view = reshaped(memory, ndim)
    view.kind, view.array.type = OTHER, element
    view.array.data += -<uintptr_t>view.array.data % 64
    memcpy(view.array.shape, shape, ndim * sizeof(int64_t))
    lay_out_in_c_order(view)
    return view


cdef object hand_over(Job job, View view):
    """The Python object of a result that has been written."""
    cdef Exported exported
    mark_written(view)
    if view.kind != OTHER or not view.fresh:
        return view.source
    namespace = importer_of(job.origin.source)
    if view.device == HOST and view.array.type != Type.BFloat16:
        offset = view.array.data - cnp.PyArray_BYTES(<cnp.ndarray>view.source)
        result = namespace.from_dlpack(np.ndarray(view.shape(), numpy_dtype(view.array.type), view.source, offset))
    else:
        exported = Exported.__new__(Exported)
        exported.view = view
        result = namespace.from_dlpack(exported)
    # DLPack knows one host, where a framework may have several devices on it.
    device = getattr(job.origin.source, "device", None)
    if device is None or result.device == device:
        return result
    moved = result.to_device(device)
    # Exporting waits for the copy. JAX's thread would otherwise free `result`, which aborts if Python is exiting.
    view_of(moved, "out", job)
    return moved


def _to_numpy(source, str name):
    """The name of a host array's type, and a copy of it in NumPy, with bfloat16 as its bits."""
    cdef Job job = Job.__new__(Job)
    job.origin = job.data = view_of(source, name, None)
    job.data_name, job.backend = name, SCALAR
    if job.data.device != HOST:
        raise ValueError(f"{name} must be on the host, got an array on {job.data.place()}")
    return name_of(job.data.array.type), job.copy_of(job.data).source
