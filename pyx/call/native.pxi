# The C and C++ that the bindings call.

cdef extern from "core/call.h" namespace "pkc" nogil:
    cdef enum class Op:
        Sigmoid, SigmoidBackward, Silu, SiluBackward, SiluMul, SiluMulBackward, BiasAdd, BiasSilu
        DropoutTrain, Dropout, BiasDropoutAdd, Softcap, MergeLeaders
        BiasAddBackward, BiasSiluBackward, BiasDropoutAddBackward
        LogSoftmax, LogSoftmaxBackward, Softmax, SoftmaxBackward, Logsumexp, LogsumexpBackward
        TokenLogprobs, TokenLogprobsEntropy, TokenLogprobsBackward, IndexLoss, SmoothedLoss, SoftLoss
        LossTotal, WeightTotal, Copy

    cdef enum class Type:
        Absent, Float32, BFloat16, Float16, Float64, Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64

    cdef enum class Step:
        Whole, Leaders, Peaks, Sums, Finish

    enum:
        kData, kSecond, kThird, kOut, kSecondOut, kLabels, kUpstream, kEntropy, kEntropyUpstream
        kLeaders, kPeaks, kSums, kSortedPicks, kMaxRank

    int size_of(Type)

    struct Number:
        const char* data
        Type type
        double value

    struct Options:
        Step step
        bint fresh_out
        double p, smoothing, z_loss, softcap, temperature
        uint64_t seed, offset
        const char* seed_data
        Number upstream, divisor, shrunk_divisor
        int64_t ignore_index, picks, first_class, classes, weights_step
        const char* weights
        Type weights_type
        char* workspace

    struct Call:
        Op op
        bint in_double
        int64_t rows, width
        Options options

cdef extern from "call/layout.h" namespace "pkc" nogil:
    enum:
        kMaxAxes

    cdef cppclass Span "pkc::Array::Span":
        int64_t low, high

    cdef cppclass Array:
        char* data
        Type type
        int ndim
        int64_t* shape
        int64_t* strides
        int64_t size()
        Span span()
        bint aligned()
        bint may_overlap_itself()

    bint same_shape(const Array&, const Array&)
    bint same_elements(const Array&, const Array&)
    bint may_overlap(const Array&, const Array&)

    cdef enum class Layout:
        AnyOrder, InOrder, Rows, RowsInOrder

    cdef cppclass Plan:
        Call call
        void start(const Array& data, int axis)
        void bind(int slot, const Array&, bint written)
        void bind_columns(int slot, const Array&, int64_t first)
        void bind_rows(int slot, const Array&, bint written)
        void bind_totals(int slot, const Array&)
        void bind_counter(uint64_t row_stride)
        bint finish(Layout)

cdef extern from "cpu/runtime/dispatch.h" namespace "pkc::cpu" nogil:
    cdef enum class Backend:
        Scalar, Avx2, Avx512

    struct LabelCheck:
        int64_t counted
        const char* refused

    ctypedef cbool (*ShouldStop)() noexcept nogil

    const char* missing_feature(Backend)
    bint run_on_cpu "pkc::cpu::run"(Backend, const Call&, ShouldStop) except +
    bint check_labels(const Call&, ShouldStop, LabelCheck&)
    double read_number(const char* at, Type)
    bint stays_finite(double value, bint in_double)
    bint stays_positive(double value, bint in_double)
    void expect_large_array(char* data, int64_t size)

cdef extern from "cpu/runtime/pool.h" namespace "pkc::cpu" nogil:
    enum:
        kMostThreads
    int thread_count()
    void set_thread_count(int)

cdef extern from "cpu/runtime/cores.h" namespace "pkc::cpu" nogil:
    long cores_in_quota(const char* root) except +

cdef extern from "cuda/runtime/interface.h" nogil:
    struct PkcCudaInfo:
        int devices, driver, runtime, major, minor
        char name[256]

    struct PkcCuda:
        int probe(PkcCudaInfo*)
        const char* error_name(int)
        const char* error_text(int)
        int64_t workspace_bytes(const Call*)
        int run(const Call*, int device, void* stream) nogil
        int run_from_host(const Call*) nogil
        int record_event(int device, void* stream, void** event)
        int wait_for_event(int device, void* stream, void* event)
        bint event_passed(void* event)
        void destroy_event(void* event)

cdef extern from *:
    const char* PKC_VERSION
    const char* PKC_COMPILER
    const char* PKC_CUDA_ARCHITECTURES
