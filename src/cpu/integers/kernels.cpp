// The inner loops of a quantised product, for each format. CMake builds this once for each set of integer instructions.
//
// A lane is an output, so no sum crosses lanes. A group of the tile's weights is unpacked once, and then meets all the
// rows, whose sums wait in the first cache.
#include "cpu/integers/rounding.h"
#include "cpu/runtime/integer_kernels.h"

namespace pkc::PKC_TARGET {
namespace {

constexpr int kInPanel = kPanelRows / kLanes;
constexpr int kVectors = kTilePanels * kInPanel;  // of a tile

PKC_INLINE Floats to_floats(Words integers) { return __builtin_convertvector(Ints(integers), Floats); }
PKC_INLINE Floats in_each_lane(float value) { return value - Floats{}; }

// A tile's weights, one block at a time.
template <Scheme S>
class Weights {
 public:
  PKC_INLINE explicit Weights(const cpu::IntegerTile& tile)
      : block_(tile.panels),
        stride_(tile.panel_stride),
        tile_stride_(tile.tile_stride),
        left_(tile.groups / S.groups() * kLayout.bytes) {}

  PKC_INLINE void advance() {
    block_ += kLayout.bytes;
    left_ -= kLayout.bytes;
  }

  PKC_INLINE Weights of_tile(int number) const {
    Weights other = *this;
    other.block_ += number * tile_stride_;
    return other;
  }

  // Asks for this group's share of the bytes ahead. Beyond a panel's end, those are the next tile's.
  PKC_INLINE void prefetch(int g) const {
    constexpr int kShare = kLayout.bytes / S.groups();
    const int distance = g * kShare + kAhead;
    const char* ahead = block_ + distance + (distance < left_ ? 0 : (kTilePanels - 1) * stride_);
    each_cell<kTilePanels, (kShare + 63) / 64>(
        [&](int panel, int line) PKC_LAMBDA { __builtin_prefetch(ahead + panel * stride_ + 64 * line); });
  }

  // A group of one vector, which unpacks each word where it is needed.
  struct Packed {
    const char* lines;
    Words factor[2];

    PKC_INLINE Words word(int j) const {
      Words codes =
          quad_of(kLayout, j >> kWidens<S>, [&](int offset) PKC_LAMBDA { return fetch<Words>(lines + offset); });
      if constexpr (S.table != CodeTable::None) codes = look_up<S.table>(codes);
      return prepare<S>(codes, j % 2);
    }
  };
  PKC_INLINE Packed packed(int v, int g) const { return {start(v, 4) + kLayout.groups + g * kLayout.group_bytes}; }

  PKC_INLINE Words integers(int v, int j) const {
    return integers_of(S, j, [&](int offset) PKC_LAMBDA { return fetch<Words>(start(v, 4) + offset); });
  }

  PKC_INLINE Floats scale(int v) const {
    if constexpr (!S.scale_is_exponent()) return load_halves(start(v, 2) + kLayout.scales);
    return Floats(power_of(__builtin_convertvector(fetch<Many<uint8_t, kLanes>>(start(v, 1) + kLayout.scales), Words)));
  }
  PKC_INLINE Floats offset(int v) const {
    const Floats stored = load_halves(start(v, 2) + kLayout.offsets);
    return S.has_factors() ? -stored : stored;
  }

 private:
  static constexpr PanelLayout kLayout{S};
  static constexpr int kAhead = 512;

  // Of vector v's part of the block's first line, if a row has so many bytes there.
  PKC_INLINE const char* start(int v, int bytes) const {
    return block_ + v / kInPanel * stride_ + v % kInPanel * kLanes * bytes;
  }

  const char* block_;
  int64_t stride_, tile_stride_;
  int64_t left_;  // the bytes from here to the panel's end
};

// What a block has besides its codes, for each vector.
template <Scheme S>
struct Header {
  static constexpr int kSpans = S.has_factors() ? S.spans() : 1;
  Floats scale[kVectors], offset[kVectors];
  Words factor[kSpans][kVectors];
  Floats minimum[kSpans][kVectors];

