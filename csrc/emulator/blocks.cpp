// swapcontext makes a system call, so it only starts a coroutine, and _longjmp switches between them.
#undef _FORTIFY_SOURCE  // it would refuse a jump to another stack
#include "emulator/blocks.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

namespace dyood::emulator {
namespace {

constexpr int kWarp = 32;
constexpr size_t kStackBytes = 128 << 10;
constexpr size_t kMostThreads = 1024, kMostSharedBytes = 64 << 10, kMostOuterBlocks = 65535;  // Turing's limits

struct Context {
  jmp_buf place;
  const void* stack;
  size_t stack_bytes;
};

enum State { kReady, kAtWarp, kAtBlock, kDone };

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

struct Thread : Context {
  std::unique_ptr<char[]> memory;
  dim3 index;
  int lane;
  State state;
  uint32_t word;
  std::vector<Copy> copies;
};

Context scheduler;
std::deque<Thread> threads;
Thread* running;
const std::function<void()>* body;
void* shared_memory;
uint32_t warp_words[kWarp];
bool block_vote, descending;

__attribute__((noinline)) void jump(Context& from, Context& to) {
  if (!_setjmp(from.place)) {
    __sanitizer_start_switch_fiber(nullptr, to.stack, to.stack_bytes);
    _longjmp(to.place, 1);
  }
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

void wait(State state, uint32_t word) {
  running->state = state, running->word = word;
  jump(*running, scheduler);
}

void play_threads() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
  for (;; (*body)()) wait(kDone, 0);
}

void start(Thread& thread) {
  running = &thread, threadIdx = thread.index;
  if (thread.memory) return;
  thread.memory.reset(new char[kStackBytes]);
  thread.stack = thread.memory.get(), thread.stack_bytes = kStackBytes;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.memory.get(), 0, kStackBytes};
  makecontext(&context, play_threads, 0);
  if (!_setjmp(scheduler.place)) {
    __sanitizer_start_switch_fiber(nullptr, thread.stack, thread.stack_bytes);
    setcontext(&context);
  }
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

// Runs the threads [first, last) until all have left or wait for the block.
void run_warp(int first, int last) {
  for (bool shuffling = true; shuffling;) {
    for (int i = first; i < last; ++i)
      if (Thread& thread = threads[descending ? first + last - 1 - i : i]; thread.state == kReady)
        start(thread), jump(scheduler, thread);
    bool at_block = shuffling = false;
    std::fill_n(warp_words, kWarp, ~0u);
    for (int i = first; i < last; ++i) {
      at_block |= threads[i].state == kAtBlock;
      if (threads[i].state == kAtWarp)
        shuffling = true, threads[i].state = kReady, warp_words[i - first] = threads[i].word;
    }
    if (shuffling && at_block) {
      threads.clear();
      throw std::logic_error("some lanes of a warp wait at a shuffle, and others at the block's barrier");
    }
  }
}

void run_block(int count) {
  for (int i = 0; i < count; ++i) threads[i].state = kReady, threads[i].copies.clear();
  int warps = (count + kWarp - 1) / kWarp;
  for (bool waiting = true; waiting;) {
    for (int i = 0; i < warps; ++i) {
      int first = kWarp * (descending ? warps - 1 - i : i);
      run_warp(first, std::min(first + kWarp, count));
    }
    waiting = block_vote = false;
    for (int i = 0; i < count; ++i)
      if (threads[i].state == kAtBlock) waiting = true, block_vote |= threads[i].word, threads[i].state = kReady;
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread) {
  static std::mutex one_at_a_time;
  std::lock_guard lock(one_at_a_time);
  size_t count = size_t(block.x) * block.y * block.z, blocks = size_t(grid.x) * grid.y * grid.z;
  if (!count || !blocks || count > kMostThreads || shared_bytes > kMostSharedBytes || grid.x >> 31 ||
      std::max(grid.y, grid.z) > kMostOuterBlocks)
    throw std::logic_error("a GPU would refuse this launch's shape");
  threads.resize(std::max(threads.size(), count));
  for (unsigned i = 0; i < count; ++i)
    threads[i].index = {i % block.x, i / block.x % block.y, i / block.x / block.y}, threads[i].lane = i % kWarp;
  std::unique_ptr<char[]> shared(new char[shared_bytes]);
  gridDim = grid, blockDim = block, body = &thread, shared_memory = shared.get();
  static unsigned launches;
  descending = __builtin_parity(++launches);  // no period, so a repeated sequence of launches meets both orders
  for (size_t i = 0; i < blocks; ++i) {
    size_t at = descending ? blocks - 1 - i : i;
    blockIdx = dim3(at % grid.x, at / grid.x % grid.y, at / grid.x / grid.y);
    std::memset(shared_memory, 0xff, shared_bytes);
    run_block(count);
  }
}

void* dynamic_shared() { return shared_memory; }
bool meet_block(bool vote) { return wait(kAtBlock, vote), block_vote; }
const uint32_t* meet_warp(uint32_t word) { return wait(kAtWarp, word), warp_words; }
int lane() { return running->lane; }
void start_copy(void* to, const void* from, size_t bytes) { running->copies.push_back({to, from, bytes}); }

void finish_copies() {
  for (Copy copy : running->copies) std::memcpy(copy.to, copy.from, copy.bytes);
  running->copies.clear();
}

}  // namespace dyood::emulator
