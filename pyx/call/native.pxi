# The C and C++ that the bindings call.

cdef extern from "core/call.h" namespace "pkc" nogil:
    cdef enum class Type:
        Absent, Float32, BFloat16, Float16, Float64, Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64

    cdef enum class Role:
        Input, MaskInput, ColumnInput, ColumnSums, Total, Constant, Index

    cdef enum class Shape:
        Map, Row

    enum:
        kMaxRank, kExact

    int size_of(Type)
    bint is_written(Role)

    struct Declaration:
        Shape shape
        int operands, inputs, outputs
        Role* role
        int params_bytes

    struct Operand:
        char* data
        Type type
        int64_t length, step
        int64_t* stride

    ctypedef struct Call:
        int op
        const Declaration* declared
        const void* params
        char* workspace
        bint in_double, fresh_out
        int rank
        int64_t rows, width, row_values
        int64_t* shape
        Operand* operand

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

    void describe_dense(Call&, const Declaration*, char** starts, int64_t count, int64_t width)

    cdef cppclass Plan:
        Call call
        void start(const Declaration*, const Array& data, int axis)
        void leave_absent(int slot)
        void bind(int slot, const Array&)
        void bind_index(int slot, uint64_t row_stride)
        bint is_empty()
        bint finish()
        bint finish(int leader)

cdef extern from "call/product_layout.h" namespace "pkc" nogil:
    bint describe_product(Call&, const Declaration*, const Array& a, const Array& b, const Array* bias, const Array& y)

cdef extern from "cpu/runtime/dispatch.h" namespace "pkc::cpu" nogil:
    cdef enum class Backend:
        Scalar, Avx2, Avx512, Neon

    struct IndexCheck:
        int64_t end, ignored, counted
        const char* refused

    ctypedef cbool (*ShouldStop)() noexcept nogil

    const Declaration kOfIndexCheck
    const Declaration* declaration_of(int op)
    const char* missing_feature(Backend)
    bint run_on_cpu "pkc::cpu::run"(Backend, const Call&, ShouldStop) except +
    bint check_indices(const Call&, ShouldStop, IndexCheck&)
    void fast_read(const char* source, int64_t size, int streams) except +
    void multiply_adds(int64_t count) except +
    Backend widest_backend()
    void fast_copy(char* to, const char* source, int64_t size, int streams, bint past_cache) except +
    double read_number(const char* at, Type)
    bint stays_finite(double value, bint in_double)
    bint stays_positive(double value, bint in_double)

cdef extern from "cpu/runtime/pages.h" namespace "pkc::cpu" nogil:
    void expect_large_array(char* data, int64_t size)

cdef extern from "cpu/runtime/pool.h" namespace "pkc::cpu" nogil:
    enum:
        kMostThreads
    ctypedef void* LentFor
    ctypedef void* LentCount
    int most_threads()
    void borrow_threads(LentFor, LentCount)
    void set_thread_count(int)
    long cores_in_quota(const char* root) except +

cdef extern from "cuda/runtime/interface.h" nogil:
    struct PkcCudaInfo:
        int driver, runtime, major, minor
        char name[256]

    struct PkcTeams:
        int threads, blocks
        cbool stay
        int most_teams

    struct PkcCuda:
        int probe(int device, PkcCudaInfo*) nogil
        const char* error_name(int)
        const char* error_text(int)
        int64_t workspace_bytes(const Call*)
        int run(const Call*, int device, void* stream) nogil
        int run_from_host(const Call*) nogil
        int wait(int device, void* stream) nogil
        void force_teams(PkcTeams)

cdef extern from *:
    const char* PKC_VERSION
    const char* PKC_COMPILER
    const char* PKC_CUDA_ARCHITECTURES
