# The selective scan and the gated delta rule.

cdef extern from "call/recurrence_layout.h" namespace "pkc" nogil:
    cdef enum class DecayAxes:
        ByColumn, ByElement, ByToken, ByTokenAndRow

    cdef cppclass RecurrenceLayout:
        int64_t batch, tokens, heads, groups, width, size
        bint heads_are_columns
        int64_t length_of(char letter)
        bint start(Call&, const Declaration*)
        void bind(Call&, int slot, const Array&, const char* letters)


@cython.final
@cython.no_gc
cdef class RecurrenceJob(Job):
    """It names an array's axes by the letters of recurrence_layout.h."""

    cdef RecurrenceLayout layout
    cdef DecayAxes decay
    cdef dict axis_names  # by letter, for the errors
    cdef bytes state_axes
    cdef list operands  # each View, or None, with its letters, in the order of the op's `Operands`

    cdef str named(self, bytes letters):
        return f"({', '.join([self.axis_names[letter] for letter in letters.decode()])})"

    cdef tuple shape_for(self, bytes letters):
        return tuple([self.layout.length_of(letter) for letter in letters])

    cdef bint has_axes(self, View view, bytes letters) noexcept:
        cdef int axis
        if view.array.ndim != len(letters):
            return False
        for axis in range(view.array.ndim):
            if view.array.shape[axis] != self.layout.length_of(letters[axis]):
                return False
        return True

    cdef View read_sizes(self, data, str name, key, str key_name, backend):
        """Opens the job, and gives the key's array."""
        self.open(data, name, backend)
        self.operands = [(self.data, b"bthw")]
        cdef View keys = self.input(key, key_name)
        if self.data.array.ndim != 4:
            raise ValueError(f"{name} must have four axes, {self.named(b'bthw')}, got shape {self.data.shape()}")
        if keys.array.ndim != 4:
            raise ValueError(f"{key_name} must have four axes, {self.named(b'btgn')}, got shape {keys.shape()}")
        cdef RecurrenceLayout* layout = &self.layout
        layout.batch, layout.tokens = self.data.array.shape[0], self.data.array.shape[1]
        layout.heads, layout.width = self.data.array.shape[2], self.data.array.shape[3]
        layout.groups, layout.size = keys.array.shape[2], keys.array.shape[3]
        if layout.heads % layout.groups if layout.groups else layout.heads:
            raise ValueError(
                f"{key_name} must have {self.axis_names['g']} that divide the heads of {name}, "
                f"got shapes {keys.shape()} and {self.data.shape()}"
            )
        return keys

    cdef int add_view(self, View view, str name, bytes letters, bytes finer=None) except -1:
        """The next operand, which has either of these axes. Gives whether it has the finer ones."""
        cdef bint is_finer = finer is not None and self.has_axes(view, finer)
        if not is_finer and not self.has_axes(view, letters):
            allowed = [f"{self.named(each)}, {self.shape_for(each)}" for each in (letters, finer) if each is not None]
            raise ValueError(f"{name} must have shape {', or '.join(allowed)}, got {view.shape()}")
        self.operands.append((view, finer if is_finer else letters))
        return is_finer

    cdef int add_input(self, source, str name, bytes letters, bytes finer=None) except -1:
        return self.add_view(self.input(source, name), name, letters, finer)

    cdef int add_optional(self, source, str name, bytes letters) except -1:
        if source is not None:
            return self.add_input(source, name, letters)
        self.operands.append((None, letters))
        return 0

    cdef View add_output(self, Type element, bytes letters):
        cdef int64_t shape[5]
        cdef int axis
        for axis in range(len(letters)):
            shape[axis] = self.layout.length_of(letters[axis])
        cdef View view = self.new(element, len(letters), shape)
        self.operands.append((view, letters))
        return view

    cdef list walk(self, Op op, dy, dstate, tuple parts):
        """Gives y or dx, then the new state or the first one's gradient, and then an array with each of these axes."""
        self.add_optional(dy, "dy", b"bthw")
        self.add_optional(dstate, "dstate", self.state_axes)
        self.out = self.add_output(self.result_type, b"bthw")
        results = [self.out] + [self.add_output(self.statistic_type(), each) for each in (self.state_axes, *parts)]
        cdef Call call
        cdef View view
        cdef bytes letters
        cdef int slot
        if self.layout.start(call, declaration_of(<int>op)):
            for slot, (view, letters) in enumerate(self.operands):
                if view is not None:
                    self.layout.bind(call, slot, view.array, letters)
            call.op, call.params, call.in_double, call.fresh_out = <int>op, &self.decay, self.in_double, True
            self.launch(&call)
        return [self.result(view) for view in results]


