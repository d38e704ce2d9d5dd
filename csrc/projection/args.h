// Queries, keys and values in one pass over the states: part i is h W[i] + bias[i, time].
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct ProjectionArgs {
  const T *h, *weight, *bias;  // [rows, width], [3, width, width], [3, times, width]
  const int64_t* time;
  int64_t rows, queries, width, times, chunks;  // only the first `queries` rows have a query
  T *q, *k, *v;
  const T *grad_q, *grad_k, *grad_v;
  T *grad_h, *grad_weight, *grad_bias;  // the last two have a leading [chunks]

  void describe(Fields& fields) const {
    DYOOD_FIELDS(h, weight, bias, time, rows, queries, width, times, chunks);
    if (fields.backward) DYOOD_FIELDS(grad_q, grad_k, grad_v, grad_h, grad_weight, grad_bias);
    else DYOOD_FIELDS(q, k, v);
  }

  DYOOD_INLINE T* part(int i) const { return i == 0 ? q : i == 1 ? k : v; }
  DYOOD_INLINE const T* grad_part(int i) const { return i == 0 ? grad_q : i == 1 ? grad_k : grad_v; }
  DYOOD_INLINE int64_t rows_of(int i, int64_t first, int64_t count) const {
    return i == 0 ? smaller(count, queries - first) : count;
  }
};

}  // namespace dyood::DYOOD_BACKEND
