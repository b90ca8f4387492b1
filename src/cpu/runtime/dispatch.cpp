// Picks the kernels for a call. Built for the baseline processor, like the loops here that have no use for lanes.
#include "cpu/runtime/dispatch.h"

#include <sys/mman.h>

#include <cmath>
#include <cstring>

#include "core/environment.h"
#include "cpu/loops/schedule.h"
#include "shapes/total.h"

namespace pkc {

// One namespace for each build of kernels.cpp.
#define PKC_KERNELS(name) \
  namespace name {        \
  void run(const Call&);  \
  }
PKC_KERNELS(plain_float)
PKC_KERNELS(plain_double)
PKC_KERNELS(fma_float)
PKC_KERNELS(fma_double)
PKC_KERNELS(avx2_float)
PKC_KERNELS(avx2_double)
PKC_KERNELS(avx512_float)
PKC_KERNELS(avx512_double)

namespace cpu {
namespace {
using namespace PKC_TARGET;

// Calls use(start, count) for each row of the data in order, or for each piece of a long row.
template <class Use>
void each_piece(const Call& call, Use use) {
  Progress progress;
  for (int64_t first = 0; first < call.rows;) {
    const RowRun rows(call, first, call.rows, kData + 1);
    for (int64_t i = 0; i < rows.rows; ++i)
      for (int64_t column = 0; column < call.width; column += kElementsBetweenChecks) {
        const int64_t count = min(kElementsBetweenChecks, call.width - column);
        progress.add(count);
        use(rows[i](kData) + column * call.operand[kData].step, count);
      }
    first += rows.rows;
  }
}

template <int Size>
void copy_elements(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count) {
  if (to_step == Size && from_step == Size)
    std::memcpy(to, from, size_t(count * Size));
  else
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, Size);
}

// Bit for bit, whatever the type. One part a thread, since memcpy bypasses the cache only for a large one.
void copy(const Call& call) {
  const Operand &from = call.operand[kData], &to = call.operand[kOut];
  if (from.data == to.data) return;
  const int size = size_of(from.type);
  const auto move = size == 1   ? copy_elements<1>
                    : size == 2 ? copy_elements<2>
                    : size == 4 ? copy_elements<4>
                                : copy_elements<8>;
  const int64_t tasks = min<int64_t>(task_count(call.rows * call.width * size / 8), thread_count());
  const bool by_rows = call.rows >= tasks;
  split(by_rows ? call.rows : call.width, tasks, by_rows ? 1 : 1024, [&](int64_t, int64_t begin, int64_t end) {
    constexpr int64_t kLongestPiece = 1 << 25;
    const int64_t end_row = by_rows ? end : call.rows, end_column = by_rows ? call.width : end;
    Progress progress;
    for (int64_t row = by_rows ? begin : 0; row < end_row; ++row)
      for (int64_t column = by_rows ? 0 : begin; column < end_column; column += kLongestPiece) {
        const int64_t count = min(kLongestPiece, end_column - column);
        progress.add(count);
        move(call.row_start(kOut, row) + column * to.step, to.step, call.row_start(kData, row) + column * from.step,
             from.step, count);
      }
  });
}

// One chunk of shapes/total.h.
template <class Wide>
class Chunk {
 public:
  int64_t count = 0;

  template <class Term>
  void add(int64_t terms, Term term) {
    for (int64_t done = 0; done < terms;) {
      Wide* lanes = partial_ + count % kTotalLanes;
      const int64_t run = min(terms - done, kTotalLanes - count % kTotalLanes);
      if (count < kTotalLanes)
        for (int64_t i = 0; i < run; ++i) lanes[i] = Wide{} + term(done + i);
      else
        for (int64_t i = 0; i < run; ++i) lanes[i] = lanes[i] + term(done + i);
      done += run, count += run;
    }
  }

  // Adding the lanes that have no term would change nothing.
  Wide take() {
    int64_t live = min<int64_t>(count, kTotalLanes);
    for (int64_t half = kTotalLanes / 2; half; live = min(live, half), half /= 2)
      for (int64_t i = 0; i + half < live; ++i) partial_[i] = partial_[i] + partial_[i + half];
    count = 0;
    return live ? partial_[0] : Wide{};
  }

