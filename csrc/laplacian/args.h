// u' (I - D^-1/2 A D^-1/2) u for every view and every column u of a basis.
//
// With a = D^-1/2 and U the basis, value[k, j] = sum_u U[u, j]^2 - 2 sum_p w[k, p] a[k, u] a[k, v] U[u, j] U[v, j],
// where p = (u, v). With t[k, p] = a_u a_v sum_j grad[k, j] U[u, j] U[v, j], the weight's gradient is
// g_u + g_v - 2 t, where g_u = a_u^2 * (the sum of w t over u's pairs) comes from the degree.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct WeightedPairs {
  const int32_t *source, *target;
  const T *weight, *basis;  // [views, pairs], [nodes, rank]
  int64_t pairs, nodes, views, rank;

  void describe(Fields& fields) const { DYOOD_FIELDS(source, target, weight, basis, pairs, nodes, views, rank); }
};

}  // namespace dyood::DYOOD_BACKEND
