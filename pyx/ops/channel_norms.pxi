# Batch norm and group norm.

cdef extern from "shapes/planes.h" namespace "pkc::baseline":
    struct PlanesParams:
        int64_t set_samples, set_channels, set_size
        double eps
        int64_t groups, group_channels, has_given_variance


@cython.final
@cython.no_gc
cdef class PlanesJob(Job):
    """Its `_statistics` are each set's mean, scale and deviation. A backward pass needs only the first two."""

    cdef PlanesParams params
    cdef int64_t channels, sets

    cdef int read(self, x, groups, eps, backend) except -1:
        """`groups` is None for batch norm."""
        self.open(x, "x", backend)
        if self.data.array.ndim < 2:
            raise ValueError(f"x must have a batch and channels, got shape {self.data.shape()}")
        self.channels = self.sets = self.data.array.shape[1]
        self.params.eps = not_negative(eps, "eps", self.in_double)
        self.params.group_channels = 1
        if self.data.array.size() > kMostBinnedTerms * max(self.channels, 1):
            raise ValueError(f"x must have at most {kMostBinnedTerms} elements in each channel, got shape {self.data.shape()}")
        if groups is None:
            return 0
        self.params.groups = integer(groups, "groups")
        if self.params.groups < 1 or self.channels % self.params.groups:
            raise ValueError(f"groups must be a positive divisor of the {self.channels} channels of x, got {groups}")
        self.params.group_channels = self.channels // self.params.groups
        self.sets = self.data.array.shape[0] * self.params.groups
        return 0

    cdef View by_channel(self, source, str name):
        return None if source is None else self.vector_input(source, name, self.channels)

    cdef tuple given_statistics(self, mean, variance):
        if mean is None or variance is None:
            raise ValueError(f"mean and variance must be given together, got no {'mean' if mean is None else 'variance'}")
        self.params.has_given_variance = True
        return self.by_channel(mean, "mean"), self.by_channel(variance, "variance")

    cdef View planes_of(self, View view):
        cdef View merged = with_space_merged(view)
        return with_space_merged(self.copy_of(view)) if merged is None else merged

    cdef View new_result(self):
        """Like the data, unless its planes would then need a copy."""
        self.out = self.new_like_data(self.result_type)
        if with_space_merged(self.out) is None:
            self.out = self.new(self.result_type, self.data.array.ndim, self.data.array.shape)
        return with_space_merged(self.out)

    cdef int run_sets(self, Op op, bint across_batch, list volumes, tuple vectors) except -1:
        cdef View x = volumes[0]
        if not self.params.groups:
            volumes = with_batch_in_planes(volumes)
            x = volumes[0]
        self.params.set_samples = x.array.shape[0] if across_batch else 1
        self.params.set_channels = 1 if across_batch else self.params.group_channels
        self.params.set_size = self.params.set_samples * self.params.set_channels * x.array.shape[2]
        if not self.channels or not (across_batch or x.array.shape[0]):
            return 0
        return run_on_volumes(self, op, (*volumes, *vectors), &self.params, 4.0 * x.array.size())

    cdef object normalise(self, weight, bias, statistics):
        affine = self.by_channel(weight, "weight"), self.by_channel(bias, "bias")
        found = [self.writable(each, "statistics", (self.sets,), self.statistic_type()) for each in statistics or ()]
        self.run_sets(Op.Normalise, not self.params.groups, [self.planes_of(self.data), self.new_result()], (*affine, *found))
        for view in found:
            self.result(view)
        return self.result(self.out)

    cdef tuple gradients(self, dy, weight, tuple given, statistics):
        cdef View factors = self.by_channel(weight, "weight")
        volumes = [self.planes_of(self.data), self.planes_of(self.elementwise_input(dy, "dy"))]
        cdef bint is_batch_norm = not self.params.groups
        if statistics is not None:
            given = tuple([self.vector_input(each, "statistics", self.sets) for each in statistics])
        elif given is None:
            given = tuple([self.scratch(self.statistic_type(), 1, &self.sets) for _ in range(3)])
            self.run_sets(Op.Normalise, is_batch_norm, [volumes[0], None], (None, None, *given))
        sums = [self.new(self.statistic_type(), 1, &self.channels) for _ in range(2)]
        if is_batch_norm:
            self.run_sets(Op.NormaliseBackward, True, [*volumes, self.new_result()], (factors, *given[:2], *sums))
        else:
            self.run_sets(Op.NormaliseBackward, False, [*volumes, self.new_result()], (factors, *given[:2]))
            self.run_sets(Op.NormaliseBackward, True, [*volumes, None], (None, *given[:2], *sums))
        return self.result(self.out), self.result(sums[0]), self.result(sums[1])


