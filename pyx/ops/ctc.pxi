# The sum over paths in the loss of connectionist temporal classification.

def _ctc_paths(x, barrier, start, *, backend="auto"):
    """For each frame and state of x, which is (frames, ..., states): the log-probability of the paths that reach it.

    At each frame a path stays, takes one step, or takes two and gains its new state's `barrier`. Then it gains x.
    `start` has the paths before the first frame, after two entries for the steps from before the first state. Those two
    serve every frame, and CTC makes them -inf. `start` has x's type, to which each frame's paths are rounded.
    """
    cdef Job job = begin(x, "x", backend)
    cdef View first = job.input(start, "start")
    cdef int64_t states = job.width(), frame
    if job.data.array.ndim < 2 or first.shape() != (*job.data.shape()[1:-1], states + 2):
        raise ValueError(f"x must be (frames, ..., states) and start (..., states + 2), got {job.data.shape()} and {first.shape()}")
    if first.array.type != job.result_type:
        raise TypeError(f"start must have type {name_of(job.result_type)}, got {name_of(first.array.type)}")
    cdef View emitted = with_axes(job.data, job.data.axes()[1:])
    cdef View barriers = job.input(barrier, "barrier")
    if barriers.shape() != emitted.shape():
        raise ValueError(f"barrier must have the shape of a frame, {emitted.shape()}, got {barriers.shape()}")
    job.in_double = True
    job.output(None)
    if not job.out.array.size():
        return job.result(job.out)

    # Two buffers take turns to hold the last frame's paths. Each is seen from a state, and from one and two before it.
    cdef View buffer
    turns = []
    for _ in range(2):
        buffer = job.copy_of(first)
        turns.append((sliced(buffer, 2, states), sliced(buffer, 1, states), sliced(buffer, 0, states)))
    cdef View reached = with_axes(job.out, job.out.axes()[1:])
    for frame in range(job.data.array.shape[0]):
        PyErr_CheckSignals()
        job.run(Op.CtcStep, (*turns[frame % 2], barriers, emitted, reached, turns[1 - frame % 2][0]))
        emitted.array.data += job.data.array.strides[0]
        reached.array.data += job.out.array.strides[0]
    return job.result(job.out)
