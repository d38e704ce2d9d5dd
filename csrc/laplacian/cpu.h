// The Laplacian quadratic form on the CPU. Each pass reads a pair's two basis rows once, for four views at a time.
#pragma once

#include "common/simd.h"
#include "common/team.h"
#include "laplacian/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct RootedPairs : WeightedPairs<T> {
  T* roots;  // [nodes, views]: degree^-1/2, written by the forward pass

  // a_u a_v
  DYOOD_INLINE T both_roots(int64_t k, int64_t p) const {
    return roots[this->source[p] * this->views + k] * roots[this->target[p] * this->views + k];
  }
  void describe(Fields& fields) const { WeightedPairs<T>::describe(fields), DYOOD_FIELDS(roots); }
};

template <class T> struct LaplacianForwardArgs {
  RootedPairs<T> in;
  int64_t chunks;
  double* partial;  // scratch, [chunks, views, rank]
  T* values;

  void describe(Fields& fields) const { in.describe(fields), DYOOD_FIELDS(chunks, partial, values); }
};

template <class T> struct LaplacianBackwardArgs {
  RootedPairs<T> in;
  const T* grad_values;
  T* grad_degree;  // scratch, [nodes, views]
  T* grad_weight;  // holds t until the last stage

  void describe(Fields& fields) const { in.describe(fields), DYOOD_FIELDS(grad_values, grad_degree, grad_weight); }
};

DYOOD_INLINE double inverse_root_of(double degree) { return degree <= 0 ? 0 : 1 / sqrt(degree); }

// What pair p adds to g_u / a_u^2 at both of its ends.
template <class T> DYOOD_INLINE double degree_term(const LaplacianBackwardArgs<T>& args, int64_t k, int64_t p) {
  return double(args.in.weight[k * args.in.pairs + p]) * args.grad_weight[k * args.in.pairs + p];
}

template <class T> DYOOD_INLINE void finish_degree(const LaplacianBackwardArgs<T>& args, int64_t item, double terms) {
  double root = args.in.roots[item];
  args.grad_degree[item] = T(terms * root * root);
}

template <class T> DYOOD_INLINE void finish_weights(const LaplacianBackwardArgs<T>& args, int64_t p) {
  const RootedPairs<T>& in = args.in;
  const T *u = args.grad_degree + in.source[p] * in.views, *v = args.grad_degree + in.target[p] * in.views;
  for (int64_t k = 0; k < in.views; ++k) {
    T& grad = args.grad_weight[k * in.pairs + p];
    grad = u[k] + v[k] - 2 * grad;
  }
}

// Adds term(view, pair) to both ends of every pair, then calls finish(node * views + view, sum). A view's pairs are
// added in order by one thread, so no index is needed and the sums are the same on every run.
template <class T, class Term, class Finish>
void sum_at_nodes(const RootedPairs<T>& in, const Context& context, const Term& term, const Finish& finish) {
  Scratch<double> sums(in.views, in.nodes);
  parallel_tasks(context, in.views, [&, term, in](int64_t k, int) {
    double* __restrict__ sum = sums[k];
    clear(sum, in.nodes);
    for (int64_t p = 0; p < in.pairs; ++p) {
      double value = term(k, p);
      sum[in.source[p]] += value, sum[in.target[p]] += value;
    }
  });
  parallel_ranges(context, in.nodes, 8192, [&](Range nodes) {
    for (int64_t node = nodes.begin; node < nodes.end; ++node)
      for (int64_t k = 0; k < in.views; ++k) finish(node * in.views + k, sums[k][node]);
  });
}

// One pair under up to four views.
template <class T> struct PairInViews {
  static constexpr int W = kLanes<T>, kAhead = 12;
  const RootedPairs<T>& in;
  int64_t p, first_view;

  DYOOD_INLINE int64_t view(int i) const { return smaller(first_view + i, in.views - 1); }

  // Calls use(j, the product of the two ends' j-th vectors) along their basis rows.
  template <class Use> DYOOD_INLINE void products(const Use& use) const {
    int64_t ahead = smaller(p + kAhead, in.pairs - 1), rank = in.rank, at = 0;
    const T *u = in.basis + in.source[p] * rank, *v = in.basis + in.target[p] * rank;
    const T *next_u = in.basis + in.source[ahead] * rank, *next_v = in.basis + in.target[ahead] * rank;
    __builtin_prefetch(in.roots + in.source[ahead] * in.views);
    __builtin_prefetch(in.roots + in.target[ahead] * in.views);
    for (; at + W <= rank; at += W) {
      __builtin_prefetch(next_u + at, 0, 2), __builtin_prefetch(next_v + at, 0, 2);
      use(at / W, load(u + at) * load(v + at));
    }
    if (at < rank) use(at / W, load_first(u + at, rank - at) * load_first(v + at, rank - at));
  }
};

