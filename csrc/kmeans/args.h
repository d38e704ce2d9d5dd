// One step of cosine k-means: each row's nearest centroid, and each cluster's weighted sum of rows.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct KMeansArgs {
  const T *x, *weight, *centroids;  // [rows, width], [rows], [clusters, width] of unit length
  int64_t rows, width, clusters, chunks;
  int64_t* cluster;
  T* sums;  // [chunks, clusters, width]

  void describe(Fields& fields) const {
    DYOOD_FIELDS(x, weight, centroids, rows, width, clusters, chunks, cluster, sums);
  }
};

}  // namespace dyood::DYOOD_BACKEND
