# Drawing a token from each row of logits.

cdef extern from "ops/sampling.h" namespace "pkc::baseline":
    const int64_t kMostSampledClasses

    struct SampleParams:
        double temperature, top_p, min_p
        int64_t top_k
        uint64_t seed, offset
        cbool rows_share_seed


cdef int read_filters(RowJob job, temperature, top_k, top_p, min_p, SampleParams* params) except -1:
    params.temperature = not_negative(temperature, "temperature", job.in_double)
    kept = job.width() if top_k is None else whole(top_k, "top_k")
    if kept < 1:
        raise ValueError(f"top_k must be at least 1, or None, got {kept}")
    params.top_k = min(kept, job.width())
    params.top_p = real(top_p, "top_p")
    if not 0 <= params.top_p <= 1:
        raise ValueError(f"top_p must be in [0, 1], got {params.top_p}")
    params.min_p = real(min_p, "min_p")
    if not 0 <= params.min_p <= 1:
        raise ValueError(f"min_p must be in [0, 1], got {params.min_p}")
    return 0


cdef View read_seeds(RowJob job, seed, SampleParams* params):
    """Returns their array where a kernel will read it."""
    params.seed, params.rows_share_seed = 0, True
    if is_number(seed):
        params.seed = unsigned_integer(seed, "seed")
        return None
    if isinstance(seed, (list, tuple)):  # NumPy would make floats of small and large ones together
        items = np.array(seed, object)
        seed = np.array([unsigned_integer(item, "seed") for item in items.flat], np.uint64).reshape(items.shape)
    cdef View view = job.input(seed, "seed")
    if not is_integer(view.array.type):
        raise TypeError(f"seed must hold integers, got {name_of(view.array.type)}")
    params.rows_share_seed = view.array.ndim == 0
    if not params.rows_share_seed and not job.has_rows(view):
        raise ValueError(f"seed must be one integer or have shape {job.rows()}, got {view.shape()}")
    return view


def sample(
    logits: ArrayLike,
    seed: ArrayLike,
    *,
    offset: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
    backend: str = "auto",
) -> ArrayLike:
    """Draws a class from softmax(logits / temperature) along the last axis, after top_k, top_p and min_p in turn.

    The result has one int64 for each row, and a row has fewer than 2^24 classes. A row with a NaN, a +inf or no
    finite logit is a ValueError on the host, and gives -1 on a GPU.

    `seed` is one integer in [0, 2**64), or a list or array with one for each row; an array's negative seeds count
    modulo 2^64. Only a row with its own seed draws the same class in any batch. With such seeds, add 1 to `offset` at
    each step. With a shared seed, add the number of rows, or the draws repeat.

    A temperature of 0 gives the first largest class. Otherwise these are the steps:

    - A class's weight is the integer nearest to `exp((x - max) / temperature) * 2^40`, with pkc's `exp`.
    - `top_k` keeps the k largest logits.
    - `top_p` then keeps the fewest largest logits that have at least that part of the remaining weight, and always
      the largest.
    - `min_p` then keeps the classes with at least that part of the largest weight.
    - `z` comes from the stream of `dropout`, at index `offset` for a row with its own seed, and at `offset + row` for
      a shared seed.
    - The result is the first kept class at which the running weight exceeds `floor(z * total / 2^64)`.

    Logits that tie at a filter's border are all kept, and a class of weight 0 is never drawn. So a `top_p` of 0, like
    a `top_k` of 1, draws among the classes that tie for the largest.

    >>> pkc.sample(np.log([[0.4, 0.3, 0.2, 0.1]] * 3), [1, 2, 3], top_k=2, top_p=0.55)
    array([0, 0, 0])
    """
    cdef RowJob job = begin_rows(logits, "logits", -1, backend)
    if job.width() > kMostSampledClasses:
        raise ValueError(f"logits must have at most {kMostSampledClasses} classes, got {job.width()}")
    cdef SampleParams params
    memset(&params, 0, sizeof(params))  # with its padding, which a recorded program holds
    read_filters(job, temperature, top_k, top_p, min_p, &params)
    cdef View offset_view = job.integer_off_host(offset, "offset")
    if offset_view is None:
        params.offset = unsigned_integer(offset, "offset")
    cdef View seeds = read_seeds(job, seed, &params)
    cdef View tokens = job.new_rows(Type.Int64)
    job.run(Op.Sample, (job.data, seeds, tokens, offset_view), &params)
    note_value_read()
    cdef int64_t row
    for row in range(tokens.array.size() if tokens.device == HOST else 0):
        if (<int64_t*>tokens.array.data)[row] < 0:
            raise ValueError(f"logits must have a finite value in each row, and no NaN or +inf, but row {row} does not")
    return job.statistic(tokens)
