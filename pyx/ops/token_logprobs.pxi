# The log-probabilities of chosen tokens.

cdef extern from "ops/token_logprobs.h" namespace "pkc::baseline":
    struct LogprobParams:
        Classes classes
        double temperature


@cython.final
@cython.no_gc
cdef class LogprobJob(LabelledJob):
    cdef LogprobParams params
    cdef View entropy

    cdef int run_rows(self, View logprobs) except -1:
        cdef tuple operands = (self.data, self.labels, logprobs)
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


cdef LogprobJob begin_logprobs(logits, index, temperature, return_entropy, backend, start=None, classes=None):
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
    job.classes.ignored = -100
    cdef double divisor = positive(temperature, "temperature", job.in_double)
    job.params = LogprobParams(job.classes, 0 if divisor == 1 else divisor)
    return job


def token_logprobs(logits, index, *, temperature=1.0, return_entropy=False, backend="auto"):
    """log_softmax(logits / temperature) at `index` along the last axis, making no array of the logits' size.

    `index` has the logits' shape without the last axis, or that and an axis of several indices a row.
    Index -100 gives 0. With `return_entropy`, the result is (logprobs, each row's entropy).

    >>> pkc.token_logprobs(np.log([[0.5, 0.25, 0.25]]), [[0, 2, -100]]) / np.log(2)
    array([[-1., -2.,  0.]])
    """
    return begin_logprobs(logits, index, temperature, return_entropy, backend).logprobs()


def token_logprobs_backward(dlogprobs, logits, index, *, temperature=1.0, dentropy=None, out=None, backend="auto"):
    """The gradient of `token_logprobs` in the logits. dlogprobs has the shape of `index`; dentropy is one value a row.

    >>> pkc.token_logprobs_backward([1], [[0, 0]], [0])
    array([[ 0.5, -0.5]])
    """
    cdef LogprobJob job = begin_logprobs(logits, index, temperature, False, backend)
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
    return job.map(Op.TokenLogprobsBackward, (job.apart(job.data), job.out, job.labels, g, h, keys), &job.params)
