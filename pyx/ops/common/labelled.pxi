# A call of an op that picks logits by class index, on whole rows or on a shard of their columns.

cdef extern from "ops/common/labelled.h" namespace "pkc::baseline":
    enum:
        kLeaderFields, kShardOperands

    struct Classes:
        int64_t first, count, ignored


@cython.no_gc
cdef class LabelledJob(RowJob):
    cdef Op op
    cdef Classes classes
    cdef View labels
    cdef str labels_name
    cdef tuple exchanged  # a shard's ShardOperands

    cdef inline int open_logits(self, logits, axis, backend, start, classes) except -1:
        """`start` and `classes` place a shard's columns in the whole row."""
        self.open_rows(logits, "logits", axis, backend, classes is not None)
        self.classes.count = self.width()
        if classes is None:
            return 0
        self.classes.first = integer(start, "start")
        self.classes.count = integer(classes, "classes")
        if self.classes.count <= 0:
            raise ValueError(f"classes must be positive, got {classes}")
        if not 0 <= self.classes.first <= self.classes.count - self.width():
            raise ValueError(f"start must put the {self.width()} columns of logits within {classes} classes, got {start}")
        return 0

    cdef inline int64_t picks(self) noexcept:
        """The labels of one row."""
        if self.labels is None:
            return 0
        return 1 if self.has_rows(self.labels) else self.labels.array.shape[self.labels.array.ndim - 1]

    cdef inline int64_t check_labels(self) except -1:
        """Where they are on the host, refuses one out of range, and returns how many are not ignored."""
        if self.labels is None or self.data.device != HOST:
            return 0
        return self.count_indices(self.labels, self.labels_name, self.classes.count, self.classes.ignored)

    cdef int run_rows(self, View results) except -1:
        """`results` takes each row's, and is None in a shard's pass."""
        raise NotImplementedError
