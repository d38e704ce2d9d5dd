// For each query, its owner's latest row up to a time, faded by the gap since. A key is its owner's origin plus a time.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct LatestRowsArgs {
  Array<int64_t> keys;     // sorted
  const T *rows, *fading;  // [keys, width], and [gaps, width] of which the last serves all longer gaps
  const int64_t *origin, *time;
  int64_t queries, width, gaps, last;  // no key has a time after `last`
  T* values;
  int64_t* gap;  // -1 where there is no row, and the values are then 0

  void describe(Fields& fields) const {
    DYOOD_FIELDS(keys, rows, fading, origin, time, queries, width, gaps, last, values, gap);
  }
};

// The CPU bisects for several queries in step, so that their cache misses overlap.
constexpr int kSearchedTogether = kOnGpu ? 1 : 16;

template <class T> struct FindLatestRows {
  LatestRowsArgs<T> args;

  DYOOD_INLINE void operator()(int64_t item, Team<1>) const {
    const LatestRowsArgs<T> a = args;
    int64_t first = item * kSearchedTogether, wanted[kSearchedTogether], row[kSearchedTogether] = {};
    for (int i = 0; i < kSearchedTogether; ++i) {
      int64_t query = smaller(first + i, a.queries - 1);
      wanted[i] = a.origin[query] + smaller(a.time[query], a.last);
    }
    for (int64_t left = a.keys.size; left > 1; left -= left / 2)
      for (int i = 0; i < kSearchedTogether; ++i) row[i] += left / 2 & -int64_t(a.keys[row[i] + left / 2] <= wanted[i]);
    for (int i = 0; i < kSearchedTogether && first + i < a.queries; ++i) {
      int64_t query = first + i, key = a.keys.size ? a.keys[row[i]] : -1, origin = a.origin[query];
      int64_t gap = a.gap[query] = origin <= key && key <= wanted[i] ? a.time[query] - (key - origin) : -1;
      T* __restrict__ out = a.values + query * a.width;
      if (gap < 0) {
        for (int64_t c = 0; c < a.width; ++c) out[c] = 0;
        continue;
      }
      const T *values = a.rows + row[i] * a.width, *fading = a.fading + smaller(gap, a.gaps - 1) * a.width;
      for (int64_t c = 0; c < a.width; ++c) out[c] = values[c] * fading[c];
    }
  }
};

template <class T> void latest_rows(const LatestRowsArgs<T>& a, const Context& context) {
  launch_threads(context, ceil_div(a.queries, kSearchedTogether), FindLatestRows<T>{a}, 256);
}

}  // namespace dyood::DYOOD_BACKEND
