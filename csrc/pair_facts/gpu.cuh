// Pair facts on a GPU.
#pragma once

#include "pair_facts/shared.h"

namespace dyood::DYOOD_BACKEND {

// A thread per pair.
template <class T> struct DescribePairs {
  PairFactsArgs<T> a;

  DYOOD_INLINE void operator()(int64_t item, Team<1>) const {
    int64_t pair = a.order[item];
    a.describe_pair(pair, a.before(a.source[pair], a.now[pair]), a.before(a.target[pair], a.now[pair]));
  }
};

// A warp per pair, whose lanes share out the source's partners.
template <class T> struct SumPairWalks {
  PairFactsArgs<T> a;

  DYOOD_INLINE void operator()(int64_t item, Team<kWarp> team) const {
    int64_t pair = a.order[item], source = a.source[pair];
    double t = a.now[pair];
    int32_t opening[kMostPartners], closing[kMostPartners], openings = 0, closings = 0;
    uint64_t filter = 0;  // spares most nodes the search among the target's partners
    a.latest(a.before(source, t), [&](int64_t entry, int) { opening[openings++] = int32_t(entry); });
    a.latest(a.before(a.target[pair], t), [&](int64_t entry, int) {
      closing[closings++] = int32_t(entry), filter |= uint64_t(1) << a.entries[entry].partner % 64;
    });
    auto close = [&](int32_t node, const Sums<T, kWalkWeights>& weight, T* sums) {
      if (!(filter >> node % 64 & 1)) return;
      for (int rank = 0; rank < closings; ++rank) {
        if (a.entries[closing[rank]].partner != node) continue;
        auto last = a.weights(closing[rank], rank, t);
        for (int w = 0; w < kWalkWeights; ++w) sums[w] += weight.at[w] * last.at[w];
        return;
      }
    };
    auto walks = team.sum<T, 2 * kWalkWeights>({0, openings}, [&](T* sums, int64_t rank) {
      auto first = a.weights(opening[rank], int(rank), t);
      int32_t middle = a.entries[opening[rank]].partner;
      close(middle, first, sums);
      a.latest(a.before(middle, t), [&](int64_t next, int next_rank) {
        if (a.entries[next].partner == source) return;
        auto both = a.weights(next, next_rank, t);
        for (int w = 0; w < kWalkWeights; ++w) both.at[w] *= first.at[w];
        close(a.entries[next].partner, both, sums + kWalkWeights);
      });
    });
    if (team.leads())
      for (int w = 0; w < 2 * kWalkWeights; ++w) a.walks(pair)[w] = walks.at[w];
  }
};

template <class T> void pair_facts(const PairFactsArgs<T>& args, const Context& context) {
  launch_threads(context, args.pairs, DescribePairs<T>{args});
  launch_warps(context, args.pairs, SumPairWalks<T>{args});
}

inline void export_pair_facts(Export add) {
  add(DYOOD_KERNEL(decayed_sums, float)), add(DYOOD_KERNEL(pair_facts, float));
}

}  // namespace dyood::DYOOD_BACKEND