  PKC_INLINE void read(const Weights<S>& weights) {
    PKC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      scale[v] = weights.scale(v);
      if constexpr (S.has_offset) offset[v] = weights.offset(v);
      each_index<S.integers() / 4>([&](auto j) PKC_LAMBDA {
        const Words four = weights.integers(v, j);
        each_index<4>([&](auto byte) PKC_LAMBDA {
          constexpr int kByte = decltype(byte)(), kNumber = 4 * decltype(j)() + kByte;
          if constexpr (kNumber < kSpans)
            factor[kNumber][v] = factor_of<S, kByte>(four);
          else
            minimum[kNumber - kSpans][v] = to_floats(integer_in<S, kByte>(four));
        });
      });
    }
  }

  PKC_INLINE void give_factors(int v, int g, auto& to) const {
    for (int span = 0; span < S.has_factors() * kGroup / S.span; ++span)
      to.factor[span] = factor[g * kGroup / S.span + span][v];
  }

  // Adds a block's terms to a row's totals. `x` is the row's first group in the block, and the next is `stride` on.
  PKC_INLINE void finish(const Rounded<kWidens<S>>* x, int64_t stride, const Words* dots, Floats* totals) const {
    constexpr int kInGroup = kGroup / S.span;
    Floats rest[kVectors];  // floats hold these sums exactly
    each_cell<S.has_offset * kSpans, kVectors>([&](int span, int v) PKC_LAMBDA {
      const Floats sum = Floats(Words{} + x[span / kInGroup * stride].of_span[span % kInGroup]);
      rest[v] = S.has_factors() ? fma(minimum[span][v], sum, span ? rest[v] : Floats{}) : sum;
    });
    PKC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Floats term = to_floats(dots[v]) * scale[v];
      if constexpr (S.has_offset) term = fma(rest[v], offset[v], term);
      totals[v] = fma(term, in_each_lane(x->step), totals[v]);
    }
  }
};

template <Scheme S, int Rows, int Vectors>
PKC_INLINE void add_group(const auto* w, const Rounded<kWidens<S>>* x, Words (&sums)[Rows][Vectors]) {
  PKC_UNROLL
  for (int span = 0; span < kGroup / S.span; ++span) add_products<S>(w, x, span, sums);
}

// One row is bound by memory, from which a core gets more if it reads several places in turn. So it takes several
// tiles.
template <Scheme S>
PKC_OUTLINE void multiply_one_row(const cpu::IntegerTile& tile) {
  constexpr int kMostTiles = cpu::kPanelsForOneRow / kTilePanels;
  const int tiles = tile.count;
  const auto* x = reinterpret_cast<const Rounded<kWidens<S>>*>(tile.x);
  auto* totals = reinterpret_cast<Floats(*)[kVectors]>(tile.totals);
  for (int t = 0; t < tiles; ++t)
    for (Floats& total : totals[t]) total = Floats{};
  const auto add = [&](const Weights<S>& weights, const Header<S>& header, int g, Words(&dots)[1][kVectors])
                       PKC_LAMBDA {
                         weights.prefetch(g);
                         typename Weights<S>::Packed w[kVectors];
                         each_index<kVectors>([&](int v) PKC_LAMBDA {
                           w[v] = weights.packed(v, g);
                           header.give_factors(v, g, w[v]);
                         });
                         add_group<S>(w, x + g, dots);
                       };
  Weights<S> first(tile);
  for (const auto* end = x + tile.groups; x < end; x += S.groups(), first.advance()) {
    if constexpr (S.has_factors()) {
      Header<S> headers[kMostTiles];
      Words dots[kMostTiles][1][kVectors] = {};
      for (int t = 0; t < tiles; ++t) headers[t].read(first.of_tile(t));
      for (int g = 0; g < S.groups(); ++g)
        for (int t = 0; t < tiles; ++t) add(first.of_tile(t), headers[t], g, dots[t]);
      for (int t = 0; t < tiles; ++t) headers[t].finish(x, 1, dots[t][0], totals[t]);
    } else {
      for (int t = 0; t < tiles; ++t) {
        Header<S> header;
        Words dots[1][kVectors] = {};
        header.read(first.of_tile(t));
        add(first.of_tile(t), header, 0, dots);
        header.finish(x, 1, dots[0], totals[t]);
      }
    }
  }
}

