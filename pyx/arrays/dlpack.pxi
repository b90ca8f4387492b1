# DLPack, in both directions.

cdef extern from "dlpack.h" nogil:
    ctypedef enum DLDeviceType:
        kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged

    enum:
        kDLInt, kDLUInt, kDLFloat, kDLBfloat, kDLBool

    const uint64_t DLPACK_FLAG_BITMASK_READ_ONLY, DLPACK_FLAG_BITMASK_IS_COPIED

    # The header nests some of these fields.
    ctypedef struct DLTensor:
        void* data
        DLDeviceType device_type "device.device_type"
        int32_t device_id "device.device_id"
        int32_t ndim
        uint8_t code "dtype.code"
        uint8_t bits "dtype.bits"
        uint16_t lanes "dtype.lanes"
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset

    ctypedef struct DLManagedTensor:
        DLTensor dl_tensor
        void* manager_ctx
        void (*deleter)(DLManagedTensor*) noexcept

    ctypedef struct DLManagedTensorVersioned:
        uint32_t major "version.major"
        uint64_t flags
        DLTensor dl_tensor

    ctypedef struct DLPackExchangeAPI:
        uint32_t major "header.version.major"
        int (*dltensor_from_py_object_no_sync)(void* source, DLTensor*) except -1
        int (*current_work_stream)(DLDeviceType, int32_t device_id, void** stream) except -1

cdef enum:
    LEGACY_DEFAULT_STREAM = 1


cdef Type dlpack_type(const DLTensor* tensor) noexcept:
    if tensor.lanes != 1:
        return Type.Absent
    if tensor.code == kDLFloat and tensor.bits in (16, 32, 64):
        return Type.Float32 if tensor.bits == 32 else Type.Float16 if tensor.bits == 16 else Type.Float64
    if tensor.code == kDLBfloat and tensor.bits == 16:
        return Type.BFloat16
    if tensor.code == kDLBool and tensor.bits == 8:
        return Type.Bool
    return integer_type(tensor.bits, tensor.code == kDLInt) if tensor.code <= kDLUInt else Type.Absent


cdef int dlpack_device(int device_type, int device_id, str name) except -2:
    if device_type in (kDLCPU, kDLCUDAHost):
        return HOST
    if device_type in (kDLCUDA, kDLCUDAManaged) and device_id >= 0:
        return device_id
    raise ValueError(f"{name} must be on the host or a CUDA GPU, got DLPack device type {device_type}, id {device_id}")


cdef View view_of_tensor(const DLTensor* tensor, Kind kind, source, str name):
    if not 0 <= tensor.ndim <= kMaxAxes or (tensor.ndim and tensor.shape == NULL):
        raise ValueError(f"{name} must have a shape of at most {kMaxAxes} axes, got {tensor.ndim} axes")
    cdef View view = new_view(kind, source, tensor.ndim)
    view.device = dlpack_device(tensor.device_type, tensor.device_id, name)
    view.array.type = dlpack_type(tensor)
    if view.array.type == Type.Absent:
        raise unsupported_type(name, getattr(source, "dtype", f"DLPack type code {tensor.code} of {tensor.bits} bits"))
    cdef int axis
    for axis in range(tensor.ndim):
        view.array.shape[axis] = tensor.shape[axis]
        if tensor.shape[axis] < 0:
            raise ValueError(f"{name} has an axis of negative length {tensor.shape[axis]}")
        if tensor.strides != NULL:
            view.array.strides[axis] = tensor.strides[axis] * size_of(view.array.type)
    if tensor.strides == NULL:
        lay_out_in_c_order(view)
    if tensor.data == NULL and view.array.size():
        raise TypeError(f"{name} must hold its own data, got a {kind_of(source)} with none")
    view.array.data = <char*>(<uintptr_t>tensor.data + tensor.byte_offset)
    return view


cdef View view_of_capsule(capsule, Kind kind, source, str name):
    """The capsule is kept and never consumed, so its own destructor releases the tensor."""
    cdef View view
    cdef DLManagedTensorVersioned* versioned
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if versioned.major != 1:
            raise TypeError(f"{name} must use DLPack 1, got version {versioned.major}")
        view = view_of_tensor(&versioned.dl_tensor, kind, source, name)
        view.writable = not versioned.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)
    elif PyCapsule_IsValid(capsule, "dltensor"):
        view = view_of_tensor(<DLTensor*>PyCapsule_GetPointer(capsule, "dltensor"), kind, source, name)
        view.writable = not type(source).__module__.startswith("jax")  # immutable, though its capsule cannot say so
    else:
        raise TypeError(f"{name}.__dlpack__() must return a DLPack capsule, got {kind_of(capsule)}")
    view.owner = capsule
    return view


cdef object export_failure(str name, error):
    return TypeError(f"{name} could not be read through DLPack: {kind_of(error)}: {error}")


cdef View view_of_producer(source, str name, Job job):
    """Has the producer make the job's stream wait for the array. The data itself, with no job yet, names the stream."""
    cdef Kind kind = CUPY if isinstance(source, getattr(sys.modules.get("cupy"), "ndarray", ())) else OTHER
    cdef int device_type = kDLCPU, device_id = 0
    try:
        if hasattr(source, "__dlpack_device__"):
            device_type, device_id = source.__dlpack_device__()
    except Exception as error:
        raise export_failure(name, error) from error
    cdef int device = dlpack_device(device_type, device_id, name)
    ordering = {}
    if device != HOST:
        ordering["stream"] = <uintptr_t>(current_stream(kind, device) if job is None else job.stream) or LEGACY_DEFAULT_STREAM
    try:
        try:
            capsule = source.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:
            capsule = source.__dlpack__(**ordering)
    except Exception as error:
        raise export_failure(name, error) from error
    return view_of_capsule(capsule, kind, source, name)


cdef void delete_exported(DLManagedTensor* managed) noexcept nogil:
    if Py_IsInitialized():
        with gil:
            Py_XDECREF(<PyObject*>managed.manager_ctx)
    free(managed)


cdef void delete_unconsumed(object capsule) noexcept:
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_exported(<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor"))


cdef extern from "Python.h":
    bint Py_IsInitialized() nogil


@cython.final
cdef class Exported:
    """Hands a result to a framework that imports DLPack. Its kernels have finished, so no stream need wait."""

    cdef View view

    def __dlpack_device__(self):
        return kDLCPU if self.view.device == HOST else kDLCUDA, max(self.view.device, 0)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        cdef Array* array = &self.view.array
        cdef DLManagedTensor* managed = <DLManagedTensor*>calloc(1, sizeof(DLManagedTensor) + 8 * array.ndim)
        if managed == NULL:
            raise MemoryError
        cdef DLTensor* tensor = &managed.dl_tensor
        tensor.data, tensor.ndim, tensor.shape = array.data, array.ndim, array.shape
        tensor.strides = <int64_t*>(managed + 1)
        for axis in range(array.ndim):
            tensor.strides[axis] = array.strides[axis] // size_of(array.type)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.bits, tensor.lanes = 8 * size_of(array.type), 1
        tensor.code = kDLBfloat if array.type == Type.BFloat16 else kDLBool if array.type == Type.Bool else (
            kDLFloat if is_float(array.type) else kDLUInt if array.type == Type.UInt8 else kDLInt
        )
        Py_INCREF(self.view)
        managed.manager_ctx, managed.deleter = <void*>self.view, delete_exported
        return PyCapsule_New(managed, "dltensor", <PyCapsule_Destructor>delete_unconsumed)
