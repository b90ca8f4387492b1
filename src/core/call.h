// One launch of one op, as the Cython layer hands it to a backend. Kernels trust all of it.
#pragma once
#include <cstdint>

#ifdef __CUDACC__
#define PKC_INLINE __host__ __device__ __forceinline__
#define PKC_OUTLINE __host__ __device__ __noinline__ inline
#define PKC_UNROLL _Pragma("unroll")
#define PKC_NO_UNROLL _Pragma("unroll 1")
#else
#define PKC_INLINE inline __attribute__((always_inline))
#define PKC_OUTLINE __attribute__((noinline)) inline
#define PKC_UNROLL _Pragma("GCC unroll 16")
#define PKC_NO_UNROLL
#endif
#define PKC_PURE __attribute__((pure))
#define PKC_LAMBDA __attribute__((always_inline))

// Every op, by loop shape. A backend expands these lists and names no op itself.
// clang-format off
#define PKC_MAP_OPS(X) \
  X(Sigmoid) X(SigmoidBackward) X(Silu) X(SiluBackward) X(SiluMul) X(SiluMulBackward) X(BiasAdd) X(BiasSilu) \
  X(DropoutTrain) X(Dropout) X(BiasDropoutAdd) X(Softcap) X(MergeLeaders)
#define PKC_COLUMN_OPS(X) X(BiasAddBackward) X(BiasSiluBackward) X(BiasDropoutAddBackward)
#define PKC_ROW_OPS(X) \
  X(LogSoftmax) X(LogSoftmaxBackward) X(Softmax) X(SoftmaxBackward) X(Logsumexp) X(LogsumexpBackward) X(TokenLogprobs) \
  X(TokenLogprobsEntropy) X(TokenLogprobsBackward) X(IndexLoss) X(SmoothedLoss) X(SoftLoss)
#define PKC_TOTAL_OPS(X) X(LossTotal) X(WeightTotal)
// clang-format on

namespace pkc {

#define PKC_NAME(name) name,
enum class Op : int {
  Copy,
  PKC_MAP_OPS(PKC_NAME) PKC_COLUMN_OPS(PKC_NAME) PKC_ROW_OPS(PKC_NAME) PKC_TOTAL_OPS(PKC_NAME)
};

enum class Type : int {
  Absent,
  Float32,
  BFloat16,
  Float16,
  Float64,
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64
};

// One hexadecimal digit a type, from the right.
PKC_INLINE constexpr int size_of(Type type) { return int(0x84218421182240ULL >> (4 * int(type))) & 15; }

// What an operand is for. A row op's per-row operands use `step` to walk their few values.
enum Slot : int {
  kData,
  kSecond,
  kThird,
  kOut,
  kSecondOut,            // a map's other result, a column sum, or a row op's values for each row
  kLabels,               // class indices
  kCounter = kLabels,    // or, for dropout, the strides of its stream
  kUpstream,             // the gradient of each row's value
  kEntropy = kUpstream,  // or each row's entropy
  kLeaders,              // what shards exchange
  kPeaks,
  kEntropyUpstream = kPeaks,
  kSums,
  kSortedPicks = kSums,  // or scratch memory, with a word for each class index
  kSlotCount
};

constexpr int kMaxRank = 24;  // axes that remain after all that can merge have merged

struct Operand {
  char* data;
  Type type;
  int64_t length;            // columns
  int64_t step;              // bytes from one column to the next
  int64_t stride[kMaxRank];  // bytes along each axis that counts rows
};

// A number given by value, or, where `data` is set, one that only the device can read.
struct Number {
  const char* data;
  Type type;
  double value;
};

// Which part of a row op runs: all of it, or one step on a shard of the columns.
enum class Step : int { Whole, Leaders, Peaks, Sums, Finish };

struct Options {
  Step step;
  bool fresh_out;  // the result's pages are new, so the system has just pulled them through the cache
  double p;
  uint64_t seed, offset;
  const char* seed_data;                           // replaces `seed` where set
  double smoothing, z_loss, softcap, temperature;  // each 0 where unused
  Number upstream, divisor;
  Number shrunk_divisor;  // see math/divisor.h; its type is Absent unless the divisor is a sum of weights
  int64_t ignore_index;
  int64_t picks;                 // class indices a row
  int64_t first_class, classes;  // where these columns start, and how many the whole row has
  const char* weights;           // one for each of `classes`
  Type weights_type;
  int64_t weights_step;
  char* workspace;
};

struct Call {
  Op op;
  bool in_double;    // the computing type
  int rank;          // at least 1
  unsigned written;  // a bit for each slot that holds a result
  int64_t rows, width;
  Options options;
  int64_t shape[kMaxRank];
  Operand operand[kSlotCount];

  PKC_INLINE bool has(int slot) const { return operand[slot].type != Type::Absent; }

  // Unsigned, because dropout's index wraps around.
  PKC_INLINE int64_t row_offset(int slot, int64_t row) const {
    return int64_t(rank == 1 ? uint64_t(row) * uint64_t(operand[slot].stride[0]) : offset_over_axes(slot, row));
  }

  PKC_INLINE char* row_start(int slot, int64_t row) const { return operand[slot].data + row_offset(slot, row); }

  // A GPU's 64-bit division is too long to repeat at each use. On a CPU, an outlined copy would be shared between
  // instruction sets.
#ifdef __CUDACC__
  PKC_OUTLINE
#else
  PKC_INLINE
#endif
  uint64_t offset_over_axes(int slot, int64_t row) const {
    uint64_t offset = 0;
    PKC_NO_UNROLL
    for (int axis = rank - 1; axis > 0; row /= shape[axis--])
      offset += uint64_t(row % shape[axis]) * uint64_t(operand[slot].stride[axis]);
    return offset + uint64_t(row) * uint64_t(operand[slot].stride[0]);
  }
};

}  // namespace pkc
