#include "cpu/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "ops/environment.h"

namespace pkc::cpu {
namespace {

struct Job {
  const void* context;
  void (*task)(const void*, int64_t);
  int64_t count;
  int helpers;
  std::atomic<int64_t> next{0};

  void work() {
    for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(context, i);
  }
};

// Spins for about as long as a sleep and a wake would take, so as not to hold a core that another library wants.
template <class Done>
bool spin_until(Done done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!done())
    if (std::chrono::steady_clock::now() > deadline) return false;
  return true;
}

// Tasks go to whoever asks first, so the caller never waits for a worker that has not started.
class Pool {
 public:
  bool try_run(Job& job) {
    if (busy_.exchange(true)) return false;
    grow(job.helpers);
    job_ = &job;
    ++round_;
    if (sleeping_ > 0) notify(wake_);
    job.work();
    job_ = nullptr;
    const auto all_left = [this] { return inside_ == 0; };
    if (!spin_until(all_left)) {
      std::unique_lock lock(mutex_);
      caller_sleeps_ = true;
      left_.wait(lock, all_left);
      caller_sleeps_ = false;
    }
    busy_ = false;
    return true;
  }

 private:
  // Taking the lock orders this after a waiter's last look at its condition.
  void notify(std::condition_variable& waiters) {
    {
      std::lock_guard lock(mutex_);
    }
    waiters.notify_all();
  }

  void grow(int helpers) {
    try {
      for (; workers_ < helpers; ++workers_) std::thread([this, index = workers_] { serve(index); }).detach();
    } catch (const std::system_error&) {
      // The system has no more threads to give. Those that exist do the work, with the same result.
    }
  }

  void serve(int index) {
    const DefaultFloatingPoint environment;
    bool wanted = true;
    for (uint64_t seen = 0;;) {
      const auto news = [&] { return round_ != seen; };
      if (!wanted || !spin_until(news)) {
        std::unique_lock lock(mutex_);
        ++sleeping_;
        wake_.wait(lock, news);
        --sleeping_;
      }
      seen = round_;
      ++inside_;
      Job* job = job_;
      wanted = !job || index < job->helpers;
      if (job && wanted) job->work();
      if (--inside_ == 0 && caller_sleeps_) notify(left_);
    }
  }

  std::atomic<bool> busy_{false}, caller_sleeps_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> round_{0};
  std::atomic<int> inside_{0}, sleeping_{0};
  int workers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_, left_;
};

// Never destroyed: its threads outlive main, and a child of fork has none of them and may find its lock held.
Pool* pool = (pthread_atfork(nullptr, nullptr, [] { pool = new Pool; }), new Pool);

int from_environment(const char* name) {
  const char* text = std::getenv(name);
  return text ? int(std::clamp<long>(std::strtol(text, nullptr, 10), 0, kMostThreads)) : 0;
}

#ifdef __linux__
// The numbers at the start of a file, with 0 for one that is missing or is not a number.
std::pair<long, long> numbers_in(const char* path) {
  long first = 0, second = 0;
  if (FILE* file = std::fopen(path, "r")) {
    if (std::fscanf(file, "%ld %ld", &first, &second) < 1) first = 0;
    std::fclose(file);
  }
  return {first, second};
}
#endif

int cores_allowed() {
  long cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  auto [quota, period] = numbers_in("/sys/fs/cgroup/cpu.max");
  if (quota <= 0)
    quota = numbers_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").first,
    period = numbers_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us").first;
  if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
#endif
  return int(std::clamp<long>(cores, 1, kMostThreads));
}

std::atomic<int> chosen_count{0};

}  // namespace

int thread_count() {
  int count = chosen_count.load(std::memory_order_relaxed);
  if (count) return count;
  if (!(count = from_environment("PKC_NUM_THREADS")) && !(count = from_environment("OMP_NUM_THREADS")))
    count = cores_allowed();
  return chosen_count = count;
}

void set_thread_count(int count) { chosen_count = count; }

void parallel_for(int64_t count, const void* context, void (*task)(const void*, int64_t)) {
  Job job{context, task, count, int(std::min<int64_t>(count, thread_count())) - 1};
  if (job.helpers <= 0 || !pool->try_run(job)) job.work();
}

}  // namespace pkc::cpu
