# The commonest calls of a model's inference, from PyTorch's dispatcher to a kernel with no Python between. A step of
# decoding streams its weights through the caches, so each line of Python then costs several times what it otherwise does.
#
# Each takes first the kernel in pkc/torch/aten that it stands before, which gets every other call and gives the same
# bits. The dispatcher has already made the checks of `view_of_torch`.

cdef bint borrows(source, DLTensor* tensor) except -1:
    """False unless it is a tensor with memory of its own."""
    if not is_torch(source) or torch_exchange == NULL:
        return False
    try:
        torch_exchange.borrow(<PyObject*>source, tensor)
    except (RuntimeError, BufferError):
        return False
    return tensor.data != NULL


cdef inline bint borrows_floats(source, DLTensor* tensor) except -1:
    return borrows(source, tensor) and is_float(dlpack_type(tensor))


cdef View host_floats(source):
    """None unless it is such a tensor on the host."""
    cdef DLTensor tensor
    if not borrows_floats(source, &tensor) or tensor.device_type != DL_CPU:
        return None
    return view_of_tensor(&tensor, TORCH, source, "input")


cdef inline bint are_alike(View a, View b) noexcept:
    return a is not None and b is not None and a.array.type == b.array.type


cdef inline bint records_nothing() except -1:
    return not torch_is_grad_enabled() and torch_forward_ad._current_level < 0


cdef list plain_views(tuple tensors):
    """None unless they have one float type, and nothing records, traces or transforms them."""
    cdef list views = []
    for each in tensors:
        if not is_torch(each) or type(each) not in torch_plain_classes:
            return None
        views.append(host_floats(each))
        if not are_alike(views[0], views[len(views) - 1]) or each.is_neg():
            return None
    if torch_modes._is_in_torch_dispatch_mode or torch_is_tracing() or torch_transforms_are_active():
        return None
    return views if records_nothing() else None


def _in_plain_inference(function, tuple tensors, **keywords):
    """A kernel's result for a patched module, or None where the module has to look closer at these tensors."""
    cdef list views = plain_views(tensors)
    try:
        return None if views is None else function(*views, **keywords)
    except ValueError:
        return None


def _arithmetic_shortcut(general, stock, constant, bint divides, a, b, **keywords):
    """For one IEEE operation. `constant` caches a tensor of a number, on the host."""
    cdef DLTensor left, right
    if keywords or not borrows_floats(a, &left):
        return general(a, b, **keywords)
    # A GPU would multiply by the reciprocal of a divisor that is on the host. The cache would take -0 for 0.
    if type(b) is float and b != 0 and dlpack_type(&left) == Type.Float32 and (left.device_type == DL_CPU or not divides):
        return stock(a, constant(b, torch_types[<int>Type.Float32]))
    if borrows_floats(b, &right) and dlpack_type(&left) == dlpack_type(&right) and left.device_type == right.device_type:
        return stock(a, b)
    return general(a, b)


def _copy_shortcut(general, stock, destination, source, non_blocking=False):
    """Processors differ only where they make integers or float16."""
    if is_torch(source):
        dtype = destination.dtype
        if dtype is source.dtype or dtype is torch_types[<int>Type.Float32] or dtype is torch_types[<int>Type.BFloat16]:
            return stock(destination, source, non_blocking)
    return general(destination, source, non_blocking)


def _square_shortcut(general, stock_product, x, exponent):
    is_square = type(exponent) is not complex and exponent == 2
    return stock_product(x, x) if is_square and host_floats(x) is not None else general(x, exponent)


def _function_shortcut(general, function, x):
    cdef View view = host_floats(x)
    return general(x) if view is None else function(view)


def _mean_shortcut(general, x, dim, keepdim=False, **keywords):
    cdef View view = host_floats(x)
    if view is None or view.array.type != Type.Float32 or keywords or dim != [-1] or view.array.ndim == 0:
        return general(x, dim, keepdim, **keywords)
    return summed_over(Op.DividedSum, True, view, -1, keepdim, "auto")


def _linear_shortcut(general, unusual_keys, keys, x, weight, bias=None):
    cdef View rows = None if keys.raw_repr() & unusual_keys else host_floats(x)
    cdef View weights = host_floats(weight), biases = None if bias is None else host_floats(bias)
    if are_alike(rows, weights) and (bias is None or are_alike(rows, biases)) and records_nothing():
        try:
            return linear(rows, weights, biases)
        except ValueError:
            pass  # PyTorch takes more shapes
    return general(keys, x, weight, bias)


cdef bint suits_fused_attention(View q, View k, View v, mask, bint shares_heads) except -1:
    """Whether stock PyTorch would take these in its fused kernel, whose result is in q's order."""
    cdef View each
    if not are_alike(q, k) or not are_alike(q, v) or not torch._C._get_flash_sdp_enabled():
        return False
    for each in (q, k, v):
        if each.array.ndim != 4 or each.array.strides[3] != size_of(q.array.type) or each.array.size() == 0:
            return False
        if each.array.shape[0] != q.array.shape[0] or each.array.shape[3] != q.array.shape[3]:
            return False
        if each.array.shape[1] != q.array.shape[1] and not shares_heads:
            return False
    if mask is None:
        return True
    return mask.ndim in (2, 4) and mask.dtype in (torch.bool, q.source.dtype) and not mask.requires_grad


def _attention_shortcut(general, unusual_keys, keys, q, k, v, mask=None, p=0.0, is_causal=False, **options):
    cdef View queries = None if keys.raw_repr() & unusual_keys else host_floats(q)
    cdef View of_k = host_floats(k), of_v = host_floats(v), out
    if p == 0 and records_nothing() and suits_fused_attention(queries, of_k, of_v, mask, options.get("enable_gqa")):
        out = new_torch(queries, queries.array.type, 4, queries.array.shape, True)
        out.fresh = True
        aligned = "first" if is_causal else "none"
        try:
            return attention_of(queries, of_k, of_v, mask, aligned, options.get("scale"), 0.0, 0, out, "auto")
        except (TypeError, ValueError):
            pass
    return general(keys, q, k, v, mask, p, is_causal, **options)
