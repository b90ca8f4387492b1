# The steps of a row's reduction, for logits that are split by columns.

cdef enum:
    LEADERS, PEAKS, SUMS, FINISH  # the steps

cdef enum:
    PEAK_FIELDS = 2
    LIMBS = 3


@cython.final
cdef class Shard:
    """Some columns of the logits, with the op and options to run on them. Made by `loss_shard` or `logprob_shard`.

    `needs_peaks` says whether the op has the `shard_peaks` step: soft targets and weighted smoothing do.
    """

    cdef object begin
    cdef readonly bint needs_peaks

    def __init__(self):
        raise TypeError("a Shard is made by loss_shard or logprob_shard")


cdef Shard new_shard(begin):
    """Each step begins anew, on the stream that is current then. Bad arguments are refused here, before any exchange."""
    cdef LabelledJob job = begin()
    if isinstance(job, LossJob) and job.data.device == HOST:
        (<LossJob>job).find_divisor()
    else:
        job.check_labels()
    cdef Shard shard = Shard.__new__(Shard)
    shard.begin = begin
    shard.needs_peaks = job.op == Op.SoftLoss
    return shard


cdef int64_t sum_fields(LabelledJob job) noexcept:
    return LIMBS * (3 if job.op == Op.SoftLoss else 2 if job.op in (Op.SmoothedLoss, Op.TokenLogprobsEntropy) else 1)


cdef View exchanged(RowJob job, source, str name, int64_t fields, bint integers=False):
    if source is None:
        raise TypeError(f"{name} must be given for this shard, got None")
    cdef View view = job.input(source, name)
    if not (is_integer(view.array.type) if integers else view.array.type == job.statistic_type()):
        wanted = "int64" if integers else name_of(job.statistic_type())
        raise TypeError(f"{name} must have type {wanted}, got {name_of(view.array.type)}")
    if not job.has_rows(view, 1) or view.array.shape[view.array.ndim - 1] != fields:
        raise ValueError(f"{name} must have shape {(*job.rows(), fields)}, got {view.shape()}")
    return view


cdef LabelledJob begin_step(shard, int step, leaders=None, peaks=None, sums=None):
    if not isinstance(shard, Shard) or (<Shard>shard).begin is None:
        raise TypeError(f"shard must come from loss_shard or logprob_shard, got {kind_of(shard)}")
    cdef LabelledJob job = (<Shard>shard).begin()
    if job.op == Op.SoftLoss and step != FINISH:
        (<LossJob>job).find_divisor()  # whose scale the mass carries in every step
    merged = []
    if step > LEADERS:
        merged.append(exchanged(job, leaders, "leaders", kLeaderFields + job.picks()))
    if step > PEAKS and job.op == Op.SoftLoss:
        merged.append(exchanged(job, peaks, "peaks", PEAK_FIELDS))
    if step > SUMS:
        merged.append(exchanged(job, sums, "sums", sum_fields(job), True))
    job.exchanged = (*merged, None, None, None, None)[:4]
    return job


cdef object share_pass(LabelledJob job, Type element, int64_t fields):
    cdef View shared = job.new_rows(element, fields)
    job.exchanged = (*job.exchanged[:3], shared)
    job.run_rows(None)
    return job.result(shared)


def loss_shard(
    logits: ArrayLike,
    targets: ArrayLike,
    start: int,
    classes: int,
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
) -> Shard:
    """A shard of `cross_entropy`: the columns from `start` on, of rows with `classes` in all.

    Class indices and `weight` are those of the whole row. A distribution is split like the logits.

    The shards may have any widths. Run these steps on each, and merge their results across the shards in between:

    - `shard_leaders`, merged with `merge_leaders`;
    - `shard_peaks`, only if `shard.needs_peaks`, merged with an elementwise maximum;
    - `shard_sums`, which gives 3, 6 or 9 integers a row, merged by adding;
    - `shard_finish` for the whole rows' result, and `shard_backward` for this shard's columns of the gradient.

    >>> logits, targets = np.float32([[1, 2, 3, 4, 5]]), [3]
    >>> shards = [pkc.loss_shard(logits[:, :2], targets, 0, 5), pkc.loss_shard(logits[:, 2:], targets, 2, 5)]
    >>> leaders = pkc.merge_leaders([pkc.shard_leaders(shard) for shard in shards])
    >>> sums = sum(pkc.shard_sums(shard, leaders) for shard in shards)
    >>> bool(pkc.shard_finish(shards[0], leaders, sums) == pkc.cross_entropy(logits, targets))
    True
    """
    classes = whole(classes, "classes")
    return new_shard(lambda: begin_loss(
        logits, targets, axis, reduction, ignore_index, weight, label_smoothing, z_loss, softcap, denominator, backend,
        start, classes,
    ))


def logprob_shard(
    logits: ArrayLike,
    index: ArrayLike,
    start: int,
    classes: int,
    *,
    temperature: ArrayLike = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: str = "auto",
) -> Shard:
    """A shard of `token_logprobs`: the columns from `start` on, of rows with `classes` in all.

    Its steps are those of `loss_shard`, up to `shard_finish`.

    >>> pkc.logprob_shard(np.zeros((4, 100)), [7, 150, 3, 9], start=100, classes=200).needs_peaks
    False
    """
    classes = whole(classes, "classes")
    return new_shard(lambda: begin_logprobs(
        logits, index, temperature, softcap, ignore_index, return_entropy, backend, start, classes
    ))


