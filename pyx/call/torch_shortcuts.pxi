# The commonest calls of a model's inference, from PyTorch's dispatcher to a kernel with no Python between. A step of
# decoding streams its weights through the caches, so each line of Python then costs several times what it otherwise does.
#
# Each takes first the kernel in pkc/torch/aten that it stands before, which gets every other call and gives the same
# bits. The dispatcher has already made the checks of `view_of_torch`.

cdef bint takes_shortcuts = True


def _take_shortcuts(bint takes):
    global takes_shortcuts
    takes_shortcuts = takes


cdef View host_floats(source):
    """None unless it is a tensor of floats on the host, with memory of its own."""
    cdef DLTensor tensor
    if not takes_shortcuts or not is_torch(source) or torch_exchange == NULL:
        return None
    try:
        torch_exchange.borrow(<PyObject*>source, &tensor)
    except RuntimeError:
        return None
    if tensor.device_type != DL_CPU or tensor.data == NULL or not is_float(dlpack_type(&tensor)):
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


def _arithmetic_shortcut(general, stock, constant, a, b, **keywords):
    """For one IEEE operation. `constant` makes a tensor of a number."""
    cdef View left = None if keywords else host_floats(a)
    if left is not None and type(b) is float and left.array.type == Type.Float32:
        return stock(a, constant(b, torch_types[<int>Type.Float32]))
    if left is not None and are_alike(left, host_floats(b)):
        return stock(a, b)
    return general(a, b, **keywords)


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


def _attention_shortcut(general, unusual_keys, keys, q, k, v, mask=None, p=0.0, is_causal=False, **options):
    cdef View queries = None if keys.raw_repr() & unusual_keys else host_floats(q)
    cdef View of_k = host_floats(k), of_v = host_floats(v), out
    is_usual = are_alike(queries, of_k) and are_alike(queries, of_v) and p == 0 and records_nothing()
    if is_usual and queries.array.ndim == of_v.array.ndim == 4 and queries.array.shape[3] == of_v.array.shape[3]:
        if options.get("enable_gqa") or queries.array.shape[1] == of_v.array.shape[1]:
            # In q's order, as PyTorch's is, which spares a model a copy.
            out = new_torch(queries, queries.array.type, 4, queries.array.shape, True)
            out.fresh = True
            aligned = "first" if is_causal else "none"
            try:
                return attention_of(queries, of_k, of_v, mask, aligned, options.get("scale"), 0.0, 0, out, "auto")
            except (TypeError, ValueError):
                pass
    return general(keys, q, k, v, mask, p, is_causal, **options)
