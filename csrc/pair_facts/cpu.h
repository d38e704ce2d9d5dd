// Pair facts on the CPU. The walks from a source are spread once, for all of its targets at that time.
#pragma once

#include "pair_facts/shared.h"

namespace dyood::DYOOD_BACKEND {

template <class T> void pair_facts(const PairFactsArgs<T>& args, const Context& context) {
  using Reached = Sums<T, 2 * kWalkWeights>;  // by one link, and by two
  int64_t tasks = ceil_div(args.pairs, 2048), workers = smaller<int64_t>(context.threads, tasks);
  Scratch<Reached> tables(workers, args.nodes);
  Scratch<int32_t> lists(workers, kMostPartners * (kMostPartners + 1));
  for (int64_t worker = 0; worker < workers; ++worker) clear(tables[worker], args.nodes);

  parallel_tasks(context, tasks, [&](int64_t task, int worker) {
    const PairFactsArgs<T> a = args;
    Reached* reached = tables[worker];
    int32_t *touched = lists[worker], count = 0;
    auto forget = [&] {
      while (count) reached[touched[--count]] = {};
    };
    Range range = piece(a.pairs, tasks, task), of_source{};
    for (int64_t i = range.begin, spread = -1; i < range.end; ++i) {
      int64_t pair = a.order[i], source = a.source[pair];
      double t = a.now[pair];
      if (spread < 0 || a.source[spread] != source || a.now[spread] != t) {
        forget(), spread = pair, of_source = a.before(source, t);
        a.latest(of_source, [&](int64_t entry, int rank) {
          auto first = a.weights(entry, rank, t);
          int32_t middle = touched[count++] = a.entries[entry].partner;
          for (int w = 0; w < kWalkWeights; ++w) reached[middle].at[w] = first.at[w];
          a.latest(a.before(middle, t), [&](int64_t next, int next_rank) {
            int32_t further = a.entries[next].partner;
            if (further == source) return;
            auto second = a.weights(next, next_rank, t);
            touched[count++] = further;
            for (int w = 0; w < kWalkWeights; ++w) reached[further].at[kWalkWeights + w] += first.at[w] * second.at[w];
          });
        });
      }
      Range of_target = a.before(a.target[pair], t);
      Reached walks;
      a.latest(of_target, [&](int64_t entry, int rank) {
        auto closing = a.weights(entry, rank, t);
        const Reached& open = reached[a.entries[entry].partner];
        for (int w = 0; w < 2 * kWalkWeights; ++w) walks.at[w] += open.at[w] * closing.at[w % kWalkWeights];
      });
      std::memcpy(a.walks(pair), walks.at, sizeof walks.at);
      a.describe_pair(pair, of_source, of_target);
    }
    forget();
  });
}

inline void export_pair_facts(Export add) {
  add(DYOOD_KERNEL(decayed_sums, float)), add(DYOOD_KERNEL(pair_facts, float));
}

}  // namespace dyood::DYOOD_BACKEND