 private:
  Wide partial_[kTotalLanes];
};

template <class Op>
void total(const Call& call) {
  const OffStack<Chunk<typename Op::Wide>> first_level, second_level;
  auto &chunk = *first_level, &chunks = *second_level;
  const auto close_chunk = [&] { chunks.add(1, [sum = chunk.take()](int64_t) { return sum; }); };
  const int64_t step = call.operand[kData].step;
  each_piece(call, [&](const char* row, int64_t width) {
    for (int64_t column = 0, count; column < width; column += count) {
      if (chunk.count == kTotalChunk) close_chunk();
      count = min(width - column, kTotalChunk - chunk.count);
      const auto add = [&](auto stride) {
        chunk.add(count, [&](int64_t i) { return Op::widen(Op::term(call, row + (column + i) * stride)); });
      };
      step == sizeof(float) ? add(std::integral_constant<int64_t, sizeof(float)>{})
                            : add(step);  // the first uses vectors
    }
  });
  if (chunks.count) close_chunk();
  Op::record(call, chunks.count ? chunks.take() : chunk.take());
}

constexpr int kLabelBlock = 32;

// With no branch and no 64-bit comparison, so that the baseline's vectors can do it.
bool all_classes(const char* labels, int64_t classes) {
  uint64_t signs = 0;
  for (int i = 0; i < kLabelBlock; ++i) {
    const uint64_t label = fetch<uint64_t>(labels + i * sizeof label);
    signs |= label | (uint64_t(classes) - 1 - label);
  }
  return int64_t(signs) >= 0;
}

using Kernels = void (*)(const Call&);

Kernels kernels_for(Backend backend, bool in_double) {
#ifdef __x86_64__
  if (backend == Backend::Avx512) return in_double ? avx512_double::run : avx512_float::run;
  if (backend == Backend::Avx2) return in_double ? avx2_double::run : avx2_float::run;
  if (__builtin_cpu_supports("fma")) return in_double ? fma_double::run : fma_float::run;
#endif
  return in_double ? plain_double::run : plain_float::run;
}

// False if the work was stopped. A call that cannot be stopped pays for no clock.
template <class Work>
bool watched(ShouldStop should_stop, Work work) {
  if (!should_stop) {
    work();
    return true;
  }
  Watch watch(should_stop);
  const Watch::Scope scope(&watch);
  try {
    work();
    return true;
  } catch (const Interrupted&) {
    return false;
  }
}

void run_op(Backend backend, const Call& call) {
#define PKC_TOTAL(name) \
  case Op::name: return call.in_double ? total<name<double>>(call) : total<name<float>>(call);
  switch (call.op) {
    PKC_TOTAL_OPS(PKC_TOTAL)
    case Op::Copy: return copy(call);
    default: return kernels_for(backend, call.in_double)(call);
  }
}

LabelCheck count_labels(const Call& call) {
  const Type type = call.operand[kData].type;
  const int64_t step = call.operand[kData].step;
  LabelCheck check{call.rows * call.width, nullptr};
  each_piece(call, [&](const char* at, int64_t width) {
    const Options options = call.options;
    const bool quick = type == Type::Int64 && step == sizeof(int64_t) && !is_class(options, options.ignore_index);
    for (int64_t i = 0; i < width; ++i) {
      while (quick && i % kLabelBlock == 0 && i + kLabelBlock < width && all_classes(at + i * step, options.classes))
        i += kLabelBlock;
      const int64_t label = read_integer(at + i * step, type);
      if (__builtin_expect(label == options.ignore_index, 0))
        --check.counted;
      else if (__builtin_expect(!is_class(options, label), 0) && !check.refused)
        check.refused = at + i * step;
    }
  });
  return check;
}

}  // namespace

const char* missing_feature(Backend backend) {
  if (backend == Backend::Scalar) return nullptr;
#ifdef __x86_64__
#define PKC_REQUIRE(feature) \
  if (!__builtin_cpu_supports(feature)) return "this processor lacks " feature
  PKC_REQUIRE("avx2");
  PKC_REQUIRE("fma");
#if defined(__clang__) && __clang_major__ < 19  // which cannot ask about F16C
  unsigned leaf[4];
  asm("cpuid" : "=a"(leaf[0]), "=b"(leaf[1]), "=c"(leaf[2]), "=d"(leaf[3]) : "a"(1), "c"(0));
  if (!(leaf[2] >> 29 & 1)) return "this processor lacks f16c";
#else
  PKC_REQUIRE("f16c");
#endif
  if (backend == Backend::Avx2) return nullptr;
  PKC_REQUIRE("avx512f");
  PKC_REQUIRE("avx512dq");
  PKC_REQUIRE("avx512bw");
  PKC_REQUIRE("avx512vl");
  return nullptr;
#else
  return "this processor is not x86-64";
#endif
}

bool run(Backend backend, const Call& call, ShouldStop should_stop) {
  const DefaultFloatingPoint environment;
  return watched(should_stop, [&] { run_op(backend, call); });
}

bool check_labels(const Call& call, ShouldStop should_stop, LabelCheck& check) {
  return watched(should_stop, [&] { check = count_labels(call); });
}

double read_number(const char* at, Type type) {
  const DefaultFloatingPoint environment;
  return read_other<double>(at, type);
}

bool stays_finite(double value, bool in_double) {
  return in_double ? is_finite(value) : std::fabs(value) <= 0x1.fffffep127;
}

bool stays_positive(double value, bool in_double) { return value > (in_double ? 0 : 0x1p-150); }

void expect_large_array([[maybe_unused]] char* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kPage = 4096, kLarge = 4 << 20;
  const int64_t before_page = -uintptr_t(data) % kPage;
  if (bytes >= kLarge) madvise(data + before_page, size_t(bytes - before_page), MADV_HUGEPAGE);
#endif
}

}  // namespace cpu
}  // namespace pkc
