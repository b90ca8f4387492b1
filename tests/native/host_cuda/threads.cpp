// A cluster's threads, as fibers on one host thread. Each runs as far as its barriers let it before another starts, and
// the order flips with every cluster, so that a missing barrier reads poisoned memory in one order or the other.
#include <cuda_pipeline.h>
#include <ucontext.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
uint4 pkc_shared_memory[];

namespace {

struct Fiber;

struct Barrier {
  size_t expected = 0;
  std::vector<Fiber*> waiting;
};
struct Warp {
  Barrier barrier;
  uint32_t values[2][32];  // two sets, so that one barrier a shuffle is enough
};
struct Block {
  dim3 index;
  Barrier barrier;
  std::vector<Warp> warps;
  std::unique_ptr<void, decltype(&free)> shared{nullptr, free};
  bool started = false;
  unsigned votes[2] = {};  // the last of the even and of the odd votes in which a thread said yes
};
struct Fiber {
  void* registers[5];
  bool has_stack = false;
  Block* block;
  unsigned thread, shuffles, votes;
  std::vector<std::pair<uint4*, const uint4*>> copies;

  Warp& warp() const { return block->warps[thread / 32]; }
};

std::deque<Fiber> fibers;
std::vector<Fiber*> ready;
std::vector<Block> blocks;
Barrier cluster_barrier;
Fiber scheduler, *running;
const std::function<void()>* body;
size_t unfinished;
bool backwards;

void require(bool condition, const char* fault) {
  if (!condition) std::fprintf(stderr, "GPU fault: %s\n", fault), std::abort();
}

// The builtins switch stacks with no system call, and sanitizers leave them alone.
__attribute__((noinline, no_sanitize("address", "undefined"))) void jump(Fiber& to) {
  __builtin_longjmp(to.registers, 1);
}
__attribute__((noinline, no_sanitize("address", "undefined"))) void switch_to(Fiber& from, Fiber& to) {
  if (!__builtin_setjmp(from.registers)) jump(to);
}

void release_if_full(Barrier& barrier) {
  if (barrier.waiting.size() < barrier.expected) return;
  ready.insert(ready.end(), barrier.waiting.rbegin(), barrier.waiting.rend());
  barrier.waiting.clear();
}

void wait_at(Barrier& barrier) {
  barrier.waiting.push_back(running);
  release_if_full(barrier);
  switch_to(*running, scheduler);
}

void fiber_main() {
  for (Fiber& self = *running;; switch_to(self, scheduler)) {
    (*body)();
    require(self.copies.empty(), "a thread ended with a copy in flight");
    // A thread that has ended no longer counts at its block's barrier. A shuffle or a cluster would hang without it.
    --self.block->barrier.expected, --unfinished;
    release_if_full(self.block->barrier);
  }
}

__attribute__((noinline, no_sanitize("address", "undefined"))) void start(Fiber& fiber) {
  constexpr size_t kStackBytes = 128 << 10;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(kStackBytes), 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  fiber.has_stack = true;
  if (!__builtin_setjmp(scheduler.registers)) setcontext(&context);
}

void run_cluster(dim3 first, unsigned count, size_t shared_bytes) {
  const unsigned threads = blockDim.x * blockDim.y;
  backwards = !backwards;
  unfinished = cluster_barrier.expected = count * threads;
  blocks.clear(), blocks.resize(count);
  if (fibers.size() < unfinished) fibers.resize(unfinished);
  for (unsigned b = 0; b < count; ++b) {
    blocks[b].index = dim3(first.x + b, first.y, first.z);
    blocks[b].barrier.expected = threads;
    blocks[b].warps.resize((threads + 31) / 32, Warp{{32, {}}, {}});
    blocks[b].shared.reset(std::memset(malloc(shared_bytes), 0x7f, shared_bytes));
  }
  for (size_t i = 0; i < unfinished; ++i) {
    const size_t index = backwards ? i : unfinished - 1 - i;
    Fiber& fiber = fibers[index];
    fiber.block = &blocks[index / threads];
    fiber.thread = unsigned(index % threads);
    fiber.shuffles = fiber.votes = 0;
    ready.push_back(&fiber);
  }
  while (!ready.empty()) {
    running = ready.back(), ready.pop_back();
    running->block->started = true;
    blockIdx = running->block->index;
    threadIdx = dim3(running->thread % blockDim.x, running->thread / blockDim.x);
    running_shared_memory = static_cast<uint4(*)[]>(running->block->shared.get());
    running->has_stack ? switch_to(scheduler, *running) : start(*running);
  }
  require(unfinished == 0, "threads wait for others that never arrive");
}

}  // namespace

void host_cuda::run_grid(const cudaLaunchConfig_t& config, unsigned cluster, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  body = &thread;
  for (unsigned z = 0; z < gridDim.z; ++z)
    for (unsigned y = 0; y < gridDim.y; ++y)
      for (unsigned x = 0; x < gridDim.x; x += cluster) run_cluster(dim3(x, y, z), cluster, config.dynamicSmemBytes);
}

void __syncthreads() { wait_at(running->block->barrier); }

bool __syncthreads_or(bool vote) {
  const unsigned number = ++running->votes;
  if (vote) running->block->votes[number % 2] = number;
  __syncthreads();
  return running->block->votes[number % 2] == number;
}

void __syncwarp() { wait_at(running->warp().barrier); }

// Every lane's value.
static const uint32_t* exchange(unsigned mask, uint32_t value) {
  require(mask == ~0u, "an exchange in part of a warp");
  uint32_t* values = running->warp().values[running->shuffles++ % 2];
  values[running->thread % 32] = value;
  wait_at(running->warp().barrier);
  return values;
}

uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, int distance) {
  const uint32_t* values = exchange(mask, value);
  return values[running->thread % 32 ^ unsigned(distance)];
}

uint32_t __reduce_add_sync(unsigned mask, uint32_t value) {
  const uint32_t* values = exchange(mask, value);
  return std::accumulate(values, values + 32, 0u);
}

void __pipeline_memcpy_async(uint4* to, const uint4* from, size_t bytes) {
  require(bytes == sizeof(uint4), "a copy that is not one pack");
  std::memset(to, 0x7f, bytes);
  running->copies.emplace_back(to, from);
}

void __pipeline_wait_prior(size_t) {
  for (auto [to, from] : running->copies) *to = *from;
  running->copies.clear();
}

void __cluster_barrier_wait() { wait_at(cluster_barrier); }

void* __cluster_map_shared_rank(void* shared, unsigned rank) {
  const Block& other = blocks.at(rank);
  require(other.started && other.barrier.expected, "shared memory of a block that is not running");
  return static_cast<char*>(other.shared.get()) +
         (static_cast<char*>(shared) - static_cast<char*>(running->block->shared.get()));
}