cdef dict SCAN_AXES = {"b": "batch", "t": "tokens", "h": "heads", "w": "width", "g": "groups", "n": "size"}
cdef dict DELTA_RULE_AXES = SCAN_AXES | {"g": "key heads", "n": "key width"}


cdef RecurrenceJob begin_scan(x, dt, a, b, c, state, backend):
    cdef RecurrenceJob job = RecurrenceJob.__new__(RecurrenceJob)
    job.axis_names, job.state_axes = SCAN_AXES, b"bhwn"
    cdef View keys = job.read_sizes(x, "x", b, "b", backend)
    job.layout.heads_are_columns = job.layout.width == 1
    job.add_input(dt, "dt", b"bth")
    job.decay = DecayAxes.ByElement if job.add_input(a, "a", b"h", b"hn") else DecayAxes.ByColumn
    job.add_view(keys, "b", b"btgn")
    job.add_input(c, "c", b"btgn")
    job.add_optional(state, "state", job.state_axes)
    return job


cdef RecurrenceJob begin_delta_rule(q, k, v, g, beta, state, backend):
    cdef RecurrenceJob job = RecurrenceJob.__new__(RecurrenceJob)
    job.axis_names, job.state_axes = DELTA_RULE_AXES, b"bhnw"
    cdef View keys = job.read_sizes(v, "v", k, "k", backend)
    job.layout.heads_are_columns = False
    job.add_input(beta, "beta", b"bth")
    job.decay = DecayAxes.ByTokenAndRow if job.add_input(g, "g", b"bth", b"bthn") else DecayAxes.ByToken
    job.add_view(keys, "k", b"btgn")
    job.add_input(q, "q", b"btgn")
    job.add_optional(state, "state", job.state_axes)
    return job


cdef object sum_of_parts(parts, axes, backend):
    return summed_over(Op.DividedSum, False, parts, axes, False, backend)


def selective_scan(
    x: ArrayLike,
    dt: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]:
    """Mamba's recurrence, as (y, the last state). Cutting a sequence, and passing the state on, changes no bit.

    Each token takes this step:

        state = exp(dt a) state + (dt x) b
        y     = the sum over `size` of state c

    - x is (batch, tokens, heads, width). dt is (batch, tokens, heads), with any bias and softplus already applied.
    - a is (heads,), as in Mamba 2, or (heads, size), as in Mamba 1, whose channels are heads of width 1.
    - b and c are (batch, tokens, groups, size), and consecutive heads share a group.
    - `state` is (batch, heads, width, size), and zeros by default. It is not written to.

    y has x's shape and type, and the new state is float32, or float64 for float64. Both are in C order. On a zero
    state, tokens with x = 0 change no bit of what follows, if their other values and their decays are finite.

    The bounds are to first order and short of underflow, with `u` of `matmul`. A sum over `size` has at most
    `R = min(size, 32) + ceil(size / 32)` roundings. Each step takes the state's error `E` to the next, and y has `Ey`:

        E  = exp(dt a) (E + (abs(dt a) + 3) u abs(old state)) + 2 u abs(dt x b) + u abs(state)
        Ey = sum(abs(c) (E + R u abs(state)))

    >>> ones = np.ones((1, 3, 1, 1))
    >>> y, state = pkc.selective_scan(ones, np.ones((1, 3, 1)), np.log([0.5]), ones, ones)
    >>> y.ravel(), state.ravel()
    (array([1.  , 1.5 , 1.75]), array([1.75]))
    """
    return tuple(begin_scan(x, dt, a, b, c, state, backend).walk(Op.SelectiveScan, None, None, ()))