template <Scheme S>
void multiply(const cpu::IntegerTile& tile) {
  if (tile.rows == 1) return multiply_one_row<S>(tile);
  const int64_t rows = tile.rows;
  const auto* x = reinterpret_cast<const Rounded<kWidens<S>>*>(tile.x);
  auto* totals = reinterpret_cast<Floats(*)[kVectors]>(tile.totals);
  auto* dots = reinterpret_cast<Words(*)[kVectors]>(totals + rows);
  for (int64_t r = 0; r < (1 + S.has_factors()) * rows; ++r)
    for (Floats& total : totals[r]) total = Floats{};
  Weights<S> weights(tile);
  for (int64_t left = tile.groups; left > 0; left -= S.groups(), weights.advance()) {
    Header<S> header;
    header.read(weights);
    for (int g = 0; g < S.groups(); ++g, x += rows) {
      weights.prefetch(g);
      Unpacked<kWidens<S>> w[kVectors];
      PKC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        each_index<(kQuads << kWidens<S>)>([&](int j) PKC_LAMBDA { w[v].words[j] = weights.packed(v, g).word(j); });
        header.give_factors(v, g, w[v]);
      }
      const auto take = [&](int64_t first, auto count) PKC_LAMBDA {
        Words sums[count.value][kVectors] = {};
        add_group<S>(w, x + first, sums);
        PKC_UNROLL
        for (int r = 0; r < count.value; ++r)
          if constexpr (S.has_factors())
            each_index<kVectors>([&](int v) PKC_LAMBDA { dots[first + r][v] += sums[r][v]; });
          else
            header.finish(x + first + r, 0, sums[r], totals[first + r]);
      };
      int64_t r = 0;
      for (; r < rows % kRowsAtOnce; ++r) take(r, std::integral_constant<int, 1>());
#ifdef PKC_TAKES_PAIRS_OF_ROWS
      for (auto& each : w) arrange_for_rows(each);
#endif
      for (; r < rows; r += kRowsAtOnce) take(r, std::integral_constant<int, kRowsAtOnce>());
    }
    for (int64_t r = 0; S.has_factors() && r < rows; ++r) {
      header.finish(x - S.groups() * rows + r, rows, dots[r], totals[r]);
      for (Words& dot : dots[r]) dot = Words{};
    }
  }
}

template <Quantized Format>
constexpr cpu::IntegerKernel kernel_of() {
  constexpr Scheme kScheme = scheme_of(Format);
  return {kVectors * kLanes, sizeof(Rounded<kWidens<kScheme>>), round_row<kScheme>, multiply<kScheme>};
}

}  // namespace

using enum Quantized;
extern const cpu::IntegerKernel kernels[kQuantizedFormats] = {
    kernel_of<Q8_0>(),   kernel_of<Q4_0>(),   kernel_of<Q4_1>(),  kernel_of<Q5_0>(), kernel_of<Q5_1>(),
    kernel_of<Q2_K>(),   kernel_of<Q3_K>(),   kernel_of<Q4_K>(),  kernel_of<Q5_K>(), kernel_of<Q6_K>(),
    kernel_of<IQ4_NL>(), kernel_of<IQ4_XS>(), kernel_of<MXFP4>(),
};

}  // namespace pkc::PKC_TARGET
