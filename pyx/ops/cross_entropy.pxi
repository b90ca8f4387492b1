# The cross-entropy loss and its gradient.

cdef tuple REDUCTIONS = ("mean", "sum", "none")

cdef enum:
    MEAN, SUM, NONE


@cython.final
@cython.no_gc
cdef class LossJob(RowJob):
    cdef int reduction
    cdef object denominator
    cdef View divisor  # where a GPU reads it

    cdef int set_targets(self, targets) except -1:
        cdef View view = self.input(targets, "targets")
        cdef Type element = view.array.type
        # An empty list has no type of its own.
        if self.has_rows(view) and (is_integer(element) or view.array.size() == 0):
            self.labels, self.labels_name, self.options.picks = view, "targets", 1
        elif is_float(element) and same_shape(view.array, self.data.array):
            self.second = view
        else:
            error = TypeError if element == Type.Bool or self.has_rows(view) else ValueError
            raise error(
                f"targets must be integer class indices of shape {self.rows()}, or a float distribution of shape "
                f"{self.data.shape()}, got {name_of(element)} of shape {view.shape()}"
            )
        return 0

    cdef int set_options(self, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator) except -1:
        self.reduction, self.denominator = choice(reduction, "reduction", REDUCTIONS), denominator
        self.options.ignore_index = integer(ignore_index, "ignore_index")
        self.options.smoothing = real(label_smoothing, "label_smoothing")
        if not 0 <= self.options.smoothing <= 1:
            raise ValueError(f"label_smoothing must be in [0, 1], got {self.options.smoothing}")
        self.options.z_loss = finite(z_loss, "z_loss", self.in_double)
        if softcap is not None:
            self.options.softcap = positive(softcap, "softcap", self.in_double)
        if weight is not None:
            self.set_weights(self.vector_input(weight, "weight", self.options.classes))
        if self.second is not None or (self.options.smoothing and weight is not None):
            self.op = Op.SoftLoss
        elif self.options.smoothing:
            self.op = Op.SmoothedLoss
        return 0

    cdef int total(self, Op op, View terms, View result) except -1:
        cdef Plan plan
        plan.start(terms.array, 0)
        plan.bind(kData, terms.array, False)
        plan.bind_totals(kSecondOut, result.array)
        return self.launch(&plan, op, Layout.InOrder)

    cdef int set_denominator(self, denominator) except -1:
        cdef Number given = Number(NULL, Type.Absent, 1)
        self.divisor = self.number(denominator, "denominator", &given)
        if not isfinite(given.value):
            raise ValueError(f"denominator must be finite, got {given.value}")
        if self.reduction == MEAN:
            self.options.divisor = given
        return 0

    cdef int sum_weights(self) except -1:
        cdef int64_t fields = 2
        self.divisor = self.scratch(Type.Float64, 1, &fields)
        self.total(Op.WeightTotal, self.labels, self.divisor)
        cdef const double* sums = <double*>self.divisor.array.data
        if self.data.device == HOST:
            self.options.divisor = Number(NULL, Type.Float64, sums[0])
            self.options.shrunk_divisor = Number(NULL, Type.Float64, sums[1])
        else:
            self.options.divisor = Number(<const char*>sums, Type.Float64, 0)
            self.options.shrunk_divisor = Number(<const char*>(sums + 1), Type.Float64, 0)
        return 0

    cdef int find_divisor(self) except -1:
        """Also checks the labels, where they are on the host."""
        cdef bint on_host = self.data.device == HOST
        cdef int64_t counted = self.count_labels() if self.labels is not None and on_host else 0
        if self.denominator is not None:
            self.set_denominator(self.denominator)
        elif self.reduction != MEAN:
            pass
        elif self.labels is None:
            self.options.divisor.value = math.prod(self.rows())
        elif on_host and self.weights is None:
            self.options.divisor.value = counted
        else:
            self.sum_weights()
        return 0

    cdef object loss(self):
        """Also writes the gradient, if an output is set."""
        self.values = self.new_rows(self.statistic_type(), -1, self.reduction != NONE)
        cdef View result = self.values if self.reduction == NONE else self.new(self.statistic_type(), 0, NULL)
        self.find_divisor()
        self.run()
        if self.reduction != NONE:
            self.total(Op.LossTotal, self.values, result)
        return self.statistic(result)

    cdef object gradient(self, dloss, out):
        self.set_upstream(dloss, "dloss")
        self.output(out)
        self.find_divisor()
        self.run()
        return self.result(self.out)


