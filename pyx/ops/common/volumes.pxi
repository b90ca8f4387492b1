# What the ops on arrays of (batch, channels, *space) share.

cdef extern from "call/volume_layout.h" namespace "pkc":
    void start_volumes(Call&, const Declaration*, double work)
    void bind_volume(Call&, int slot, const Array&)

cdef extern from "core/volume.h" namespace "pkc::baseline":
    enum:
        kSpace

    struct Sliding:
        int64_t size[kSpace]
        int64_t stride[kSpace]
        int64_t padding[kSpace]
        int64_t dilation[kSpace]

cdef enum:
    MOST_STEP = 2147483647  # so that no product of two such numbers overflows


cdef int run_on_volumes(Job job, Op op, tuple operands, const void* params, double work) except -1:
    """`operands` are Views in the order of the op's `Operands`, or None. No output may overlap an input."""
    cdef Call call
    cdef int slot
    start_volumes(call, declaration_of(<int>op), work)
    for slot in range(len(operands)):
        if operands[slot] is not None:
            bind_volume(call, slot, (<View>operands[slot]).array)
    call.op, call.params, call.in_double = <int>op, params, job.in_double
    return job.launch(&call)


cdef int space_of(View view, str name) except -1:
    """Its axes after the batch and the channels."""
    if not 3 <= view.array.ndim <= 2 + kSpace:
        raise ValueError(f"{name} must have a batch, channels and one to three axes of space, got shape {view.shape()}")
    return view.array.ndim - 2


cdef int read_steps(value, str name, int space, int64_t least, int64_t* steps) except -1:
    """One number for all the axes of space, or one for each. The axes that are lacking come first, and get `least`."""
    values = list(value) if isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) == 1 else [value]
    if len(values) not in (1, space):
        raise ValueError(f"{name} must be one integer, or one for each of the {space} axes of space, got {len(values)}")
    cdef int axis
    for axis in range(kSpace):
        steps[axis] = least if axis < kSpace - space else integer(values[(axis + space - kSpace) % len(values)], name)
        if not least <= steps[axis] <= MOST_STEP:
            raise ValueError(f"{name} must be at least {least} and below 2**31, got {value}")
    return 0


cdef inline int64_t length_along(View view, int axis) noexcept:
    """By the axis's place among three."""
    axis += view.array.ndim - kSpace
    return view.array.shape[axis] if axis >= 2 else 1


cdef int64_t count_windows(const Sliding* sliding, int axis, View x, bint rounds_up) except -1:
    """If it rounds up, the last window may reach beyond the padding, but starts before the padding at the end."""
    cdef int64_t length = length_along(x, axis), padding = sliding.padding[axis], stride = sliding.stride[axis]
    cdef int64_t span = (sliding.size[axis] - 1) * sliding.dilation[axis] + 1
    cdef int64_t room = length + 2 * padding - span + (stride - 1 if rounds_up else 0)
    if room < 0:
        raise ValueError(f"x with its padding must hold a window of {span}, got {length + 2 * padding} for shape {x.shape()}")
    return room // stride + (not rounds_up or room // stride * stride < length + padding)


cdef int require_shape_of_result(View dy, int ndim, const int64_t* shape) except -1:
    expected = tuple([shape[axis] for axis in range(ndim)])
    if dy.shape() != expected:
        raise ValueError(f"dy must have the shape of the result, {expected}, got {dy.shape()}")
    return 0


cdef View with_space_merged(View base):
    """With one axis of space, or None if they do not lie so."""
    cdef View view = reshaped(base, 3)
    cdef int64_t places = 1, stride = 0
    cdef int axis
    for axis in range(base.array.ndim - 1, 1, -1):
        if places == 1:
            stride = base.array.strides[axis]
        elif base.array.shape[axis] > 1 and base.array.strides[axis] != places * stride and base.array.size():
            return None
        places *= base.array.shape[axis]
    memcpy(view.array.shape, base.array.shape, 2 * sizeof(int64_t))
    memcpy(view.array.strides, base.array.strides, 2 * sizeof(int64_t))
    view.array.shape[2], view.array.strides[2] = places, stride
    return view
