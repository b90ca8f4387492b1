// The four passes of a row op over one piece. Each keeps one result a lane, whether the lanes hold the columns of one
// row or one column of several rows.
#pragma once
#include "cpu/io/stream.h"
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

template <class V>
struct TopTwo {
  V first, second;
};

template <class V>
PKC_INLINE TopTwo<V> join(TopTwo<V> a, TopTwo<V> b) {
  return {max(a.first, b.first), max(min(a.first, b.first), max(a.second, b.second))};
}

// x86's maximum drops a NaN, so NaN is looked for separately, two vectors at a time.
template <class V, class H>
PKC_INLINE TopTwo<V> top_two(Pair<H> x, Mask<V>& nan) {
  if constexpr (kVectors<H> > 1) {
    return join(top_two<V>(x.a, nan), top_two<V>(x.b, nan));
  } else {
    nan = nan | either_nan(x.a, x.b);
    return {max(x.a, x.b), min(x.a, x.b)};
  }
}

template <class Reduction, class V>
__attribute__((noinline)) void leaders_pass(const Reduction& op, const Piece<V>& given, Leaders<V>& leaders) {
  constexpr int kInputs = kLeaderInputs<Reduction>;
  Piece<V> piece = given;
  TopTwo<V> top{leaders.first, leaders.second};
  V peak = leaders.peak;
  Mask<V> nan = either_nan(top.first, top.first);
  sweep<V>(piece.count, piece.head_for(piece.in[0]), [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    if constexpr (kVectors<W> > 1)
      if (piece.in[0].ahead) piece.template prefetch<kInputs, W, 3>();
    const Inputs<W> in = piece.template load<kInputs, W>(live);
    if constexpr (kVectors<W> > 1) {
      top = join(top, top_two<V>(in.x, nan));
    } else {
      const V x = where_live<V>(in.x, live, -Format<V>::kInfinity);
      nan = nan | either_nan(x, x);
      top = {max(top.first, x), max(top.second, min(top.first, x))};
    }
    if constexpr (Reduction::kHasMagnitude) {
      const auto larger = [](V a, V b) PKC_LAMBDA { return max_magnitude(a, b); };
      peak = larger(peak, fold(where_live<V>(op.magnitude(in), live, 0), larger));
    }
  });
  leaders = {select(nan, V(Format<V>::kNan), top.first), top.second, peak};
}

template <class Reduction, class V>
__attribute__((noinline)) void peaks_pass(const Reduction& shared_op, const Piece<V>& given, const Leaders<V>& leaders,
                                          Peaks<V>& result) {
  const Reduction op = shared_op;
  const Anchors<V> anchors(leaders, {});
  Piece<V> piece = given;
  V highest = result.above, lowest = -result.below;
  sweep<V>(piece.count, piece.head_for(piece.in[0]), [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    const W term = where_live<V>(op.sized_term(anchors, piece.template load<Reduction::kInputs, W>(live)), live, 0);
    highest = max(highest, fold(term, [](V a, V b) PKC_LAMBDA { return max(a, b); }));
    lowest = min(lowest, fold(term, [](V a, V b) PKC_LAMBDA { return min(a, b); }));
  });
  result = {highest, -lowest};
}

template <class V, int Count>
PKC_INLINE void clear(Limbs<Bits<V>> (&sums)[Count]) {
  PKC_UNROLL
  for (auto& sum : sums) sum.top = sum.middle = sum.low = bits(V(0));
}

// A piece has at most this many whole vectors, which leaves room for a head and a tail before the sums must carry.
constexpr int kVectorsPerPiece = kTermsBetweenCarries - 16;

template <class Reduction, class V>
__attribute__((noinline)) void sums_pass(const Reduction& op, const Piece<V>& given, const Leaders<V>& leaders,
                                         const Peaks<V>& peaks, Limbs<Bits<V>>* sums) {
  const Anchors<V> anchors(leaders, peaks);
  using I = Bits<V>;
  constexpr int kSums = Reduction::kSums;
  Piece<V> piece = given;
  I middle[kSums], low[kSums];
  PKC_UNROLL
  for (int k = 0; k < kSums; ++k) middle[k] = sums[k].middle, low[k] = sums[k].low;
  int taken = 0;
  sweep<V>(piece.count, piece.head_for(piece.in[0]), [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    // This pass is bound by arithmetic, so the next rows' trip from memory hides behind it.
    piece.template prefetch<Reduction::kInputs, W, 2>();
    Term<W> terms[kSums];
    op.terms(anchors, piece.template load<Reduction::kInputs, W>(live), terms);
    PKC_UNROLL
    for (int k = 0; k < kSums; ++k) {
      const Digits<W> digits({where_live<V>(terms[k].mantissa, live, 0), terms[k].power});
      const auto add = [](I a, I b) PKC_LAMBDA { return a + b; };
      middle[k] = middle[k] + fold(digits.middle, add), low[k] = low[k] + fold(digits.low, add);
    }
    taken += kVectors<W>;
  });
  PKC_UNROLL
  for (int k = 0; k < kSums; ++k) sums[k].middle = middle[k], sums[k].low = low[k], settle<V>(sums[k], taken);
}

