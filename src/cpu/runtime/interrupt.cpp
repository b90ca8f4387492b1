#include "cpu/runtime/interrupt.h"

#include <utility>

namespace pkc::cpu {
namespace {

thread_local Watch* watched = nullptr;

}  // namespace

bool Watch::stopped() {
  if (!stopped_ && std::this_thread::get_id() == owner_ && std::chrono::steady_clock::now() - asked_ >= kPeriod) {
    const Scope unwatched(nullptr);  // a signal handler may itself call pkc
    stopped_ = should_stop_();
    asked_ = std::chrono::steady_clock::now();
  }
  return stopped_;
}

Watch* Watch::current() { return watched; }

Watch::Scope::Scope(Watch* watch) : outer_(std::exchange(watched, watch)) {}
Watch::Scope::~Scope() { watched = outer_; }

void throw_if_interrupted() {
  if (watched && watched->stopped()) throw Interrupted();
}

}  // namespace pkc::cpu
