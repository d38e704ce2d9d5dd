// u' (I - D^-1/2 A D^-1/2) u for every view and every column u of a basis: the stages that the CPU and the GPU share.
//
// With a = D^-1/2 and U the basis, value[k, j] = sum_u U[u, j]^2 - 2 sum_p w[k, p] a[k, u] a[k, v] U[u, j] U[v, j],
// where p = (u, v). With t[k, p] = a_u a_v sum_j grad[k, j] U[u, j] U[v, j], the weight's gradient is
// g_u + g_v - 2 t, where g_u = a_u^2 * (the sum of w t over u's pairs) comes from the degree.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct WeightedPairs {
  const int64_t *source, *target;
  const T *weight, *basis;  // [views, pairs], [nodes, rank]
  int64_t pairs, nodes, views, rank;
  const int64_t *incidence_ptr, *incidence;  // GPU only: each node's positions in [source, target]
  T* inverse_root;                           // [nodes, views]: written by the forward pass

  // a_u a_v
  DYOOD_INLINE T roots(int64_t k, int64_t p) const {
    return inverse_root[source[p] * views + k] * inverse_root[target[p] * views + k];
  }
};

template <class T> struct LaplacianForwardArgs {
  WeightedPairs<T> in;
  int64_t chunks;
  T* coefficient;   // GPU only: scratch, [views, pairs]
  double* partial;  // scratch, [chunks, views, rank]
  T* values;
};

template <class T> struct LaplacianBackwardArgs {
  WeightedPairs<T> in;
  const T* grad_values;
  T* grad_degree;  // scratch, [nodes, views]
  T* grad_weight;  // holds t until the last stage
};

DYOOD_INLINE double inverse_root_of(double degree) { return degree <= 0 ? 0 : 1 / sqrt(degree); }

// What pair p adds to g_u / a_u^2 at both of its ends.
template <class T> DYOOD_INLINE double degree_term(const LaplacianBackwardArgs<T>& args, int64_t k, int64_t p) {
  return double(args.in.weight[k * args.in.pairs + p]) * args.grad_weight[k * args.in.pairs + p];
}

template <class T> DYOOD_INLINE void finish_degree(const LaplacianBackwardArgs<T>& args, int64_t item, double terms) {
  double root = args.in.inverse_root[item];
  args.grad_degree[item] = T(terms * root * root);
}

template <class T> DYOOD_INLINE void finish_weights(const LaplacianBackwardArgs<T>& args, int64_t p) {
  const WeightedPairs<T>& in = args.in;
  const T *u = args.grad_degree + in.source[p] * in.views, *v = args.grad_degree + in.target[p] * in.views;
  for (int64_t k = 0; k < in.views; ++k) {
    T& grad = args.grad_weight[k * in.pairs + p];
    grad = u[k] + v[k] - 2 * grad;
  }
}

}  // namespace dyood::DYOOD_BACKEND
