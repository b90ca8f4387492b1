# The cross-entropy loss and its gradient.

cdef extern from "ops/cross_entropy.h" namespace "pkc::baseline":
    struct LossParams:
        Classes classes
        double smoothing, z_loss, softcap, dloss, divisor

cdef tuple REDUCTIONS = ("mean", "sum", "none")

cdef enum:
    MEAN, SUM, NONE


@cython.final
@cython.no_gc
cdef class LossJob(LabelledJob):
    cdef LossParams params
    cdef int reduction
    cdef object denominator
    cdef View distribution, weights, dloss
    cdef View divisor  # where it is on a GPU, or is a sum of weights
    cdef View saved, recalled

    cdef int set_targets(self, targets) except -1:
        cdef View view = self.input(targets, "targets")
        cdef Type element = view.array.type
        # An empty list has no type of its own.
        if self.has_rows(view) and (is_integer(element) or view.array.size() == 0):
            self.labels = view
            self.labels_name = "targets"
        elif is_float(element) and same_shape(view.array, self.data.array):
            self.distribution = view
        else:
            error = TypeError if element == Type.Bool or self.has_rows(view) else ValueError
            raise error(
                f"targets must be integer class indices of shape {self.rows()}, or a float distribution of shape "
                f"{self.data.shape()}, got {name_of(element)} of shape {view.shape()}"
            )
        return 0

    cdef int set_options(self, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator) except -1:
        self.reduction = choice(reduction, "reduction", REDUCTIONS)
        self.denominator = denominator
        self.classes.ignored = integer(ignore_index, "ignore_index")
        self.params = LossParams(self.classes, real(label_smoothing, "label_smoothing"), 0, 0, 1, 1)
        if not 0 <= self.params.smoothing <= 1:
            raise ValueError(f"label_smoothing must be in [0, 1], got {self.params.smoothing}")
        self.params.z_loss = finite(z_loss, "z_loss", self.in_double)
        if softcap is not None:
            self.params.softcap = positive(softcap, "softcap", self.in_double)
        if weight is not None:
            self.weights = self.vector_input(weight, "weight", self.classes.count)
        if self.distribution is not None or (self.params.smoothing and weight is not None):
            self.op = Op.SoftLoss
        else:
            self.op = Op.SmoothedLoss if self.params.smoothing else Op.IndexLoss
        return 0

    cdef int set_denominator(self, denominator) except -1:
        cdef double number = 1
        cdef View view = self.number(denominator, "denominator", &number)
        if not isfinite(number):
            raise ValueError(f"denominator must be finite, got {number}")
        if self.reduction == MEAN:
            self.params.divisor = number
            self.divisor = view
        return 0

    cdef int find_divisor(self) except -1:
        """Also checks the labels."""
        cdef int64_t counted = self.check_labels()
        cdef int64_t fields = 2
        if self.denominator is not None:
            self.set_denominator(self.denominator)
        elif self.reduction != MEAN:
            pass
        elif self.labels is None:
            self.params.divisor = self.row_count()
        elif self.data.device == HOST and self.weights is None and not is_recording():
            self.params.divisor = counted
        else:
            self.divisor = self.scratch(Type.Float64, 1, &fields)
            self.run(Op.WeightTotal, (self.labels, self.divisor, self.weights), &self.classes)
        return 0

    cdef int run_rows(self, View losses) except -1:
        cdef tuple operands
        if self.op == Op.SoftLoss:
            own_weights = None if self.weights is None else sliced(self.weights, self.classes.first, self.width())
            operands = (
                self.data, self.distribution, own_weights,
                self.out, losses, self.labels, self.dloss, self.weights, self.divisor,
            )
        else:
            operands = (self.data, self.out, losses, self.labels, self.dloss, self.weights, self.divisor)
        if self.exchanged is not None:
            operands += self.exchanged
        elif self.saved is not None or self.recalled is not None:
            operands += (None,) * <int>kShardOperands + (self.saved, self.recalled)
        return self.run(self.op, operands, &self.params)

    cdef object total(self, View losses, View result):
        self.run(Op.LossTotal, (losses, result, self.divisor), &self.params.divisor)
        return self.statistic(result)

    cdef object loss(self):
        """Also writes the gradient, if an output is set."""
        cdef View losses = self.new_rows(self.statistic_type(), fields=-1, is_scratch=self.reduction != NONE)
        cdef View result = None if self.reduction == NONE else self.new(self.statistic_type(), 0, NULL)
        self.find_divisor()
        self.run_rows(losses)
        return self.statistic(losses) if result is None else self.total(losses, result)

    cdef object gradient(self, dloss, out):
        self.dloss = self.number_a_row(dloss, "dloss", &self.params.dloss)
        self.output(out)
        self.find_divisor()
        self.run_rows(None)
        return self.result(self.out)


cdef LossJob begin_loss(
    logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend,
    start=None, classes=None,
):
    cdef LossJob job = LossJob.__new__(LossJob)
    job.open_logits(logits, axis, backend, start, classes)
    job.set_targets(targets)
    job.set_options(reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator)
    return job


def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The cross-entropy of logits against class indices or a distribution, in float32 or wider.

    The logits come first, as in PyTorch. `targets` is integers of the logits' shape without `axis`, or floats of the
    logits' shape.

    - `reduction` is "mean", "sum" or "none". The mean divides by the number, or the weight, of the indices that are
      not ignored, or by the number of rows for a distribution. A divisor of 0 gives 0.
    - A row whose index is `ignore_index` has a loss and a gradient of 0, whatever its logits hold.
    - `weight` has a finite value for each class, which may be negative. It and `label_smoothing`, in [0, 1], are as
      in PyTorch.
    - `z_loss` adds `z_loss * logsumexp(row)**2`, unweighted, to each row that is not ignored.
    - `softcap` first maps each logit to `softcap * tanh(logit / softcap)`.
    - `denominator` is a finite number, or a scalar on the device, that replaces the mean's divisor. The other
      reductions do not use it.

    >>> pkc.cross_entropy(np.float32([[20, 0], [0, 0]]), [0, 1], reduction="none")
    array([2.0611537e-09, 6.9314718e-01], dtype=float32)
    """
    cdef LossJob job = begin_loss(
        logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend
    )
    job.saved = job.saving(_statistics)
    return job.loss()


def cross_entropy_backward(
    dloss: float | ArrayLike,
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | ArrayLike | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """The gradient of `cross_entropy` in the logits. dloss is a scalar, or one value a row.

    >>> pkc.cross_entropy_backward([0, 3], np.zeros((2, 2)), [0, 0], reduction="none")[1]
    array([-1.5,  1.5])
    """
    cdef LossJob job = begin_loss(
        logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend
    )
    job.recalled = job.recalling(_statistics)
    return job.gradient(dloss, out)


def cross_entropy_with_grad(
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | ArrayLike | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]:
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
    cdef View losses = job.new_rows(job.statistic_type())
    job.find_divisor()
    job.run_rows(losses)
    return job.result(losses)


def _loss_total(terms, denominator):
    """The loss, from the terms of all its rows."""
    cdef LossJob job = LossJob.__new__(LossJob)
    job.open(terms, "terms", "auto")
    job.set_denominator(denominator)
    return job.total(job.data, job.new(job.statistic_type(), 0, NULL))
