# The calls of elementwise ops that take one array, or others that broadcast to it.

cdef object unary(Op op, x, out, backend):
    if type(x) is View and out is None:
        result = short_torch_call(op, <View>x, backend)
    else:
        result = short_call(op, x, None, out, backend)
    if result is not None:
        return result
    cdef Job job = begin_map(x, "x", backend)
    job.output(out)
    return job.map(op, (job.data, job.out))


cdef object binary(Op op, data, str data_name, other, str other_name, out, backend, const void* params=NULL):
    if (result := short_call(op, data, other, out, backend, params)) is not None:
        return result
    cdef Job job = begin_map(data, data_name, backend)
    cdef View view = job.broadcast_input(other, other_name)
    job.output(out)
    return job.map(op, (job.data, view, job.out), params)


cdef tuple gated_backward(Op op, dy, gate, up, out, backend, const void* params=NULL):
    cdef Job job = begin_map(gate, "gate", backend)
    cdef View up_view = job.broadcast_input(up, "up")
    cdef View dy_view = job.broadcast_input(dy, "dy")
    job.output(out)
    cdef View dup = job.new_like_data(job.result_type)
    return job.map(op, (job.data, up_view, dy_view, job.out, dup), params), job.result(dup)
