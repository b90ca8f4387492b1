# Loading libpkc_cuda.so, and what stops it from running on a device.

ctypedef const PkcCuda* (*CudaEntry)() noexcept nogil
cdef const PkcCuda* cuda = NULL
cdef PkcCudaInfo cuda_info  # of the device that host arrays go to
cdef object library_problem = None
cdef dict device_problems = {}  # None for a device that has loaded a kernel. HOST stands for the current one.

# The oldest Linux driver that supports each version of CUDA.
cdef dict DRIVERS = {
    "12.0": 525, "12.1": 530, "12.2": 535, "12.3": 545, "12.4": 550, "12.5": 555, "12.6": 560, "12.8": 570, "12.9": 575,
    "13.0": 580, "13.1": 590,
}


def _load_cuda(path):
    global cuda, library_problem
    cdef void* library = dlopen(os.fsencode(path), RTLD_NOW | RTLD_LOCAL)
    device_problems.clear()
    if library == NULL:
        cuda = NULL
        library_problem = f"the CUDA library did not load: {os.fsdecode(dlerror())}"
    else:
        cuda = (<CudaEntry>dlsym(library, "pkc_cuda"))()
        library_problem = None


cdef str cuda_version(int number):
    return f"{number // 1000}.{number % 1000 // 10}"


cdef str needs_driver(int version, const PkcCudaInfo* info):
    wanted = cuda_version(version)
    driver = f"driver {DRIVERS[wanted]} or later" if wanted in DRIVERS else f"a driver for CUDA {wanted}"
    return f"needs {driver}, and the installed one supports only CUDA {cuda_version(info.driver)}"


cdef object probe(int device):
    global cuda_info
    cdef PkcCudaInfo info
    cdef int code
    with nogil:  # the driver may compile PTX
        code = cuda.probe(device, &info)
    if device == HOST:
        cuda_info = info
    if code == 0:
        return None
    error, build = cuda.error_name(code).decode(), f"CUDA {cuda_version(info.runtime)}"
    gpu, architecture = info.name.decode(), f"{info.major}{info.minor}"
    rebuild = f"build pkc with PKC_CUDA_ARCHITECTURES={architecture}"
    if info.driver == 0:
        return "no NVIDIA driver is installed"
    if error == "cudaErrorInsufficientDriver":  # machine code runs on any driver of its toolkit's major version
        return f"a build with {build} {needs_driver(info.runtime // 1000 * 1000, &info)}"
    if info.major and (info.major, info.minor) < (7, 5):
        return f"{gpu} is older than sm_75"
    if error == "cudaErrorUnsupportedPtxVersion":
        return f"for {gpu} this build has only PTX from {build}, which {needs_driver(info.runtime, &info)}; or {rebuild}"
    if error == "cudaErrorNoKernelImageForDevice":
        return f"this build has no code for {gpu}: {rebuild}"
    return f"{cuda.error_text(code).decode()} ({error})"


cdef object cuda_problem(int device):
    if device in device_problems:
        return device_problems[device]
    with first_use:
        return find_problem(device)


cdef object find_problem(int device):
    if cuda == NULL and library_problem is None:
        if not PKC_CUDA_ARCHITECTURES[0]:
            return "pkc was built without CUDA; build it where nvcc is on the PATH"
        _load_cuda(os.path.join(os.path.dirname(__file__), "libpkc_cuda.so"))
    problem = library_problem or probe(device)
    # Loading a kernel takes memory on the device, which a later call may find.
    if "cudaErrorMemoryAllocation" not in (problem or ""):
        device_problems[device] = problem
    return problem


cdef int check_cuda(int code) except -1:
    if code:
        name = cuda.error_name(code).decode()
        error = MemoryError if name == "cudaErrorMemoryAllocation" else RuntimeError
        raise error(f"CUDA: {cuda.error_text(code).decode()} ({name})")
    return 0


def _runs_on_gpu(int device):
    """Unlike `backends`, it touches no other GPU."""
    return cuda_problem(device) is None


def _force_teams(int threads=0, int blocks=1, bint stay=True, unsigned short most_teams=0):
    """Gives every later row kernel this launch shape, for tuning. With no arguments, the table applies again."""
    if threads not in (0, 32, 64, 128, 256, 512) or blocks not in (1, 2, 4, 8, 16):
        raise ValueError(f"a team cannot have {blocks} blocks of {threads} threads")
    if cuda != NULL:
        cuda.force_teams(PkcTeams(threads, blocks, stay, most_teams))
