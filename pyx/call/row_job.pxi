# A call of an op that reduces along an axis.

cdef extern from "shapes/row.h" namespace "pkc::baseline":
    enum:
        kSavedWords

cdef enum:
    NARROWEST_SAVED_ROW = 128  # a narrower row's statistics take longer to move than to find again


@cython.final
@cython.no_gc
cdef class _Statistics:
    """What a forward pass finds of each row, so that the backward pass on the same data need not find it again.

    Autograd gives one to both, as the keyword `_statistics`. It changes no bit.
    """

    cdef View rows
    cdef bint in_double


@cython.no_gc
cdef class RowJob(Job):
    cdef inline int open_rows(self, data, str name, axis, backend, bint may_be_empty=False) except -1:
        self.open(data, name, backend)
        if type(axis) is not int and (axis is None or isinstance(axis, (tuple, list))):
            self.merges_axes, self.class_axes = True, named_axes(axis, self.data.array.ndim)
            self.axis = len(self.rows())
        else:
            self.axis = axis_of(axis, self.data.array.ndim)
        if self.width() == 0 and not may_be_empty:
            raise ValueError(f"{name} must have at least one class, got shape {self.data.shape()} with axis {axis}")
        return 0

    cdef inline int row_shape(self, int64_t* shape) noexcept:
        """Writes the data's shape without its classes, and returns its length."""
        cdef int axis, ndim = 0
        for axis in range(self.data.array.ndim):
            if not self.is_class_axis(axis):
                shape[ndim] = self.data.array.shape[axis]
                ndim += 1
        return ndim

    cdef inline int kept_shape(self, int64_t* shape) noexcept:
        """The same with classes of length 1, as `keepdims` leaves them."""
        cdef int axis
        for axis in range(self.data.array.ndim):
            shape[axis] = 1 if self.is_class_axis(axis) else self.data.array.shape[axis]
        return self.data.array.ndim

    cdef inline double row_count(self) noexcept:
        cdef double count = 1
        cdef int axis
        for axis in range(self.data.array.ndim):
            count *= 1 if self.is_class_axis(axis) else self.data.array.shape[axis]
        return count

    cdef inline tuple rows(self):
        return tuple([length for axis, length in enumerate(self.data.shape()) if not self.is_class_axis(axis)])

    cdef inline bint has_rows(self, View view, int more_axes=0) noexcept:
        cdef int64_t shape[kMaxAxes]
        cdef int ndim = self.row_shape(shape)
        return view.array.ndim == ndim + more_axes and memcmp(shape, view.array.shape, ndim * sizeof(int64_t)) == 0

    cdef inline View without_class_axis(self, View view):
        """A view of an array of the kept shape."""
        cdef View rows = reshaped(view, view.array.ndim)
        cdef int axis
        rows.array.ndim = 0
        for axis in range(view.array.ndim):
            if not self.is_class_axis(axis):
                rows.array.shape[rows.array.ndim] = view.array.shape[axis]
                rows.array.strides[rows.array.ndim] = view.array.strides[axis]
                rows.array.ndim += 1
        return rows

    cdef inline bint keeps_dims(self, View view) except -1:
        cdef int64_t shape[kMaxAxes]
        cdef int ndim = self.kept_shape(shape)
        return view.array.ndim == ndim and memcmp(shape, view.array.shape, ndim * sizeof(int64_t)) == 0

    cdef inline View new_rows(self, Type element, int64_t fields=-1, bint is_scratch=False):
        """An array with one value a row, or with a last axis of `fields` values."""
        cdef int64_t shape[kMaxAxes]
        cdef int ndim = self.row_shape(shape)
        if fields >= 0:
            shape[ndim] = fields
            ndim += 1
        return self.scratch(element, ndim, shape) if is_scratch else self.new(element, ndim, shape)

    cdef inline View saving(self, _Statistics statistics):
        """The operand `saved`, or None."""
        if statistics is None or self.backend == CUDA or self.width() < <int>NARROWEST_SAVED_ROW:
            return None
        statistics.rows = self.new_rows(self.statistic_type(), kSavedWords, True)
        statistics.in_double = self.in_double
        return statistics.rows

    cdef inline View recalling(self, _Statistics statistics):
        """The operand `recalled`, or None. The statistics are then let go, and a second backward pass finds them again."""
        if statistics is None or self.backend == CUDA:
            return None
        cdef View rows
        with cython.critical_section(statistics):
            rows, statistics.rows = statistics.rows, None
        return rows if rows is not None and statistics.in_double == self.in_double and self.has_rows(rows, 1) else None

    cdef inline object statistic(self, View view):
        """As NumPy's own reductions do, this gives a NumPy scalar for a 0-d array."""
        if view.kind == NUMPY and view.array.ndim == 0:
            return cnp.PyArray_ToScalar(view.array.data, <cnp.ndarray>view.source)
        return self.result(view)

    cdef inline View number_a_row(self, source, str name, double* number):
        """Like `number`, and also takes one value a row, with or without a class axis of length 1."""
        if type(source) is float or type(source) is int:
            return self.number(source, name, number)
        cdef View view = view_of(source, name, self)
        if view.array.ndim == 0 and view.device == HOST:
            note_value_read()
            number[0] = read_number(view.array.data, view.array.type)
            return None
        if self.has_rows(view):
            return self.beside_data(view, name)
        if self.keeps_dims(view):
            return self.without_class_axis(self.beside_data(view, name))
        if view.array.size() == 1:
            return reshaped(self.beside_data(view, name), 0)
        raise ValueError(f"{name} must be a scalar or have shape {self.rows()}, got {view.shape()}")

    cdef inline int64_t count_indices(self, View indices, str name, int64_t end, int64_t ignored) except -1:
        """Refuses an index out of range, and returns how many are not ignored. Only for indices on the host."""
        cdef Plan plan
        cdef IndexCheck check = IndexCheck(end, ignored, 0, NULL)
        if indices.array.size() == 0:
            return 0
        if is_recording():
            (<object>recorder).note_index_check(indices.source, end, ignored)
        self.describe(&plan, &kOfIndexCheck, (indices,))
        if not check_indices(plan.call, watch_for(&plan.call), check):
            raise_interruption()
        if check.refused != NULL:
            stored = check.refused[: size_of(indices.array.type)]
            index = int.from_bytes(stored, sys.byteorder, signed=<int>indices.array.type < <int>Type.UInt8)
            allowed = "" if 0 <= ignored < end else f" or be {ignored}"
            raise IndexError(f"{name} must be in [0, {end}){allowed}, got {index}")
        return check.counted


cdef inline RowJob begin_rows(data, str name, axis, backend, bint may_be_empty=False):
    cdef RowJob job = RowJob.__new__(RowJob)
    job.open_rows(data, name, axis, backend, may_be_empty)
    return job
