# Checks of the arguments that are not arrays.

cdef str kind_of(value):
    return type(value).__name__


cdef bint is_number(value) except -1:
    return isinstance(value, (int, float, np.integer, np.floating, np.bool_))


cdef double real(value, str name) except? -1:
    if type(value) is float:
        return PyFloat_AS_DOUBLE(value)
    if type(value) is not int and is_torch(value):
        refuse_gradient(value, name)
    try:
        if isinstance(value, np.complexfloating):
            raise TypeError
        return PyFloat_AsDouble(value)
    except OverflowError:
        raise ValueError(f"{name} must be a finite number, got one too large for a float") from None
    except Exception:
        _refuse_jax_tracer(value, name)
        raise TypeError(f"{name} must be a real number, got {kind_of(value)}") from None


cdef inline object whole(value, str name):
    if type(value) is int:
        return value
    try:
        return PyNumber_Index(value)
    except Exception:
        _refuse_jax_tracer(value, name)
        raise TypeError(f"{name} must be an integer, got {kind_of(value)}") from None


cdef int64_t integer(value, str name) except? -1:
    value = whole(value, name)
    try:
        return value
    except OverflowError:
        raise ValueError(f"{name} must fit in 64 signed bits, got {value}") from None


cdef uint64_t unsigned_integer(value, str name) except? 1:
    value = whole(value, name)
    try:
        return value
    except OverflowError:
        raise ValueError(f"{name} must be in [0, 2**64), got {value}") from None


cdef bint flag(value, str name) except -1:
    if value is True or value is False or isinstance(value, (int, np.bool_, np.integer)):
        return value
    raise TypeError(f"{name} must be True or False, got {kind_of(value)}")


cdef double positive(value, str name, bint in_double) except -1:
    cdef double number = real(value, name)
    if not (stays_positive(number, in_double) and stays_finite(number, in_double)):
        raise ValueError(f"{name} must be positive and finite in {'float64' if in_double else 'float32'}, got {number}")
    return number


cdef double finite(value, str name, bint in_double) except? -1:
    cdef double number = real(value, name)
    if not stays_finite(number, in_double):
        raise ValueError(f"{name} must be finite in {'float64' if in_double else 'float32'}, got {number}")
    return number


cdef double not_negative(value, str name, bint in_double) except -1:
    cdef double number = finite(value, name, in_double)
    if number < 0:
        raise ValueError(f"{name} must be at least 0, got {number}")
    return number


cdef int choice(value, str name, tuple names) except -1:
    """The index of the name, in any letter case."""
    cdef int index
    for index in range(len(names)):
        if value is names[index]:  # as a literal usually is
            return index
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {kind_of(value)}")
    try:
        return names.index(value if value in names else value.lower())
    except ValueError:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, names))}, got {value!r}") from None


cdef int axis_of(axis, int ndim) except -1:
    """A 0-d array counts as one class."""
    cdef int64_t index = integer(axis, "axis"), axes = max(ndim, 1)
    if not -axes <= index < axes:
        raise np.exceptions.AxisError(index, ndim)
    return index + axes if index < 0 else index


cdef uint64_t named_axes(axis, int ndim) except? 1:
    """A bit for each of None, one axis or several."""
    if axis is None:
        return ~(<uint64_t>0)
    cdef uint64_t named = 0, bit
    for each in axis if isinstance(axis, (tuple, list)) else (axis,):
        bit = (<uint64_t>1) << axis_of(each, ndim)
        if named & bit:
            raise ValueError(f"axis must not name an axis twice, got {axis}")
        named |= bit
    return named


# In the order of `Type`.
cdef tuple TYPE_NAMES = (
    None, "float32", "bfloat16", "float16", "float64", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
)


cdef str name_of(Type element):
    return TYPE_NAMES[<int>element]


cdef inline bint is_float(Type element) noexcept:
    return <int>Type.Float32 <= <int>element <= <int>Type.Float64


cdef inline bint is_integer(Type element) noexcept:
    return <int>element >= <int>Type.Int8


cdef Type float_type(dtype) except Type.Absent:
    """Takes a name, or NumPy's, PyTorch's or JAX's type."""
    name = str(dtype).lower().removeprefix("torch.")
    if name not in TYPE_NAMES:
        try:
            name = np.dtype(dtype).name
        except Exception:
            pass
    if name not in TYPE_NAMES[1:5]:
        raise TypeError(f"dtype must be float32, bfloat16, float16 or float64, got {dtype!r}")
    return <Type><int>TYPE_NAMES.index(name)
