#include "cpu/loops/product.h"

#include "cpu/loops/few_rows.h"
#include "cpu/loops/marks.h"
#include "cpu/loops/small_products.h"
#include "cpu/loops/tile.h"
#include "cpu/loops/workers.h"

namespace pkc::PKC_TARGET {
namespace {

// A run of so many of b's columns stays in the second-level cache while every row of a meets it.
constexpr int kBlockColumns = (sizeof(Vector) == 64 ? 1536 : 768) / sizeof(Real);
constexpr int kSlabRows = 48;       // of a, packed at once where it cannot be read in place
constexpr int kBufferedRows = 768;  // the most of a block whose sums cannot wait in y itself

bool sums_wait_in_y(const Product& product) {
  return product.y.type == kTypeOf<Real> && product.y.lies_by_rows() && product.bias.stride == 0;
}

// Where a thread's buffers lie. `sums` comes last, and only as much of it as a call needs is allocated.
struct Scratch {
  Real b[(kRun + 1) * kBlockColumns], a[kSlabRows * kRun], bias[kBlockColumns], column_marks[kBlockColumns];
  Real sums[kBufferedRows * kBlockColumns];
};

// Adds the bias to buffered sums, and writes them.
void finish(const Product& block, Real* sums, int64_t stride, Real* spare) {
  const bool by_column = block.bias.stride == 0;
  if (block.bias.present() && by_column) read_row(block.bias, block.columns, spare);
  for (int64_t row = 0; block.bias.present() && row < block.rows; ++row) {
    const Vector of_row = read<Real>(block.bias.at(row, 0), block.bias.type);
    for (int64_t column = 0; column < block.columns; column += kLanes) {
      Real* at = sums + row * stride + column;
      store_reals(at, load_reals(at) + (by_column ? load_reals(spare + column) : of_row));
    }
  }
  write_matrix(sums, stride, block.rows, block.columns, block.y);
}

// Some rows of one run of a, as Reals.
Matrix slab_of(const Matrix& a, int64_t rows, int64_t depth, Real* buffer) {
  if (a.type == kTypeOf<Real> && a.lies_by_rows()) return a;
  if (a.lies_by_rows()) {
    Panels<kRun>(buffer, rows).fill(a, depth);
    return matrix_of(buffer, kRun);
  }
  Panels<kSlabRows>(buffer, depth).fill(a.transposed(), rows);
  return matrix_of(buffer, kSlabRows).transposed();
}

// Few rows do not repay a copy of b. But its rows must spread over the cache's sets, and give a tile several lines.
bool is_not_worth_packing(const Product& block) {
  return kPanelStride >= 256 && block.rows <= 128 && block.b.stride % 4096 != 0 && block.columns % kLanes == 0 &&
         has_aligned_rows(block.b) && reads_in_place(block.b, block.columns);
}

// A later run of a tile. A result continues its chain if its row or its column is marked, and else adds the run's sum.
void multiply_marked_tile(Tile tile, int64_t rows, int64_t columns, const Real* row_marks, const Real* column_marks) {
  Real marked_rows = 0, marked_columns = 0;
  for (int64_t row = 0; row < rows; ++row) marked_rows += row_marks[row];
  for (int64_t column = 0; column < columns && marked_rows < rows; ++column) marked_columns += column_marks[column];
  if (marked_rows + marked_columns == 0) return multiply_tile(tile, rows, columns);
  tile.earlier = Earlier::Continue;
  const bool is_all_marked = marked_rows == rows || marked_columns == columns;
  if (is_all_marked && columns % kLanes == 0) return multiply_tile(tile, rows, columns);

  // All the chains go through a buffer of whole vectors, where a new run's start at 0.
  Real chains[kTileRows * kTileColumns];
  const Matrix y = std::exchange(tile.y, matrix_of(chains, kTileColumns));
  const Real* bias = std::exchange(tile.bias, nullptr);
  const auto each_vector = [&](auto use) PKC_LAMBDA {
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < columns; column += kLanes) {
        const int live = int(min<int64_t>(kLanes, columns - column));
        const auto is_marked = Vector(0) < load_reals(column_marks + column) + row_marks[row];
        use(row, column, live, is_marked, Io::load<kTypeOf<Real>>(y.at(row, column), live));
      }
  };
  each_vector([&](int64_t row, int64_t column, int, auto is_marked, Vector earlier) PKC_LAMBDA {
    store_reals(chains + row * kTileColumns + column, select(is_marked, earlier, Vector(0)));
  });
  multiply_tile(tile, rows, columns);
  each_vector([&](int64_t row, int64_t column, int live, auto is_marked, Vector earlier) PKC_LAMBDA {
    const Vector chain = load_reals(chains + row * kTileColumns + column);
    const Vector sum = select(is_marked, chain, earlier + chain);
    Io::store<kTypeOf<Real>>(y.at(row, column), bias ? sum + load_reals(bias + column) : sum, live);
  });
}

// A block whose run of b fits `scratch.b`. `next` is the first run of b that this thread is likely to need afterwards.
// `row_marks` has room for the block's rows if the order is ByValues, and is null if it is Runs.
void multiply_block(const Product& block, Real* row_marks, bool in_y, Ahead next, Scratch& scratch,
                    cpu::Progress& progress) {
  const int64_t stride = whole_vectors(block.columns);
  const Matrix sums = in_y ? block.y : matrix_of(scratch.sums, stride);
  const int64_t width = in_y ? block.columns : stride;
  const bool adds_bias = in_y && block.bias.present();
  if (adds_bias) read_row(block.bias, block.columns, scratch.bias);
  const bool in_place = is_not_worth_packing(block);
  const int64_t panels = ceil_div(width, kTileColumns);
  const int64_t tiles = panels * ceil_div(block.rows, kTileRows);
  int64_t marked = 0;

  for (int64_t k = 0; k == 0 || k < block.depth; k += kRun) {
    const int64_t depth = min<int64_t>(kRun, block.depth - k);
    const int64_t later = min<int64_t>(kRun, block.depth - k - depth);
    const Panels<kTileColumns> b(scratch.b, depth);
    if (!in_place) b.fill(block.b.from(k, 0), block.columns);
    // The first run needs no marks, and brings the start of each line into the cache.
    const bool marks = row_marks && k == 0;
    if (marks) marked += mark_probabilities(block.b.transposed(), block.columns, block.depth, scratch.column_marks);
    Ahead next_b = later ? Ahead(block.b.from(k + depth, 0), later, block.columns) : next;
    Tile tile{.depth = depth, .earlier = k ? Earlier::Add : Earlier::Replace};
    if (in_place) tile.b_stride = block.b.stride;
    int64_t tiles_left = tiles;

    for (int64_t first = 0; first < block.rows; first += kSlabRows) {
      const int64_t rows = min<int64_t>(kSlabRows, block.rows - first);
      const Matrix slab = slab_of(block.a.from(first, k), rows, depth, scratch.a);
      if (marks) marked += mark_probabilities(block.a.from(first, 0), rows, block.depth, row_marks + first);
      const bool is_last = first + rows == block.rows;
      Ahead next_a;
      if (!is_last)
        next_a = Ahead(block.a.from(first + rows, k), min<int64_t>(kSlabRows, block.rows - first - rows), depth);
      const int64_t a_steps = ceil_div(next_a.steps, panels * (kSlabRows / kTileRows));
      for (int64_t row = 0; row < rows; row += kTileRows) {
        tile.a = slab.from(row, 0);
        for (int64_t column = 0; column < width; column += kTileColumns) {
          tile.b = in_place ? static_cast<void*>(block.b.at(k, column)) : b.at(0, column);
          tile.y = sums.from(first + row, column);
          tile.bias = adds_bias && !later ? scratch.bias + column : nullptr;
          // b is asked for as late as it can be, so that it does not crowd the cache.
          const bool b_is_due = next_b.steps > --tiles_left * 24;
          tile.ahead = b_is_due ? &next_b : &next_a;
          tile.steps_ahead = b_is_due ? max<int64_t>(24, next_b.steps / (tiles_left + 1) + 1) : a_steps;
          if (b_is_due) next_a.take(a_steps);
          const int64_t tile_rows = min<int64_t>(kTileRows, rows - row);
          const int64_t tile_columns = min<int64_t>(kTileColumns, width - column);
          if (k && marked)
            multiply_marked_tile(tile, tile_rows, tile_columns, row_marks + first + row, scratch.column_marks + column);
          else
            multiply_tile(tile, tile_rows, tile_columns);
        }
      }
      progress.add(rows * width * (depth + 16) / 16);
    }
  }
  if (!in_y) finish(block, scratch.sums, stride, scratch.bias);
}

// Takes the columns that fill whole grains, and returns how many. It leaves mixed orders to `multiply_block`.
int64_t multiply_grains(const Product& block, Order order, FewRowsScratch& scratch) {
  const Product most = block.block(0, 0, block.rows, block.columns / kFewRowsGrain * kFewRowsGrain);
  if (!most.columns) return 0;
  if (order == Order::ByValues) {
    const int64_t marked_rows = mark_probabilities(most.a, most.rows, most.depth);
    if (marked_rows == most.rows && most.b.lies_by_rows())
      order = Order::OneChain;
    else if (!marked_rows && !mark_probabilities(most.b.transposed(), most.columns, most.depth))
      order = Order::Runs;
    else
      return 0;
  }
  const Matrix totals = multiply_few_rows(most, order, scratch);
  finish(most, scratch.totals, totals.stride / sizeof(Real), scratch.sums);
  return most.columns;
}

// Lanes go across columns, so there should be enough of them, and they should be contiguous in y.
bool is_better_transposed(const Product& product) {
  constexpr int kFewRows = 8, kMostTransposedRows = 192;
  // A linear layer's weights can stand for `a` as they lie. Then only the rows are packed, and the result transposed.
  const bool weights_lie_well =
      product.b.type == kTypeOf<Real> && product.b.lies_by_columns() && !product.b.lies_by_rows();
  if (weights_lie_well && product.rows > kFewRowsByColumns && product.rows <= kMostTransposedRows &&
      product.columns > 4 * product.rows)
    return true;
  if (product.columns <= kFewRows && product.rows >= 4 * kLanes) return true;
  return product.rows > kFewRows && !product.y.lies_by_rows() && product.y.lies_by_columns();
}

// The size of the fewest equal parts, each a multiple of `grain` and at most `most`, that are a multiple of `ways`.
int64_t part_of(int64_t count, int64_t most, int64_t ways, int64_t grain) {
  if (ways == 1 && count <= most) return count;
  const int64_t parts = ceil_div(ceil_div(count, most), ways) * ways;
  return ceil_div(ceil_div(count, parts), grain) * grain;
}

}  // namespace

