// Runs recorded Calls from PyTorch on the CPU, with one team of threads for all of them.
#pragma once
#include <algorithm>
#include <array>
#include <optional>

#include "call/program.h"
#include "cpu/loops/workers.h"
#include "cpu/runtime/exact.h"
#include "cpu/runtime/interrupt.h"

namespace pkc {

// A map with one row is cut along its columns, and any other call along its first axis.
inline bool is_cut_by_columns(const Call& call) { return call.rows == 1 && call.declared->shape == Shape::Map; }

// Makes the call into its part from `first` to `end`, of `units` equal parts. What lies in `scratch` holds only that
// part.
inline void cut(Call& call, int64_t units, int64_t first, int64_t end, std::span<char> scratch) {
  const bool by_columns = is_cut_by_columns(call);
  int64_t& length = by_columns ? call.width : call.shape[0];
  const int64_t unit = length / units;
  if (!by_columns) call.rows = call.rows / units * (end - first);
  length = unit * (end - first);
  for (Operand& operand : std::span(call.operand, call.declared->operands)) {
    if (!operand.data) continue;
    if (uintptr_t(operand.data) - uintptr_t(scratch.data()) >= scratch.size())
      operand.data += first * unit * (by_columns ? operand.step : operand.stride[0]);
    if (by_columns) operand.length = length;
  }
}

// The bytes that an input reaches over.
struct Extent {
  uintptr_t start, end;
  int64_t number;
};

// Adds three numbers for each input that starts within a group of others: its own, the first one's, and their distance.
inline void add_overlaps(std::vector<int64_t>& numbers, std::vector<Extent>& extents) {
  std::sort(extents.begin(), extents.end(),
            [](Extent a, Extent b) { return std::pair(a.start, a.number) < std::pair(b.start, b.number); });
  std::vector<std::array<int64_t, 3>> found;
  Extent group{};
  for (Extent each : extents) {
    if (each.start < group.end)
      found.push_back({each.number, group.number, int64_t(each.start - group.start)});
    else
      group = each;
    group.end = std::max(group.end, each.end);
  }
  std::sort(found.begin(), found.end());
  for (const auto& each : found) numbers.insert(numbers.end(), each.begin(), each.end());
}

// One call, or several that take turns on each tile of their arrays while it is in the cache.
struct Stage {
  int64_t first_word, end_word;
  int64_t units, units_of_tile, scratch_bytes;  // all 0 for one call
};

class Replay {
 public:
  static constexpr int64_t kScratch = 0;  // the number of the buffer that each thread has its own of
  static constexpr int64_t kFinished = -1, kInterrupted = -2;

  std::vector<int64_t> words;
  std::vector<Stage> stages;
  bool needs_threads = false;

  // Returns one of the two codes, or the number of a stage that found an index out of range.
  int64_t run(cpu::Backend backend, char* const* buffers, cpu::ShouldStop should_stop) const {
    std::optional<cpu::Watch> watch;
    if (should_stop) watch.emplace(should_stop);
    const cpu::Watch::Scope scope(watch ? &*watch : nullptr);
    size_t number = 0;
    const auto work = [&] {
      for (; number < stages.size(); ++number) {
        run_stage(stages[number], backend, buffers);
        if (number % kStagesBetweenChecks == 0) cpu::throw_if_interrupted();
      }
    };
    try {
      needs_threads ? cpu::with_team(&work, [](const void* at) { (*static_cast<decltype(&work)>(at))(); }) : work();
      return kFinished;
    } catch (const cpu::Interrupted&) {
      return kInterrupted;
    } catch (const cpu::BadIndex&) {
      return int64_t(number);
    }
  }

 private:
  static constexpr int kStagesBetweenChecks = 16;

  void run_stage(const Stage& stage, cpu::Backend backend, char* const* buffers) const {
    const std::span own(words.begin() + stage.first_word, words.begin() + stage.end_word);
    if (!stage.units)
      return replay(
          own, [&](int64_t number) { return buffers[number]; }, [&](Call& call) { cpu::run(backend, call, nullptr); });
    const int64_t tiles = baseline::ceil_div(stage.units, stage.units_of_tile);
    // Neighbouring tiles go to one thread, whose fetching ahead then runs on from one into the next.
    const int64_t threads = cpu::thread_count();
    const int64_t share = baseline::ceil_div(tiles, 4 * threads) * stage.units_of_tile;
    baseline::share_out(baseline::ceil_div(stage.units, share), threads, stage.scratch_bytes,
                        [&](int64_t item, char* scratch) {
                          const int64_t end = std::min(stage.units, (item + 1) * share);
                          for (int64_t first = item * share; first < end; first += stage.units_of_tile)
                            replay(
                                own, [&](int64_t number) { return number == kScratch ? scratch : buffers[number]; },
                                [&](Call& call) {
                                  cut(call, stage.units, first, std::min(end, first + stage.units_of_tile),
                                      {scratch, size_t(stage.scratch_bytes)});
                                  cpu::run(backend, call, nullptr);
                                });
                          cpu::throw_if_interrupted();
                        });
  }
};

}  // namespace pkc
