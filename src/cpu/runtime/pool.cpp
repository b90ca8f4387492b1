#include "cpu/runtime/pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "core/environment.h"
#include "cpu/runtime/interrupt.h"
#include "cpu/runtime/pages.h"

namespace pkc::cpu {
namespace {

struct Job {
  const void* context;
  void (*task)(const void*, int64_t);
  int64_t count;
  int helpers;
  NewPages pages;
  void (*lead)(const void*) = nullptr;                   // what the caller does first
  std::atomic<int64_t> mapped{pages.bytes ? 0 : count};  // tasks whose part of the pages is ready
  Watch* watch = Watch::current();
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};  // the first, which the caller throws once every thread has left

  // The pages that this thread last freed wait in its own core's lists. Another core gets colder ones, and a virtual
  // machine's host can take many times as long to supply those.
  void map_pages() {
    for (; mapped < count && !(watch && watch->stopped()); ++mapped) {
      const int64_t share = pages.bytes / count;
      map_for_writing(pages.start + mapped * share, share);
    }
    mapped = count;
  }

  void work_as_caller() {
    if (lead) lead(context);
    map_pages();
    work();
  }

  void work() {
    const Watch::Scope scope(watch);
    try {
      for (int64_t i; !failed && (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
        while (mapped <= i) std::this_thread::yield();
        throw_if_interrupted();
        task(context, i);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

// Spins for about as long as a sleep and a wake would take, so as not to hold a core that another library wants.
bool spin_until(auto done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!done())
    if (std::chrono::steady_clock::now() > deadline) return false;
  return true;
}

// Where one thread waits.
class Sleeper {
 public:
  void wait(auto done) {
    sleep(done, [&](auto& lock) { wake_.wait(lock, done); });
  }

  void wait_for(std::chrono::milliseconds longest, auto done) {
    sleep(done, [&](auto& lock) { wake_.wait_for(lock, longest, done); });
  }

  void wake() {
    if (!sleeps_) return;
    // Taking the lock orders this after the sleeper's last look at its condition.
    {
      std::lock_guard lock(mutex_);
    }
    wake_.notify_one();
  }

 private:
  void sleep(auto done, auto wait) {
    if (spin_until(done)) return;
    std::unique_lock lock(mutex_);
    sleeps_ = true;
    wait(lock);
    sleeps_ = false;
  }

  std::atomic<bool> sleeps_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Tasks go to whoever asks first, so the caller never waits for a worker that has not started. Each worker is called
// by itself, so those that a job has no use for stay asleep.
class Pool {
 public:
  bool try_run(Job& job) {
    if (busy_.exchange(true)) return false;
    grow(job.helpers);
    job_ = &job;
    for (size_t i = 0; i < std::min(size_t(job.helpers), workers_.size()); ++i) {
      workers_[i].called = true;
      workers_[i].sleeper.wake();
    }
    job.work_as_caller();
    job_ = nullptr;
    const auto all_left = [this] { return inside_ == 0; };
    while (!all_left()) {
      caller_.wait_for(Watch::kPeriod, all_left);
      // Only this thread can learn of an interrupt, so it goes on asking for the others.
      if (job.watch) job.watch->stopped();
    }
    busy_ = false;
    return true;
  }

 private:
  struct Worker {
    std::atomic<bool> called{false};
    Sleeper sleeper;
  };

  void grow(int helpers) {
    while (int(workers_.size()) < helpers) {
      Worker* worker = &workers_.emplace_back();
      try {
        std::thread([this, worker, index = int(workers_.size()) - 1] { serve(*worker, index); }).detach();
      } catch (const std::system_error&) {
        // The system has no more threads to give. Those that exist do the work, with the same result.
        return workers_.pop_back();
      }
    }
  }

  void serve(Worker& self, int index) {
    const DefaultFloatingPoint environment;
    for (;;) {
      self.sleeper.wait([&] { return self.called.load(); });
      self.called = false;
      ++inside_;
      Job* job = job_;  // which, for a worker that woke late, may be a later one
      if (job && index < job->helpers) job->work();
      if (--inside_ == 0) caller_.wake();
    }
  }

  std::atomic<bool> busy_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<int> inside_{0};
  std::deque<Worker> workers_;
  Sleeper caller_;
};

// Threads that stay awake for a series of one caller's jobs.
class Team {
 public:
  const int size;

  explicit Team(int threads) : size(threads) {}

  bool try_run(Job& job) {
    if (job_) return false;
    job_ = &job;
    ++posted_;
    job.work_as_caller();
    job_ = nullptr;
    wait_until([&] {
      if (job.watch && inside_) job.watch->stopped();
      return inside_ == 0;
    });
    return true;
  }

  void serve() {
    for (int64_t seen = 0;;) {
      wait_until([&] { return posted_ != seen || is_dismissed_; });
      if (is_dismissed_) return;
      seen = posted_;
      ++inside_;
      if (Job* job = job_) job->work();
      --inside_;
    }
  }

  void dismiss() { is_dismissed_ = true; }

 private:
  // The thread that is waited for may need this one's core.
  static void wait_until(auto done) {
    while (!spin_until(done)) std::this_thread::yield();
  }

  std::atomic<Job*> job_{nullptr};
  std::atomic<int64_t> posted_{0};
  std::atomic<int> inside_{0};
  std::atomic<bool> is_dismissed_{false};
};

thread_local Team* led = nullptr;  // by this thread

std::atomic<LentFor> lent_for{nullptr};
std::atomic<LentCount> lent_count{nullptr};

void start_child();

// Never destroyed: its threads outlive main.
Pool* pool = (pthread_atfork(nullptr, nullptr, start_child), new Pool);

// A child of fork has none of the threads, its own or borrowed, and may find a lock held.
void start_child() {
  pool = new Pool;
  led = nullptr;
  lent_for = nullptr;
}

int from_environment(const char* name) {
  const char* text = std::getenv(name);
  return text ? int(std::clamp<long>(std::strtol(text, nullptr, 10), 0, kMostThreads)) : 0;
}

std::atomic<int> chosen_count{0};

bool try_run_elsewhere(Job& job) {
  if (led) return led->try_run(job);
  const LentFor run = lent_for;
  if (!run) return pool->try_run(job);
  const auto take_part = [](int64_t begin, int64_t, void* job) {
    const DefaultFloatingPoint environment;
    begin == 0 ? static_cast<Job*>(job)->work_as_caller() : static_cast<Job*>(job)->work();
  };
  return run(0, job.helpers + 1, 1, take_part, &job) == 0;
}

}  // namespace

void borrow_threads(LentFor run, LentCount count) {
  lent_for = run;
  lent_count = count;
}

int thread_count() {
  if (led) return led->size;
  uint32_t lent = kMostThreads;
  if (const LentCount count = lent_count) count(&lent);
  return std::min(most_threads(), int(lent));
}

int most_threads() {
  int count = chosen_count.load(std::memory_order_relaxed);
  if (count) return count;
  if (!(count = from_environment("PKC_NUM_THREADS")) && !(count = from_environment("OMP_NUM_THREADS")))
    count = int(std::clamp<long>(cores_allowed(), 1, kMostThreads));
  return chosen_count = count;
}

void set_thread_count(int count) { chosen_count = count; }

bool streams_to_new_pages() {
#if defined(__x86_64__) && defined(__linux__)
  const bool is_xeon = __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f");
  return thread_count() == 2 || (thread_count() == 1 && is_xeon);
#else
  return false;
#endif
}

void map_now(NewPages pages) {
  constexpr int64_t kPiece = 32 << 20;
  for (int64_t done = 0; done < pages.bytes; done += kPiece) {
    throw_if_interrupted();
    map_for_writing(pages.start + done, std::min(kPiece, pages.bytes - done));
  }
}

void parallel_for(int64_t count, const void* context, void (*task)(const void*, int64_t), NewPages pages) {
  const int helpers = int(std::min<int64_t>(count, thread_count())) - 1;
  // Mapping takes about as long as an op does. So one helper can follow the caller's mapping, and more would wait.
  Job job{context, task, count, helpers, helpers == 1 ? pages : NewPages{}};
  if (helpers <= 0 || !try_run_elsewhere(job)) {
    job.mapped = count;
    job.work();
  }
  if (job.failure) std::rethrow_exception(job.failure);
  // An interrupt that came after the last check must still reach the caller.
  throw_if_interrupted();
}

void with_team(const void* context, void (*work)(const void*)) {
  struct Plan {
    Team team;
    const void* context;
    void (*work)(const void*);
    std::exception_ptr failure{};  // which must not pass through a lender's code
  } plan{Team(thread_count()), context, work};
  if (led || plan.team.size == 1) return work(context);
  const auto lead = [](const void* at) {
    Plan& plan = *static_cast<Plan*>(const_cast<void*>(at));
    led = &plan.team;
    try {
      plan.work(plan.context);
    } catch (...) {
      plan.failure = std::current_exception();
    }
    led = nullptr;
    plan.team.dismiss();
  };
  const auto serve = [](const void* at, int64_t) { static_cast<Plan*>(const_cast<void*>(at))->team.serve(); };
  Job job{&plan, serve, plan.team.size - 1, plan.team.size - 1, {}, lead};
  if (!try_run_elsewhere(job)) return work(context);
  if (plan.failure) std::rethrow_exception(plan.failure);
  throw_if_interrupted();
}

}  // namespace pkc::cpu
