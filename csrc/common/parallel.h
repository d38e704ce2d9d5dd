// Tasks on torch's thread pool, and scratch memory for them.
#pragma once

#include <cstdlib>
#include <new>

#include "common/huge_pages.h"
#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

// Calls body(task, worker) for every task, with worker < context.threads. Workers take the next task when they are
// free, so a task's result must not depend on who runs it. The body must not throw: torch would lose the message.
template <class Body> void parallel_tasks(const Context& context, int64_t count, const Body& body) {
  struct Queue {
    const Body& body;
    int64_t count, next;
  } queue{body, count, 0};
  auto drain = [](int64_t worker, int64_t, void* closure) {
    auto& queue = *static_cast<Queue*>(closure);
    for (int64_t task; (task = __atomic_fetch_add(&queue.next, 1, __ATOMIC_RELAXED)) < queue.count;)
      queue.body(task, int(worker));
  };
  int64_t workers = smaller<int64_t>(context.threads, count);
  if (workers > 1) context.parallel_for(0, workers, 1, drain, &queue);
  else drain(0, 1, &queue);
}

// Calls body(range) on pieces of [0, total) that hold about `grain` items.
template <class Body> void parallel_ranges(const Context& context, int64_t total, int64_t grain, const Body& body) {
  int64_t parts = ceil_div(total, grain);
  parallel_tasks(context, parts, [&](int64_t task, int) { body(piece(total, parts, task)); });
}

// `slots` uninitialised arrays of `length` items, each on cache lines of its own.
template <class Item> class Scratch {
 public:
  Scratch(int64_t slots, int64_t length)
      : stride_(ceil_div(length * sizeof(Item), kAlignment) * kAlignment),
        data_(static_cast<char*>(std::aligned_alloc(kAlignment, slots * stride_ + kAlignment))) {
    if (!data_) throw std::bad_alloc();
    if (slots * stride_ >= kHuge) prefer_huge_pages(reinterpret_cast<uintptr_t>(data_), slots * stride_);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { std::free(data_); }
  Item* operator[](int64_t slot) const { return reinterpret_cast<Item*>(data_ + slot * stride_); }

 private:
  static constexpr int64_t kAlignment = 64, kHuge = 16 << 20;
  int64_t stride_;
  char* data_;
};

template <class Item> void clear(Item* items, int64_t count) {
  if (count > 0) std::memset(static_cast<void*>(items), 0, count * sizeof(Item));
}

template <class Item> void parallel_clear(const Context& context, Item* items, int64_t count) {
  parallel_ranges(context, count, 1 << 17, [&](Range range) { clear(items + range.begin, range.end - range.begin); });
}

}  // namespace dyood::DYOOD_BACKEND
