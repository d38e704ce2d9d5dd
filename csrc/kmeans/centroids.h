// Each cluster's sum at unit length. An empty cluster takes its row of `restart` instead.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct CentroidArgs {
  const T *sums, *restart;  // [clusters, width]
  int64_t clusters, width;
  T* centroids;

  void describe(Fields& fields) const { DYOOD_FIELDS(sums, restart, clusters, width, centroids); }
};

template <class T> struct ScaleCentroid {
  CentroidArgs<T> a;

  DYOOD_INLINE void operator()(int64_t cluster, Team<1>) const {
    int64_t first = cluster * a.width;
    bool empty = true;
    for (int64_t c = 0; c < a.width; ++c) empty &= a.sums[first + c] == 0;
    const T* row = (empty ? a.restart : a.sums) + first;
    T square = 0;
    for (int64_t c = 0; c < a.width; ++c) square += row[c] * row[c];
    for (int64_t c = 0; c < a.width; ++c) a.centroids[first + c] = row[c] / larger(T(sqrt(square)), T(1e-12));
  }
};

template <class T> void kmeans_centroids(const CentroidArgs<T>& a, const Context& context) {
  launch_threads(context, a.clusters, ScaleCentroid<T>{a});
}

}  // namespace dyood::DYOOD_BACKEND
