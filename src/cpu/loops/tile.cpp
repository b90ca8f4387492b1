#include "cpu/loops/tile.h"

#include "cpu/loops/workers.h"

namespace pkc::PKC_TARGET {
namespace {

// The end of a tile whose last vector is not whole.
__attribute__((noinline)) void finish_ragged(const Tile& tile, const Vector* sums, int rows, int vectors, int live) {
  for (int i = 0; i < rows; ++i)
    for (int j = 0; j < vectors; ++j) {
      char* at = tile.y.at(i, j * kLanes);
      const int count = j == vectors - 1 ? live : kLanes;
      Vector sum = *sums++;
      sum = tile.earlier == Earlier::Add ? Io::load<kTypeOf<Real>>(at, count) + sum : sum + 0;
      if (tile.bias) sum = sum + load_reals(tile.bias + j * kLanes);
      Io::store<kTypeOf<Real>>(at, sum, count);
    }
}

// `live` counts the lanes of the last vector. A Dense tile's a lies by rows and its b is a panel, which saves two
// additions a link.
template <int Rows, int Vectors, bool Dense = false>
void multiply(const Tile& tile, int live) {
  constexpr Type kType = kTypeOf<Real>;
  constexpr int kUnroll = 4;
  const auto place = [&](int i, int j) PKC_LAMBDA { return tile.y.data + i * tile.y.stride + j * sizeof(Vector); };
  Chains<Rows, Vectors> chains;
  if (tile.earlier == Earlier::Continue) {
    chains.each([&](Vector& sum, int i, int j) PKC_LAMBDA { sum = Io::load<kType>(place(i, j), Full{}); });
  } else {
    chains.each([&](Vector& sum, int i, int j) PKC_LAMBDA {
      sum = 0;
      if (j * sizeof(Vector) % 64 == 0 || j == Vectors - 1)
        __builtin_prefetch(place(i, j) + (j > 0) * (sizeof(Vector) - 1));
    });
  }

  const char* a = tile.a.data;
  int64_t offsets[Rows] = {};
  each_index<Rows - 1>([&](int i) PKC_LAMBDA { pin(offsets[i + 1] = (i + 1) * tile.a.stride); });
  const int64_t step = Dense ? sizeof(Real) : tile.a.step;
  const char* b = static_cast<const char*>(tile.b);
  const int64_t b_stride = Dense ? kPanelStride : tile.b_stride;
  const auto link = [&](int number) PKC_LAMBDA {
    chains.extend([&](int i) PKC_LAMBDA { return a + offsets[i]; },
                  [&](int j) PKC_LAMBDA {
                    if constexpr (Vectors == 1 && Io::kMasksEveryType) return Io::load<kType>(b, live);
                    return Io::load<kType>(b + j * sizeof(Vector), Full{});
                  });
    a += step;
    b += b_stride;
    if (Dense && number < kUnroll - 1) return;
    pin(a);
    pin(b);
  };
  int64_t turns = uint64_t(tile.depth) / kUnroll;
  if (tile.steps_ahead > 0) {
    Ahead ahead = *tile.ahead;
    int64_t steps = min(min(tile.steps_ahead, ahead.steps), turns);
    ahead.steps -= steps;
    turns -= steps;
    for (; steps > 0; --steps) {
      each_index<kUnroll>(link);
      ahead.step();
    }
    *tile.ahead = ahead;
  }
  for (; turns > 0; --turns) each_index<kUnroll>(link);
  for (int left = tile.depth & (kUnroll - 1); left > 0; --left) link(0);

  const auto finish = [&](auto last_count) PKC_LAMBDA {
    const Matrix y = tile.y;
    const auto load = [&](int i, int j) PKC_LAMBDA {
      const char* at = y.data + i * y.stride + j * sizeof(Vector);
      return j < Vectors - 1 ? Io::load<kType>(at, Full{}) : Io::load<kType>(at, last_count);
    };
    if (tile.earlier == Earlier::Add)
      chains.each([&](Vector& sum, int i, int j) PKC_LAMBDA { sum = load(i, j) + sum; });
    else
      chains.each([&](Vector& sum, int, int) PKC_LAMBDA { sum = sum + 0; });
    if (tile.bias)
      chains.each([&](Vector& sum, int, int j) PKC_LAMBDA { sum = sum + load_reals(tile.bias + j * kLanes); });
    chains.each([&](Vector& sum, int i, int j) PKC_LAMBDA {
      char* at = y.data + i * y.stride + j * sizeof(Vector);
      j < Vectors - 1 ? Io::store<kType>(at, sum, Full{}) : Io::store<kType>(at, sum, last_count);
    });
  };
  if (live == kLanes) return finish(Full{});
  if constexpr (Io::kMasksEveryType) return finish(live);
  Vector sums[Rows][Vectors];
  chains.each([&](Vector& sum, int i, int j) PKC_LAMBDA { sums[i][j] = sum; });
  finish_ragged(tile, sums[0], Rows, Vectors, live);
}

}  // namespace

void multiply_tile(const Tile& tile, int64_t rows, int64_t columns) {
  static constexpr auto kByShape = with_indices<kNarrowTileRows * kTileVectors>([](auto... i) {
    struct {
      void (*of[sizeof...(i)])(const Tile&, int);
    } table{{multiply<i / kTileVectors + 1, (i < kTileRows * kTileVectors ? i % kTileVectors + 1 : 1)>...}};
    return table;
  });
  const bool is_dense = tile.a.step == sizeof(Real) && tile.b_stride == kPanelStride;
  if (is_dense && rows == kTileRows && columns == kTileColumns)
    return multiply<kTileRows, kTileVectors, true>(tile, kLanes);
  const int64_t last = uint64_t(columns - 1) / kLanes;
  kByShape.of[(rows - 1) * kTileVectors + last](tile, int(columns - last * kLanes));
}

void multiply_adds(int64_t count) {
  const int64_t links = count / (kTileRows * kTileColumns);
  split(links, threads_for(double(count)), 1, [](int64_t, int64_t begin, int64_t end) {
    // The values are not 0, on which a processor can run faster.
    volatile Real seed = 0.7;
    const Vector factor = seed;
    Chains<kTileRows, kTileVectors> chains;
    chains.each([&](Vector& sum, int, int) PKC_LAMBDA { sum = seed; });
    for (; begin < end; ++begin)
      chains.each([&](Vector& sum, int, int) PKC_LAMBDA { accumulate(sum, factor, factor); });
    Vector total = 0;
    chains.each([&](Vector sum, int, int) PKC_LAMBDA { total = total + sum; });
    Real lanes[kLanes];
    store_reals(lanes, total);
    seed = lanes[0];
  });
}

}  // namespace pkc::PKC_TARGET
