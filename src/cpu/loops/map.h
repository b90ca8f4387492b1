// The elementwise loop shape.
#pragma once
#include "cpu/io/port.h"
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

// What an op maps in one go.
struct Piece {
  Ports* ports;  // null if each operand is one contiguous run of the computing type
  RowRun::Row row;
  int64_t column;
  Window window;
  int64_t repeats;  // how many rows in turn have such a window, where no operand needs a buffer; otherwise 1
  bool past_cache;
  uint64_t index, index_step;  // in the random stream
  Real* terms;                 // where the results go if there is no output
};

template <class Op>
void map_piece(const void* erased_op, const Piece& piece) {
  constexpr int kMoved = kInputs<Op> + kOutputs<Op>;
  const Op op = *static_cast<const Op*>(erased_op);
  const auto dense = [](void* at) {
    return Stream{static_cast<char*>(at), sizeof(Vector), 0, kPrefetchBytes, kTypeOf<Real>};
  };
  Streams<kInputs<Op> + kResults<Op>> first_row;
  if (piece.ports) {
    const auto opened =
        piece.ports->open<kInputs<Op>, kOutputs<Op>>(piece.row, piece.column, piece.window, 0, kPrefetchBytes);
    each_index<kMoved>([&](auto slot) PKC_LAMBDA { first_row.of[slot] = opened.of[slot]; });
  } else {
    each_index<kMoved>([&](auto slot) PKC_LAMBDA { first_row.of[slot] = dense(piece.row(slot)); });
  }
  if constexpr (kOutputs<Op> == 0) first_row.of[kMoved] = dense(piece.terms);

  const uint64_t step = piece.index_step * kGolden;
  uint64_t first = 0;
  if constexpr (kIsRandom<Op>) first = op.coins.counter_at(piece.index);
  Io::Counters counters(first, step);
  const int64_t count = piece.window.rows * piece.window.columns;
  const bool is_dense = first_row.template are_dense_for<Op>();
  for (int64_t row = 0; row < piece.repeats; ++row) {
    auto streams = first_row.group(row);
    const int head = streams.of[kInputs<Op>].head(count);
    const bool past_cache = piece.past_cache && head >= 0;
    sweep(count, head, is_dense, [&](auto w, auto live) PKC_LAMBDA {
      using W = decltype(w);
      each_index<kInputs<Op>>([&](auto i) PKC_LAMBDA {
        if constexpr (kVectors<W> > 1 && kRole<Op, i> != Role::ColumnInput) streams.of[i].template prefetch<W, 3>();
      });
      streams.template map<Op, W>(live, past_cache, [&](auto... inputs) PKC_LAMBDA {
        if constexpr (kIsRandom<Op>)
          return op(inputs..., assemble<Mask<W>>([&](int) PKC_LAMBDA {
                      const auto coin = counters.toss(op.coins);
                      counters.advance(live_count<Vector>(live) * step);
                      return coin;
                    }));
        else
          return op(inputs...);
      });
    });
  }
}

// An op with its type erased, so that the code which walks the arrays is compiled once.
struct MapKernel {
  void (*run)(const void* op, const Piece&);
  const void* op;
};

// Walks any part of a call on one thread.
class Mapper {
 public:
  Mapper(const Call& call, MapKernel kernel, bool past_cache);
  ~Mapper();

  // An op with no output leaves its results densely in `terms`.
  void run(int64_t first_row, int64_t end_row, int64_t begin, int64_t end, Real* terms = nullptr);

 private:
  bool follows_on(int slot, int64_t length) const;
  int64_t rows_together(int64_t length) const;

  const Call& call_;
  const MapKernel kernel_;
  const bool past_cache_;
  const int index_;  // its slot, or -1
  Ports ports_;
};

void run_map(const Call& call, MapKernel kernel);
// The sums are contiguous and of the computing type.
void run_columns(const Call& call, MapKernel kernel, bool is_identity);

}  // namespace pkc::PKC_TARGET
