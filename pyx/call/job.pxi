# One call of a public function: its backend, its data, and the steps that every op shares.

@cython.no_gc
@cython.freelist(8)
cdef class Job:
    cdef View origin  # the caller's data, whose kind the results take
    cdef View data  # the same, or a copy that kernels can read
    cdef View out
    cdef str data_name
    cdef int backend, axis
    cdef void* stream
    cdef bint in_double, random, keeps_masks
    cdef uint64_t row_stride
    cdef Type result_type
    cdef Options options
    cdef list held  # on a GPU, the arrays that their frameworks could free too early
    cdef list masked_inputs

    @cython.final
    cdef int open(self, data, str name, backend) except -1:
        self.backend = choice(backend, "backend", BACKEND_NAMES)
        self.origin = self.data = view_of(self.unmasked(data), name, None)
        self.data_name = name
        if self.data.kind != NUMPY:
            self.keeps_masks = False
        if self.data.device == HOST:
            self.backend = self.backend or widest_cpu_backend
        elif self.backend in (AUTO, CUDA):
            self.backend, self.stream = CUDA, current_stream(self.data.kind, self.data.device)
        else:
            raise ValueError(f"backend {backend!r} runs on the CPU, but {name} is on {self.data.place()}")
        require_backend(self.backend)
        self.result_type = self.data.array.type if is_float(self.data.array.type) else Type.Float64
        self.in_double = self.result_type == Type.Float64
        self.options.divisor.value = self.options.upstream.value = 1
        self.axis = max(self.data.array.ndim - 1, 0)
        if self.data.device != HOST:
            self.data = self.admit(self.data)
        return 0

    @cython.final
    cdef inline Type statistic_type(self) noexcept:
        return Type.Float64 if self.in_double else Type.Float32

    @cython.final
    cdef inline int64_t width(self) noexcept:
        return self.data.array.shape[self.axis] if self.data.array.ndim else 1

    # ---- Inputs

    @cython.final
    cdef inline object unmasked(self, source):
        """A masked array's values, if the op will give its mask to the results."""
        if not (self.keeps_masks and is_masked_array(source)):
            return source
        self.masked_inputs = [*(self.masked_inputs or ()), source]
        return source.data

    @cython.final
    cdef View admit(self, View view, bint is_output=False):
        """A GPU cannot reach an element that is not aligned to its size, so such an array is copied."""
        if view.kind == OTHER or view.kind != self.origin.kind:
            self.held = self.held or []
            self.held.append(view)
        if view.array.aligned():
            return view
        return self.twin_of(view) if is_output else self.copy_of(view)

    @cython.final
    cdef View beside_data(self, View view, str name, bint is_output=False):
        if view.device != self.data.device:
            raise ValueError(f"{name} is on {view.place()}, but {self.data_name} is on {self.data.place()}")
        return view if view.device == HOST else self.admit(view, is_output)

    @cython.final
    cdef View input(self, source, str name):
        return self.beside_data(view_of(self.unmasked(source), name, self), name)

    @cython.final
    cdef int require_data_shape(self, View view, str name) except -1:
        if not same_shape(view.array, self.data.array):
            raise ValueError(f"{name} must have the shape of {self.data_name}, {self.data.shape()}, got {view.shape()}")
        return 0

    @cython.final
    cdef View elementwise_input(self, source, str name):
        cdef View view = self.input(source, name)
        self.require_data_shape(view, name)
        return view

    @cython.final
    cdef View vector_input(self, source, str name, int64_t length):
        cdef View view = self.input(source, name)
        if view.array.ndim != 1 or view.array.shape[0] != length:
            raise ValueError(f"{name} must have shape ({length},), got {view.shape()}")
        return view

    @cython.final
    cdef inline View apart(self, View view, bint may_be_out=False):
        """The input, or a copy of it if writing the output could change it before it is read."""
        if view is None or self.out is None or self.out.fresh or not may_overlap(view.array, self.out.array):
            return view
        return view if may_be_out and same_elements(view.array, self.out.array) else self.copy_of(view)

    # ---- Outputs

    @cython.final
    cdef View new(self, Type element, int ndim, const int64_t* shape, bint like_data=False):
        cdef View view = new_array(self, element, ndim, shape, like_data)
        return view if view.device == HOST else self.admit(view)

    @cython.final
    cdef View new_like_data(self, Type element):
        return self.new(element, self.data.array.ndim, self.data.array.shape, True)

    @cython.final
    cdef View scratch(self, Type element, int ndim, const int64_t* shape):
        cdef View view
        if self.data.device != HOST:
            return self.new(element, ndim, shape)
        view = new_numpy(cnp.PyArray_DescrFromType(NUMPY_TYPES[<int>element]), ndim, shape)
        view.array.type, view.fresh = element, True
        return view

    @cython.final
    cdef View twin_of(self, View view):
        cdef View twin = self.scratch(view.array.type, view.array.ndim, view.array.shape)
        twin.stands_for = view
        return twin

    @cython.final
    cdef View copy_of(self, View view):
        cdef View copy = self.scratch(view.array.type, view.array.ndim, view.array.shape)
        self.copy(view, copy)
        return copy

    @cython.final
    cdef int output(self, out, str name="out") except -1:
        """Sets the result of the data's shape."""
        if out is None:
            self.out = self.new_like_data(self.result_type)
            return 0
        cdef bint is_numpy = cnp.PyArray_Check(out)
        cdef View view = view_of_numpy(<cnp.ndarray>out, name) if is_numpy else view_of(out, name, self)
        if view.source is not out and view.kind == NUMPY:
            raise TypeError(f"{name} must be an array, got {kind_of(out)}")
        if not view.writable:
            raise ValueError(f"{name} must be writable, got a read-only {kind_of(out)}")
        if view.array.type != self.result_type:
            raise TypeError(f"{name} must have type {name_of(self.result_type)}, got {name_of(view.array.type)}")
        self.require_data_shape(view, name)
        if not (is_numpy and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>out)) and view.array.may_overlap_itself():
            raise ValueError(f"{name} must not overlap itself, got strides that repeat elements")
        view = self.beside_data(view, name, True)
        self.out = self.twin_of(view) if is_numpy and not cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>out) else view
        return 0

    @cython.final
    cdef object result(self, View view):
        cdef View destination = view.stands_for
        if destination is not None:
            self.copy(view, destination)
            if destination.device == HOST:
                np.ndarray.byteswap(destination.source, True)
            view = destination
        if view.kind == NUMPY and (self.masked_inputs is not None or not view.fresh):
            return with_mask(view.source, self.masked_inputs, view.fresh)
        return hand_over(self, view)

    # ---- Launches

    @cython.final
    cdef int describe(self, Plan* plan, Op op, Layout layout) except -1:
        if not plan.finish(layout):
            raise ValueError(f"{self.data_name} has more than {kMaxRank} axes that cannot be merged: make it contiguous")
        plan.call.op, plan.call.in_double, plan.call.options = op, self.in_double, self.options
        plan.call.options.fresh_out = self.out is not None and self.out.fresh
        return 0

    @cython.final
    cdef int launch(self, Plan* plan, Op op, Layout layout) except -1:
        self.describe(plan, op, layout)
        if self.backend == CUDA:
            return self.launch_on_gpu(&plan.call)
        cdef Backend backend = <Backend><int>(self.backend - SCALAR)
        if elements_of(&plan.call) < ELEMENTS_THAT_KEEP_THE_GIL:
            run_on_cpu(backend, plan.call, NULL)
            return 0
        cdef ShouldStop watch = watch_for(&plan.call)
        cdef bint finished
        with nogil:
            finished = run_on_cpu(backend, plan.call, watch)
        if not finished:
            mark_written(self.out)
            raise_interruption()
        return 0

    @cython.final
    cdef int launch_on_gpu(self, Call* call) except -1:
        cdef int code, device = self.data.device
        cdef int64_t size
        cdef View workspace
        if device == HOST:
            with nogil:
                code = cuda.run_from_host(call)
            return check_cuda(code)
        size = (cuda.workspace_bytes(call) + 7) // 8
        if size:
            workspace = self.scratch(Type.Float64, 1, &size)
            call.options.workspace = workspace.array.data
        with nogil:  # a full queue blocks
            code = cuda.run(call, device, self.stream)
        check_cuda(code)
        return keep_until_done(self) if self.held else 0

    @cython.final
    cdef int copy(self, View source, View destination) except -1:
        cdef Plan plan
        if source.array.size() == 0:
            return 0
        plan.start(source.array, 0)
        plan.bind(kData, source.array, False)
        plan.bind(kOut, destination.array, True)
        return self.launch(&plan, Op.Copy, Layout.AnyOrder)

    @cython.final
    cdef int bind_elements(self, Plan* plan, View second, View third) except -1:
        """Starts a plan with the operands that have a value for each element."""
        self.data = self.apart(self.data, True)
        plan.start(self.data.array, self.axis)
        plan.bind(kData, self.data.array, False)
        if second is not None:
            plan.bind(kSecond, second.array, False)
        if third is not None:
            plan.bind(kThird, third.array, False)
        if self.out is not None:
            plan.bind(kOut, self.out.array, True)
        if self.random:
            plan.bind_counter(self.row_stride)
        return 0

    @cython.final
    cdef object map(self, Op op, View second=None, View third=None, View second_out=None):
        """Runs an elementwise op, and returns its first result."""
        cdef Plan plan
        if self.data.array.size():
            second, third = self.apart(second, True), self.apart(third, True)
            self.bind_elements(&plan, second, third)
            if second_out is not None:
                plan.bind(kSecondOut, second_out.array, True)
            self.launch(&plan, op, Layout.AnyOrder)
        return self.result(self.out)

    @cython.final
    cdef object sum_columns(self, Op op, View second=None, View third=None):
        """Runs a column op, and returns its sums."""
        cdef Plan plan
        cdef int64_t width = self.width()
        cdef View sums = self.new(self.statistic_type(), 1, &width)
        if width:
            second, third = self.apart(second, True), self.apart(third, True)
            self.bind_elements(&plan, second, third)
            plan.bind(kSecondOut, sums.array, True)
            self.launch(&plan, op, Layout.RowsInOrder)
        return self.result(sums)


cdef inline Job begin_map(data, str name, backend):
    """For an op whose results are all elementwise."""
    return begin(data, name, backend, True)


cdef inline Job begin(data, str name, backend, bint keeps_masks=False):
    cdef Job job = Job.__new__(Job)
    job.keeps_masks = keeps_masks
    job.open(data, name, backend)
    return job