template <class Op, class V>
__attribute__((noinline)) void map_pass(const Op& shared_op, const Piece<V>& given, const Finish<V>& shared_row) {
  const Op op = shared_op;
  const Finish<V> row = shared_row;
  Piece<V> piece = given;
  const int head = piece.head_for(piece.out[0]);
  const bool past_cache = piece.past_cache && head >= 0;
  sweep<V>(piece.count, head, [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    piece.out[0].template store<false>(op.map(row, piece.template load<Op::kInputs, W>(live)), live, past_cache);
  });
}

// ---- From one result a lane to one result a row.

template <int Distance, class T, class Swap, class Join>
PKC_INLINE T across_lanes(T value, Swap swap, Join join) {
  if constexpr (Distance == 0)
    return value;
  else
    return across_lanes<Distance / 2>(join(value, swap(value, std::integral_constant<int, Distance>{})), swap, join);
}

template <class V>
PKC_INLINE Scalar<V> first_lane(V value) {
  return fetch<Scalar<V>>(reinterpret_cast<const char*>(&value));
}

template <class V, class Join>
PKC_INLINE Scalar<V> join_lanes(V value, Join join) {
  if constexpr (kLanes<V> == 1)
    return value;
  else
    return first_lane(
        across_lanes<kLanes<V> / 2>(value, [](V v, auto d) PKC_LAMBDA { return swap_lanes<d()>(v); }, join));
}

template <bool WithPeak, class V>
PKC_INLINE Leaders<Scalar<V>> of_row(const Leaders<V>& lanes) {
  TopTwo<V> top{lanes.first, lanes.second};
  if constexpr (kLanes<V> > 1)
    top = across_lanes<kLanes<V> / 2>(
        top,
        [](TopTwo<V> t, auto d) PKC_LAMBDA { return TopTwo<V>{swap_lanes<d()>(t.first), swap_lanes<d()>(t.second)}; },
        [](TopTwo<V> a, TopTwo<V> b) PKC_LAMBDA { return join(a, b); });
  const bool nan = Memory<V>::any(either_nan(lanes.first, lanes.first));
  return {nan ? Format<V>::kNan : first_lane(top.first), first_lane(top.second),
          WithPeak ? join_lanes(lanes.peak, [](V a, V b) PKC_LAMBDA { return max_magnitude(a, b); }) : 0};
}

template <class V>
PKC_INLINE Peaks<Scalar<V>> of_row(const Peaks<V>& lanes) {
  const auto larger = [](V a, V b) PKC_LAMBDA { return max(a, b); };
  return {join_lanes(lanes.above, larger), join_lanes(lanes.below, larger)};
}

template <class V>
PKC_INLINE RowSum sum_of_row(const Limbs<Bits<V>>& lanes) {
  const auto total = [](Bits<V> limb) PKC_LAMBDA {
    return bits(join_lanes(from_bits(limb), [](V a, V b) PKC_LAMBDA { return from_bits(bits(a) + bits(b)); }));
  };
  return widened<typename Format<V>::Word>({total(lanes.top), total(lanes.middle), total(lanes.low)});
}

// ---- A struct of vectors, seen as one struct of scalars a lane.

template <template <class> class S, class V>
PKC_INLINE S<Scalar<V>> lane_of(const S<V>& all, int lane) {
  using C = Scalar<V>;
  S<C> one;
  PKC_UNROLL
  for (size_t i = 0; i < sizeof one / sizeof(C); ++i)
    memcpy(reinterpret_cast<char*>(&one) + i * sizeof(C),
           reinterpret_cast<const char*>(&all) + i * sizeof(V) + lane * sizeof(C), sizeof(C));
  return one;
}

template <template <class> class S, class V>
PKC_INLINE void set_lane(S<V>& all, int lane, const S<Scalar<V>>& one) {
  using C = Scalar<V>;
  PKC_UNROLL
  for (size_t i = 0; i < sizeof one / sizeof(C); ++i)
    memcpy(reinterpret_cast<char*>(&all) + i * sizeof(V) + lane * sizeof(C),
           reinterpret_cast<const char*>(&one) + i * sizeof(C), sizeof(C));
}

template <class V, template <class> class S>
PKC_INLINE S<V> in_every_lane(const S<Scalar<V>>& one) {
  using C = Scalar<V>;
  S<V> all;
  PKC_UNROLL
  for (size_t i = 0; i < sizeof one / sizeof(C); ++i)
    put(reinterpret_cast<char*>(&all) + i * sizeof(V),
        V(fetch<C>(reinterpret_cast<const char*>(&one) + i * sizeof(C))));
  return all;
}

}  // namespace pkc::PKC_TARGET
