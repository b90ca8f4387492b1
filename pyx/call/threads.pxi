# The threads of a CPU call.

def _cores_in_quota(root):
    """The cgroups' quota as the files under this folder give it, or 0 for none."""
    return cores_in_quota(os.fsencode(root))


def get_num_threads() -> int:
    """The most threads that a CPU call uses.

    It starts as PKC_NUM_THREADS, else OMP_NUM_THREADS, else the number of cores that the process's affinity and its
    cgroups' quotas allow.

    >>> pkc.get_num_threads() >= 1
    True
    """
    return most_threads()


def set_num_threads(n: int) -> None:
    """Sets the most threads that a CPU call uses. No result depends on it.

    The pool of threads survives `fork`. A calling thread needs 64 KiB of stack, and keeps up to 4 MiB of scratch
    memory for each thread that it uses.

    >>> pkc.set_num_threads(pkc.get_num_threads())
    """
    cdef int64_t count = integer(n, "n")
    if not 1 <= count <= kMostThreads:
        raise ValueError(f"n must be from 1 to {kMostThreads}, got {count}")
    set_thread_count(count)


def _borrow_threads(uintptr_t parallel_for, uintptr_t count):
    """Takes the addresses of two C functions of another library's pool, or zeros to go back to pkc's own."""
    borrow_threads(<LentFor>parallel_for, <LentCount>count)
