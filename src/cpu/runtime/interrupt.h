// Lets a long call stop early.
#pragma once
#include <atomic>
#include <chrono>
#include <thread>

#include "cpu/runtime/progress.h"

namespace pkc::cpu {

// Thrown through the loops, on every thread that works on the call.
struct Interrupted {};

// One call that may be stopped. Only the thread that made it calls `should_stop`, at most once a period.
class Watch {
 public:
  static constexpr std::chrono::milliseconds kPeriod{50};

  explicit Watch(bool (*should_stop)()) : should_stop_(should_stop) {}

  bool stopped();

  // The watch of the call that this thread works on. It is null for a short call.
  static Watch* current();

  class Scope {
   public:
    explicit Scope(Watch* watch);
    ~Scope();
    Scope(const Scope&) = delete;

   private:
    Watch* outer_;
  };

 private:
  bool (*should_stop_)();
  const std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point asked_ = std::chrono::steady_clock::now();
  std::atomic<bool> stopped_{false};
};

}  // namespace pkc::cpu
