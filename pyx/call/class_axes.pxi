# Classes that lie along several axes. A kernel sees them as one last axis, in C order.

cdef tuple with_classes_merged(Job job, const Declaration* declared, tuple operands):
    """The operands, and the pairs of arrays to copy once the kernel has run."""
    cdef list merged = list(operands), copies = []
    cdef View moved, dense, rows
    cdef int slot
    for slot in range(min(declared.inputs + declared.outputs, len(operands))):
        if operands[slot] is None or declared.role[slot] == Role.ColumnInput:
            continue
        moved = with_classes_last(job, operands[slot])
        rows = as_rows(job, moved)
        if rows is None:
            dense = job.copy_of(moved) if slot < declared.inputs else job.scratch(moved.array.type, moved.array.ndim, moved.array.shape)
            copies += [(dense, moved)] if slot >= declared.inputs else []
            rows = as_rows(job, dense)
        merged[slot] = rows
    return tuple(merged), copies


cdef View with_classes_last(Job job, View view):
    axes = view.axes()
    kept = [each for axis, each in enumerate(axes) if not job.is_class_axis(axis)]
    return with_axes(view, kept + [each for axis, each in enumerate(axes) if job.is_class_axis(axis)])


cdef View as_rows(Job job, View view):
    """With the axes from `job.axis` on as one, or None if they do not lie so."""
    cdef int64_t width = 1, step = size_of(view.array.type)
    axes = view.axes()
    for length, stride in reversed(axes[job.axis :]):
        if width == 1:
            step = stride
        elif length > 1 and stride != width * step and view.array.size():
            return None
        width *= length
    return with_axes(view, [*axes[: job.axis], (width, step)])
