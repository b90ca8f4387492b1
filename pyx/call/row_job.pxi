# A call of an op that reduces along an axis of classes.

@cython.no_gc
cdef class RowJob(Job):
    cdef Op op
    cdef bint is_shard
    cdef View second, weights  # a value for each element, and for each class
    cdef View labels, upstream, entropy_upstream  # values for each row
    cdef View values, entropy  # results for each row
    cdef View leaders, peaks, sums  # what shards exchange
    cdef View sorted_picks  # scratch memory for each row
    cdef str labels_name

    @cython.final
    cdef int open_rows(self, Op op, data, str name, axis, backend, start=None, classes=None) except -1:
        """`start` and `classes` place a shard's columns in the whole row."""
        self.open(data, name, backend)
        self.op, self.axis, self.is_shard = op, axis_of(axis, self.data.array.ndim), classes is not None
        self.options.classes = self.width()
        if self.is_shard:
            self.options.first_class, self.options.classes = integer(start, "start"), integer(classes, "classes")
            if self.options.classes <= 0:
                raise ValueError(f"classes must be positive, got {classes}")
            if not 0 <= self.options.first_class <= self.options.classes - self.width():
                raise ValueError(f"start must put the {self.width()} columns of {name} within {classes} classes, got {start}")
        elif self.options.classes == 0:
            raise ValueError(f"{name} must have at least one class, got shape {self.data.shape()} with axis {axis}")
        return 0

    @cython.final
    cdef int row_shape(self, int64_t* shape) noexcept:
        """Writes the data's shape without its classes, and returns its length."""
        cdef int axis
        for axis in range(self.data.array.ndim - 1):
            shape[axis] = self.data.array.shape[axis + (axis >= self.axis)]
        return max(self.data.array.ndim - 1, 0)

    @cython.final
    cdef tuple rows(self):
        shape = self.data.shape()
        return shape[: self.axis] + shape[self.axis + 1 :]

    @cython.final
    cdef bint has_rows(self, View view, int more_axes=0) noexcept:
        cdef int64_t shape[kMaxAxes]
        cdef int ndim = self.row_shape(shape)
        return view.array.ndim == ndim + more_axes and memcmp(shape, view.array.shape, ndim * sizeof(int64_t)) == 0

    @cython.final
    cdef View without_class_axis(self, View view):
        """A view of an array whose class axis has length 1, as `keepdims` leaves it."""
        cdef View rows = reshaped(view, view.array.ndim - 1)
        cdef int axis
        for axis in range(rows.array.ndim):
            rows.array.shape[axis] = view.array.shape[axis + (axis >= self.axis)]
            rows.array.strides[axis] = view.array.strides[axis + (axis >= self.axis)]
        return rows

    @cython.final
    cdef bint keeps_dims(self, View view) except -1:
        if view.array.ndim != self.data.array.ndim or view.array.ndim == 0 or view.array.shape[self.axis] != 1:
            return False
        return self.has_rows(self.without_class_axis(view))

    @cython.final
    cdef View new_rows(self, Type element, int64_t fields=-1, bint is_scratch=False):
        """An array with one value a row, or with a last axis of `fields` values."""
        cdef int64_t shape[kMaxAxes]
        cdef int ndim = self.row_shape(shape)
        if fields >= 0:
            shape[ndim], ndim = fields, ndim + 1
        return self.scratch(element, ndim, shape) if is_scratch else self.new(element, ndim, shape)

    @cython.final
    cdef object statistic(self, View view):
        """As NumPy's own reductions do, this gives a NumPy scalar for a 0-d array."""
        if view.kind == NUMPY and view.array.ndim == 0:
            return cnp.PyArray_ToScalar(view.array.data, <cnp.ndarray>view.source)
        return self.result(view)

    @cython.final
    cdef View number(self, source, str name, Number* number):
        """Reads a scalar that is on the host. One on the data's GPU is left for kernels, and its array is returned."""
        if type(source) is float or type(source) is int:
            number.value = real(source, name)
            return None
        cdef View view = view_of(source, name, self)
        if view.array.size() != 1:
            raise ValueError(f"{name} must be a scalar, got shape {view.shape()}")
        if view.device == HOST:
            number.value = read_number(view.array.data, view.array.type)
            return None
        view = self.apart(self.beside_data(view, name))
        number.data, number.type = view.array.data, view.array.type
        return view

    @cython.final
    cdef int set_upstream(self, source, str name) except -1:
        """A scalar, or one value a row, with or without a class axis of length 1."""
        if type(source) is float or type(source) is int:
            self.options.upstream.value = real(source, name)
            return 0
        cdef View view = view_of(source, name, self)
        if view.array.ndim == 0 and view.device == HOST:
            self.options.upstream.value = read_number(view.array.data, view.array.type)
        elif self.has_rows(view):
            self.upstream = self.beside_data(view, name)
        elif self.keeps_dims(view):
            self.upstream = self.without_class_axis(self.beside_data(view, name))
        elif view.array.size() == 1:
            self.upstream = reshaped(self.beside_data(view, name), 0)
        else:
            raise ValueError(f"{name} must be a scalar or have shape {self.rows()}, got {view.shape()}")
        return 0

    @cython.final
    cdef int64_t count_labels(self) except -1:
        """Refuses a label out of range, and returns how many are not ignored. Only for labels on the host."""
        cdef Plan plan
        cdef LabelCheck check
        if self.labels.array.size() == 0:
            return 0
        plan.start(self.labels.array, 0)
        plan.bind(kData, self.labels.array, False)
        self.describe(&plan, self.op, Layout.InOrder)
        if not check_labels(plan.call, watch_for(&plan.call), check):
            raise_interruption()
        if check.refused != NULL:
            stored = check.refused[: size_of(self.labels.array.type)]
            label = int.from_bytes(stored, sys.byteorder, signed=<int>self.labels.array.type < <int>Type.UInt8)
            raise IndexError(
                f"{self.labels_name} must be in [0, {self.options.classes}) or be {self.options.ignore_index}, got {label}"
            )
        return check.counted

    @cython.final
    cdef int set_weights(self, View weights) except -1:
        self.weights = weights
        self.options.weights, self.options.weights_type = weights.array.data, weights.array.type
        self.options.weights_step = weights.array.strides[0]
        return 0

    @cython.final
    cdef int run(self) except -1:
        cdef Plan plan
        cdef Step step = self.options.step
        self.second = self.apart(self.second, True)
        if self.weights is not None:
            self.set_weights(self.apart(self.weights))
        self.bind_elements(&plan, self.second, None)
        if self.weights is not None and self.op == Op.SoftLoss:
            plan.bind_columns(kThird, self.weights.array, self.options.first_class)
        self.labels = self.bind_rows(&plan, kLabels, self.labels, False)
        self.upstream = self.bind_rows(&plan, kUpstream, self.upstream, False)
        self.entropy_upstream = self.bind_rows(&plan, kEntropyUpstream, self.entropy_upstream, False)
        self.bind_rows(&plan, kSecondOut, self.values, True)
        self.bind_rows(&plan, kEntropy, self.entropy, True)
        self.bind_rows(&plan, kSortedPicks, self.sorted_picks, True)
        if self.is_shard:
            self.leaders = self.bind_rows(&plan, kLeaders, self.leaders, step == Step.Leaders)
            self.peaks = self.bind_rows(&plan, kPeaks, self.peaks, step == Step.Peaks)
            self.sums = self.bind_rows(&plan, kSums, self.sums, step == Step.Sums)
        cdef int axis
        for axis in range(self.data.array.ndim):
            if axis != self.axis and self.data.array.shape[axis] == 0:
                return 0
        return self.launch(&plan, self.op, Layout.Rows)

    @cython.final
    cdef inline View bind_rows(self, Plan* plan, int slot, View view, bint written):
        if view is not None:
            view = self.apart(view)
            plan.bind_rows(slot, view.array, written)
        return view


cdef inline RowJob begin_rows(Op op, data, str name, axis, backend):
    cdef RowJob job = RowJob.__new__(RowJob)
    job.open_rows(op, data, name, axis, backend)
    return job
