#include "cpu/windows/gathered_product.h"

namespace pkc::PKC_TARGET {
namespace {

// With one vector a row, it takes this many rows to keep two multiply-adders busy. It is also a 3 x 3 window.
constexpr int kLaneRows = 9;

// A row may be listed twice, so all of y is loaded before any of it is stored.
template <int Rows, int Vectors, bool HasLanes>
void multiply(const GatheredProduct& product, const int64_t* rows, const int64_t* y_rows) {
  constexpr int kPanel = HasLanes ? kLanes : kTileColumns;
  Chains<Rows, Vectors> chains;
  if (const Real* resumed = product.resumed)
    chains.each([&](Vector& sum, int i, int j)
                    PKC_LAMBDA { sum = load_reals(after(resumed, y_rows[i]) + j * kLanes); });
  else
    chains.each([&](Vector& sum, int, int) PKC_LAMBDA { sum = 0; });

  const Real* starts[Rows];
  each_index<Rows>([&](int i) PKC_LAMBDA { starts[i] = after(product.a, rows[i]); });
  const Real* b = product.b;
  const int64_t* term = product.terms;
  const int64_t* const end = term + product.depth;
  const auto link = [&](int number) PKC_LAMBDA {
    const int64_t offset = term[number];
    const Real* panel_row = b + number * kPanel;
    if constexpr (HasLanes) {
      const Vector factor = load_reals(panel_row);
      chains.each([&](Vector& sum, int i, int)
                      PKC_LAMBDA { sum = fma(load_reals(after(starts[i], offset)), factor, sum); });
    } else {
      chains.extend([&](int i) PKC_LAMBDA { return after(starts[i], offset); },
                    [&](int j) PKC_LAMBDA { return load_reals(panel_row + j * kLanes); });
    }
  };
  if constexpr (!HasLanes && Vectors == kTileVectors) {
    constexpr int kUnroll = 4;
    each_index<Rows>([&](int i) PKC_LAMBDA { __builtin_prefetch(after(product.y, y_rows[i])); });
    for (; end - term >= kUnroll; term += kUnroll, b += kUnroll * kPanel) each_index<kUnroll>(link);
  }
  for (; term < end; ++term, b += kPanel) link(0);

  Real* const y = product.y;
  if (product.ending == Ending::Add)
    chains.each([&](Vector& sum, int i, int j)
                    PKC_LAMBDA { sum = load_reals(after(y, y_rows[i]) + j * kLanes) + sum; });
  else if (product.ending == Ending::First)
    chains.each([&](Vector& sum, int, int) PKC_LAMBDA { sum = sum + 0; });
  each_index<Rows>([&](int i) PKC_LAMBDA {
    Real* const row = after(y, y_rows[i]);
    each_index<Vectors>([&](int j) PKC_LAMBDA { store_reals(row + j * kLanes, chains.sum[i][j]); });
  });
}

// Tiles of Rows rows and of one fewer cover most counts exactly.
template <int Rows, int Vectors, bool HasLanes>
void multiply_tiles(const GatheredProduct& product) {
  const int64_t tiles = ceil_div(product.count, Rows);
  const int64_t tall = product.count - tiles * (Rows - 1);
  Ahead ahead = product.ahead;
  const int64_t steps = ahead.steps ? ceil_div(ahead.steps, tiles) : 0;
  const int64_t *rows = product.rows, *y_rows = product.y_rows;
  int64_t last_rows[Rows], last_y_rows[Rows];
  for (int64_t tile = 0, left = product.count; left > 0; ++tile) {
    const int height = tile < tall ? Rows : Rows - 1;
    if (left < height) {
      for (int i = 0; i < height; ++i) {
        last_rows[i] = rows[min<int64_t>(i, left - 1)];
        last_y_rows[i] = y_rows[min<int64_t>(i, left - 1)];
      }
      rows = last_rows;
      y_rows = last_y_rows;
    }
    ahead.take(steps);
    if (height == Rows)
      multiply<Rows, Vectors, HasLanes>(product, rows, y_rows);
    else
      multiply<Rows - 1, Vectors, HasLanes>(product, rows, y_rows);
    rows += height;
    y_rows += height;
    left -= height;
  }
}

}  // namespace

void multiply_gathered(const GatheredProduct& product) {
  if constexpr (kLanes > 1)
    if (product.a_has_lanes) return multiply_tiles<kLaneRows, 1, true>(product);
  each_index<kTileVectors>([&](auto last) {
    if ((product.columns - 1) / kLanes == last) multiply_tiles<kTileRows, last + 1, false>(product);
  });
}

}  // namespace pkc::PKC_TARGET