cdef list with_batch_in_planes(list volumes):
    """As one sample with longer planes, if every array lies so."""
    cdef View view
    merged = []
    for view in volumes:
        if view is not None:
            samples, channels, places = view.axes()
            view = with_space_merged(with_axes(view, [(1, 0), channels, samples, places]))
            if view is None:
                return volumes
        merged.append(view)
    return merged


cdef PlanesJob begin_planes(x, groups, eps, backend):
    cdef PlanesJob job = PlanesJob.__new__(PlanesJob)
    job.read(x, groups, eps, backend)
    return job


def batch_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each channel of x, which is (batch, channels, *space).

    Without `mean` and `variance` it takes each channel's own, as in training, and so depends on the whole batch. It then
    has the bound of `layer_norm`, with the channel as the row. With them, the error is at most 6 ULP of
    `abs(y - bias) + abs(bias)`, short of overflow and underflow.

    >>> pkc.batch_norm(np.float32([[1, 10], [3, 30]]), eps=0)
    array([[-1., -1.],
           [ 1.,  1.]], dtype=float32)
    """
    cdef PlanesJob job = begin_planes(x, None, eps, backend)
    if mean is None and variance is None:
        return job.normalise(weight, bias, _statistics)
    vectors = job.by_channel(weight, "weight"), job.by_channel(bias, "bias"), *job.given_statistics(mean, variance)
    job.run_sets(Op.NormaliseAsGiven, False, [job.planes_of(job.data), job.new_result()], vectors)
    return job.result(job.out)


def batch_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    backend: str = "auto",
    _statistics: object = None,
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """The gradients of `batch_norm`, as (dx, dweight, dbias). With no weight, dweight is that of a weight of ones.

    It standardises x with a rounded mean. With `r` as what a channel is divided by, each standardised value `n` is then
    off by at most `e = 8 u (abs(n) + abs(mean) / r)`. Let `g = dy weight`, and `t = abs(g) + mean(abs(g)) + abs(n)
    mean(abs(g n))`. To first order and short of overflow and underflow, the errors are at most:

        dx         (16 u t + e mean(abs(g n)) + abs(n) mean(abs(g) e)) / r
        dweight    sum(abs(dy) (e + 4 u abs(n)))
        dbias      that of `sum`

    >>> pkc.batch_norm_backward([[1], [0]], [[3], [1]], eps=0)[1:]
    (array([1.]), array([1.]))
    """
    cdef PlanesJob job = begin_planes(x, None, eps, backend)
    given = None if mean is None and variance is None else job.given_statistics(mean, variance)
    return job.gradients(dy, weight, given, _statistics)


def group_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    groups: int,
    eps: float = 1e-5,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike:
    """Standardises each group of channels of each sample, and then applies each channel's weight and bias.

    x is (batch, channels, *space). It has the bound of `layer_norm`, with the group as the row. With a group for each
    channel, it is instance norm.

    >>> pkc.group_norm(np.float32([[1, 3, 10, 30]]), groups=2, eps=0)
    array([[-1.,  1., -1.,  1.]], dtype=float32)
    """
    return begin_planes(x, whole(groups, "groups"), eps, backend).normalise(weight, bias, _statistics)


def group_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    groups: int,
    eps: float = 1e-5,
    backend: str = "auto",
    _statistics: object = None,
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """The gradients of `group_norm`, as (dx, dweight, dbias).

    They have the bounds of `batch_norm_backward`, with the means taken over a group.

    >>> pkc.group_norm_backward([[1, 0]], [[3, 1]], groups=1, eps=0)[1:]
    (array([1., 0.]), array([1., 0.]))
    """
    return begin_planes(x, whole(groups, "groups"), eps, backend).gradients(dy, weight, None, _statistics)
