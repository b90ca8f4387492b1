# The log-probabilities of chosen tokens, and a row's entropy.

cdef extern from "ops/token_logprobs.h" namespace "pkc::baseline":
    struct LogprobParams:
        Classes classes
        double softcap, temperature, dentropy


@cython.final
@cython.no_gc
cdef class LogprobJob(LabelledJob):
    cdef LogprobParams params
    cdef View temperatures, entropy

    cdef View spread_over_rows(self, View view):
        """Along its axes of length 1. It must have every axis of the rows, or (batch,) could be taken for (tokens,)."""
        cdef View rows = reshaped(self.data, self.data.array.ndim), given = view
        rows.array.ndim = self.row_shape(rows.array.shape)
        if view.array.ndim == rows.array.ndim + 1 and view.array.shape[rows.array.ndim] == 1:
            given = self.without_class_axis(view)
        if given.array.ndim != rows.array.ndim or view.array.size() == 1:
            return view
        return broadcast(given, rows) or view

    cdef int set_temperature(self, temperature) except -1:
        cdef double divisor = 1
        if type(temperature) is not float and (is_array(temperature) or isinstance(temperature, (list, tuple))):
            temperature = self.spread_over_rows(view_of(temperature, "temperature", self))
            self.temperatures = self.number_a_row(temperature, "temperature", &divisor)
            temperature = divisor
        divisor = positive(temperature, "temperature", self.in_double)
        self.params.temperature = 0 if divisor == 1 and self.temperatures is None else divisor
        if self.temperatures is None or self.temperatures.device != HOST:
            return 0
        note_value_read()
        cdef View dense = self.copy_of(self.temperatures)
        cdef int64_t row
        for row in range(dense.array.size()):
            divisor = read_number(dense.array.data + row * size_of(dense.array.type), dense.array.type)
            positive(divisor, "temperature", self.in_double)
        return 0

    cdef int run_rows(self, View logprobs) except -1:
        cdef tuple operands = (self.data, self.labels, logprobs, self.temperatures)
        if self.exchanged is not None or self.entropy is not None:
            operands += self.exchanged or (None,) * 4
            operands += () if self.entropy is None else (self.entropy,)
        return self.run(self.op, operands, &self.params)

    cdef object logprobs(self):
        cdef View logprobs = self.new(self.statistic_type(), self.labels.array.ndim, self.labels.array.shape)
        if self.op == Op.TokenLogprobsEntropy:
            self.entropy = self.new_rows(self.statistic_type())
        self.check_labels()
        self.run_rows(logprobs)
        values = self.statistic(logprobs)
        return values if self.entropy is None else (values, self.statistic(self.entropy))


cdef LogprobJob begin_logprobs(
    logits, index, temperature, softcap, ignore_index, return_entropy, backend, start=None, classes=None
):
    cdef LogprobJob job = LogprobJob.__new__(LogprobJob)
    job.op = Op.TokenLogprobsEntropy if flag(return_entropy, "return_entropy") else Op.TokenLogprobs
    job.open_logits(logits, -1, backend, start, classes)
    cdef View labels = job.input(index, "index")
    if not is_integer(labels.array.type) and labels.array.size():
        raise TypeError(f"index must hold integers, got {name_of(labels.array.type)}")
    if not job.has_rows(labels) and not job.has_rows(labels, 1):
        raise ValueError(f"index must have shape {job.rows()}, or that and one more axis, got {labels.shape()}")
    job.labels = labels
    job.labels_name = "index"
    job.classes.ignored = integer(ignore_index, "ignore_index")
    job.params.classes = job.classes
    job.set_temperature(temperature)
    if softcap is not None:
        job.params.softcap = positive(softcap, "softcap", job.in_double)
    return job


def token_logprobs(
    logits: ArrayLike,
    index: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: str = "auto",
) -> ArrayLike:
    """log_softmax(logits / temperature) at `index` along the last axis, making no array of the logits' size.

    `index` has the logits' shape without the last axis, or that and an axis of several indices a row.
    `ignore_index` gives 0. `temperature` is a number, or one for each row, and comes after any `softcap`.
    With `return_entropy`, the result is (logprobs, each row's entropy).

    Temperatures may have length 1 along any axis that shares them, so (batch, 1) gives one to each sequence. One that
    is not positive and finite is a ValueError on the host, and makes its row NaN on a GPU.

    >>> pkc.token_logprobs(np.log([[0.5, 0.25, 0.25]]), [[0, 2, -100]]) / np.log(2)
    array([[-1., -2.,  0.]])
    """
    return begin_logprobs(logits, index, temperature, softcap, ignore_index, return_entropy, backend).logprobs()


def token_logprobs_backward(
    dlogprobs: ArrayLike,
    logits: ArrayLike,
    index: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    dentropy: ArrayLike | None = None,
    softcap: float | None = None,
    ignore_index: int = -100,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """The gradient of `token_logprobs` in the logits. dlogprobs has the shape of `index`; dentropy is one value a row.

    A row is 0 if all its indices are ignored and its dentropy is absent or 0. With k indices a row, the row's time
    grows by k log k.

    >>> pkc.token_logprobs_backward([1], [[0, 0]], [0])
    array([[ 0.5, -0.5]])
    """
    cdef LogprobJob job = begin_logprobs(logits, index, temperature, softcap, ignore_index, False, backend)
    cdef View g = job.input(dlogprobs, "dlogprobs")
    if not same_shape(g.array, job.labels.array):
        raise ValueError(f"dlogprobs must have the shape of index, {job.labels.shape()}, got {g.shape()}")
    cdef View h = None if dentropy is None else job.input(dentropy, "dentropy")
    if h is not None and not job.has_rows(h):
        raise ValueError(f"dentropy must have shape {job.rows()}, got {h.shape()}")
    job.output(out)
    job.check_labels()
    cdef View keys = job.new_rows(Type.Int64, job.picks(), is_scratch=True) if job.picks() > 1 else None
    # The picked logits are read again after their row is written.
    operands = (job.apart(job.data), job.out, job.labels, g, h, job.temperatures, keys)
    return job.map(Op.TokenLogprobsBackward, operands, &job.params)


def entropy(logits: ArrayLike, axis: Axes = -1, *, backend: str = "auto") -> ArrayLike:
    """-sum(p * log(p)) of p = softmax(logits), in float32 or wider. A logit of -inf adds nothing.

    >>> pkc.entropy([[0, 0, -np.inf], [1, 1, 1]]) / np.log([2, 3])
    array([1., 1.])
    """
    cdef LogprobJob job = LogprobJob.__new__(LogprobJob)
    job.open_logits(logits, axis, backend, None, None)
    job.op, job.entropy = Op.TokenLogprobsEntropy, job.new_rows(job.statistic_type())
    job.run_rows(None)
    return job.statistic(job.entropy)


def entropy_backward(
    dy: ArrayLike, logits: ArrayLike, axis: Axes = -1, *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike:
    """The gradient of `entropy` at its logits. dy is a scalar, or one value a row.

    A row whose dy is 0 gets 0.

    >>> pkc.entropy_backward(4, np.log([3, 1])) / np.log(3)
    array([-0.75,  0.75])
    """
    cdef LogprobJob job = LogprobJob.__new__(LogprobJob)
    job.open_logits(logits, axis, backend, None, None)
    cdef View h = job.number_a_row(dy, "dy", &job.params.dentropy)
    job.output(out)
    return job.map(Op.TokenLogprobsBackward, (job.data, job.out, None, None, h), &job.params)
