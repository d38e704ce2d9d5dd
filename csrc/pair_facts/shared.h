// What the links strictly before a time say about a pair of nodes. dyood/ops/pair_facts.py defines the facts.
//
// A series is some links in order of time: a node's, a pair's, or those out of or into a node. Each of its entries
// holds the decayed counts up to itself, so a query costs one search for each series, whatever its length.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

constexpr int kTimeScales = 6, kSeriesFacts = 4 + kTimeScales, kEndFacts = 4, kWalkWeights = 4, kMostPartners = 64;

template <class T> struct DecayedSumsArgs {
  const T* values;  // [entries, columns]
  const double *time, *rates;
  const int64_t* ptr;
  int64_t series, columns;
  T* sums;

  void describe(Fields& fields) const { DYOOD_FIELDS(values, time, rates, ptr, series, columns, sums); }

  DYOOD_INLINE void operator()(int64_t item, Team<1>) const {
    for (int64_t at = ptr[item]; at < ptr[item + 1]; ++at)
      for (int64_t column = 0, cell = at * columns; column < columns; ++column, ++cell)
        sums[cell] = values[cell] + (at > ptr[item] ? sums[cell - columns] * kept(at, column) : 0);
  }
  DYOOD_INLINE T kept(int64_t at, int64_t column) const {
    double faded = (time[at] - time[at - 1]) * rates[column];
    return faded > 40 ? 0 : pow2(T(-kLog2E * faded));
  }
};

template <class T> void decayed_sums(const DecayedSumsArgs<T>& args, const Context& context) {
  launch_threads(context, args.series, args);
}

// An entry of a node's own series: its partner, the entry of their next link, and the node's partners so far.
struct NodeEntry {
  using Word = int32_t;
  int32_t partner, next, partners;
};

template <class T> struct PairFactsArgs {
  const T* counts;  // [entries, kTimeScales]
  const double *time, *rates, *walk_rates;
  const int64_t* ptr;
  const NodeEntry* entries;
  const int64_t *pair_ptr, *pair_target;
  const int64_t *source, *target, *order;
  const double* now;
  int64_t nodes, pairs, directed, most_partners, most_links;
  T* facts;       // [pairs, width()]
  int64_t* last;  // [pairs, series()]

  void describe(Fields& fields) const {
    DYOOD_FIELDS(counts, time, rates, walk_rates, ptr, entries, pair_ptr, pair_target, source, target, order, now);
    DYOOD_FIELDS(nodes, pairs, directed, most_partners, most_links, facts, last);
  }

  DYOOD_INLINE int series() const { return directed ? 6 : 3; }
  DYOOD_INLINE int width() const { return series() * kSeriesFacts + 2 * kEndFacts + 2 * kWalkWeights; }
  DYOOD_INLINE T* walks(int64_t pair) const { return facts + (pair + 1) * width() - 2 * kWalkWeights; }

  // How far the sorted values are below a limit, without a branch to mispredict.
  template <class Value> static DYOOD_INLINE int64_t reach(const Value* values, Range range, Value limit) {
    int64_t at = range.begin, left = range.end - at;
    for (; left > 1; left -= left / 2) at += values[at + left / 2 - 1] < limit ? left / 2 : 0;
    return at + (left > 0 && values[at] < limit);
  }

  DYOOD_INLINE Range before(int64_t series, double t) const {
    return {ptr[series], reach(time, {ptr[series], ptr[series + 1]}, t)};
  }

  DYOOD_INLINE Range pair_before(int64_t from, int64_t to, double t) const {
    int64_t at = reach(pair_target, {pair_ptr[from], pair_ptr[from + 1]}, to);
    return at < pair_ptr[from + 1] && pair_target[at] == to ? before((directed ? 3 : 1) * nodes + at, t) : Range{0, 0};
  }

  // Calls visit(entry, rank) for the last link with each of a node's latest partners, the latest first.
  template <class Visit> DYOOD_INLINE void latest(Range past, const Visit& visit) const {
    int64_t stop = larger(past.begin, past.end - most_links);
    for (int64_t at = past.end - 1, rank = 0; at >= stop && rank < most_partners; --at)
      if (entries[at].next >= past.end) visit(at, int(rank++));
  }

  // Three weights by age, which need no exponential, and one by rank.
  DYOOD_INLINE Sums<T, kWalkWeights> weights(int64_t entry, int rank, double t) const {
    Sums<T, kWalkWeights> weight;
    T age = T(t - time[entry]);
    for (int i = 0; i < kWalkWeights; ++i) {
      T root = 1 + age * T(walk_rates[i]);
      weight.at[i] = 1 / (root * root);
    }
    weight.at[kWalkWeights - 1] = T(1) / (1 + rank);
    return weight;
  }

  DYOOD_INLINE void describe_series(Range past, double t, T* out, int64_t* entry) const {
    int64_t count = past.end - past.begin, at = past.end - 1;
    *entry = count ? at : -1;
    out[0] = count > 0, out[1] = T(count);
    out[2] = count > 0 ? T((t - time[at]) * rates[0]) : 0;
    out[3] = count > 1 ? T((t - time[at - 1]) * rates[0]) : 0;
    for (int i = 0; i < kTimeScales; ++i) {
      double faded = count ? (t - time[at]) * rates[i] : 99;
      out[4 + i] = faded > 16 ? 0 : counts[at * kTimeScales + i] * pow2(T(-kLog2E * faded));
    }
  }

  DYOOD_INLINE void describe_end(Range past, int64_t other, const double* met, double t, T* out) const {
    bool any = past.end > past.begin;
    out[0] = any ? T((t - time[past.begin]) * rates[0]) : 0;
    out[1] = any ? T(entries[past.end - 1].partners) : 0;
    out[2] = met ? T(past.end - reach(time, past, *met)) : 0;
    out[3] = any && entries[past.end - 1].partner == other;
  }

  // Every fact but the walks, given the two ends' own series.
  DYOOD_INLINE void describe_pair(int64_t pair, Range of_source, Range of_target) const {
    int64_t u = source[pair], v = target[pair], *entry = last + pair * series();
    double t = now[pair];
    T* out = facts + pair * width();
    auto add = [&](Range past) { describe_series(past, t, out, entry++), out += kSeriesFacts; };
    Range forth = directed ? pair_before(u, v, t) : pair_before(smaller(u, v), larger(u, v), t);
    const double* met = forth.end > forth.begin ? time + forth.end - 1 : nullptr;
    add(forth);
    if (directed) {
      Range back = pair_before(v, u, t);
      if (back.end > back.begin && (!met || time[back.end - 1] > *met)) met = time + back.end - 1;
      add(before(nodes + u, t)), add(before(2 * nodes + v, t));
      add(back), add(before(2 * nodes + u, t)), add(before(nodes + v, t));
    } else {
      add(of_source), add(of_target);
    }
    describe_end(of_source, v, met, t, out), describe_end(of_target, u, met, t, out + kEndFacts);
  }
};

}  // namespace dyood::DYOOD_BACKEND
