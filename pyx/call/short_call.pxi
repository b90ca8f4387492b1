# A shortcut for the commonest small call: dense float32 NumPy arrays that do not overlap. A Job would take longer to
# describe them than the kernel takes to run. Any other call, and any that is wrong, is left to a Job.

cdef inline bint is_dense(array) noexcept:
    if not cnp.PyArray_CheckExact(array) or cnp.PyArray_TYPE(<cnp.ndarray>array) != cnp.NPY_FLOAT32:
        return False
    return cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>array)


cdef inline bint has_shape(cnp.ndarray array, int ndim, const cnp.npy_intp* shape) noexcept:
    cdef int axis = 0
    while cnp.PyArray_NDIM(array) == ndim and axis < ndim and cnp.PyArray_DIM(array, axis) == shape[axis]:
        axis += 1
    return axis == ndim == cnp.PyArray_NDIM(array)


cdef inline bint lie_apart(char* a, int64_t a_count, char* b, int64_t b_count) noexcept:
    return <uintptr_t>(a + a_count * sizeof(float)) <= <uintptr_t>b or <uintptr_t>(b + b_count * sizeof(float)) <= <uintptr_t>a


cdef object short_call(Op op, data, other, out, backend, const void* params=NULL):
    """The result of an op on its data and any one other input, along the last axis. None if it takes a Job."""
    if not is_dense(data) or cnp.PyArray_NDIM(<cnp.ndarray>data) == 0:
        return None
    cdef int ndim = cnp.PyArray_NDIM(<cnp.ndarray>data), axis
    cdef cnp.npy_intp* shape = cnp.PyArray_DIMS(<cnp.ndarray>data)
    cdef int64_t width = shape[ndim - 1], count = width, other_count
    for axis in range(ndim - 1):
        count *= shape[axis]
    if not 0 < count < <int>ELEMENTS_THAT_KEEP_THE_GIL:
        return None
    cdef int chosen = choice(backend, "backend", BACKEND_NAMES) or auto_on_host
    if chosen == CUDA:
        return None
    require_backend(chosen)

    cdef const Declaration* declared = declaration_of(<int>op)
    cdef char* starts[3]
    starts[0] = starts[1] = cnp.PyArray_BYTES(<cnp.ndarray>data)
    other_count = count
    if declared.inputs == 2:
        axis = ndim - 1 if declared.role[1] == Role.ColumnInput else 0
        if not (is_dense(other) and has_shape(<cnp.ndarray>other, ndim - axis, shape + axis)):
            return None
        starts[1] = cnp.PyArray_BYTES(<cnp.ndarray>other)
        other_count = width if axis else count

    if out is None:
        out = cnp.PyArray_SimpleNew(ndim, shape, cnp.NPY_FLOAT32)
    elif not (is_dense(out) and cnp.PyArray_ISWRITEABLE(<cnp.ndarray>out) and has_shape(<cnp.ndarray>out, ndim, shape)):
        return None
    cdef char* result = cnp.PyArray_BYTES(<cnp.ndarray>out)
    if result != starts[0] and not lie_apart(result, count, starts[0], count):
        return None
    if declared.inputs == 2 and not lie_apart(result, count, starts[1], other_count):
        return None
    starts[declared.inputs] = result

    cdef Call call
    describe_dense(call, declared, starts, count, width)
    call.op = <int>op
    call.params = params
    run_on_cpu(<Backend><int>(chosen - SCALAR), call, NULL)
    return out


cdef object short_torch_call(Op op, View x, backend):
    """The same for an op on one tensor, which a fast path has checked."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(x.array.ndim - 1, -1, -1):
        if x.array.strides[axis] != count * sizeof(float):
            return None
        count *= x.array.shape[axis]
    if x.array.type != Type.Float32 or not x.array.aligned() or not 0 < count < <int>ELEMENTS_THAT_KEEP_THE_GIL:
        return None
    cdef int chosen = choice(backend, "backend", BACKEND_NAMES) or auto_on_host
    if x.kind != TORCH or x.device != HOST or chosen == CUDA or is_recording():
        return None
    require_backend(chosen)
    cdef View out = new_torch(x, Type.Float32, x.array.ndim, x.array.shape, True)
    cdef char* starts[2]
    starts[0], starts[1] = x.array.data, out.array.data
    cdef Call call
    describe_dense(call, declaration_of(<int>op), starts, count, count)
    call.op, call.params = <int>op, NULL
    run_on_cpu(<Backend><int>(chosen - SCALAR), call, NULL)
    return out.source
