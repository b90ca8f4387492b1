#include "cpu/loops/query_block.h"

#include "cpu/loops/across_lanes.h"

namespace pkc::PKC_TARGET {
namespace {

constexpr Real kMasked = -Format<Real>::kInfinity;

// Gives every lane the merge of them all.
template <class Reducer>
PKC_INLINE Reducer merged(Reducer lanes) {
  const auto one = tuple(lanes);
  Reducer all = get<0>(merge_blocks<kLanes, true>(&one));
  all.settle(0);
  return all;
}

}  // namespace

QueryBlock::QueryBlock(Arena& arena, const AttentionSizes& sizes, const AttentionOp<Real>& op, bool has_mask)
    : most_rows(min<int64_t>(kBlockQueries, sizes.queries)),
      pitch(whole_panels(sizes.keys) + 16),
      sizes_(sizes),
      op_(op) {
  packed_ = arena.take<Real>(most_rows + 1, ceil_div(max(sizes.width, sizes.value_width), kRun) * kRun);
  masks_ = arena.take<Real>(has_mask ? most_rows : 0, pitch);
  few_rows_ = keeps_keys(sizes) ? nullptr : arena.take<FewRowsScratch>(1, 1);
}

// The span from the first key that is not masked to the last.
Span QueryBlock::read_mask(const Matrix& row, Real* added) const {
  const int64_t keys = sizes_.keys;
  if (row.type == Type::Bool && row.lies_by_rows()) {
    for (int64_t key = 0; key < keys; key += kLanes) {
      const char* at = row.data + key;
      const Vector attends =
          key + kLanes <= keys ? Io::load<Type::Bool>(at, Full{}) : Io::load<Type::Bool>(at, int(keys - key));
      store_reals(added + key, select(attends == 0, Vector(kMasked), Vector(0)));
    }
  } else {
    read_row(row, keys, added);
    for (int64_t key = 0; row.type == Type::Bool && key < keys; ++key) added[key] = added[key] == 0 ? kMasked : 0;
  }
  // A vector at a time, as far as that goes.
  const auto are_masked = [&](int64_t key) {
    const Vector masked = kMasked;
    return memcmp(added + key, &masked, sizeof masked) == 0;
  };
  Span seen{0, keys};
  while (seen.begin + kLanes <= keys && are_masked(seen.begin)) seen.begin += kLanes;
  while (seen.end - kLanes >= seen.begin && are_masked(seen.end - kLanes)) seen.end -= kLanes;
  while (seen.end > seen.begin && added[seen.end - 1] == kMasked) --seen.end;
  return seen;
}

void QueryBlock::start(const Head& head, int64_t first_query) {
  first = first_query;
  rows = int(min(most_rows, sizes_.queries - first));
  first_index_ = head.first_index + uint64_t(first) * uint64_t(sizes_.keys);
  const bool shares_mask = head.mask.present() && head.mask.stride == 0;
  if (shares_mask && shared_mask_ != head.mask.data) of_shared_mask_ = read_mask(head.mask, masks_);
  shared_mask_ = head.mask.data;
  of_block = {};
  for (int row = 0; row < rows; ++row) {
    Span seen{0, sizes_.keys};
    mask_of_row_[row] = head.mask.present() ? masks_ + (shares_mask ? 0 : row * pitch) : nullptr;
    if (head.mask.present())
      seen = shares_mask ? of_shared_mask_ : read_mask(head.mask.from(first + row, 0), masks_ + row * pitch);
    seen = seen.within(0, sizes_.keys_seen(first + row, op_.ahead));
    of_row[row] = seen.is_empty() ? Span{} : seen;
    if (row % kTileRows == 0) of_tile[row / kTileRows] = {};
    of_tile[row / kTileRows].include(seen);
    of_block.include(seen);
  }
}

// The last piece overlaps the one before it, or takes in keys that no query sees.
bool QueryBlock::multiplies_in_place(const Matrix& matrix, int64_t width, const Matrix& keys, Real* products) {
  if (!few_rows_ || !suits_few_rows({rows, sizes_.keys, width, matrix, keys.transposed()})) return false;
  const int64_t most = min(most_columns_of_few_rows(rows), sizes_.keys / kFewRowsGrain * kFewRowsGrain);
  for (int64_t key = of_block.begin; key < of_block.end;) {
    const int64_t count = min(most, max<int64_t>(1, (of_block.end - key) / kFewRowsGrain) * kFewRowsGrain);
    key = min(key, sizes_.keys - count);
    const Factors piece{rows, count, width, matrix, keys.from(key, 0).transposed()};
    const Matrix found = multiply_few_rows(piece, Order::Runs, *few_rows_);
    for (int row = 0; row < rows; ++row) memcpy(products + row * pitch + key, found.at(row, 0), count * sizeof(Real));
    key += count;
    progress_.add(count * width);
  }
  return true;
}

// False also if a sum is not finite, which a key of no weight may have caused.
bool QueryBlock::chains_in_place(const Real* weights, const Matrix& values, int64_t width, Real* sums) {
  const auto [begin, end] = of_block;
  const Factors all{rows, width, end - begin, matrix_of(const_cast<Real*>(weights) + begin, pitch),
                    values.from(begin, 0)};
  if (!few_rows_ || !suits_few_rows(all) || !values.lies_by_rows()) return false;
  if (width % kFewRowsGrain || width > most_columns_of_few_rows(rows)) return false;
  const Matrix found = multiply_few_rows(all, Order::OneChain, *few_rows_);
  for (int row = 0; row < rows; ++row) memcpy(sums + row * whole_panels(width), found.at(row, 0), width * sizeof(Real));
  return all_finite(sums, rows, whole_panels(width), width);
}

void QueryBlock::multiply(const Matrix& matrix, int64_t width, KeyPanels& keys, Real* products) {
  if (multiplies_in_place(matrix.from(first, 0), width, keys.head(), products)) return;
  const Panels<kRun> packed(packed_, rows);
  packed.fill(matrix.from(first, 0), width);
  Tile tile{.ahead = &keys.ahead};
  for (int64_t chunk = of_block.begin / keys.chunk_keys * keys.chunk_keys; chunk < of_block.end;
       chunk += keys.chunk_keys) {
    const Panels<kTileColumns> panels = keys.chunk(chunk);
    progress_.add(keys.chunk_keys * width * (1 + rows / 16));
    const int64_t end = min(chunk + keys.chunk_keys, whole_vectors(of_block.end));
    for (int64_t key = chunk; key < end; key += kTileColumns) {
      for (int64_t run = 0; run == 0 || run < width; run += kRun) {
        tile.b = panels.at(run, key - chunk);
        tile.depth = min<int64_t>(kRun, width - run);
        tile.earlier = run ? Earlier::Add : Earlier::Replace;
        for (int row = 0; row < rows; row += kTileRows) {
          if (of_tile[row / kTileRows].within(key, kTileColumns).is_empty()) continue;
          tile.a = matrix_of(packed.at(row, run), kRun);
          tile.y = matrix_of(products + row * pitch + key, pitch);
          tile.steps_ahead = keys.ahead.steps;
          multiply_tile(tile, min(kTileRows, rows - row), min<int64_t>(kTileColumns, end - key));
        }
      }
    }
  }
}

Real QueryBlock::weigh(int row, Real* products, Span zeros) const {
  // Not a structured binding, which Clang 14 cannot capture.
  const int64_t begin = of_row[row].begin;
  const int64_t end = of_row[row].end;
  const int64_t padded_end = whole_vectors(end);
  for (int64_t key = zeros.begin; key < begin; key += kLanes) store_reals(products + key, 0);
  for (int64_t key = max(padded_end, zeros.begin); key < zeros.end; key += kLanes) store_reals(products + key, 0);
  if (begin == end) return 1;

  const AttentionOp<Real> op = op_;
  const Real* mask = mask_of_row_[row];
  Largest<Vector> largest[2];  // two, since each step waits for the one before
  const auto find_scores = [&](auto score_at) PKC_LAMBDA {
    const auto take = [&](int turn, int64_t key, Vector score) PKC_LAMBDA {
      largest[turn].add(score);
      store_reals(products + key, score);
    };
    int64_t key = begin;
    for (; key + 2 * kLanes <= end; key += 2 * kLanes)
      each_index<2>([&](int turn) PKC_LAMBDA { take(turn, key + turn * kLanes, score_at(key + turn * kLanes)); });
    for (; key < end; key += kLanes)
      take(0, key, select(Io::first_lanes(int(min<int64_t>(kLanes, end - key))), score_at(key), Vector(kMasked)));
  };
  // Adding no mask would change only the sign of a zero, which no weight depends on.
  if (mask)
    find_scores([&](int64_t key) PKC_LAMBDA { return op.score(load_reals(products + key), load_reals(mask + key)); });
  else
    find_scores([&](int64_t key) PKC_LAMBDA { return load_reals(products + key) * op.scale; });
  largest[0].merge(largest[1]);
  return weigh_scores(products, of_row[row], largest[0]);
}

Real weigh_scores(Real* scores, Span seen, Largest<Vector> largest) {
  const int64_t begin = seen.begin;
  const int64_t end = seen.end;
  const int64_t padded_end = whole_vectors(end);
  const Vector top = merged(largest).value;
  if (!is_finite(real_of(top, 0, 0))) {
    for (int64_t key = begin; key < end; key += kLanes)
      store_reals(scores + key, weight_without_largest(load_reals(scores + key)));
    return 1;
  }

  using Four = Repeat<Vector, 4>::Type;
  IntegerSum<Vector> total;
  for (int64_t key = begin; key < padded_end;) {
    const int64_t count = min<int64_t>(kStepsBetweenSettles, (padded_end - key) / kLanes);
    const int64_t stop = key + count * kLanes;
    const auto take = [&](auto some) PKC_LAMBDA {
      const auto weights = weight_below(decltype(some)(top), some);
      total.add(term_of_total(weights));
      each_vector(weights, [&](Vector each, int i) PKC_LAMBDA { store_reals(scores + key + i * kLanes, each); });
    };
    for (; key + 4 * kLanes <= stop; key += 4 * kLanes)
      take(assemble<Four>([&](int i) PKC_LAMBDA { return load_reals(scores + key + i * kLanes); }));
    for (; key < stop; key += kLanes) take(load_reals(scores + key));
    total.settle(int(count));
  }
  return real_of(total_of(top, merged(total).result()), 0, 0);
}

void QueryBlock::drop(int row, Real* values) const {
  const auto [begin, end] = of_row[row];
  Io::Counters counters(op_.coins.counter_at(first_index_ + uint64_t(row * sizes_.keys + begin)), kGolden);
  for (int64_t key = begin; key < end; key += kLanes) {
    store_reals(values + key, op_.dropped(load_reals(values + key), counters.toss(op_.coins)));
    counters.advance(kLanes * kGolden);
  }
}

void QueryBlock::chain_over_keys(const Real* weights, KeyPanels& values, int64_t width, Real* sums) {
  if (chains_in_place(weights, values.head(), width, sums)) return;
  const int64_t row_length = whole_panels(width);
  Tile tile{.earlier = Earlier::Continue, .ahead = &values.ahead};
  for (const bool careful : {false, true}) {
    memset(sums, 0, rows * row_length * sizeof(Real));
    for (int64_t chunk = of_block.begin / values.chunk_keys * values.chunk_keys; chunk < of_block.end;
         chunk += values.chunk_keys) {
      const Panels<kTileColumns> panels = values.chunk(chunk);
      progress_.add(values.chunk_keys * width * (1 + rows / 16));
      for (int64_t column = 0; column < width; column += kTileColumns) {
        const int64_t columns = min<int64_t>(kTileColumns, whole_vectors(width - column));
        for (int row = 0; row < rows; row += kTileRows) {
          const Span keys = of_tile[row / kTileRows].within(chunk, values.chunk_keys);
          if (keys.is_empty()) continue;
          tile.a = matrix_of(const_cast<Real*>(weights) + row * pitch + keys.begin, pitch);
          tile.b = panels.at(keys.begin - chunk, column);
          tile.depth = keys.end - keys.begin;
          tile.y = matrix_of(sums + row * row_length + column, row_length);
          tile.steps_ahead = values.ahead.steps;
          if (careful)
            chain_carefully(tile.a, min(kTileRows, rows - row), tile.depth, panels.at(keys.begin - chunk, column),
                            columns, tile.y);
          else
            multiply_tile(tile, min(kTileRows, rows - row), columns);
        }
      }
    }
    if (all_finite(sums, rows, row_length, width)) return;
  }
}

bool all_finite(const Real* values, int64_t rows, int64_t pitch, int64_t columns) {
  MaxAbs<Vector> largest;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; column += kLanes) largest.add(load_reals(values + row * pitch + column));
  return is_finite(real_of(merged(largest).result(), 0, 0));
}

void chain_carefully(const Matrix& weights, int64_t rows, int64_t depth, const Real* panel, int64_t columns,
                     const Matrix& sums) {
  for (int64_t row = 0; row < rows; ++row) {
    Real* chains = reinterpret_cast<Real*>(sums.at(row, 0));
    for (int64_t k = 0; k < depth; ++k) {
      const Real weight = fetch<Real>(weights.at(row, k));
      for (int64_t column = 0; weight != 0 && column < columns; column += kLanes)
        store_reals(chains + column,
                    fma(Vector(weight), load_reals(panel + k * kTileColumns + column), load_reals(chains + column)));
    }
  }
}

}  // namespace pkc::PKC_TARGET
