// The Laplacian quadratic form on a GPU. Lanes run along the basis rows, and one read of them serves four views.
#pragma once

#include "laplacian/shared.h"

namespace dyood::DYOOD_BACKEND {

// Sums term(view, pair) over the pairs of item = node * views + view.
template <class T, class Term>
DYOOD_INLINE double sum_at_node(const WeightedPairs<T>& in, int64_t item, Team<kWarp> team, const Term& term) {
  int64_t k = item % in.views, node = item / in.views;
  return team
      .sum<double, 1>({in.incidence_ptr[node], in.incidence_ptr[node + 1]},
                      [&](double* sum, int64_t i) {
                        int64_t end = in.incidence[i];
                        *sum += term(k, end < in.pairs ? end : end - in.pairs);
                      })
      .at[0];
}

template <class T> struct InverseRoots {
  WeightedPairs<T> in;

  DYOOD_INLINE void operator()(int64_t item, Team<kWarp> team) const {
    double degree = sum_at_node(in, item, team, [&](int64_t k, int64_t p) { return in.weight[k * in.pairs + p]; });
    if (team.leads()) in.inverse_root[item] = T(inverse_root_of(degree));
  }
};

template <class T> struct PairCoefficients {
  LaplacianForwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t p, Team<1>) const {
    const WeightedPairs<T>& in = args.in;
    for (int64_t k = 0; k < in.views; ++k)
      args.coefficient[k * in.pairs + p] = -2 * in.weight[k * in.pairs + p] * in.roots(k, p);
  }
};

// A thread per (chunk, quad of views, column).
template <class T> struct SumPairs {
  LaplacianForwardArgs<T> args;
  int64_t quads;

  DYOOD_INLINE void operator()(int64_t item, Team<1>) const {
    const WeightedPairs<T>& in = args.in;
    int64_t j = item % in.rank, first_view = item / in.rank % quads * 4, chunk = item / in.rank / quads;
    Range nodes = piece(in.nodes, args.chunks, chunk), pairs = piece(in.pairs, args.chunks, chunk);
    T squares = 0, sums[4] = {};
    for (int64_t node = nodes.begin; node < nodes.end; ++node)
      squares += in.basis[node * in.rank + j] * in.basis[node * in.rank + j];
    for (int64_t p = pairs.begin; p < pairs.end; ++p) {
      T product = in.basis[in.source[p] * in.rank + j] * in.basis[in.target[p] * in.rank + j];
      for (int i = 0; i < 4; ++i)
        sums[i] += args.coefficient[smaller(first_view + i, in.views - 1) * in.pairs + p] * product;
    }
    for (int i = 0; i < 4; ++i)
      if (first_view + i < in.views)
        args.partial[(chunk * in.views + first_view + i) * in.rank + j] = double(squares) + sums[i];
  }
};

template <class T> struct PairDots {
  LaplacianBackwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t p, Team<kWarp> team) const {
    const WeightedPairs<T>& in = args.in;
    const T *u = in.basis + in.source[p] * in.rank, *v = in.basis + in.target[p] * in.rank;
    for (int64_t first_view = 0; first_view < in.views; first_view += 4) {
      auto dots = team.sum<T, 4>({0, in.rank}, [&](T* sums, int64_t j) {
        T product = u[j] * v[j];
        for (int i = 0; i < 4; ++i)
          sums[i] += args.grad_values[smaller(first_view + i, in.views - 1) * in.rank + j] * product;
      });
      for (int i = 0; i < 4; ++i)
        if (team.leads() && first_view + i < in.views)
          args.grad_weight[(first_view + i) * in.pairs + p] = dots.at[i] * in.roots(first_view + i, p);
    }
  }
};

template <class T> struct DegreeGradients {
  LaplacianBackwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t item, Team<kWarp> team) const {
    double terms = sum_at_node(args.in, item, team, [&](int64_t k, int64_t p) { return degree_term(args, k, p); });
    if (team.leads()) finish_degree(args, item, terms);
  }
};

template <class T> struct WeightGradients {
  LaplacianBackwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t p, Team<1>) const { finish_weights(args, p); }
};

template <class T> void laplacian_forward(const LaplacianForwardArgs<T>& args, const Context& context) {
  const WeightedPairs<T>& in = args.in;
  int64_t quads = ceil_div(in.views, 4), items = in.views * in.rank;
  launch_warps(context, in.views * in.nodes, InverseRoots<T>{in});
  launch_threads(context, in.pairs, PairCoefficients<T>{args});
  launch_threads(context, args.chunks * quads * in.rank, SumPairs<T>{args, quads});
  launch_warps(context, items, SumChunks<T>{args.partial, args.chunks, items, 1, args.values});
}

template <class T> void laplacian_backward(const LaplacianBackwardArgs<T>& args, const Context& context) {
  launch_warps(context, args.in.pairs, PairDots<T>{args});
  launch_warps(context, args.in.views * args.in.nodes, DegreeGradients<T>{args});
  launch_threads(context, args.in.pairs, WeightGradients<T>{args});
}

}  // namespace dyood::DYOOD_BACKEND
