# Scaled dot-product attention.

cdef extern from "shapes/attention.h" namespace "pkc::baseline":
    struct AttentionParams:
        double scale, p
        uint64_t seed
        int64_t ahead

cdef extern from "call/attention_layout.h" namespace "pkc" nogil:
    void describe_attention(Call&, const Declaration*, const Array** arrays, int64_t ahead)


cdef View with_heads(View view, str name):
    if view.array.ndim != 4:
        raise ValueError(f"{name} must have four axes, (batch, heads, rows, width), got shape {view.shape()}")
    return view


cdef View read_mask(Job job, mask, View k):
    cdef View view = job.input(mask, "mask")
    if is_integer(view.array.type):
        raise TypeError(f"mask must hold booleans, or floats to add to the scores, got {name_of(view.array.type)}")
    scores = (*job.data.shape()[:3], k.array.shape[2])
    cdef int axis, ndim = view.array.ndim
    if ndim > 4 or any([view.array.shape[axis] not in (1, scores[4 - ndim + axis]) for axis in range(ndim)]):
        raise ValueError(f"mask must broadcast to (batch, heads, queries, keys), {scores}, got shape {view.shape()}")
    return view


cdef str alignment(causal):
    """Which query a causal mask aligns with which key: "first", "last", or "none" where there is no such mask."""
    return "last" if flag(causal, "causal") else "none"


@cython.final
@cython.no_gc
cdef class AttentionJob(Job):
    cdef View k, v, mask, seed
    cdef AttentionParams params
    cdef int64_t result_shape[4]

    cdef int read_inputs(self, q, k, v, mask, aligned, scale, p, seed, backend) except -1:
        self.open(q, "q", backend)
        cdef int64_t* of_q = with_heads(self.data, "q").array.shape
        self.k = with_heads(self.input(k, "k"), "k")
        self.v = with_heads(self.input(v, "v"), "v")
        cdef int64_t* of_k = self.k.array.shape
        if of_k[0] != of_q[0] or of_k[3] != of_q[3]:
            raise ValueError(f"k must have the batch and the width of q, got shapes {self.k.shape()} and {self.data.shape()}")
        if of_q[1] % of_k[1] if of_k[1] else of_q[1]:
            raise ValueError(f"k must have heads that divide those of q, got shapes {self.k.shape()} and {self.data.shape()}")
        if memcmp(of_k, self.v.array.shape, 3 * sizeof(int64_t)):
            raise ValueError(f"v must have the batch, heads and rows of k, got shapes {self.v.shape()} and {self.k.shape()}")
        self.mask = None if mask is None else read_mask(self, mask, self.k)
        memcpy(self.result_shape, of_q, 3 * sizeof(int64_t))
        self.result_shape[3] = self.v.array.shape[3]

        cdef DropoutParams stream
        self.seed = read_stream(self, p, seed, 0, &stream)
        self.params.p, self.params.seed = stream.p, stream.seed
        self.params.ahead = {"none": of_k[2], "first": 0, "last": of_k[2] - of_q[2]}[aligned]
        self.params.scale = 1 / math.sqrt(max(of_q[3], 1)) if scale is None else finite(scale, "scale", self.in_double)
        return 0

    cdef int attend(self, Op op, View dy, tuple gradients) except -1:
        """`gradients` are dk, dv and dmask, which are new."""
        cdef const Array* arrays[10]
        cdef View view
        cdef int slot
        cdef Call call
        if self.k.array.shape[0] * self.k.array.shape[1] == 0:
            return 0
        inputs = [None if view is None else self.apart(view) for view in (self.data, self.k, self.v, dy, self.mask)]
        for slot, view in enumerate((*inputs, self.out, *gradients, self.seed)):
            arrays[slot] = NULL
            if view is not None:
                arrays[slot] = &view.array
        describe_attention(call, declaration_of(<int>op), arrays, self.params.ahead)
        call.op, call.params, call.in_double, call.fresh_out = <int>op, &self.params, self.in_double, self.out.fresh
        return self.launch(&call)


cdef object attention_of(q, k, v, mask, aligned, scale, p, seed, out, backend):
    cdef AttentionJob job = AttentionJob.__new__(AttentionJob)
    job.read_inputs(q, k, v, mask, aligned, scale, p, seed, backend)
    job.shaped_output(out, 4, job.result_shape)
    if job.out.array.size():
        job.attend(Op.Attention, None, (None, None, None))
    return job.result(job.out)


