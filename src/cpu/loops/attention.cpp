#include "cpu/loops/attention.h"

#include "cpu/loops/key_gradient.h"

namespace pkc::PKC_TARGET {
namespace {

// Replaces each sum with change(sum, row), where a zero is +0, and writes them.
PKC_INLINE void write_sums(Real* sums, int64_t rows, int64_t width, const Matrix& to, auto change) {
  const int64_t row_length = whole_panels(width);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < width; column += kLanes) {
      Real* at = sums + row * row_length + column;
      store_reals(at, change(load_reals(at), row) + 0);
    }
  write_matrix(sums, row_length, rows, width, to);
}

// In multiply-adds, roughly.
double work_of(const AttentionSizes& sizes) {
  return double(sizes.groups) * (double(sizes.group_size) * sizes.queries + 4) * sizes.keys *
         (sizes.width + sizes.value_width + 16);
}

// One thread's buffers for the forward pass.
class Forward {
 public:
  Forward(Arena& arena, const Call& call, const AttentionOp<Real>& op)
      : call_(call),
        sizes_(call),
        drops_(op.drops),
        block_(arena, sizes_, op, call.has(4)),
        keys_(arena, sizes_.keys, sizes_.width, true, keeps_keys(sizes_)),
        values_(arena, sizes_.keys, sizes_.value_width, false, keeps_keys(sizes_)),
        weights_(arena.take<Real>(block_.most_rows, block_.pitch)),
        sums_(arena.take<Real>(block_.most_rows, whole_panels(sizes_.value_width))) {}

  // Takes one block in every `parts` of a group, so that under a causal mask the parts are as long as each other.
  void run(int64_t group, int64_t part, int64_t parts) {
    const int64_t blocks = ceil_div(sizes_.queries, kBlockQueries);
    for (int64_t number = part; number < sizes_.group_size * blocks; number += parts) {
      const Head head(call_, group, number / blocks);
      if (number == part) {
        keys_.start(head.k);
        values_.start(head.v);
      }
      run_block(head, number % blocks * kBlockQueries);
    }
  }

 private:
  void run_block(const Head& head, int64_t first) {
    block_.start(head, first);
    block_.multiply(head.q, sizes_.width, keys_, weights_);
    Real totals[kBlockQueries];
    for (int row = 0; row < block_.rows; ++row) {
      Real* weights = weights_ + row * block_.pitch;
      totals[row] = block_.weigh(row, weights, keeps_keys(sizes_) ? block_.of_tile[row / kTileRows] : block_.of_block);
      if (drops_) block_.drop(row, weights);
    }
    block_.chain_over_keys(weights_, values_, sizes_.value_width, sums_);
    write_sums(sums_, block_.rows, sizes_.value_width, head.y_or_dq.from(first, 0),
               [&](Vector sum, int64_t row) PKC_LAMBDA { return sum / totals[row]; });
    progress_.add(block_.rows * (sizes_.keys + sizes_.width + sizes_.value_width));
  }

  const Call& call_;
  const AttentionSizes sizes_;
  const bool drops_;
  QueryBlock block_;
  KeyPanels keys_, values_;
  Real *weights_, *sums_;
  cpu::Progress progress_;
};

struct KeyGradients {
  KeyGradient dk, dv;

  KeyGradients(const AttentionSizes& sizes, int64_t threads)
      : dk(sizes, sizes.width, threads), dv(sizes, sizes.value_width, threads) {}
};

// A group with no queries has one, which writes its zeros.
int64_t blocks_of_group(const AttentionSizes& sizes) {
  return max<int64_t>(sizes.group_size * ceil_div(sizes.queries, kBlockQueries), 1);
}

// One thread's buffers for the backward pass.
class Backward {
 public:
  Backward(Arena& arena, const Call& call, const AttentionOp<Real>& op)
      : call_(call),
        sizes_(call),
        op_(op),
        block_(arena, sizes_, op, call.has(4)),
        transposed_keys_(arena, sizes_.keys, sizes_.width, true, keeps_keys(sizes_)),
        transposed_values_(arena, sizes_.keys, sizes_.value_width, true, keeps_keys(sizes_)),
        keys_(arena, sizes_.keys, sizes_.width, false, keeps_keys(sizes_)),
        p_(arena.take<Real>(block_.most_rows, block_.pitch)),
        ds_(arena.take<Real>(block_.most_rows, block_.pitch)),
        rows_(arena.take<Real>(block_.most_rows + 1, whole_panels(max(sizes_.width, sizes_.value_width)))),
        dk_(arena, sizes_, sizes_.width),
        dv_(arena, sizes_, sizes_.value_width) {}

