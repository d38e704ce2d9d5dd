// The walks from one start are spread over the nodes once, and all of its pairs read them there.
#pragma once

#include "common/parallel.h"
#include "pair_walks/args.h"

namespace dyood::DYOOD_BACKEND {

// The walks that reach a node. They are stale unless `visit` is the current one, which spares clearing.
template <class T> struct Reached {
  T weight[kWalkWeightings];
  int32_t visit;
};

// The last factor of every term is 0 or 1, so a sum is the same whether or not the compiler fuses it.
template <class T> struct Walker {
  const PairWalksArgs<T>& a;
  Reached<T>* reached[2];  // by one link and by two
  int64_t time;
  int32_t visit;

  void prefetch_links(int64_t node) const {
    for (int64_t link = larger(a.ptr[node], a.ptr[node + 1] - 32); link < a.ptr[node + 1]; link += 4)
      __builtin_prefetch(a.links + link);
  }

  void spread_from(int64_t source) {
    Range own = a.latest_links(source, time, a.most_links);
    int64_t steps_each = a.steps_each(own);
    for (int64_t i = own.begin; i < own.end; ++i) __builtin_prefetch(a.ptr + a.links[i].partner);
    for (int64_t i = own.begin; i < own.end; ++i) prefetch_links(a.links[i].partner);
    for (int64_t i = own.begin; i < own.end; ++i) {
      const PastLink& first = a.links[i];
      if (first.until <= time) continue;
      Range onward = a.latest_links(first.partner, time, steps_each);
      T share = 1 / a.degree(onward), recent = share * a.fade(first, time);
      reached[0][first.partner] = {{1, share, recent}, visit};
      for (int64_t j = onward.begin; j < onward.end; ++j) __builtin_prefetch(reached[1] + a.links[j].partner);
      for (int64_t j = onward.begin; j < onward.end; ++j) {
        const PastLink& second = a.links[j];
        Reached<T>& end = reached[1][second.partner];
        T keep = T(end.visit == visit), add = T(second.until > time);
        end = {{keep * end.weight[0] + add, keep * end.weight[1] + add * share,
                keep * end.weight[2] + add * (recent * a.fade(second, time))},
               visit};
      }
    }
    reached[1][source].visit = 0;
  }

  void gather_at(int64_t target, T* walks) const {
    T sums[2][kWalkWeightings] = {};
    Range own = a.latest_links(target, time, a.most_links);
    for (int64_t i = own.begin; i < own.end; ++i) {
      const PastLink& last = a.links[i];
      T current = T(last.until > time), recent = a.fade(last, time);
      for (int length = 0; length < 2; ++length) {
        const Reached<T>& before = reached[length][last.partner];
        T add = current * T(before.visit == visit);
        sums[length][0] += add * before.weight[0];
        sums[length][1] += add * before.weight[1];
        sums[length][2] += add * (before.weight[2] * recent);
      }
    }
    std::memcpy(walks, sums, sizeof sums);
  }
};

template <class T> void pair_walks(const PairWalksArgs<T>& args, const Context& context) {
  constexpr int64_t kGrain = 4096;
  int64_t workers = smaller<int64_t>(context.threads, ceil_div(args.pairs, kGrain));
  Scratch<Reached<T>> scratch(workers, 2 * args.nodes);
  for (int64_t worker = 0; worker < workers; ++worker) parallel_clear(context, scratch[worker], 2 * args.nodes);
  int64_t parts = ceil_div(args.pairs, kGrain);
  parallel_tasks(context, parts, [&](int64_t task, int worker) {
    const PairWalksArgs<T> a = args;
    Walker<T> walker{a, {scratch[worker], scratch[worker] + a.nodes}, -1, 0};
    Range range = piece(a.pairs, parts, task);
    for (int64_t i = range.begin, source = -1; i < range.end; ++i) {
      // Each step to a target's links misses the cache, so each is fetched some pairs before the next needs it.
      auto target_after = [&](int64_t steps) { return a.target[a.order[smaller(i + steps, range.end - 1)]]; };
      __builtin_prefetch(a.ptr + target_after(16));
      walker.prefetch_links(target_after(8));
      walker.prefetch_links(a.source[a.order[smaller(i + 2, range.end - 1)]]);
      int64_t p = a.order[i];
      if (a.source[p] != source || a.time[p] != walker.time) {
        source = a.source[p], walker.time = a.time[p], walker.visit = int32_t(i + 1);
        walker.spread_from(source);
      }
      walker.gather_at(a.target[p], a.walks + p * 2 * kWalkWeightings);
    }
  });
}

}  // namespace dyood::DYOOD_BACKEND
