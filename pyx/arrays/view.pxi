# A view is where an array's elements are, with whatever keeps them there.

cdef enum Kind:
    NUMPY, RAW_BFLOAT16, TORCH, CUPY, OTHER, PLANNED

cdef enum:
    HOST = -1
    NOWHERE = -2  # the device of a planned array
    INLINE_AXES = 4


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class View:
    cdef Array array
    cdef Kind kind
    cdef int device
    cdef bint writable, fresh
    cdef readonly object source  # the caller's object, or the new array
    cdef object owner  # what else keeps the memory alive
    cdef View stands_for  # an output that kernels cannot write, which gets a copy of this one at the end
    cdef int64_t inline_axes[2 * INLINE_AXES]
    cdef bytearray more_axes

    cdef tuple shape(self):
        return tuple([self.array.shape[axis] for axis in range(self.array.ndim)])

    cdef list axes(self):
        return [(self.array.shape[axis], self.array.strides[axis]) for axis in range(self.array.ndim)]

    cdef str place(self):
        return {HOST: "the host", NOWHERE: "JAX's device"}.get(self.device, f"GPU {self.device}")


cdef inline View new_view(Kind kind, source, int ndim):
    cdef View view = View.__new__(View)
    view.array.shape = view.inline_axes
    if ndim > INLINE_AXES:
        view.more_axes = bytearray(2 * ndim * sizeof(int64_t))
        view.array.shape = <int64_t*><char*>view.more_axes
    view.array.ndim = ndim
    view.array.strides = view.array.shape + ndim
    view.kind, view.source, view.device = kind, source, HOST
    return view


cdef View reshaped(View base, int ndim):
    """A view of the same memory, whose shape and strides the caller fills in."""
    cdef View view = new_view(base.kind, base.source, ndim)
    view.array.data, view.array.type = base.array.data, base.array.type
    view.device, view.writable, view.fresh, view.owner = base.device, base.writable, base.fresh, base
    return view


cdef View with_axes(View base, list axes):
    """A view of the same memory, from a (length, stride) for each axis."""
    cdef View view = reshaped(base, len(axes))
    cdef int axis
    for axis in range(len(axes)):
        view.array.shape[axis], view.array.strides[axis] = axes[axis]
    return view


cdef View with_only(View view, tuple axes):
    """Those axes, in that order. A view that PyTorch made would be one more operator for the recorder."""
    every = view.axes()
    return with_axes(view, [every[axis] for axis in axes])


cdef View sliced(View base, int64_t first, int64_t count):
    """Along the last axis."""
    cdef int last = base.array.ndim - 1
    cdef View view = reshaped(base, base.array.ndim)
    memcpy(view.array.shape, base.array.shape, base.array.ndim * sizeof(int64_t))
    memcpy(view.array.strides, base.array.strides, base.array.ndim * sizeof(int64_t))
    view.array.data += first * base.array.strides[last]
    view.array.shape[last] = count
    return view


cdef View broadcast(View base, View like):
    """In the other's shape, by NumPy's rules, or None if it does not fit."""
    cdef int axis, added = like.array.ndim - base.array.ndim
    if added < 0:
        return None
    cdef View view = reshaped(base, like.array.ndim)
    for axis in range(like.array.ndim):
        view.array.shape[axis], view.array.strides[axis] = like.array.shape[axis], 0
        if axis >= added and base.array.shape[axis - added] != 1:
            if base.array.shape[axis - added] != like.array.shape[axis]:
                return None
            view.array.strides[axis] = base.array.strides[axis - added]
    return view


cdef void lay_out_in_c_order(View view) noexcept:
    cdef int64_t stride = size_of(view.array.type)
    cdef int axis
    for axis in range(view.array.ndim - 1, -1, -1):
        view.array.strides[axis] = stride
        stride *= view.array.shape[axis]


cdef Type integer_type(int bits, bint is_signed) noexcept:
    cdef int first = <int>(Type.Int8 if is_signed else Type.UInt8)
    if bits not in (8, 16, 32, 64):
        return Type.Absent
    return <Type>(first + (bits >= 16) + (bits >= 32) + (bits >= 64))


# What the arguments that take fewer types than the others must hold.
cdef dict WANTED_TYPES = {
    "index": "integers",
    "targets": "integer class indices or float probabilities",
    "seed": "a 64-bit integer",
    "sums": "integers",
}


cdef object unsupported_type(str name, found):
    wanted = WANTED_TYPES.get(name, "float32, bfloat16, float16, float64, integer or bool values")
    return TypeError(f"{name} must hold {wanted}, got {found}")
