# The selection that `topk` makes inside the block, and in pkc.llm. Its callers check the arguments.

cdef extern from "cpu/runtime/top_indices.h" namespace "pkc::cpu":
    const int kTopIndices


def _top_indices(x, int64_t count, int64_t largest=True):
    """Along the last axis of floats on the host, which has at least `count` of them. `count` is at least 1."""
    cdef Job job = begin(x, "x", "auto")
    cdef int ndim = job.data.array.ndim
    cdef int64_t shape[kMaxAxes]
    memcpy(shape, job.data.array.shape, ndim * sizeof(int64_t))
    shape[ndim - 1] = count
    job.out = job.new(Type.Int64, ndim, shape)
    if not job.out.array.size():
        return job.result(job.out)
    operands = with_new_axis(as_matrix(job, job.data), 1), with_new_axis(as_matrix(job, job.out), 1)
    return run_on_rows(job, kTopIndices, &largest, operands, job.width(), 0)
