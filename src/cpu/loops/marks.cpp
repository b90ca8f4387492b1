#include "cpu/loops/marks.h"

#include "math/probabilities.h"

namespace pkc::PKC_TARGET {
namespace {

// Of ordinary data, so many values nearly always include a negative one.
constexpr int kFirstLook = 16;

struct Tally {
  Vector mass = 0, peak = 0;

  PKC_INLINE void add(Vector values) {
    mass = mass + mass_of(values);
    peak = max(peak, values);
  }
};

Real sum_of_lanes(Vector values) {
  Real lanes[kLanes], sum = 0;
  store_reals(lanes, values);
  for (const Real lane : lanes) sum += lane;
  return sum;
}

template <Type T>
bool holds_probabilities(const char* line, int64_t depth) {
  constexpr int kBetweenChecks = 256;
  Tally tally;
  for (int64_t k = 0; k < depth;) {
    const int64_t end = min(k + kBetweenChecks, depth);
    for (; k + kLanes <= end; k += kLanes) tally.add(Io::load<T>(line + k * size_of(T), Full{}));
    if (k < end) tally.add(Io::load<T>(line + k * size_of(T), int(end - k)));
    if (!(sum_of_lanes(tally.mass) < kMassLimit)) return false;
    k = end;
  }
  return any(Vector(0) < tally.peak);
}

// Each line is contiguous.
template <Type T>
int64_t mark_along(const Matrix lines, int64_t count, int64_t depth, Real* marks) {
  constexpr int kLinesAhead = 32;
  int64_t found = 0;
  for (int64_t number = 0; number < count; ++number) {
    const char* line = lines.at(number, 0);
    __builtin_prefetch(lines.at(min(number + kLinesAhead, count - 1), 0), 0, 2);
    unsigned negatives = 0;
    if (depth >= kFirstLook)
      each_index<kFirstLook / kLanes>([&](int i) PKC_LAMBDA {
        negatives |= lanes_of(Io::load<T>(line + i * kLanes * size_of(T), Full{}) < Vector(0));
      });
    if (negatives || !holds_probabilities<T>(line, depth)) continue;
    ++found;
    if (marks) marks[number] = 1;
  }
  return found;
}

// A lane takes a line. load(at, live) gives the values of `live` lines at one k, and then zeros.
int64_t mark_across(const Matrix lines, int64_t count, int64_t depth, Real* marks, auto load) {
  constexpr int kBetweenChecks = kFirstLook / 2;
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += kLanes) {
    const int live = int(min<int64_t>(kLanes, count - first));
    const unsigned live_lanes = (1u << live) - 1;
    unsigned undecided = live_lanes;
    Tally tally;
    for (int64_t k = 0; k < depth && undecided;) {
      for (const int64_t end = min(k + kBetweenChecks, depth); k < end; ++k) tally.add(load(lines.at(first, k), live));
      undecided = lanes_of(tally.mass < Vector(kMassLimit)) & live_lanes;
    }
    for (unsigned left = undecided & lanes_of(Vector(0) < tally.peak); left; left &= left - 1) {
      ++found;
      if (marks) marks[first + __builtin_ctz(left)] = 1;
    }
  }
  return found;
}

}  // namespace

int64_t mark_probabilities(const Matrix& lines, int64_t count, int64_t depth, Real* marks) {
  if (marks) memset(marks, 0, whole_vectors(count) * sizeof(Real));
  int64_t found = 0;
  const auto along = [&](auto tag) { found = mark_along<tag.value>(lines, count, depth, marks); };
  const auto across = [&](auto tag) {
    found = mark_across(lines, count, depth, marks, [](const char* at, int live) PKC_LAMBDA {
      constexpr Type kType = decltype(tag)::value;
      return live == kLanes ? Io::load<kType>(at, Full{}) : Io::load<kType>(at, live);
    });
  };
  if (lines.lies_by_rows() && with_vector_type(lines.type, along)) return found;
  if (lines.lies_by_columns() && with_vector_type(lines.type, across)) return found;
  return mark_across(lines, count, depth, marks, [&](const char* at, int live) {
    Real values[kLanes] = {};
    for (int i = 0; i < live; ++i) values[i] = read<Real>(at + i * lines.stride, lines.type);
    return load_reals(values);
  });
}

}  // namespace pkc::PKC_TARGET
