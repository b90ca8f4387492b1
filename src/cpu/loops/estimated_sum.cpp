#include "cpu/loops/estimated_sum.h"

#include "cpu/io/stream.h"

namespace pkc::PKC_TARGET {
namespace {

using Wide = Pair<Doubles>;

// A sum of squares bounds the terms' sizes in one instruction. This allows for its roundings, and for its underflow.
PKC_INLINE auto bound_from(auto squares) { return squares * 1.01f + 0x1p-120f; }

// Whether the two ends of an estimate have rounded alike, and not to so small a number that the bins would round twice.
// An infinity or a NaN among the terms or their squares makes the difference one too.
PKC_INLINE bool is_settled(auto low, auto high) {
  return all_below(abs(high - low), 0x1p-126f) && !any(abs(low) < 0x1p-100f);
}

PKC_INLINE Wide load_wide(const float* at) { return {load_widened(at), load_widened(at + kLanes / 2)}; }

// ---- Rows that lie along memory

constexpr int kChains = 4, kSteps = 128;  // a piece has so many vectors of sums, each of so many terms
constexpr int64_t kPiece = kChains * kSteps * kLanes;

struct Estimate {
  Compensated<double> sum{0, 0};
  double mass = 0;  // at least the sum of the terms' sizes
  double size = 0;  // at least the largest

  PKC_INLINE void merge(const Estimate& other) {
    const auto both = two_sum(sum.high, other.sum.high);
    sum = {both.high, both.low + (sum.low + other.sum.low)};
    mass += other.mass;
    size = max(size, other.size);
  }

