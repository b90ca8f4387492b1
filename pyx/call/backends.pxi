# Which backends can run here, and the thread count.

class BackendUnavailableError(RuntimeError):
    """A backend was asked for that cannot run here. The message says why."""

    __module__ = "pkc"


cdef enum:
    AUTO, SCALAR, AVX2, AVX512, NEON, CUDA

cdef tuple BACKEND_NAMES = ("auto", "scalar", "avx2", "avx512", "neon", "cuda")
cdef int widest_cpu_backend = SCALAR + <int>widest_backend()
cdef int auto_on_host = widest_cpu_backend


cdef object why_missing(int backend, int device=HOST):
    if backend == CUDA:
        return cuda_problem(device)
    cdef const char* feature = missing_feature(<Backend><int>(backend - SCALAR))
    return None if feature == NULL else feature.decode()


cdef int require_backend(int backend, int device=HOST) except -1:
    if backend == widest_cpu_backend:
        return 0
    problem = why_missing(backend, device)
    if problem is not None:
        raise BackendUnavailableError(f"backend {BACKEND_NAMES[backend]!r} cannot run here: {problem}")
    return 0


def backends():
    """The names of the backends that can run here.

    >>> pkc.backends()[0]
    'scalar'
    """
    return tuple([BACKEND_NAMES[b] for b in range(SCALAR, CUDA + 1) if why_missing(b) is None])


def _set_auto_backend(backend):
    """Sets what "auto" means for host arrays, in every thread."""
    global auto_on_host
    cdef int chosen = choice(backend, "backend", BACKEND_NAMES) or widest_cpu_backend
    require_backend(chosen)
    auto_on_host = chosen


def _describe():
    """What `pkc info` prints of the build and the backends."""
    missing = {BACKEND_NAMES[b]: why_missing(b) for b in range(SCALAR, CUDA + 1)}
    gpu = f"{cuda_info.name.decode()} (sm_{cuda_info.major}{cuda_info.minor})" if cuda_info.major else None
    driver, runtime = [cuda_version(v) if v else None for v in (cuda_info.driver, cuda_info.runtime)]
    return {
        "missing": {name: why for name, why in missing.items() if why is not None},
        "gpu": gpu,
        "cuda_driver": driver,
        "cuda_runtime": runtime,
        "cuda_architectures": PKC_CUDA_ARCHITECTURES.decode() or None,
        "compiler": PKC_COMPILER.decode(),
    }


def _cores_in_quota(root):
    """The cgroups' quota as the files under this folder give it, or 0 for none."""
    return cores_in_quota(os.fsencode(root))


def get_num_threads():
    """The most threads that a CPU call uses.

    It starts as PKC_NUM_THREADS, else OMP_NUM_THREADS, else the cores that this process may use.

    >>> pkc.get_num_threads() >= 1
    True
    """
    return most_threads()


def set_num_threads(n):
    """Sets the most threads that a CPU call uses. No result depends on it.

    >>> pkc.set_num_threads(pkc.get_num_threads())
    """
    cdef int64_t count = integer(n, "n")
    if not 1 <= count <= kMostThreads:
        raise ValueError(f"n must be from 1 to {kMostThreads}, got {count}")
    set_thread_count(count)


def _borrow_threads(uintptr_t parallel_for, uintptr_t count):
    """Takes the addresses of two C functions of another library's pool, or zeros to go back to pkc's own."""
    borrow_threads(<LentFor>parallel_for, <LentCount>count)


def _fast_copy(cnp.ndarray out not None, cnp.ndarray x not None, int streams, bint past_cache):
    """The benchmark's ceiling."""
    cdef int64_t size = cnp.PyArray_NBYTES(x)
    if not (cnp.PyArray_ISCARRAY(out) and cnp.PyArray_ISCARRAY_RO(x) and cnp.PyArray_NBYTES(out) == size):
        raise ValueError("out and x must be contiguous and of one size")
    if (<uintptr_t>cnp.PyArray_BYTES(out) | <uintptr_t>cnp.PyArray_BYTES(x)) % 64:
        raise ValueError("out and x must start on a cache line")
    fast_copy(cnp.PyArray_BYTES(out), cnp.PyArray_BYTES(x), size, max(streams, 1), past_cache)


def _fast_read(cnp.ndarray x not None, int streams):
    """The ceiling of an op that only reads. It leaves out the last few cache lines."""
    if not cnp.PyArray_ISCARRAY_RO(x):
        raise ValueError("x must be contiguous")
    fast_read(cnp.PyArray_BYTES(x), cnp.PyArray_NBYTES(x), max(streams, 1))


def _multiply_adds(int64_t count):
    """The ceiling of a product."""
    multiply_adds(count)