template <class T> void laplacian_forward(const LaplacianForwardArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>, kRun = 256;  // terms summed in T before they move to float64
  sum_at_nodes(
      args.in, context, [in = args.in](int64_t k, int64_t p) { return in.weight[k * in.pairs + p]; },
      [&](int64_t item, double degree) { args.in.roots[item] = T(inverse_root_of(degree)); });
  int64_t vectors = ceil_div(args.in.rank, W), items = args.in.views * args.in.rank;
  Scratch<V> scratch(context.threads, 4 * vectors);
  parallel_tasks(context, args.chunks, [&](int64_t chunk, int worker) {
    const RootedPairs<T> in = args.in;
    V* __restrict__ sums = scratch[worker];  // [vector, view]
    double* partial = args.partial + chunk * items;
    clear(partial, items);
    for (int64_t first_view = 0; first_view < in.views; first_view += 4) {
      auto in_runs = [&](int64_t total, auto add) {
        Range range = piece(total, args.chunks, chunk);
        for (int64_t first = range.begin; first < range.end; first += kRun) {
          clear(sums, 4 * vectors);
          for (int64_t i = first; i < smaller(first + kRun, range.end); ++i) add(i);
          for (int64_t k = first_view; k < smaller(first_view + 4, in.views); ++k)
            for (int64_t j = 0; j < in.rank; ++j) partial[k * in.rank + j] += sums[j / W * 4 + k % 4][j % W];
        }
      };
      in_runs(in.nodes, [&](int64_t node) {
        for (int64_t j = 0; j < vectors; ++j) {
          V row = load_first(in.basis + node * in.rank + j * W, in.rank - j * W);
          for (int i = 0; i < 4; ++i) sums[4 * j + i] += row * row;
        }
      });
      in_runs(in.pairs, [&](int64_t p) {
        PairInViews<T> pair{in, p, first_view};
        V coefficient[4];
        for (int i = 0; i < 4; ++i)
          coefficient[i] = splat(-2 * in.weight[pair.view(i) * in.pairs + p] * in.both_roots(pair.view(i), p));
        pair.products([&](int64_t j, V product) {
          for (int i = 0; i < 4; ++i) sums[4 * j + i] += coefficient[i] * product;
        });
      });
    }
  });
  launch_threads(context, items, SumChunks<T>{args.partial, args.chunks, items, 1, args.values});
}

template <class T> void laplacian_backward(const LaplacianBackwardArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>;
  int64_t rank = args.in.rank, vectors = ceil_div(rank, W);
  Scratch<V> grads(1, 4 * vectors);  // [vector, view]
  for (int64_t first_view = 0; first_view < args.in.views; first_view += 4) {
    for (int64_t j = 0; j < vectors; ++j)
      for (int i = 0; i < 4; ++i)
        grads[0][4 * j + i] =
            load_first(args.grad_values + smaller(first_view + i, args.in.views - 1) * rank + j * W, rank - j * W);
    parallel_ranges(context, args.in.pairs, 2048, [&](Range range) {
      const RootedPairs<T> in = args.in;
      const V* grad = grads[0];
      T* __restrict__ t = args.grad_weight;
      for (int64_t p = range.begin; p < range.end; ++p) {
        PairInViews<T> pair{in, p, first_view};
        V sums[4] = {};
        pair.products([&](int64_t j, V product) {
          for (int i = 0; i < 4; ++i) sums[i] += grad[4 * j + i] * product;
        });
        V dots = sum_across<4, W>(quad_sums(sums));
        for (int i = 0; i < 4; ++i) t[pair.view(i) * in.pairs + p] = dots[i] * in.both_roots(pair.view(i), p);
      }
    });
  }
  sum_at_nodes(
      args.in, context, [args](int64_t k, int64_t p) { return degree_term(args, k, p); },
      [&](int64_t item, double terms) { finish_degree(args, item, terms); });
  parallel_ranges(context, args.in.pairs, 8192, [args](Range range) {
    for (int64_t p = range.begin; p < range.end; ++p) finish_weights(args, p);
  });
}

}  // namespace dyood::DYOOD_BACKEND