void run_product(const Call& call, Order order) {
  Product first(call, 0);
  const bool transposes = is_better_transposed(first);
  if (transposes) first.transpose();
  const int64_t batches = batches_of(call);
  if (first.depth <= kRun) order = Order::Runs;
  const bool in_y = sums_wait_in_y(first);
  const bool has_few_rows = suits_few_rows(first);
  const int64_t few_columns = has_few_rows ? most_columns_of_few_rows(first.rows) : 0;
  // Reading an element of b takes about as long as four multiply-adds.
  const int64_t threads = threads_for(double(batches) * (first.rows + 4) * first.columns * (first.depth + 4));
  const int64_t ways = batches >= 4 * threads ? 1 : threads;
  if (!transposes && ways == 1 && is_small(first)) return run_small_products(call, threads);

  // A short k leaves room for more columns, so that y is written in longer stretches.
  const bool may_widen = in_y && !first.bias.present() && first.depth < kRun;
  const int64_t most_columns = kBlockColumns * (may_widen ? (kRun + 1) / (first.depth + 1) : 1);
  // Threads split the columns where there are enough, so that none packs what another does.
  const bool splits_columns = has_few_rows || first.columns >= min(ways * most_columns, first.rows);
  const int64_t columns = has_few_rows ? part_of(first.columns, few_columns, ways, kFewRowsGrain)
                                       : part_of(first.columns, most_columns, splits_columns ? ways : 1, kTileColumns);
  const int64_t most_rows = in_y ? first.rows : kBufferedRows;
  const int64_t rows = part_of(first.rows, most_rows, splits_columns ? 1 : ways, kTileRows);
  const int64_t across = columns >= first.columns ? 1 : ceil_div(first.columns, columns);
  const int64_t blocks = across * (rows >= first.rows ? 1 : ceil_div(first.rows, rows));

  const int64_t buffered = in_y ? 0 : rows * kBlockColumns;
  const int64_t bytes =
      max<int64_t>(offsetof(Scratch, sums) + buffered * sizeof(Real), has_few_rows * sizeof(FewRowsScratch));
  const int64_t bytes_of_marks = order == Order::ByValues ? whole_vectors(rows) * sizeof(Real) : 0;
  share_out(batches * blocks, threads, bytes + bytes_of_marks, [&](int64_t item, char* memory) {
    static thread_local cpu::Progress progress;
    Product whole = first;
    if (batches > 1) {
      whole = Product(call, item / blocks);
      if (transposes) whole.transpose();
    }
    const int64_t place = blocks == 1 ? 0 : item % blocks;
    const int64_t row = place < across ? 0 : place / across * rows;
    const int64_t column = (place < across ? place : place % across) * columns;
    const Product block = whole.block(row, column, rows, columns);
    auto& scratch = *reinterpret_cast<Scratch*>(memory);
    Real* row_marks = bytes_of_marks ? reinterpret_cast<Real*>(memory + bytes) : nullptr;

    if (has_few_rows) {
      int64_t done = multiply_grains(block, order, *reinterpret_cast<FewRowsScratch*>(memory));
      progress.add(done * (block.depth + 1));
      for (; done < block.columns; done += kBlockColumns)
        multiply_block(block.block(0, done, rows, kBlockColumns), row_marks, in_y, {}, scratch, progress);
      return;
    }
    Ahead next;
    if (const int64_t later = column + threads * columns; later < whole.columns)
      next = Ahead(whole.b.from(0, later), min<int64_t>(kRun, whole.depth), min(columns, whole.columns - later));
    multiply_block(block, row_marks, in_y, next, scratch, progress);
  });
}

}  // namespace pkc::PKC_TARGET
