# The log-probabilities of chosen tokens.

@cython.final
@cython.no_gc
cdef class LogprobJob(RowJob):
    cdef int check_index(self) except -1:
        if self.data.device == HOST:
            self.count_labels()
        return 0

    cdef object logprobs(self):
        self.values = self.new(self.statistic_type(), self.labels.array.ndim, self.labels.array.shape)
        if self.op == Op.TokenLogprobsEntropy:
            self.entropy = self.new_rows(self.statistic_type())
        self.check_index()
        self.run()
        values = self.statistic(self.values)
        return values if self.entropy is None else (values, self.statistic(self.entropy))


cdef LogprobJob begin_logprobs(logits, index, temperature, return_entropy, backend, start=None, classes=None):
    cdef LogprobJob job = LogprobJob.__new__(LogprobJob)
    cdef Op op = Op.TokenLogprobsEntropy if flag(return_entropy, "return_entropy") else Op.TokenLogprobs
    job.open_rows(op, logits, "logits", -1, backend, start, classes)
    cdef View labels = job.input(index, "index")
    if not is_integer(labels.array.type) and labels.array.size():
        raise TypeError(f"index must hold integers, got {name_of(labels.array.type)}")
    if not job.has_rows(labels) and not job.has_rows(labels, 1):
        raise ValueError(f"index must have shape {job.rows()}, or that and one more axis, got {labels.shape()}")
    job.labels, job.labels_name, job.options.ignore_index = labels, "index", -100
    job.options.picks = 1 if job.has_rows(labels) else labels.array.shape[labels.array.ndim - 1]
    cdef double divisor = positive(temperature, "temperature", job.in_double)
    job.options.temperature = 0 if divisor == 1 else divisor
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
    job.op, job.upstream = Op.TokenLogprobsBackward, job.input(dlogprobs, "dlogprobs")
    if not same_shape(job.upstream.array, job.labels.array):
        raise ValueError(f"dlogprobs must have the shape of index, {job.labels.shape()}, got {job.upstream.shape()}")
    if dentropy is not None:
        job.entropy_upstream = job.input(dentropy, "dentropy")
        if not job.has_rows(job.entropy_upstream):
            raise ValueError(f"dentropy must have shape {job.rows()}, got {job.entropy_upstream.shape()}")
    job.output(out)
    job.check_index()
    if job.options.picks > 1:
        job.sorted_picks = job.new_rows(Type.Int64, job.options.picks, True)
    job.data = job.apart(job.data)  # the picked logits are read again after their row is written
    job.run()
    return job.result(job.out)
