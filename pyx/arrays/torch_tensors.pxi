# PyTorch tensors. pkc never imports PyTorch: it is looked up once the program has.

cdef object torch = None
ctypedef PyTypeObject* TypePointer
cdef atomic[TypePointer] torch_tensor  # set last, so that a thread which sees it sees the rest
cdef const DLPackExchangeAPI* torch_exchange = NULL
cdef tuple torch_types, torch_plain_classes
cdef object torch_empty_like, torch_increment_version, torch_is_tracing, torch_forward_ad, torch_modes
cdef object torch_is_grad_enabled, torch_transforms_are_active


cdef inline bint is_torch(source) except -1:
    cdef PyTypeObject* tensor_class = torch_tensor.load()
    if tensor_class != NULL:
        return PyObject_TypeCheck(source, tensor_class)
    if not isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ())):
        return False
    with first_use:
        if torch_tensor.load() == NULL:
            look_up_torch()
    return True


cdef int look_up_torch() except -1:
    global torch, torch_exchange, torch_types, torch_empty_like, torch_increment_version
    global torch_is_tracing, torch_forward_ad, torch_modes
    global torch_plain_classes, torch_is_grad_enabled, torch_transforms_are_active
    torch = sys.modules["torch"]
    torch_types = tuple([name and getattr(torch, name, None) for name in TYPE_NAMES])
    torch_empty_like, torch_increment_version = torch.empty_like, torch.autograd.graph.increment_version
    torch_is_tracing, torch_forward_ad = torch._C._is_tracing, torch.autograd.forward_ad
    torch_modes = torch.utils._python_dispatch
    torch_plain_classes = torch.Tensor, torch.nn.Parameter
    torch_is_grad_enabled = torch.is_grad_enabled
    torch_transforms_are_active = torch._C._are_functorch_transforms_active
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        torch_exchange = <DLPackExchangeAPI*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        if torch_exchange.major != 1 or torch_exchange.dltensor_from_py_object_no_sync == NULL:
            torch_exchange = NULL
    tensor_class = torch.Tensor
    torch_tensor.store(<PyTypeObject*>tensor_class)
    return 0


cdef int refuse_wrapper(source, str name) except -1:
    """For a tensor whose memory could not be had."""
    if torch_transforms_are_active() or hasattr(source, "placements"):
        raise TypeError(f"{name} is a DTensor or is under torch.func, which these functions cannot see: use pkc.torch") from None
    if source.is_nested or source.layout != torch.strided:
        raise TypeError(f"{name} is a sparse or nested tensor, which pkc does not support") from None
    if torch.compiler.is_compiling():
        raise TypeError(f"{name} is being traced, and a tracer cannot see these functions: use pkc.torch") from None
    return 0


cdef View borrow_torch(source, str name):
    cdef DLTensor tensor
    cdef View view
    try:
        if torch_exchange != NULL:
            torch_exchange.dltensor_from_py_object_no_sync(<PyObject*>source, &tensor)
        else:
            capsule = torch.utils.dlpack.to_dlpack(source)
    except Exception as error:
        refuse_wrapper(source, name)
        raise export_failure(name, RuntimeError(str(error).partition("\n")[0])) from None
    if torch_exchange == NULL:
        return view_of_capsule(capsule, TORCH, source, name)
    if tensor.data == NULL and source.numel():
        refuse_wrapper(source, name)
    view = view_of_tensor(&tensor, TORCH, source, name)
    view.writable = True
    return view


cpdef bint _is_below_autograd() except -1:
    """Whether the caller is the kernel of one of aten's operators, whose derivatives autograd already has."""
    core = sys.modules["torch"]._C
    return core._dispatch_tls_is_dispatch_key_excluded(core.DispatchKey.ADInplaceOrView)


cdef bint is_observed() except -1:
    """Whether a mode, a tracer, torch.func or forward-mode AD has to see each operator."""
    if torch_modes._is_in_torch_dispatch_mode or torch_forward_ad._current_level >= 0:
        return True
    return torch_is_tracing() or torch_transforms_are_active()


cdef int refuse_gradient(source, str name) except -1:
    if source.requires_grad and torch_is_grad_enabled() and not _is_below_autograd():
        raise TypeError(f"{name} requires a gradient, which these functions do not record: use pkc.torch, or detach it")
    if torch_forward_ad._current_level < 0 or _is_below_autograd():
        return 0
    if torch_forward_ad.unpack_dual(source).tangent is not None:
        raise TypeError(f"{name} has a forward-mode tangent, which these functions drop: use pkc.torch")
    return 0


cdef int refuse_tracing(str name) except -1:
    """A tracer would record the result's allocation, and not the kernel that fills it."""
    if torch_is_tracing() or (
        torch_modes._is_in_torch_dispatch_mode
        and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    ):
        raise TypeError(f"{name} is being traced, and a tracer cannot see these functions: use pkc.torch")
    return 0


cdef int require_storage(View view, str name) except -1:
    """A fake tensor's address is its offset from 0, and a storage may have been resized under its tensor."""
    if view.array.size() == 0:
        return 0
    cdef int64_t offset = <int64_t>view.source.storage_offset() * size_of(view.array.type)
    if <uintptr_t>view.array.data == <uintptr_t>offset:
        raise TypeError(f"{name} must hold its own data, got a {kind_of(view.source)} with none")
    cdef int64_t stored = view.source.untyped_storage().nbytes(), needed = offset + view.array.span().high
    if stored < needed:
        raise TypeError(f"{name} must hold its own data, got a tensor of {needed} bytes on a storage of {stored}")
    return 0


cdef int mark_written(View view) except -1:
    """So that autograd notices a change to a tensor that it has saved."""
    if view is not None and view.kind == TORCH and not view.fresh:
        torch_increment_version(view.source)
    return 0


cdef View view_of_torch(source, str name, Job job):
    """DLPack drops all that is checked here."""
    refuse_gradient(source, name)
    if job is None or job.data.kind != TORCH:
        refuse_tracing(name)
    cdef View view = borrow_torch(source, name)
    require_storage(view, name)
    if source.is_neg():
        view = borrow_torch(source.resolve_neg(), name)
        view.writable = False
    if view.device != HOST and job is not None and job.data.kind != TORCH:
        view_of_producer(source.detach(), name, job)  # for the order between the two frameworks' streams
    return view


cdef View new_torch(View data, Type element, int ndim, const int64_t* shape, bint like_data):
    dtype = torch_types[<int>element]
    try:
        if not like_data:
            size = tuple([shape[axis] for axis in range(ndim)])
            tensor = data.source.new_empty(size) if element == data.array.type else data.source.new_empty(size, dtype=dtype)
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
    torch_exchange.current_work_stream(kDLCUDA, device, &stream)
    return stream
