// The recurrence loop shape. A thread takes a band at a time, whose state stays in the first cache.
#pragma once
#include "cpu/io/panels.h"
#include "cpu/loops/workers.h"
#include "math/exp.h"
#include "shapes/recurrence_walk.h"

namespace pkc::PKC_TARGET {

// The `Worker` of shapes/recurrence_walk.h. A pass takes four vectors, whose chains hide each other's latency.
template <bool IsBackward>
class BandWorker {
  using Four = Repeat<Vector, 4>::Type;
  static constexpr int kQuarter = kBandColumns / 4;
  // Going back, a pass has a vector from each quarter of the band, and so can make the first two halvings of a row.
  static constexpr int kSpacing = IsBackward ? kQuarter : kLanes;

 public:
  using Real = PKC_TARGET::Real;
  // With an odd number of cache lines in a row, a pass over some of the columns uses every set of the cache.
  static constexpr int kPitch = kBandColumns + 16;
  static constexpr int kTermsPitch = kQuarter;

  struct Rows {
    static constexpr int kAtOnce = 1;
    Real* start;

    PKC_INLINE Four operator[](int64_t row) const {
      return assemble<Four>([&](int i) PKC_LAMBDA { return load_reals(start + row * kPitch + i * kSpacing); });
    }
    PKC_INLINE void set(int64_t row, Four values) const {
      each_vector(values,
                  [&](Vector each, int i) PKC_LAMBDA { store_reals(start + row * kPitch + i * kSpacing, each); });
    }
  };

  struct Terms {
    Real* start;
    int columns;  // of the band, from the pass's first on

    PKC_INLINE void set(int64_t row, Four terms) const {
      if (!PKC_LIKELY(columns >= 3 * kQuarter + kLanes)) {
        const Vector lanes = from_lanes([](int lane) PKC_LAMBDA { return Real(lane); });
        const Four places = assemble<Four>([&](int i) PKC_LAMBDA { return lanes + Real(i * kQuarter); });
        terms = select(places < Four(Real(columns)), terms, Four(0));
      }
      store_reals(start + row * kTermsPitch, (terms.a.a + terms.b.a) + (terms.a.b + terms.b.b));
    }
  };

  struct Pass {
    int first, columns;

    PKC_INLINE Rows rows(Real* buffer) const { return {buffer + first}; }
    PKC_INLINE Terms terms(Real* buffer) const { return {buffer + first, columns - first}; }
  };

  explicit BandWorker(int columns) : columns_(columns) {}

  PKC_INLINE void each_pass(auto use) const {
    const int end = IsBackward ? min(columns_, kQuarter) : columns_;
    for (int first = 0; first < end; first += IsBackward ? kLanes : 4 * kLanes) use(Pass{first, columns_});
  }

  PKC_OUTLINE void read_columns(const Matrix& from, int64_t rows, Real* to) const {
    if (!from.present() || from.step == 0) {
      for (int64_t row = 0; row < rows; ++row) {
        const Vector value = from.present() ? read<Real>(from.at(row, 0), from.type) : 0;
        for (int column = 0; column < kBandColumns; column += kLanes) store_reals(to + row * kPitch + column, value);
      }
      return;
    }
    // A pass also computes columns that are missing, and would be slow on any subnormal numbers there.
    if (columns_ < kBandColumns) memset(to, 0, rows * kPitch * sizeof(Real));
    Panels<kPitch>(to, rows).fill(from, columns_);
  }

  PKC_OUTLINE void write_columns(const Real* from, int64_t rows, const Matrix& to) const {
    write_matrix(from, kPitch, rows, columns_, to);
  }

  PKC_OUTLINE void read_rows(const Matrix& from, int64_t tokens, int64_t size, Real* to, int64_t pitch,
                             bool takes_exp) {
    for (int64_t token = 0; token < tokens; ++token, to += pitch) {
      read_row(from.from(token, 0), size, to);
      for (int64_t i = 0; takes_exp && i < size; i += kLanes) store_reals(to + i, exp(load_reals(to + i)));
    }
    progress_.add(tokens * (size + 1) * kBandColumns);
  }

  // `to` is a contiguous row of Reals.
  PKC_OUTLINE void write_row_sums(const Real* terms, int64_t size, const Matrix& to) const {
    constexpr Type kType = kTypeOf<Real>;
    for (int64_t row = 0; row < size; row += kLanes) {
      Vector columns[kQuarter];
      each_index<kQuarter / kLanes>([&](int part) PKC_LAMBDA {
        const char* corner = reinterpret_cast<const char*>(terms + row * kTermsPitch + part * kLanes);
        each_transposed<kType>(corner, kTermsPitch * sizeof(Real),
                               [&](int j, Vector column) PKC_LAMBDA { columns[part * kLanes + j] = column; });
      });
      const Vector sums =
          halving_sum<kQuarter>([&](int j) PKC_LAMBDA { return j < columns_ ? columns[j] : Vector(0); });
      if (row + kLanes <= size)
        Io::store<kType>(to.at(0, row), sums, Full{});
      else
        Io::store<kType>(to.at(0, row), sums, int(size - row));
    }
  }

 private:
  int columns_;
  cpu::Progress progress_;
};

// A chunk's states should fit in the second cache. Longer chunks keep a long sequence's checkpoints few.
inline int64_t tokens_in_chunk(const RecurrenceSizes& sizes) {
  if (!sizes.is_backward) return 32;
  int64_t chunk = 16;
  while (16 * chunk * chunk < sizes.tokens) chunk *= 2;
  return chunk;
}

template <class Op>
void run_recurrence(const Call& call, const Op& op) {
  using Worker = BandWorker<Op::kIsBackward>;
  const RecurrenceSizes sizes(call);
  const RecurrenceBuffers buffers(sizes, op.decay, tokens_in_chunk(sizes), Worker::kPitch, Worker::kTermsPitch);
  // Reading and writing the state costs about as much as two steps.
  const double elements = double(sizes.bands) * kBandColumns * double(sizes.size + 1) * double(sizes.tokens + 2);
  const int64_t threads = threads_for(elements * (Op::kIsBackward ? 16 : 4));
  op.with_decay([&](auto decay) {
    share_out(sizes.bands, threads, buffers.length * sizeof(Real), [&](int64_t band, char* scratch) {
      RecurrenceWalk<Op, decltype(decay)::value, Worker, Call>(call, band, buffers, reinterpret_cast<Real*>(scratch))
          .run();
    });
  });
}

}  // namespace pkc::PKC_TARGET
