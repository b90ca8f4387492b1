// One small pool of threads. It starts on first use, and again after a fork.
#pragma once
#include <cstdint>

namespace pkc::cpu {

constexpr int kMostThreads = 1024;

// The least CPU quota of the process's cgroup and those above it, in cores rounded up, or 0 if there is none.
// `root` is the folder that holds proc and sys.
long cores_in_quota(const char* root);

// The least of the processor's cores, the affinity mask and the quota.
long cores_allowed();

// The count that was set, and how many threads a call gets now: fewer, if they are borrowed from a smaller pool.
int most_threads();
int thread_count();
void set_thread_count(int count);

// Two pools in one program take cores from each other, since an idle one spins. So pkc can run on another's threads.
// These are the signatures of PyTorch's torch_parallel_for and torch_get_num_threads. Nulls end the loan.
using LentFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, void (*)(int64_t, int64_t, void*), void*);
using LentCount = int32_t (*)(uint32_t* count);
void borrow_threads(LentFor, LentCount);

// Memory that the system has not yet mapped, which the tasks write in equal parts and in their order.
struct NewPages {
  char* start = nullptr;
  int64_t bytes = 0;
};

// Whether to write new pages past the cache, since their cleared lines there are of no use. With two threads they are
// mapped so far ahead that those lines are gone. One core of a Xeon, known here by Intel's AVX-512, reads its shared
// cache no faster than memory. Many cores would rather save the memory's bandwidth.
bool streams_to_new_pages();

// On this thread, a piece at a time, so that an interrupt is heard.
void map_now(NewPages pages);

// Calls task(context, i) for each i below `count`, on this thread and the pool's, and returns when all are done.
// A second caller, or a nested one, runs its tasks by itself. If a task throws, no more start, and so does this.
void parallel_for(int64_t count, const void* context, void (*task)(const void*, int64_t), NewPages pages = {});

// Calls work(context) on this thread. The others wake once, and stay ready for each `parallel_for` that it makes.
void with_team(const void* context, void (*work)(const void*));

}  // namespace pkc::cpu
