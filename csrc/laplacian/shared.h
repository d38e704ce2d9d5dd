// u' (I - D^-1/2 A D^-1/2) u for every view and every column u of a basis: the stages that the CPU and the GPU share.
//
// With a = D^-1/2 and U the basis, value[k, j] = sum_u U[u, j]^2 - 2 sum_p w[k, p] a[k, u] a[k, v] U[u, j] U[v, j],
// where p = (u, v). With t[k, p] = sum_j grad[k, j] U[u, j] U[v, j], the weight's gradient is
// -2 a_u a_v t + g_u + g_v, where g_u = a_u^3 sum over u's pairs of w a_v t comes from the degree.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct WeightedPairs {
  const int64_t *source, *target;
  const T *weight, *basis;  // [views, pairs], [nodes, rank]
  int64_t pairs, nodes, views, rank;
  const int64_t *incidence_ptr, *incidence;  // GPU only: each node's positions in [source, target]
  T* inverse_root;                           // [views, nodes]: written by the forward pass

  DYOOD_INLINE T root(int64_t view, int64_t node) const { return inverse_root[view * nodes + node]; }
};

template <class T> struct LaplacianForwardArgs {
  WeightedPairs<T> in;
  int64_t chunks;
  T* coefficient;   // scratch, [views, pairs]
  double* partial;  // scratch, [chunks, views, rank]
  T* values;
};

template <class T> struct LaplacianBackwardArgs {
  WeightedPairs<T> in;
  const T* grad_values;
  T* grad_degree;  // scratch, [views, nodes]
  T* grad_weight;  // holds t until the last stage
};

DYOOD_INLINE double inverse_root_of(double degree) { return degree <= 0 ? 0 : 1 / sqrt(degree); }

template <class T> struct PairCoefficients {
  LaplacianForwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t p, Team<1>) const {
    const WeightedPairs<T>& in = args.in;
    for (int64_t k = 0; k < in.views; ++k)
      args.coefficient[k * in.pairs + p] = -2 * in.weight[k * in.pairs + p] * in.root(k, in.source[p]) * in.root(k, in.target[p]);
  }
};

// What pair p adds to a_u^-3 g_u, where `other` is its other end.
template <class T> DYOOD_INLINE double degree_term(const LaplacianBackwardArgs<T>& args, int64_t k, int64_t p, int64_t other) {
  return double(args.in.weight[k * args.in.pairs + p]) * args.in.root(k, other) * args.grad_weight[k * args.in.pairs + p];
}

template <class T> DYOOD_INLINE void finish_degree(const LaplacianBackwardArgs<T>& args, int64_t item, double terms) {
  double root = args.in.inverse_root[item];
  args.grad_degree[item] = T(terms * root * root * root);
}

template <class T> struct WeightGradients {
  LaplacianBackwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t p, Team<1>) const {
    const WeightedPairs<T>& in = args.in;
    int64_t u = in.source[p], v = in.target[p];
    for (int64_t k = 0; k < in.views; ++k) {
      T& grad = args.grad_weight[k * in.pairs + p];
      grad = -2 * grad * in.root(k, u) * in.root(k, v) + args.grad_degree[k * in.nodes + u] + args.grad_degree[k * in.nodes + v];
    }
  }
};

}  // namespace dyood::DYOOD_BACKEND