  // Takes this block of a group, which is the `turn`th that `gradients` gets.
  void run(int64_t group, int64_t number, KeyGradients& gradients, int64_t turn) {
    const int64_t blocks = max<int64_t>(ceil_div(sizes_.queries, kBlockQueries), 1);
    const Head head(call_, group, number / blocks);
    if (std::exchange(group_, group) != group) {
      transposed_keys_.start(head.k);
      transposed_values_.start(head.v);
      keys_.start(head.k);
    }
    if (sizes_.queries && sizes_.group_size) find_weights_and_dq(head, number % blocks * kBlockQueries);
    const Turn own{turn, number / blocks, number == 0, (number + 1) % blocks == 0,
                   number + 1 == blocks_of_group(sizes_)};
    chain_over_queries(p_, head.dy, sizes_.value_width, gradients.dv, own, dv_, head.dv, 1);
    chain_over_queries(ds_, head.q, sizes_.width, gradients.dk, own, dk_, head.dk, op_.scale);
    progress_.add(block_.rows * (sizes_.keys + sizes_.width + sizes_.value_width));
  }

 private:
  void find_weights_and_dq(const Head& head, int64_t first) {
    block_.start(head, first);
    block_.multiply(head.q, sizes_.width, transposed_keys_, p_);
    block_.multiply(head.dy, sizes_.value_width, transposed_values_, ds_);
    for (int row = 0; row < block_.rows; row += kTileRows) find_ds(row, min(kTileRows, block_.rows - row));
    if (head.dmask.present()) write_dmask(head.dmask.from(first, 0));
    block_.chain_over_keys(ds_, keys_, sizes_.width, rows_);
    write_sums(rows_, block_.rows, sizes_.width, head.y_or_dq.from(first, 0),
               [&](Vector sum, int64_t) PKC_LAMBDA { return sum * op_.scale; });
  }

  // From products to p and ds, for the rows of one tile. Both are 0 for the block's other keys.
  void find_ds(int first, int count) {
    const Span all = block_.of_block;
    const int64_t pitch = block_.pitch;
    for (int row = first; row < first + count; ++row) {
      Real* p = p_ + row * pitch;
      Real* dp = ds_ + row * pitch;
      const Vector inverse = 1 / block_.weigh(row, p, all);
      if (op_.drops) block_.drop(row, dp);
      for (int64_t key = all.begin; key < all.end; key += kLanes) {
        const Vector probability = load_reals(p + key) * inverse;
        store_reals(p + key, probability);
        store_reals(dp + key, unless_weightless(probability, load_reals(dp + key)));
      }
    }
    // The rows' chains take turns. Where there are too few, the last is done again.
    Real means[kTileRows] = {};
    int64_t starts[kTileRows];
    each_index<kTileRows>([&](int i) PKC_LAMBDA { starts[i] = (first + min(i, count - 1)) * pitch; });
    const Span seen = block_.of_tile[first / kTileRows];
    for (int64_t key = seen.begin; key < seen.end; ++key)
      each_index<kTileRows>([&](int i)
                                PKC_LAMBDA { means[i] = fma(p_[starts[i] + key], ds_[starts[i] + key], means[i]); });
    for (int i = 0; i < count; ++i) {
      Real* p = p_ + (first + i) * pitch;
      Real* ds = ds_ + (first + i) * pitch;
      const Vector mean = means[i];
      for (int64_t key = seen.begin; key < seen.end; key += kLanes) {
        const Vector probability = load_reals(p + key);
        store_reals(ds + key, unless_weightless(probability, probability * (load_reals(ds + key) - mean)) + 0);
      }
      if (op_.drops) block_.drop(first + i, p);
    }
  }

  void write_dmask(const Matrix& dmask) {
    const Span all = block_.of_block;
    for (int row = 0; row < block_.rows; ++row) {
      Real* ds = ds_ + row * block_.pitch;
      memset(ds, 0, all.begin * sizeof(Real));
      memset(ds + all.end, 0, (sizes_.keys - all.end) * sizeof(Real));
    }
    write_matrix(ds_, block_.pitch, block_.rows, sizes_.keys, dmask);
  }