  PKC_INLINE bool rounds(int64_t count, double divisor, float& result) const {
    const double total = sum.high + sum.low;
    // A term meets its chain's roundings, and a few more where chains, lanes and pieces are joined.
    const double own_error = (kSteps + 16) * 0x1p-53 * mass;
    const double error = own_error + largest_binned_error<float>(total, size, count);
    result = float((total - error) / divisor);
    return is_settled(result, float((total + error) / divisor));
  }
};

template <class V>
PKC_INLINE auto across_lanes(V all, auto join) {
  each_index<__builtin_ctz(Lanes<V>::kCount)>([&](auto level)
                                                  PKC_LAMBDA { all = join(all, swap_lanes<1 << level>(all)); });
  return all.v[0];
}

PKC_INLINE Estimate of_piece(const float* x, int64_t count) {
  Wide sums[kChains];
  Floats squares[kChains];
  each_index<kChains>([&](int i) PKC_LAMBDA {
    sums[i] = 0.0;
    squares[i] = 0;
  });
  const auto take = [&](int i, Floats terms, Wide wide) PKC_LAMBDA {
    squares[i] = fma(terms, terms, squares[i]);
    sums[i] = sums[i] + wide;
  };
  const int64_t steps = ceil_div(count, kChains * kLanes);
  for (; count >= kChains * kLanes; count -= kChains * kLanes, x += kChains * kLanes)
    each_index<kChains>([&](int i) PKC_LAMBDA {
      if (i * sizeof(Floats) % kCacheLine == 0) __builtin_prefetch(x + i * kLanes + kPrefetchBytes / sizeof(float));
      const float* at = x + i * kLanes;
      take(i, load_reals(at), load_wide(at));
    });
  each_index<kChains>([&](int i) PKC_LAMBDA {
    if (count <= i * kLanes) return;
    const int live = int(min<int64_t>(count - i * kLanes, kLanes));
    const Floats terms = Io::load<Type::Float32>(reinterpret_cast<const char*>(x + i * kLanes), live);
    take(i, terms, to_doubles(terms));
  });
  const auto plus = [](auto a, auto b) PKC_LAMBDA { return a + b; };
  const auto larger = [](Floats a, Floats b) PKC_LAMBDA { return max(a, b); };
  const double sum = across_lanes(fold((sums[0] + sums[1]) + (sums[2] + sums[3]), plus), plus);
  const double square = across_lanes(max(max(squares[0], squares[1]), max(squares[2], squares[3])), larger);
  const double bound = bound_from(square);
  return {{sum, 0}, kChains * kLanes * sqrt(double(steps) * bound), sqrt(bound)};
}

Estimate of_run(const char* row, int64_t begin, int64_t end) {
  Estimate all;
  cpu::Progress progress;
  for (int64_t column = begin; column < end; column += kPiece) {
    progress.add(kPiece);
    all.merge(of_piece(reinterpret_cast<const float*>(row) + column, min(kPiece, end - column)));
  }
  return all;
}

Estimate of_row(const char* row, int64_t width, int64_t parts) {
  constexpr int64_t kMostParts = 64;
  if (parts == 1) return of_run(row, 0, width);
  Estimate found[kMostParts], all;
  split(width, min(parts, kMostParts), kPiece,
        [&](int64_t part, int64_t begin, int64_t end) { found[part] = of_run(row, begin, end); });
  for (const Estimate& part : found) all.merge(part);
  return all;
}

// Some rows that lie a fixed stride apart, as a call of their own.
Call part_of(Call call, const RowRun& rows, int64_t first, int64_t count) {
  for (int slot = 0; slot < 2; ++slot) {
    call.operand[slot].data = rows[first](slot);
    call.operand[slot].stride[0] = rows.stride(slot);
  }
  call.rank = 1;
  call.rows = call.shape[0] = count;
  return call;
}

void sum_along(const Call& call, double divisor, BinnedWay binned) {
  const int64_t tasks = task_count(call.rows * call.width);
  const int64_t parts = tasks > 1 && call.rows < 2 * cpu::thread_count() ? task_count(call.width) : 1;
  split(call.rows, parts > 1 ? 1 : tasks, 1, [&](int64_t, int64_t first, int64_t end) {
    cpu::Progress progress;
    while (first < end) {
      const RowRun rows(call, first, end);
      first += rows.rows;
      for (int64_t row = 0, misses = 0; row < rows.rows; ++row) {
        progress.add(call.width);
        if (float y; of_row(rows[row](0), call.width, parts).rounds(call.width, divisor, y)) {
          put(rows[row](1), y);
          continue;
        }
        // Where many miss, as rows of zeros do, the next ones are not tried.
        const int64_t count = ++misses > 2 + row / 8 ? min<int64_t>(8 * kLanes, rows.rows - row) : 1;
        binned.run(part_of(call, rows, row, count));
        row += count - 1;
      }
    }
  });
}

// ---- Rows that lie side by side, with one in each lane

constexpr int kGroups = 64, kColumnsAtOnce = 8;

struct Groups {
  Wide sums[kGroups];
  Floats squares[kGroups];
};

template <int Columns>
PKC_INLINE void take_columns(const char* x, int64_t step, int groups, Groups& all) {
  for (int g = 0; g < groups; ++g, x += sizeof(Floats)) {
    Wide sum = all.sums[g];
    Floats squares = all.squares[g];
    each_index<Columns>([&](int column) PKC_LAMBDA {
      const float* at = reinterpret_cast<const float*>(x + column * step);
      squares = fma(load_reals(at), load_reals(at), squares);
      sum = sum + load_wide(at);
    });
    all.sums[g] = sum;
    all.squares[g] = squares;
  }
}

// The terms of one group of rows, a column at a time.
PKC_INLINE Stream columns_of(const Call& call, RowRun::Row first, int group) {
  const Operand& x = call.operand[0];
  return {first(0) + group * kLanes * size_of(x.type), x.step, 0, 0, x.type};
}

Floats binned_group(Stream columns, int64_t width, BinnedWay binned) {
  BinnedSum<Floats, false> sum;
  for (int64_t column = 0; column < width; ++column) {
    sum.add(columns.load<Floats>(Full{}));
    if (column % (kStepsBetweenSettles / 2) == 0) sum.settle(0);
  }
  sum.settle(0);
  Floats y;
  binned.finish(sum, y);
  return y;
}

void sum_groups(const Call& call, RowRun::Row first, int groups, double divisor, BinnedWay binned) {
  const int64_t step = call.operand[0].step, width = call.width;
  Groups all;
  memset(all.sums, 0, groups * sizeof(Wide));
  memset(all.squares, 0, groups * sizeof(Floats));
  int64_t column = 0;
  for (; column + kColumnsAtOnce <= width; column += kColumnsAtOnce)
    take_columns<kColumnsAtOnce>(first(0) + column * step, step, groups, all);
  for (; column < width; ++column) take_columns<1>(first(0) + column * step, step, groups, all);
  const float count = float(width), own_share = count * sqrt(count) * 0x1p-53f;
  for (int g = 0; g < groups; ++g) {
    const Floats size = sqrt(bound_from(all.squares[g]));
    const Wide error = to_doubles(size * own_share + largest_binned_error(to_floats(all.sums[g]), size, count));
    Floats y = to_floats((all.sums[g] - error) * (1 / divisor));
    if (!is_settled(y, to_floats((all.sums[g] + error) * (1 / divisor))))
      y = binned_group(columns_of(call, first, g), width, binned);
    put(first(1) + g * sizeof(Floats), y);
  }
}

// A few terms often add up to a border, which no estimate can settle. But if none is under 2^-16 of the largest, the
// bins hold them whole, and join them into an exact pair. Their sum is then exact in doubles too, and both round it
// once.
constexpr int64_t kFewTerms = 32;
constexpr int kBitsBelowLargest = kBinBits<float> * (kBins - 1) - 1;  // the fewest that the bins keep
static_assert(kBitsBelowLargest == Format<float>::kFractionBits + 16);

void sum_few_terms(const Call& call, RowRun::Row first, int groups, double, BinnedWay binned) {
  const int64_t width = call.width;
  for (int g = 0; g < groups; ++g) {
    Stream columns = columns_of(call, first, g);
    Wide sum = 0.0;
    Floats largest = 0, smallest = Format<float>::kInfinity;
    for (int64_t column = 0; column < width; ++column) {
      const Floats terms = columns.load<Floats>(Full{});
      sum = sum + to_doubles(terms);
      largest = max(largest, abs(terms));
      smallest = min(smallest, select(terms == 0, Floats(Format<float>::kInfinity), abs(terms)));
    }
    const bool are_close = !any(smallest < largest * 0x1p-16f);
    put(first(1) + g * sizeof(Floats),
        are_close ? to_floats(sum) : binned_group(columns_of(call, first, g), width, binned));
  }
}

void sum_across(const Call& call, double divisor, BinnedWay binned, decltype(sum_groups) sum_some) {
  split(call.rows, task_count(call.rows * call.width), kCacheLine, [&](int64_t, int64_t first, int64_t end) {
    cpu::Progress progress;
    while (first < end) {
      const RowRun rows(call, first, end);
      first += rows.rows;
      const int64_t whole = rows.rows / kLanes;
      for (int64_t g = 0; g < whole; g += kGroups) {
        progress.add(kGroups * kLanes * call.width);
        sum_some(call, rows[g * kLanes], int(min<int64_t>(kGroups, whole - g)), divisor, binned);
      }
      if (rows.rows % kLanes) binned.run(part_of(call, rows, whole * kLanes, rows.rows % kLanes));
    }
  });
}

}  // namespace

// Under 48 terms, too many sums lie on a border for an estimate. With very many in one chain, its error is too large.
void run_estimated_sums(const Call& call, double divisor, BinnedWay binned) {
  const Operand &x = call.operand[0], &y = call.operand[1];
  const int last = call.rank - 1;
  const bool lie_across =
      x.stride[last] == size_of(x.type) && y.stride[last] == sizeof(float) && call.shape[last] >= 8 * kLanes;
  if (y.type != Type::Float32) return binned.run(call);
  if (lie_across && call.width <= kFewTerms && divisor == 1) return sum_across(call, divisor, binned, sum_few_terms);
  if (x.type != Type::Float32) return binned.run(call);
  if (x.step == sizeof(float) && call.width >= 16 * kLanes) return sum_along(call, divisor, binned);
  if (lie_across && 48 <= call.width && call.width <= 1 << 14) return sum_across(call, divisor, binned, sum_groups);
  binned.run(call);
}

}  // namespace pkc::PKC_TARGET
