#include "cpu/loops/map.h"

namespace pkc::PKC_TARGET {
namespace {

// One short contiguous run of the computing type is most small calls, and needs no ports.
bool run_directly(const Call& call, MapKernel kernel) {
  if (call.rows != 1 || call.width > kElementsPerTask) return false;
  for (int slot = 0; slot < call.declared->inputs + call.declared->outputs; ++slot) {
    const Operand& operand = call.operand[slot];
    const bool is_unwanted = !operand.data && call.declared->role[slot] == Role::MaskOutput;
    if (!is_unwanted && (operand.type != kTypeOf<Real> || operand.step != sizeof(Real))) return false;
  }
  const RowRun rows(call, 0, 1);
  const int index = call.declared->slot_of(Role::Index);
  const uint64_t step = index < 0 ? 0 : uint64_t(call.operand[index].step);
  kernel.run(kernel.op, {nullptr, rows[0], 0, {1, call.width}, 1, false, 0, step, nullptr});
  return true;
}

}  // namespace

Mapper::Mapper(const Call& call, MapKernel kernel, bool past_cache)
    : call_(call),
      kernel_(kernel),
      past_cache_(past_cache),
      index_(call.declared->slot_of(Role::Index)),
      ports_(call, Lay::ColumnPerLane) {}

Mapper::~Mapper() {
  if (past_cache_) Io::fence();
}

bool Mapper::follows_on(int slot, int64_t length) const {
  const Operand& operand = call_.operand[slot];
  return uint64_t(operand.stride[call_.rank - 1]) == uint64_t(length) * uint64_t(operand.step);
}

// Rows are run as one, with a bias repeated in its buffer. That repays copying other operands only if they are short.
int64_t Mapper::rows_together(int64_t length) const {
  constexpr int64_t kShortRow = 128;
  bool dense = length * 2 <= ports_.capacity;
  for (int slot = 0; slot < call_.declared->inputs + call_.declared->outputs; ++slot)
    dense &= call_.operand[slot].stride[call_.rank - 1] == 0 || follows_on(slot, length);
  return length <= kShortRow || dense ? ports_.capacity / length : 1;
}

void Mapper::run(int64_t first_row, int64_t end_row, int64_t begin, int64_t end, Real* terms) {
  constexpr int64_t kLongRow = 64 * kLanes;  // whose head and tail cost less than a bias's buffer does
  const int64_t length = end - begin;
  const int64_t longest = ports_.unbuffered ? cpu::kElementsBetweenChecks : ports_.capacity;
  const bool joins = end_row - first_row > 1 && (index_ < 0 || follows_on(index_, length));
  const bool in_turn = joins && ports_.unbuffered && !terms && length >= kLongRow;
  const int64_t together = in_turn ? max<int64_t>(longest / length, 1) : joins ? rows_together(length) : 1;
  const uint64_t step = index_ < 0 ? 0 : uint64_t(call_.operand[index_].step);
  while (first_row < end_row) {
    const RowRun rows(call_, first_row, end_row);
    for (int64_t i = 0; i < rows.rows; i += together)
      for (int64_t column = begin; column < end; column += longest) {
        const int64_t count = min(together, rows.rows - i);
        const int64_t repeats = in_turn ? count : 1;
        const Window window{in_turn ? 1 : count, min(longest, end - column)};
        const uint64_t index = index_ < 0 ? 0 : call_.row_offset(index_, first_row + i) + uint64_t(column) * step;
        const bool past_cache = past_cache_ && ports_.writes_in_place(window);
        ports_.count_work((repeats - 1) * window.columns);
        kernel_.run(kernel_.op, {&ports_, rows[i], column, window, repeats, past_cache, index, step, terms});
        ports_.close(rows[i], column, window);
        if (terms) terms += window.rows * window.columns;
      }
    first_row += rows.rows;
  }
}

void run_map(const Call& call, MapKernel kernel) {
  if (run_directly(call, kernel)) return;
  const bool past_cache = bypasses_cache(call);
  const int64_t tasks = task_count(call.rows * call.width);
  if constexpr (Io::kStoresPastCache) map_pages_ahead(call, tasks);
  split_elements(call, tasks, [&](int64_t first_row, int64_t end_row, int64_t begin, int64_t end) {
    const cpu::OffStack<Mapper> mapper(call, kernel, past_cache);
    mapper->run(first_row, end_row, begin, end);
  });
}

}  // namespace pkc::PKC_TARGET
