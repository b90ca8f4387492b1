// Runs the pool under ThreadSanitizer: rival callers, nested calls, sleeping workers, a changing thread count,
// teams, exceptions and interrupts.
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "cpu/runtime/interrupt.h"
#include "cpu/runtime/pool.h"

namespace {

template <class Task>
void for_each(int64_t count, Task task) {
  pkc::cpu::parallel_for(count, &task, [](const void* at, int64_t i) { (*static_cast<const Task*>(at))(i); });
}

// Plain writes, so that any missing order between a task and its caller is a reported race.
int wrong_rounds(int caller) {
  int wrong = 0;
  for (int round = 0; round < 400; ++round) {
    if (round % 50 == caller) pkc::cpu::set_thread_count(2 + round / 50);
    std::vector<int> visits(size_t(3 * (1 + round % 17)));
    for_each(int64_t(visits.size() / 3), [&](int64_t i) {
      if (round % 7 == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
      for_each(3, [&](int64_t k) { ++visits[size_t(3 * i + k)]; });
    });
    wrong += visits != std::vector<int>(visits.size(), 1);
    if (round % 10 == 0) std::this_thread::sleep_for(std::chrono::microseconds(300));
  }
  return wrong;
}

// Whichever thread throws, the caller gets the exception, and only once no task is still running.
int lost_exceptions() {
  int lost = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<int> visits(16);
    try {
      for_each(16, [&](int64_t i) {
        ++visits[size_t(i)];
        if (i >= round % 16) throw round;
      });
      ++lost;
    } catch (int thrown) {
      lost += thrown != round;
    }
  }
  return lost;
}

// Only the caller can ask whether to stop, and the tasks never end by themselves.
int lost_interrupts() {
  pkc::cpu::Watch watch([] { return true; });
  const pkc::cpu::Watch::Scope scope(&watch);
  try {
    for_each(8, [](int64_t) {
      for (;;) pkc::cpu::throw_if_interrupted();
    });
    return 1;
  } catch (const pkc::cpu::Interrupted&) {
    return 0;
  }
}

// The same, with threads that stay awake from one call to the next.
int in_team(auto count_faults) {
  int faults = 0;
  const auto work = [&] { faults = count_faults(); };
  pkc::cpu::with_team(&work, [](const void* at) { (*static_cast<decltype(&work)>(at))(); });
  return faults;
}

}  // namespace

int main() {
  int wrong[3];
  std::thread first([&] { wrong[0] = wrong_rounds(0); }),
      second([&] { wrong[1] = in_team([] { return wrong_rounds(1); }); });
  first.join(), second.join();
  wrong[2] = lost_exceptions() + lost_interrupts() + wrong_rounds(2);
  pkc::cpu::set_thread_count(3);
  wrong[2] += in_team([] { return lost_exceptions() + lost_interrupts() + wrong_rounds(-1); });
  std::printf("%d wrong rounds\n", wrong[0] + wrong[1] + wrong[2]);
}
