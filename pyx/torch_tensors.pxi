# PyTorch tensors. pkc never imports PyTorch: it is looked up once the program has.

cdef object torch = None
cdef PyTypeObject* torch_tensor = NULL
cdef const DLPackExchangeAPI* torch_exchange = NULL
cdef tuple torch_types
cdef object torch_empty_like, torch_increment_version


cdef bint is_torch(source) except -1:
    global torch, torch_tensor, torch_exchange, torch_types, torch_empty_like, torch_increment_version
    if torch_tensor == NULL:
        torch = sys.modules.get("torch")
        if not isinstance(source, getattr(torch, "Tensor", ())):
            return False
        torch_types = tuple([name and getattr(torch, name, None) for name in TYPE_NAMES])
        torch_empty_like, torch_increment_version = torch.empty_like, torch.autograd.graph.increment_version
        capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        if PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
            torch_exchange = <DLPackExchangeAPI*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
            if torch_exchange.major != 1 or torch_exchange.borrow == NULL:
                torch_exchange = NULL
        tensor_class = torch.Tensor
        torch_tensor = <PyTypeObject*>tensor_class
    return PyObject_TypeCheck(source, torch_tensor)


cdef View borrow_torch(source, str name):
    cdef DLTensor tensor
    cdef View view
    try:
        if torch_exchange != NULL:
            torch_exchange.borrow(<PyObject*>source, &tensor)
        else:
            capsule = torch.utils.dlpack.to_dlpack(source)
    except Exception as error:
        raise export_failure(name, RuntimeError(str(error).partition("\n")[0])) from None
    if torch_exchange == NULL:
        return view_of_capsule(capsule, TORCH, source, name)
    view = view_of_tensor(&tensor, TORCH, source, name)
    view.writable = True
    return view


cdef View view_of_torch(source, str name, Job job):
    """DLPack drops both of the flags that are checked here."""
    cdef View view
    if source.requires_grad and torch.is_grad_enabled():
        raise TypeError(f"{name} requires a gradient, which these functions do not record: use pkc.torch, or detach it")
    if source.is_neg():
        view = borrow_torch(source.resolve_neg(), name)
        view.writable = False
        return view
    view = borrow_torch(source, name)
    if view.device != HOST and job is not None and job.data.kind != TORCH:
        view_of_producer(source.detach(), name, job)  # for the order between the two frameworks' streams
    return view


cdef View new_torch(View data, Type element, int ndim, const int64_t* shape, bint like_data):
    dtype = torch_types[<int>element]
    try:
        if not like_data:
            tensor = data.source.new_empty(tuple([shape[axis] for axis in range(ndim)]), dtype=dtype)
        elif element == data.array.type:
            tensor = torch_empty_like(data.source)
        else:
            tensor = torch_empty_like(data.source, dtype=dtype)
    except RuntimeError as error:
        if data.device != HOST:
            raise  # PyTorch's own OutOfMemoryError, which training loops catch
        raise MemoryError(str(error)) from None
    cdef View view = borrow_torch(tensor, "out")
    if view.device == HOST:
        expect_large_array(view.array.data, view.array.size() * size_of(element))
    return view


cdef void* torch_stream(int device) except? NULL:
    cdef void* stream = NULL
    if torch_exchange == NULL:
        return <void*><uintptr_t>torch.cuda.current_stream(device).cuda_stream
    torch_exchange.current_stream(DL_CUDA, device, &stream)
    return stream