def shard_leaders(shard: Shard) -> ArrayLike:
    """Step 1. For each row: the two largest logits, a scale, and the picked logits (-inf if in another shard).

    >>> pkc.shard_leaders(pkc.loss_shard([[1, 5, 3]], [0], 0, 9))
    array([[5., 3., 0., 1.]])
    """
    cdef LabelledJob job = begin_step(shard, LEADERS)
    return share_pass(job, job.statistic_type(), kLeaderFields + job.picks())


def shard_peaks(shard: Shard, leaders: ArrayLike) -> ArrayLike:
    """Step 2, only where `shard.needs_peaks`. Each row's extreme terms; merge them with an elementwise maximum.

    >>> shard = pkc.loss_shard([[1, 5]], [[0.5, 0.5]], 0, 2)
    >>> pkc.shard_peaks(shard, pkc.shard_leaders(shard))
    array([[2., 0.]])
    """
    cdef LabelledJob job = begin_step(shard, PEAKS, leaders)
    if job.op == Op.SoftLoss:
        return share_pass(job, job.statistic_type(), PEAK_FIELDS)
    # With no such pass they are 0, which an absent mask gives on any device.
    cdef double rate = 0
    job.out = job.new_rows(job.statistic_type(), PEAK_FIELDS)
    return job.map(Op.DropoutTrain, (sliced(job.exchanged[0], 0, PEAK_FIELDS), None, job.out), &rate)


def shard_sums(shard: Shard, leaders: ArrayLike, peaks: ArrayLike | None = None) -> ArrayLike:
    """Step 3. Each row's integer sums, given the merged leaders; merge them by adding.

    >>> shard = pkc.loss_shard(np.float32([[0, 0]]), [0], 0, 2)
    >>> pkc.shard_sums(shard, pkc.shard_leaders(shard))
    array([[     0, 524288,      0]])
    """
    cdef LabelledJob job = begin_step(shard, SUMS, leaders, peaks)
    return share_pass(job, Type.Int64, sum_fields(job))


def shard_finish(shard: Shard, leaders: ArrayLike, sums: ArrayLike, peaks: ArrayLike | None = None) -> ArrayLike:
    """What the op would return for the whole rows, bit for bit, from the merged results of the steps.

    >>> shard = pkc.logprob_shard([[0, -np.inf]], [0], 0, 2)
    >>> leaders = pkc.shard_leaders(shard)
    >>> pkc.shard_finish(shard, leaders, pkc.shard_sums(shard, leaders))
    array([0.])
    """
    cdef LabelledJob job = begin_step(shard, FINISH, leaders, peaks, sums)
    return (<LossJob>job).loss() if isinstance(job, LossJob) else (<LogprobJob>job).logprobs()


def shard_backward(
    dloss: float | ArrayLike,
    shard: Shard,
    leaders: ArrayLike,
    sums: ArrayLike,
    peaks: ArrayLike | None = None,
    *,
    out: ArrayLike | None = None,
) -> ArrayLike:
    """This shard's columns of `cross_entropy_backward`, bit for bit. It needs no further exchange.

    >>> shard = pkc.loss_shard([[0, 0]], [0], 0, 2)
    >>> leaders = pkc.shard_leaders(shard)
    >>> pkc.shard_backward(1.0, shard, leaders, pkc.shard_sums(shard, leaders))
    array([[-0.5,  0.5]])
    """
    cdef LabelledJob job = begin_step(shard, FINISH, leaders, peaks, sums)
    if not isinstance(job, LossJob):
        raise TypeError("shard must come from loss_shard, got one from logprob_shard")
    return (<LossJob>job).gradient(dloss, out)


def merge_leaders(parts: Iterable[ArrayLike], *, backend: str = "auto") -> ArrayLike:
    """The whole rows' leaders, from a sequence of every shard's `shard_leaders`, in any order.

    A row's leaders are its two largest logits.

    >>> pkc.merge_leaders([[[5, 3, 0, 1.0]], [[4, 2, 0, -np.inf]]])
    array([[5., 4., 0., 1.]])
    """
    try:
        parts = list(parts)
    except Exception:
        raise TypeError(f"parts must be a sequence of arrays, got {kind_of(parts)}") from None
    if not parts:
        raise ValueError("parts must hold at least one array, got none")
    cdef Job job = begin(parts[0], "parts[0]", backend)
    cdef list views = [job.elementwise_input(part, f"parts[{i}]") for i, part in enumerate(parts)]
    cdef View merged = views[0], part, both
    for part in views:
        if part.array.type != job.statistic_type() or job.data.array.ndim == 0 or job.width() < kLeaderFields:
            raise ValueError(f"parts must come from shard_leaders, got {name_of(part.array.type)} of shape {part.shape()}")
    cdef View result = job.new_like_data(job.result_type)
    if result.array.size() == 0:
        return job.result(result)
    for part in views[1:]:
        both = job.scratch(job.result_type, merged.array.ndim, merged.array.shape)
        # Each field is merged as if it were a leader, and then the two that are.
        job.run(Op.MergeLeaders, (merged, None, part, None, both, result))
        job.run(Op.MergeLeaders, tuple([sliced(each, k, 1) for each in (merged, part, both) for k in (0, 1)]))
        merged = both
    job.copy(merged, result)
    return job.result(result)