cdef LossJob begin_loss(
    logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend,
    start=None, classes=None,
):
    cdef LossJob job = LossJob.__new__(LossJob)
    job.open_rows(Op.IndexLoss, logits, "logits", axis, backend, start, classes)
    job.set_targets(targets)
    job.set_options(reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator)
    return job


def cross_entropy(
    logits, targets, *, axis=-1, reduction="mean", ignore_index=-100,
    weight=None, label_smoothing=0.0, z_loss=0.0, softcap=None, denominator=None, backend="auto",
):
    """The cross-entropy of logits against class indices or a distribution, in float32 or wider.

    `targets` is integers of the logits' shape without `axis`, or floats of the logits' shape.
    `reduction` is "mean", "sum" or "none". The mean divides by the number, or the weight, of the indices that
    are not `ignore_index`, or by the number of rows for a distribution, or by `denominator`; a divisor of 0 gives 0.
    `weight` and `label_smoothing` are as in PyTorch. `z_loss` adds z_loss * logsumexp(row)**2 to each row.
    `softcap` first maps each logit to softcap * tanh(logit / softcap).

    >>> pkc.cross_entropy(np.float32([[20, 0], [0, 0]]), [0, 1], reduction="none")
    array([2.0611537e-09, 6.9314718e-01], dtype=float32)
    """
    return begin_loss(
        logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend
    ).loss()


def cross_entropy_backward(
    dloss, logits, targets, *, axis=-1, reduction="mean", ignore_index=-100,
    weight=None, label_smoothing=0.0, z_loss=0.0, softcap=None, denominator=None, out=None, backend="auto",
):
    """The gradient of `cross_entropy` in the logits. dloss is a scalar, or one value a row.

    >>> pkc.cross_entropy_backward([0, 3], np.zeros((2, 2)), [0, 0], reduction="none")[1]
    array([-1.5,  1.5])
    """
    return begin_loss(
        logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend
    ).gradient(dloss, out)


def cross_entropy_with_grad(
    logits, targets, *, axis=-1, reduction="mean", ignore_index=-100,
    weight=None, label_smoothing=0.0, z_loss=0.0, softcap=None, denominator=None, out=None, backend="auto",
):
    """(loss, dlogits) from one trip through memory. With out=logits, the gradient replaces the logits.

    >>> loss, dlogits = pkc.cross_entropy_with_grad(np.zeros((1, 2)), [0])
    >>> round(float(loss), 4), dlogits
    (0.6931, array([[-0.5,  0.5]]))
    """
    cdef LossJob job = begin_loss(
        logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend
    )
    job.output(out)
    return job.loss(), job.result(job.out)


# ---- For a caller that has its logits a chunk of rows at a time. Their terms add up to the bits of one whole call.

def _loss_terms(
    logits, targets, out, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator,
):
    """Each row's term of the loss, and in `out`, if given, the gradient. A mean needs its `denominator`."""
    cdef LossJob job = begin_loss(
        logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, "auto"
    )
    if out is not None:
        job.output(out)
    job.values = job.new_rows(job.statistic_type())
    job.find_divisor()
    job.run()
    return job.result(job.values)


def _loss_total(terms, denominator):
    """The loss, from the terms of all its rows."""
    cdef LossJob job = LossJob.__new__(LossJob)
    job.open(terms, "terms", "auto")
    job.set_denominator(denominator)
    cdef View result = job.new(job.statistic_type(), 0, NULL)
    job.total(Op.LossTotal, job.data, result)
    return job.statistic(result)
