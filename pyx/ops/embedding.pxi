# Sums of rows into a table, as in the gradient of a look-up.

cdef extern from "ops/embedding.h" namespace "pkc::baseline":
    const int64_t kNowhere

    struct EmbeddingParams:
        int64_t rows, padding


cdef EmbeddingParams read_table(rows, padding_index) except *:
    cdef int64_t count = integer(rows, "rows"), padding
    if count < 0:
        raise ValueError(f"rows must be at least 0, got {count}")
    if padding_index is None:
        return EmbeddingParams(count, kNowhere)
    padding = integer(padding_index, "padding_index")
    if not -count <= padding < count:
        raise IndexError(f"padding_index must be in [{-count}, {count}), got {padding}")
    return EmbeddingParams(count, padding + count if padding < 0 else padding)


cdef View read_rows_of_table(RowJob job, index, int64_t rows):
    cdef View indices = job.input(index, "index")
    if not is_integer(indices.array.type) and indices.array.size():
        raise TypeError(f"index must hold integers, got {name_of(indices.array.type)}")
    if not job.has_rows(indices):
        raise ValueError(f"index must have shape {job.rows()}, got {indices.shape()}")
    if rows == 0 and indices.array.size():
        raise IndexError("index must be empty, since rows is 0")
    if indices.device == HOST:
        job.count_indices(indices, "index", rows, 0)
    return indices


cdef int scatter_rows(RowJob job, View indices, View table, EmbeddingParams params, bint adds) except -1:
    if not table.array.size():
        return 0
    cdef int64_t link_count = params.rows + indices.array.size() + 1
    cdef View links = job.scratch(Type.Int64, 1, &link_count)
    flat = with_axes(table, [(table.array.size(), size_of(job.result_type))])
    return job.run(Op.EmbeddingBackward, (job.data, indices, flat, links, flat if adds else None), &params)


cdef bint is_dense_matrix(View matrix) noexcept:
    cdef int64_t size = size_of(matrix.array.type), rows = matrix.array.shape[0], width = matrix.array.shape[1]
    if not rows or not width:
        return True
    return (width < 2 or matrix.array.strides[1] == size) and (rows < 2 or matrix.array.strides[0] == width * size)


def embedding_backward(
    dy: ArrayLike, index: ArrayLike, rows: int, *, padding_index: int | None = None, backend: str = "auto"
) -> ArrayLike:
    """The gradient of `table[index]`, for a table of so many rows. Each is summed in order of position.

    The result has dy's type, and is rounded to it once. The row at `padding_index`, which may count from the end, is
    0. An index outside the table is an IndexError on the host, and makes the whole result NaN on a GPU.

    >>> pkc.embedding_backward([[1, 2], [3, 4], [5, 6]], [2, 0, 2], 3, padding_index=0)
    array([[0., 0.],
           [0., 0.],
           [6., 8.]])
    """
    cdef RowJob job = begin_rows(dy, "dy", -1, backend, may_be_empty=True)
    job.require_last_axis("table's rows")
    cdef EmbeddingParams params = read_table(rows, padding_index)
    cdef View indices = read_rows_of_table(job, index, params.rows)
    cdef int64_t[2] shape = [params.rows, job.width()]
    cdef View table = job.new(job.result_type, 2, shape)
    scatter_rows(job, indices, table, params, False)
    return job.result(table)


def _add_rows(table, index, x, *, backend="auto"):
    """Adds `embedding_backward(x, index, len(table))` to a matrix in C order, and rounds once. Other rows stay as they are."""
    cdef RowJob job = begin_rows(x, "x", -1, backend, may_be_empty=True)
    job.require_last_axis("table's rows")
    cdef View view = job.input(table, "table")
    if view.array.ndim != 2:
        raise ValueError(f"table must be a matrix, got shape {view.shape()}")
    cdef EmbeddingParams params = read_table(view.array.shape[0], None)
    job.given_output(table, "table", (params.rows, job.width()))
    if job.out.stands_for is not None or not is_dense_matrix(job.out):
        raise ValueError("table must be aligned, and lie in C order with no gaps")
    cdef View indices = job.apart(read_rows_of_table(job, index, params.rows))
    job.data = job.apart(job.data)
    scatter_rows(job, indices, job.out, params, True)
    return job.result(job.out)