def selective_scan_backward(
    dy: ArrayLike | None,
    dstate: ArrayLike | None,
    x: ArrayLike,
    dt: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike]:
    """The gradients of `selective_scan`, as (dx, ddt, da, db, dc, the first state's).

    `dy` and `dstate` are the gradients of its two results, and None stands for zeros. dx has x's type, and the others
    are float32, or float64 for float64. Only da depends on the rest of the batch. The errors are those of
    `selective_scan`, carried through one rounding for each operation of the chain rule.

    It computes the states again from checkpoints. Its largest temporary arrays are the parts of db and dc, which
    each hold one state's column in 64 for every token, or one for each head that is narrower.

    >>> ones = np.ones((1, 3, 1, 1))
    >>> pkc.selective_scan_backward(ones, None, ones, np.ones((1, 3, 1)), np.log([0.5]), ones, ones)[0].ravel()
    array([1.75, 1.5 , 1.  ])
    """
    cdef RecurrenceJob job = begin_scan(x, dt, a, b, c, state, backend)
    parts = (b"bthw", b"bhwn" if job.decay == DecayAxes.ByElement else b"bhw", b"btgqn", b"btgqn")
    dx, dfirst, ddt, da, db, dc = job.walk(Op.SelectiveScanBackward, dy, dstate, parts)
    ddt, db, dc = [sum_of_parts(each, 3, backend) for each in (ddt, db, dc)]
    return dx, ddt, sum_of_parts(da, (0, 2), backend), db, dc, dfirst


def gated_delta_rule(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    g: ArrayLike,
    beta: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]:
    """Gated DeltaNet's recurrence, as (y, the last state). Cutting a sequence, and passing the state on, changes no bit.

    Each token takes this step:

        decayed = exp(g) state
        delta   = beta (v - k @ decayed)
        state   = decayed + outer(k, delta)
        y       = q @ state

    - q and k are (batch, tokens, key heads, key width). The caller normalises and scales them.
    - v is (batch, tokens, heads, width), and consecutive heads share a key head.
    - g is (batch, tokens, heads), or (batch, tokens, heads, key width) for a decay of each channel, as in Kimi Linear.
    - beta is (batch, tokens, heads).
    - `state` is (batch, heads, key width, width), and zeros by default. It is not written to.

    y has v's shape and type, and the new state is float32, or float64 for float64. Both are in C order. On a zero
    state, tokens with v = 0 or k = 0 change no bit of what follows, if their other values and their decays are finite.

    The bounds use `u` and `R` of `selective_scan`. A step adds the error `L` to the state. `E` bounds the Euclidean
    norm of a column's whole error. A step does not enlarge that if g <= 0 and beta sum(k^2) is in [0, 2]:

        Ed = abs(beta) (R + 3) u sum(abs(k decayed)) + 2 u abs(delta)
        L  = 3 u abs(decayed) + abs(k) (Ed + u abs(delta)) + u abs(state)
        E  = max(exp(g)) max(1, abs(1 - beta sum(k^2))) E + norm(L)
        Ey = sum(abs(q) (E + R u abs(state)))

    >>> keys, v = np.ones((1, 3, 1, 1)), np.full((1, 3, 1, 1), 8.0)
    >>> y, state = pkc.gated_delta_rule(keys, keys, v, np.zeros((1, 3, 1)), np.full((1, 3, 1), 0.5))
    >>> y.ravel(), state.ravel()
    (array([4., 6., 7.]), array([7.]))
    """
    return tuple(begin_delta_rule(q, k, v, g, beta, state, backend).walk(Op.GatedDeltaRule, None, None, ()))


def gated_delta_rule_backward(
    dy: ArrayLike | None,
    dstate: ArrayLike | None,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    g: ArrayLike,
    beta: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike]:
    """The gradients of `gated_delta_rule`, as (dq, dk, dv, dg, dbeta, the first state's).

    `dy` and `dstate` are the gradients of its two results, and None stands for zeros. dv has v's type, and the others
    are float32, or float64 for float64. None depends on the rest of the batch. The errors are those of
    `gated_delta_rule`, carried through one rounding for each operation of the chain rule. It takes memory as
    `selective_scan_backward` does.

    >>> ones, g, beta = np.ones((1, 3, 1, 1)), np.zeros((1, 3, 1)), np.full((1, 3, 1), 0.5)
    >>> pkc.gated_delta_rule_backward(ones, None, ones, ones, ones, g, beta)[2].ravel()
    array([0.875, 0.75 , 0.5  ])
    """
    cdef RecurrenceJob job = begin_delta_rule(q, k, v, g, beta, state, backend)
    parts = (b"bthw", b"bthpn" if job.decay == DecayAxes.ByTokenAndRow else b"bthw", b"btgqn", b"btgqn")
    dv, dfirst, dbeta, dg, dk, dq = job.walk(Op.GatedDeltaRuleBackward, dy, dstate, parts)
    dq, dk, dg, dbeta = [sum_of_parts(each, 3, backend) for each in (dq, dk, dg, dbeta)]
    return dq, dk, dv, dg, dbeta, dfirst