  // Continues each key's chains with the block's weights, times its rows of `matrix`. The last of a group writes them
  // to `result`, times the factor.
  void chain_over_queries(Real* weights, const Matrix& matrix, int64_t width, KeyGradient& gradient, Turn turn,
                          KeyGradient::Sums own, const Matrix& result, Real factor) {
    const Panels<kTileColumns> panels(rows_, block_.rows);
    panels.fill(matrix.from(block_.first, 0), width);
    bool careful = false;
    for (int64_t column = 0; column < width; column += kTileColumns)
      careful |=
          !all_finite(panels.at(0, column), block_.rows, kTileColumns, min<int64_t>(kTileColumns, width - column));
    const int64_t row_length = whole_panels(width);
    const auto extend = [&](Span segment, Real* sums) {
      const Span seen = block_.of_block.within(segment.begin, segment.end - segment.begin);
      Tile tile{.depth = block_.rows, .earlier = Earlier::Continue};
      for (int64_t key = seen.begin; key < seen.end; key += kTileRows) {
        const int64_t keys = min<int64_t>(kTileRows, seen.end - key);
        tile.a = matrix_of(weights + key, block_.pitch).transposed();
        progress_.add(block_.rows * width / 2);
        for (int64_t column = 0; column < width; column += kTileColumns) {
          const int64_t columns = min<int64_t>(kTileColumns, whole_vectors(width - column));
          tile.b = panels.at(0, column);
          tile.y = matrix_of(sums + key * row_length + column, row_length);
          careful ? chain_carefully(tile.a, keys, tile.depth, panels.at(0, column), columns, tile.y)
                  : multiply_tile(tile, keys, columns);
        }
      }
    };
    gradient.take_turn(turn, own, extend, [&](Span keys, Real* totals) {
      write_sums(totals + keys.begin * row_length, keys.end - keys.begin, width, result.from(keys.begin, 0),
                 [&](Vector sum, int64_t) PKC_LAMBDA { return sum * factor; });
    });
  }

  const Call& call_;
  const AttentionSizes sizes_;
  const AttentionOp<Real> op_;
  QueryBlock block_;
  KeyPanels transposed_keys_, transposed_values_, keys_;
  Real *p_, *ds_, *rows_;
  KeyGradient::Sums dk_, dv_;
  int64_t group_ = -1;  // whose keys are packed
  cpu::Progress progress_;
};

// Each thread calls work(its Pass).
template <class Pass>
void run_pass(const Call& call, const AttentionOp<Real>& op, int64_t threads, auto work) {
  Arena measured;
  Pass(measured, call, op);
  share_out(threads, threads, measured.used(), [&](int64_t, char* scratch) {
    Arena arena(scratch);
    Pass pass(arena, call, op);
    work(pass);
  });
}

}  // namespace

void run_attention(const Call& call, const AttentionOp<Real>& op) {
  const AttentionSizes sizes(call);
  const int64_t threads = threads_for(work_of(sizes));
  // Each part of a group packs its keys again, so groups are split only to keep the threads busy.
  const int64_t blocks = sizes.group_size * ceil_div(sizes.queries, kBlockQueries);
  const int64_t parts = sizes.groups % threads == 0 ? 1 : min(blocks, ceil_div(4 * threads, sizes.groups));
  std::atomic<int64_t> next{0};
  run_pass<Forward>(call, op, min(threads, sizes.groups * parts), [&](Forward& pass) {
    for (int64_t item; (item = next++) < sizes.groups * parts;) pass.run(item / parts, item % parts, parts);
  });
}

void run_attention_backward(const Call& call, const AttentionOp<Real>& op) {
  const AttentionSizes sizes(call);
  const int64_t blocks = blocks_of_group(sizes);
  const int64_t threads = min(threads_for(2 * work_of(sizes)), sizes.groups * blocks);
  // Threads that share a group each pack its keys, so they do that only where whole groups would leave some idle.
  const bool shares_groups = blocks > 1 && sizes.groups < 2 * threads && sizes.groups % threads;
  KeyGradients shared(sizes, threads);
  std::atomic<int64_t> next{0};
  run_pass<Backward>(call, op, threads, [&](Backward& pass) {
    if (shares_groups) {
      for (int64_t item; (item = next++) < sizes.groups * blocks;) pass.run(item / blocks, item % blocks, shared, item);
      return;
    }
    KeyGradients own(sizes, 1);
    for (int64_t group, turn = 0; (group = next++) < sizes.groups;)
      for (int64_t number = 0; number < blocks; ++number) pass.run(group, number, own, turn++);
  });
}

}  // namespace pkc::PKC_TARGET
