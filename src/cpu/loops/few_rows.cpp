#include "cpu/loops/few_rows.h"

#include "cpu/runtime/progress.h"

namespace pkc::PKC_TARGET {
namespace {

constexpr int kRowOfA = FewRowsScratch::kDepth + FewRowsScratch::kGap;
constexpr int kLeastLead = 8192;  // bytes of b that are asked for before they are needed

// A stretch of k, for which `scratch.a` is filled.
struct Stretch {
  Matrix b;
  int64_t depth, columns;
  int rows;
  Order order;
  bool is_first, is_last;
};

// Each of b's columns is contiguous, as a linear layer's weights are. They are transposed in registers, in Groups of
// kLanes columns. If those are too few chains to hide their latency, several Runs of k are taken at once.
template <Type T, int Rows, int Groups, int Runs = 1>
void along_columns(const Stretch& stretch, FewRowsScratch& scratch) {
  static_assert(FewRowsScratch::kDepth % (Runs * kRun) == 0, "several runs have no tail");
  constexpr int kChains = Groups * Runs;  // chain g is for group g % Groups, in run g / Groups
  constexpr int kStep = max(64 / size_of(T), kTransposed<T>);
  // The next columns are asked for in a few long streams, which memory serves faster than one for each column.
  constexpr int kStreams = 4, kColumnsOfStream = Groups * kLanes / kStreams;
  const Matrix b = stretch.b;
  const int64_t depth = stretch.depth;
  const int64_t columns = stretch.columns;
  const int64_t bytes = depth * size_of(T);
  const int64_t lead = ceil_div(kLeastLead, Groups * kLanes * bytes) * Groups * kLanes;
  for (int64_t column = 0; column < columns; column += Groups * kLanes) {
    // Past the last column there is nothing that repays the memory's time.
    const char* column_ahead = b.at(0, column + lead < columns ? column + lead : column);
    int64_t asked = 0;
    for (int64_t k = 0; k < depth; k += (Runs - 1) * kRun) {
      const int64_t end = min(k + kRun, depth);
      Chains<Rows, 1> chains[kChains];
      each_index<kChains>([&](int g) PKC_LAMBDA { chains[g].each([](Vector& sum, int, int) PKC_LAMBDA { sum = 0; }); });
      const auto link = [&](int g, const Real* a, Vector across) PKC_LAMBDA {
        chains[g].extend([&](int i) PKC_LAMBDA { return a + i * kRowOfA; }, [&](int) PKC_LAMBDA { return across; });
      };
      for (; k + kStep <= end; k += kStep) {
        each_index<kChains>([&](int g) PKC_LAMBDA {
          const int64_t own_k = k + g / Groups * kRun;
          const char* corner = b.data + own_k * size_of(T) + (column + g % Groups * kLanes) * b.step;
          const Real* a = scratch.a + own_k;
          const char* ahead = column_ahead + asked;
          pin(corner);
          pin(a);
          each_index<kStreams>([&](int) PKC_LAMBDA {
            pin(ahead);
            each_index<kLanes / kStreams>([&](int line) PKC_LAMBDA { __builtin_prefetch(ahead + 64 * line, 0, 2); });
            ahead += kColumnsOfStream * b.step;
          });
          asked += kLanes / kStreams * 64;
          if (asked >= bytes) {
            asked -= bytes;
            column_ahead += b.step;
          }
          each_index<kStep / kTransposed<T>>([&](int part) PKC_LAMBDA {
            each_transposed<T>(corner + part * kTransposed<T> * size_of(T), b.step,
                               [&](int j, Vector across)
                                   PKC_LAMBDA { link(g, a + part * kTransposed<T> + j, across); });
          });
        });
      }
      for (; Runs == 1 && k < end; ++k)
        each_index<Groups>([&](int g) PKC_LAMBDA {
          const char* corner = b.at(k, column + g * kLanes);
          link(g, scratch.a + k, from_lanes([&](int i) PKC_LAMBDA { return read_as<Real>(corner + i * b.step, T); }));
        });
      each_index<kChains>([&](int g) PKC_LAMBDA {
        chains[g].each([&](Vector& sum, int i, int) PKC_LAMBDA {
          Real* total = scratch.totals + i * (columns + FewRowsScratch::kGap) + column + g % Groups * kLanes;
          store_reals(total, load_reals(total) + sum);
        });
      });
    }
  }
}

// Each of b's rows is contiguous. A strip of them is read from end to end, and the chains wait in the cache.
template <Type T, int Rows, int Strip>
void along_rows(const Stretch& stretch, FewRowsScratch& scratch) {
  constexpr int kVectors = kFewRowsGrain / kLanes;
  const Matrix b = stretch.b;
  const int64_t depth = stretch.depth;
  const int64_t columns = stretch.columns;
  const int rows = stretch.rows;
  const int64_t pitch = columns + FewRowsScratch::kGap;
  // Each row asks for what it will read kLead bytes on, which may lie in a later strip.
  constexpr int64_t kLead = kLeastLead / 8;
  const int64_t bytes = columns * size_of(T);
  const int64_t along = bytes > kLead ? kLead : 0;
  const int64_t across = ceil_div(kLead, bytes) * Strip * b.stride - (along ? bytes - along : 0);
  const bool in_runs = stretch.order == Order::Runs;
  for (int64_t k = 0; k < depth; k += Strip) {
    const int64_t count = min<int64_t>(Strip, depth - k);
    const bool starts = in_runs ? k % kRun == 0 : k == 0 && stretch.is_first;
    const bool ends = (in_runs && (k + Strip) % kRun == 0) || (stretch.is_last && k + count == depth);
    for (int64_t column = 0; column < columns; column += kVectors * kLanes) {
      const int64_t lead = along && column * size_of(T) + along < bytes ? along : across;
      for (int first = 0; first < rows; first += Rows) {
        const auto each_at = [&](Chains<Rows, kVectors>& chains, Real* all, auto use) PKC_LAMBDA {
          Real* at = all + first * pitch + column;
          chains.each([&](Vector& sum, int, int j) PKC_LAMBDA {
            use(sum, at + j * kLanes);
            if (j == kVectors - 1) pin(at += pitch);
          });
        };
        Chains<Rows, kVectors> chains;
        if (starts)
          chains.each([](Vector& sum, int, int) PKC_LAMBDA { sum = 0; });
        else
          each_at(chains, scratch.sums, [](Vector& sum, Real* at) PKC_LAMBDA { sum = load_reals(at); });
        const char* row = b.data + k * b.stride + column * size_of(T);
        const Real* a = scratch.a + first * kRowOfA + k;
        pin(a);
        const auto link = [&](int d) PKC_LAMBDA {
          chains.extend([&](int i) PKC_LAMBDA { return a + i * kRowOfA + d; },
                        [&](int j) PKC_LAMBDA { return Io::load<T>(row + j * kLanes * size_of(T), Full{}); });
          for (int line = 0; line < kFewRowsGrain * size_of(T); line += 64) __builtin_prefetch(row + lead + line, 0, 3);
          pin(row += b.stride);
        };
        if (count == Strip)
          each_index<Strip>(link);
        else
          for (int d = 0; d < count; ++d) link(d);
        if (ends)
          each_at(chains, scratch.totals,
                  [](Vector sum, Real* at) PKC_LAMBDA { store_reals(at, load_reals(at) + sum); });
        else
          each_at(chains, scratch.sums, [](Vector sum, Real* at) PKC_LAMBDA { store_reals(at, sum); });
      }
    }
  }
}

struct Loop {
  void (*run)(const Stretch&, FewRowsScratch&);
  int rows;  // at a time. Rows of zeros make up the last of them.
};

template <Type T>
Loop loop_along_rows(int rows) {
  constexpr Loop kOfFewest[] = {{along_rows<T, 1, 8>, 1}, {along_rows<T, 2, 8>, 2}};
  if (rows <= 2) return kOfFewest[rows - 1];
  if (rows <= 4) return {along_rows<T, 4, 8>, 4};
  const bool fours_waste_less = (-rows & 3) < (6 - rows % 6) % 6;
  if constexpr (kRegisters == 32)
    if (fours_waste_less && (-rows & 7) < 4) return {along_rows<T, 8, 16>, 8};
  return fours_waste_less ? Loop{along_rows<T, 4, 16>, 4} : Loop{along_rows<T, 6, 16>, 6};
}

template <Type T>
Loop loop_along_columns(const Factors& block) {
  const int rows = int(block.rows);
  const int64_t step = block.b.step;
  // Narrow vectors need two groups for enough chains. But twice as many long columns would crowd the cache's sets.
  if constexpr (kLanes < 16) {
    constexpr Loop kOfPairs[] = {{along_columns<T, 1, 2>, 1}, {along_columns<T, 2, 2>, 2}, {along_columns<T, 4, 2>, 4}};
    if (rows <= 4 && max(step, -step) < 2048 * size_of(T)) return kOfPairs[min(rows - 1, 2)];
    // Large weights of floats wait for memory and not for the chains, and memory serves one run better.
    const bool waits_for_memory = T == Type::Float32 && block.depth * block.columns > 1 << 20;
    if (rows == 1 && block.depth % (2 * kRun) == 0 && !waits_for_memory) return {along_columns<T, 1, 1, 2>, 1};
  }
  return with_indices<kFewRowsByColumns / 2>([&](auto... pairs) {
    constexpr Loop kByRows[] = {{along_columns<T, 1, 1>, 1}, {along_columns<T, 2 * pairs + 2, 1>, 2 * pairs + 2}...};
    return kByRows[rows == 1 ? 0 : (rows + 1) / 2];
  });
}

}  // namespace

bool suits_few_rows(const Factors& factors) {
  const Matrix& b = factors.b;
  const int most_rows = b.lies_by_rows() ? kFewRowsByRows : b.lies_by_columns() ? kFewRowsByColumns : 0;
  return kHasFewRows && factors.rows <= most_rows && factors.columns >= kFewRowsGrain &&
         with_vector_type(b.type, [](auto) {});
}

int64_t most_columns_of_few_rows(int64_t rows) {
  return FewRowsScratch::kSums / (rows + 3) / kFewRowsGrain * kFewRowsGrain;
}

Matrix multiply_few_rows(const Factors& block, Order order, FewRowsScratch& scratch) {
  Loop loop{nullptr, 1};
  with_vector_type(block.b.type, [&](auto tag) {
    if constexpr (kHasFewRows)
      loop =
          block.b.lies_by_rows() ? loop_along_rows<tag.value>(int(block.rows)) : loop_along_columns<tag.value>(block);
  });
  const int rows = int(ceil_div(block.rows, loop.rows) * loop.rows);
  const int64_t pitch = block.columns + FewRowsScratch::kGap;
  memset(scratch.totals, 0, rows * pitch * sizeof(Real));
  cpu::Progress progress;
  for (int64_t k = 0; k < block.depth; k += FewRowsScratch::kDepth) {
    const int64_t depth = min<int64_t>(FewRowsScratch::kDepth, block.depth - k);
    Panels<kRowOfA>(scratch.a, block.rows).fill(block.a.from(0, k), depth);
    for (int64_t row = block.rows; row < rows; ++row) memset(scratch.a + row * kRowOfA, 0, depth * sizeof(Real));
    loop.run({block.b.from(k, 0), depth, block.columns, rows, order, k == 0, k + depth == block.depth}, scratch);
    progress.add(depth * block.columns);
  }
  return matrix_of(scratch.totals, pitch);
}

}  // namespace pkc::PKC_TARGET
