# Which backends can run here.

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


def backends() -> tuple[str, ...]:
    """The names of the backends that can run here.

    For "cuda" it loads a kernel on the current GPU, which makes a CUDA context there.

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
