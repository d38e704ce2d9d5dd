// Weighted counts of the walks of two and of three links between the ends of each pair, up to the pair's snapshot.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

// A link as one of its ends sees it. It is the pair's latest during [time, until). `degree` counts partners so far.
struct PastLink {
  using Word = int32_t;
  Word partner, time, until, degree;
};

template <class T> struct PairWalksArgs {
  const int64_t* ptr;     // [nodes + 1]
  const PastLink* links;  // by node, then by time
  int64_t nodes;
  const T* fading;  // [ages], of which the last serves all older links
  int64_t ages;
  const int64_t *source, *target, *time, *order;  // `order` brings the pairs of one source and time together
  int64_t pairs, most_links, most_steps;
  T* walks;  // [pairs, 2, kWalkWeightings]

  void describe(Fields& fields) const {
    DYOOD_FIELDS(ptr, links, nodes, fading, ages, source, target, time, order, pairs, most_links, most_steps, walks);
  }

  DYOOD_INLINE Range latest_links(int64_t node, int64_t now, int64_t most) const {
    int64_t low = ptr[node], high = ptr[node + 1];
    if (low < high && links[high - 1].time <= now) low = high;
    while (low < high) {
      int64_t middle = (low + high) / 2;
      if (links[middle].time <= now) low = middle + 1;
      else high = middle;
    }
    return {larger(ptr[node], low - most), low};
  }

  // How many middle links follow each of a start's own.
  DYOOD_INLINE int64_t steps_each(Range own) const {
    return larger<int64_t>(1, most_steps / larger<int64_t>(1, own.end - own.begin));
  }
  DYOOD_INLINE T degree(Range latest) const { return latest.end > latest.begin ? T(links[latest.end - 1].degree) : 1; }
  DYOOD_INLINE T fade(const PastLink& link, int64_t now) const {
    return fading[smaller<int64_t>(now - link.time, ages - 1)];
  }
};

constexpr int kWalkWeightings = 3;

}  // namespace dyood::DYOOD_BACKEND
