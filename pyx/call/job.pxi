# One call of a public function: its backend, its data, and the steps that every op shares.

@cython.no_gc
@cython.freelist(8)
cdef class Job:
    cdef View origin  # the caller's data, whose kind the results take
    cdef View data  # the same, or a copy that kernels can read
    cdef View out
    cdef str data_name
    cdef int backend, axis
    cdef bint merges_axes  # whether the classes lie along all of `class_axes`, and not along `axis`
    cdef uint64_t class_axes
    cdef void* stream
    cdef bint in_double, keeps_masks
    cdef Type result_type
    cdef bint waits  # on a GPU, for each kernel: some array's framework does not know our stream, and could reuse it
    cdef list masked_inputs

    cdef inline int open(self, data, str name, backend) except -1:
        self.backend = choice(backend, "backend", BACKEND_NAMES)
        self.origin = self.data = view_of(self.unmasked(data), name, None)
        self.data_name = name
        if self.data.kind != NUMPY:
            self.keeps_masks = False
        if self.data.device == HOST:
            self.backend = self.backend or auto_on_host
        elif self.data.device == NOWHERE:
            self.backend = program_of(self.data).backend
        elif self.backend in (AUTO, CUDA):
            self.backend, self.stream = CUDA, current_stream(self.data.kind, self.data.device)
        else:
            raise ValueError(f"backend {backend!r} runs on the CPU, but {name} is on {self.data.place()}")
        require_backend(self.backend, max(self.data.device, <int>HOST))
        self.result_type = self.data.array.type if is_float(self.data.array.type) else Type.Float64
        self.in_double = self.result_type == Type.Float64
        self.axis = max(self.data.array.ndim - 1, 0)
        if self.data.device != HOST:
            self.data = self.admit(self.data)
        return 0

    cdef inline Type statistic_type(self) noexcept:
        return Type.Float64 if self.in_double else Type.Float32

    cdef inline bint is_class_axis(self, int axis) noexcept:
        return self.class_axes >> axis & 1 if self.merges_axes else axis == self.axis

    cdef inline int64_t width(self) noexcept:
        if not self.merges_axes:
            return self.data.array.shape[self.axis] if self.data.array.ndim else 1
        cdef int64_t count = 1
        cdef int axis
        for axis in range(self.data.array.ndim):
            count *= self.data.array.shape[axis] if self.is_class_axis(axis) else 1
        return count

    # ---- Inputs

    cdef inline object unmasked(self, source):
        """A masked array's values, if the op will give its mask to the results."""
        if not (self.keeps_masks and is_masked_array(source)):
            return source
        self.masked_inputs = [*(self.masked_inputs or ()), source]
        return source.data

    cdef inline View admit(self, View view, bint is_output=False):
        """A GPU cannot reach an element that is not aligned to its size, so such an array is copied."""
        if view.kind == OTHER or view.kind != self.origin.kind:
            self.waits = True
        if view.array.aligned():
            return view
        return self.twin_of(view) if is_output else self.copy_of(view)

    cdef inline View beside_data(self, View view, str name, bint is_output=False):
        if view.device != self.data.device:
            raise ValueError(f"{name} is on {view.place()}, but {self.data_name} is on {self.data.place()}")
        return view if view.device == HOST else self.admit(view, is_output)

    cdef inline View input(self, source, str name):
        return self.beside_data(view_of(self.unmasked(source), name, self), name)

    cdef inline int require_data_shape(self, View view, str name) except -1:
        if not same_shape(view.array, self.data.array):
            raise ValueError(f"{name} must have the shape of {self.data_name}, {self.data.shape()}, got {view.shape()}")
        return 0

    cdef inline View elementwise_input(self, source, str name):
        cdef View view = self.input(source, name)
        self.require_data_shape(view, name)
        return view

    cdef inline View broadcast_input(self, source, str name):
        return self.in_data_shape(self.input(source, name), name)

    cdef inline View in_data_shape(self, View view, str name):
        cdef View spread = view if same_shape(view.array, self.data.array) else broadcast(view, self.data)
        if spread is None:
            raise ValueError(f"{name} must broadcast to the shape of {self.data_name}, {self.data.shape()}, got {view.shape()}")
        return spread

    cdef inline View bias_input(self, source):
        """Usually one value for each index of the last axis."""
        self.require_last_axis("bias")
        cdef View view = self.input(source, "bias")
        return view if view.array.ndim == 1 and view.array.shape[0] == self.width() else self.in_data_shape(view, "bias")

    cdef inline View vector_input(self, source, str name, int64_t length):
        cdef View view = self.input(source, name)
        if view.array.ndim != 1 or view.array.shape[0] != length:
            raise ValueError(f"{name} must have shape ({length},), got {view.shape()}")
        return view

    cdef inline View column_input(self, source, str name):
        """One value for each index of the data's last axis."""
        self.require_last_axis(name)
        return self.vector_input(source, name, self.width())

    cdef inline View number(self, source, str name, double* number):
        """Reads a scalar that is on the host. One on the data's GPU is left for kernels, and its array is returned."""
        if type(source) is float or type(source) is int:
            number[0] = real(source, name)
            return None
        cdef View view = view_of(source, name, self)
        if view.array.size() != 1:
            raise ValueError(f"{name} must be a scalar, got shape {view.shape()}")
        if view.device != HOST:
            return self.beside_data(view, name)
        note_value_read()
        number[0] = read_number(view.array.data, view.array.type)
        return None

    cdef inline View integer_off_host(self, source, str name):
        """The array of one integer that is left for kernels, or None where the host should read it."""
        if self.data.device == HOST or not is_array(source):
            return None
        cdef View view = view_of(source, name, self)
        if view.device == HOST:
            return None
        if not is_integer(view.array.type) or view.array.size() != 1:
            raise TypeError(f"{name} must be one integer, got {name_of(view.array.type)} of shape {view.shape()}")
        return self.beside_data(view, name)

    cdef inline int require_last_axis(self, str name) except -1:
        if self.data.array.ndim == 0:
            raise ValueError(f"{self.data_name} must have an axis for the {name} to run along, got a 0-d array")
        return 0

    cdef inline View apart(self, View view):
        """An input that is read after the output is written: a copy of it, if the two may overlap."""
        return view if self.out.fresh or not may_overlap(view.array, self.out.array) else self.copy_of(view)

    # ---- Outputs

    cdef inline View new(self, Type element, int ndim, const int64_t* shape, bint like_data=False):
        cdef View view = new_array(self, element, ndim, shape, like_data)
        return view if view.device == HOST else self.admit(view)

    cdef inline View new_like_data(self, Type element):
        return self.new(element, self.data.array.ndim, self.data.array.shape, True)

    cdef inline View new_column_sums(self):
        cdef int64_t width = self.width()
        return self.new(self.statistic_type(), 1, &width)

    cdef inline View scratch(self, Type element, int ndim, const int64_t* shape):
        cdef View view
        if self.data.device != HOST or (is_recording() and self.origin.kind == TORCH):
            return self.new(element, ndim, shape)
        view = new_numpy(cnp.PyArray_DescrFromType(NUMPY_TYPES[<int>element]), ndim, shape)
        view.array.type, view.fresh = element, True
        return view

    cdef inline View twin_of(self, View view):
        cdef View twin = self.scratch(view.array.type, view.array.ndim, view.array.shape)
        twin.stands_for = view
        return twin

    cdef inline View copy_of(self, View view):
        cdef View copy = self.scratch(view.array.type, view.array.ndim, view.array.shape)
        self.copy(view, copy)
        return copy

    cdef inline int output(self, out, str name="out") except -1:
        """Sets the result of the data's shape."""
        if out is None:
            self.out = self.new_like_data(self.result_type)
            return 0
        return self.given_output(out, name, None)

    cdef inline int shaped_output(self, out, int ndim, const int64_t* shape) except -1:
        """Sets a result of another shape."""
        if out is None:
            self.out = self.new(self.result_type, ndim, shape)
            return 0
        return self.given_output(out, "out", tuple([shape[axis] for axis in range(ndim)]))

    cdef inline int given_output(self, out, str name, tuple shape) except -1:
        self.out = self.writable(out, name, shape, self.result_type)
        return 0

    cdef inline View writable(self, out, str name, tuple shape, Type element):
        """An array to write to. It has the data's shape unless one is given, and any float type if `element` is absent."""
        cdef bint is_numpy = cnp.PyArray_Check(out)
        cdef View view = view_of_numpy(<cnp.ndarray>out, name) if is_numpy else view_of(out, name, self)
        if view.source is not out and view.kind == NUMPY:
            raise TypeError(f"{name} must be an array, got {kind_of(out)}")
        if not view.writable:
            raise ValueError(f"{name} must be writable, got a read-only {kind_of(out)}")
        if element == Type.Absent and not is_float(view.array.type):
            raise TypeError(f"{name} must hold floats, got {name_of(view.array.type)}")
        if element != Type.Absent and view.array.type != element:
            raise TypeError(f"{name} must have type {name_of(element)}, got {name_of(view.array.type)}")
        if shape is None:
            self.require_data_shape(view, name)
        elif view.shape() != shape:
            raise ValueError(f"{name} must have the result's shape, {shape}, got {view.shape()}")
        if not (is_numpy and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>out)) and view.array.may_overlap_itself():
            raise ValueError(f"{name} must not overlap itself, got strides that repeat elements")
        view = self.beside_data(view, name, True)
        return self.twin_of(view) if is_numpy and not cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>out) else view

    cdef inline object result(self, View view):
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

    cdef inline int run(self, Op op, tuple operands, const void* params=NULL) except -1:
        """`operands` are Views in the order of the op's `Operands`. None is absent, and so are any left off the end.

        For an Index they hold the step from one row to the next, or None for the width.
        """
        cdef const Declaration* declared = declaration_of(<int>op)
        cdef Plan plan
        cdef View out
        cdef int slot
        assert len(operands) <= declared.operands and (declared.params_bytes > 0) == (params != NULL)
        plan.call.fresh_out = False
        for slot in range(declared.inputs, min(declared.inputs + declared.outputs, len(operands))):
            out = <View>operands[slot]
            if out is not None and not out.fresh:
                operands = self.apart_from(out, operands, declared)
            elif slot == declared.inputs:
                plan.call.fresh_out = True
        cdef list copies = None
        if self.merges_axes and declared.shape == Shape.Row:
            operands, copies = with_classes_merged(self, declared, operands)
        if not self.describe(&plan, declared, operands):
            return 0
        plan.call.op = <int>op
        plan.call.params = params
        plan.call.in_double = self.in_double
        self.launch(&plan.call)
        for source, destination in copies or ():
            self.copy(source, destination)
        return 0

    cdef inline object map(self, Op op, tuple operands, const void* params=NULL):
        """Runs an op, and returns the result that `output` set."""
        self.run(op, operands, params)
        return self.result(self.out)

    cdef inline int copy(self, View source, View destination) except -1:
        return self.run(Op.Copy, (source, destination))

    cdef inline tuple apart_from(self, View out, tuple operands, const Declaration* declared):
        """With a copy in place of each input that writing `out` could change before it is read."""
        cdef View view
        cdef int slot
        for slot in range(len(operands)):
            if operands[slot] is None or is_written(declared.role[slot]) or declared.role[slot] == Role.Index:
                continue
            view = <View>operands[slot]
            if declared.role[slot] in (Role.Input, Role.MaskInput) and same_elements(view.array, out.array):
                continue
            if may_overlap(view.array, out.array):
                operands = (*operands[:slot], self.copy_of(view), *operands[slot + 1 :])
        return operands

    cdef inline bint describe(self, Plan* plan, const Declaration* declared, tuple operands) except -1:
        """False if there is nothing to do."""
        cdef int slot
        cdef bint is_given
        plan.start(declared, (<View>operands[0]).array, self.axis)
        for slot in range(declared.operands):
            is_given = slot < len(operands) and operands[slot] is not None
            if declared.role[slot] == Role.Index:
                plan.bind_index(slot, unsigned_integer(operands[slot], "row_stride") if is_given else <uint64_t>self.width())
            elif is_given:
                plan.bind(slot, (<View>operands[slot]).array)
            else:
                plan.leave_absent(slot)
        if plan.is_empty():
            return False
        if not plan.finish():
            raise ValueError(f"{self.data_name} has more than {kMaxRank} axes that cannot be merged: make it contiguous")
        return True

    cdef inline int launch(self, Call* call) except -1:
        if self.data.device == NOWHERE:
            return self.record(call)
        if self.backend == CUDA:
            return self.launch_on_gpu(call)
        if is_recording():
            (<object>recorder).note_launch(kept(call))
        cdef Backend backend = <Backend><int>(self.backend - SCALAR)
        if elements_of(call) < <int>ELEMENTS_THAT_KEEP_THE_GIL:
            run_on_cpu(backend, call[0], NULL)
            return 0
        cdef ShouldStop watch = watch_for(call)
        cdef bint finished
        with nogil:
            finished = run_on_cpu(backend, call[0], watch)
        if not finished:
            mark_written(self.out)
            raise_interruption()
        return 0

    cdef inline View lend_workspace(self, Call* call):
        """It must be kept until the kernel is queued."""
        cdef int64_t size = (cuda.workspace_bytes(call) + 7) // 8 if self.backend == CUDA else 0
        cdef View workspace = self.scratch(Type.Float64, 1, &size) if size else None
        call.workspace = workspace.array.data if size else NULL
        return workspace

    cdef inline int record(self, Call* call) except -1:
        assert call.declared.params_bytes <= 8 * kMostParamsWords
        self.lend_workspace(call)
        record_call(call[0], program_of(self.data).words)
        return 0

    cdef inline int launch_on_gpu(self, Call* call) except -1:
        cdef int code, device = self.data.device
        if device == HOST:
            with nogil:
                code = cuda.run_from_host(call)
            return check_cuda(code)
        cdef View workspace = self.lend_workspace(call)
        with nogil:  # a full queue blocks
            code = cuda.run(call, device, self.stream)
            if self.waits and code == 0:
                code = cuda.wait(device, self.stream)
        return check_cuda(code)


cdef inline Job begin_map(data, str name, backend):
    """For an op whose results are all elementwise."""
    return begin(data, name, backend, True)


cdef inline Job begin(data, str name, backend, bint keeps_masks=False):
    cdef Job job = Job.__new__(Job)
    job.keeps_masks = keeps_masks
    job.open(data, name, backend)
    return job