cdef tuple attention_gradients(dy, q, k, v, mask, aligned, scale, p, seed, bint with_dmask, out, backend):
    cdef AttentionJob job = AttentionJob.__new__(AttentionJob)
    job.read_inputs(q, k, v, mask, aligned, scale, p, seed, backend)
    cdef View dy_view = with_heads(job.input(dy, "dy"), "dy"), dmask = None
    if memcmp(dy_view.array.shape, job.result_shape, 4 * sizeof(int64_t)):
        raise ValueError(f"dy must have the result's shape, {tuple(job.result_shape)}, got {dy_view.shape()}")
    job.shaped_output(out, 4, job.data.array.shape)
    cdef View dk = job.new(job.result_type, 4, job.k.array.shape)
    cdef View dv = job.new(job.result_type, 4, job.v.array.shape)
    if with_dmask:
        job.result_shape[3] = job.k.array.shape[2]
        dmask = job.new(job.statistic_type(), 4, job.result_shape)
    job.attend(Op.AttentionBackward, dy_view, (dk, dv, dmask))
    return tuple([job.result(view) for view in (job.out, dk, dv, dmask) if view is not None])


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """softmax(scale * q @ k.mT + mask) @ v, for arrays of (batch, heads, rows, width). A masked key changes no bit.

    - k and v may have fewer heads than q, which consecutive heads of q share. v may have another width.
    - `mask` broadcasts to (batch, heads, queries, keys). It holds booleans, where True attends, or floats to add to
      the scores, where -inf masks. Integers could mean either, and are a TypeError.
    - `causal` aligns the last query with the last key, as decoding needs, where PyTorch aligns the first. It combines
      with `mask`.
    - `scale` is any finite number, and by default `1 / sqrt(width)`.

    A query's bits do not depend on the other queries, or on whether it is decoded alone against a cache. A query with
    no key gives +0, and a score of NaN or +inf makes its own query NaN. A very negative finite mask, such as
    transformers', gives the bits of a boolean one, if the keys are finite and the query sees another. The result is
    in C order, and no array of queries by keys is made.

    The bounds use `R` and `u` of `matmul`. They are to first order, and short of underflow and of overflow in the sum
    of the values. A score that lies `d` below the largest has the error `D`, and its probability `p` has `Ep`. A sum
    of n values `v` with weights `w`, whose errors are `E`, has `Esum`:

        D    = u ((R(width) + 2) abs(scale) sum(abs(q k)) + abs(mask) + 2 d + 5)
        Ep   = p (D + sum(p D) + 3 u + 2^-17 keys u)
        Esum = sum((E + (n + 1) u abs(w)) abs(v))

    >>> q = k = np.zeros((1, 1, 3, 1))
    >>> pkc.attention(q, k, np.reshape([2, 4, 9], (1, 1, 3, 1)), causal=True).ravel()
    array([2., 3., 5.])
    """
    return attention_of(q, k, v, mask, alignment(causal), scale, 0.0, 0, out, backend)


def attention_backward(
    dy: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """The gradients of `attention`, as (dq, dk, dv).

    All three have q's type. Each has the bound `Esum` of `attention`, times `abs(scale)` for dq and dk. The weights
    of those two are the scores' gradients, whose error is `Eds`, with `dp = sum(dy v)` and `A = sum(abs(dy v))`:

        Edp = R(v's width) u A
        Eds = (Ep + 2 u p) abs(dp - sum(p dp)) + p (Edp + sum(Ep A + p (Edp + keys u A)))

    >>> q = k = v = np.zeros((1, 1, 2, 1))
    >>> pkc.attention_backward(np.ones((1, 1, 2, 1)), q, k, v, causal=True)[2].ravel()
    array([1.5, 0.5])
    """
    return attention_gradients(dy, q, k, v, mask, alignment(causal), scale, 0.0, 0, False, out, backend)


def _attention_with_dropout(q, k, v, mask, seed, p, aligned, scale, backend="auto"):
    """The mask of the weights is the one that `dropout` draws for an array of (batch, heads, queries, keys)."""
    return attention_of(q, k, v, mask, aligned, scale, p, seed, None, backend)


def _attention_with_dropout_backward(dy, q, k, v, mask, seed, p, aligned, scale, bint with_dmask, backend="auto"):
    return attention_gradients(dy, q, k, v, mask, aligned, scale, p, seed, with_dmask, None, backend)


cdef bint suits_fused_attention(View q, View k, View v, View mask, bint shares_heads) noexcept:
    """Whether stock PyTorch would take these in its fused kernel, whose result is in q's order."""
    cdef const Array* arrays[3]
    cdef const Array* each
    arrays[:] = [&q.array, &k.array, &v.array]
    for each in arrays:
        if each.type != q.array.type or each.ndim != 4 or each.strides[3] != size_of(each.type) or each.size() == 0:
            return False
        if each.shape[0] != q.array.shape[0] or each.shape[3] != q.array.shape[3]:
            return False
        if each.shape[1] != q.array.shape[1] and not shares_heads:
            return False
    if mask is not None and not (mask.array.ndim in (2, 4) and mask.array.type in (Type.Bool, q.array.type)):
        return False
    return is_float(q.array.type)


def _attention_in_order_of_q(View q, View k, View v, View mask=None, p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    """PyTorch's operator, for a fast path. NotImplemented where that would give other strides, or drop weights."""
    if p != 0 or not suits_fused_attention(q, k, v, mask, enable_gqa) or (mask is not None and mask.source.requires_grad):
        return NotImplemented
    if not torch.backends.cuda.flash_sdp_enabled():
        return NotImplemented
    cdef View out = new_torch(q, q.array.type, 4, q.array.shape, True)
    out.fresh = True
    return attention_of(q, k, v, mask, "first" if is_causal else "none", scale, 0.0, 0, out, "auto")
