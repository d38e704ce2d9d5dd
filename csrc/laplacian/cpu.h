// The Laplacian quadratic form on the CPU. Each pass reads a pair's two basis rows once, for all views.
#pragma once

#include "common/simd.h"
#include "laplacian/shared.h"

namespace dyood::DYOOD_BACKEND {

// Adds term(view, pair, other end) to both ends of every pair, then calls finish(view * nodes + node, sum). A view's
// pairs are added in order by one thread, so no index is needed and the sums are the same on every run.
template <class T, class Term, class Finish>
void sum_at_nodes(const WeightedPairs<T>& in, const Context& context, const Term& term, const Finish& finish) {
  Scratch<double> scratch(smaller<int64_t>(context.threads, in.views), in.nodes);
  parallel_tasks(context, in.views, [&](int64_t k, int worker) {
    double* sums = scratch[worker];
    clear(sums, in.nodes);
    for (int64_t p = 0; p < in.pairs; ++p) {
      int64_t u = in.source[p], v = in.target[p];
      sums[u] += term(k, p, v), sums[v] += term(k, p, u);
    }
    for (int64_t node = 0; node < in.nodes; ++node) finish(k * in.nodes + node, sums[node]);
  });
}

// Calls use(j, U[u, j-th vector] * U[v, j-th vector]) along the rows of pair p.
template <class T, class Use> DYOOD_INLINE void pair_products(const WeightedPairs<T>& in, int64_t p, const Use& use) {
  constexpr int kAhead = 6, W = kLanes<T>;
  int64_t ahead = smaller(p + kAhead, in.pairs - 1), rank = in.rank;
  const T *u = in.basis + in.source[p] * rank, *v = in.basis + in.target[p] * rank;
  const T *next_u = in.basis + in.source[ahead] * rank, *next_v = in.basis + in.target[ahead] * rank;
  for (int64_t at = 0; at < rank; at += W) {
    __builtin_prefetch(next_u + at), __builtin_prefetch(next_v + at);
    use(at / W, load_first(u + at, rank - at) * load_first(v + at, rank - at));
  }
}

template <class T> void laplacian_forward(const LaplacianForwardArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>, kRun = 256;  // terms summed in T before they move to float64
  const WeightedPairs<T> in = args.in;
  sum_at_nodes(in, context, [&](int64_t k, int64_t p, int64_t) { return in.weight[k * in.pairs + p]; },
               [&](int64_t item, double degree) { in.inverse_root[item] = T(inverse_root_of(degree)); });
  launch_threads(context, in.pairs, PairCoefficients<T>{args});

  int64_t vectors = ceil_div(in.rank, W), items = in.views * in.rank, quads = ceil_div(in.views, 4);
  Scratch<V> scratch(context.threads, 4 * quads * vectors);
  parallel_tasks(context, args.chunks, [&](int64_t chunk, int worker) {
    V* sums = scratch[worker];  // [quad of views, vector, view in the quad]
    double* partial = args.partial + chunk * items;
    clear(partial, items);
    auto in_runs = [&](int64_t total, auto add, auto sums_of_view) {
      Range range = piece(total, args.chunks, chunk);
      for (int64_t first = range.begin; first < range.end; first += kRun) {
        clear(sums, 4 * quads * vectors);
        for (int64_t i = first; i < smaller(first + kRun, range.end); ++i) add(i);
        for (int64_t k = 0; k < in.views; ++k)
          for (int64_t j = 0; j < in.rank; ++j) partial[k * in.rank + j] += sums_of_view(k)[j / W * 4][j % W];
      }
    };
    in_runs(in.nodes, [&](int64_t node) {
      for (int64_t j = 0; j < vectors; ++j) {
        V row = load_first(in.basis + node * in.rank + j * W, in.rank - j * W);
        sums[4 * j] += row * row;
      }
    }, [&](int64_t) { return sums; });
    in_runs(in.pairs, [&](int64_t p) {
      for (int64_t quad = 0; quad < quads; ++quad) {
        V coefficient[4], *out = sums + quad * 4 * vectors;
        for (int i = 0; i < 4; ++i) coefficient[i] = splat(args.coefficient[smaller(4 * quad + i, in.views - 1) * in.pairs + p]);
        pair_products(in, p, [&](int64_t j, V product) {
          for (int i = 0; i < 4; ++i) out[4 * j + i] += coefficient[i] * product;
        });
      }
    }, [&](int64_t k) { return sums + k / 4 * 4 * vectors + k % 4; });
  });
  launch_threads(context, items, SumChunks<T>{args.partial, args.chunks, items, 1, args.values});
}

template <class T> void laplacian_backward(const LaplacianBackwardArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>;
  const WeightedPairs<T> in = args.in;
  int64_t vectors = ceil_div(in.rank, W), quads = ceil_div(in.views, 4);
  Scratch<V> padded_grads(1, 4 * quads * vectors);
  clear(padded_grads[0], 4 * quads * vectors);
  for (int64_t k = 0; k < in.views; ++k)
    for (int64_t j = 0; j < vectors; ++j)
      padded_grads[0][(k / 4 * vectors + j) * 4 + k % 4] = load_first(args.grad_values + k * in.rank + j * W, in.rank - j * W);

  parallel_ranges(context, in.pairs, 2048, [&](Range range) {
    for (int64_t p = range.begin; p < range.end; ++p)
      for (int64_t quad = 0; quad < quads; ++quad) {
        const V* grads = padded_grads[0] + quad * 4 * vectors;
        V sums[4] = {};
        pair_products(in, p, [&](int64_t j, V product) {
          for (int i = 0; i < 4; ++i) sums[i] += grads[4 * j + i] * product;
        });
        V dots = sum_across<4, W>(quad_sums(sums));
        for (int i = 0; i < 4; ++i)
          if (4 * quad + i < in.views) args.grad_weight[(4 * quad + i) * in.pairs + p] = dots[i];
      }
  });
  sum_at_nodes(in, context, [&](int64_t k, int64_t p, int64_t other) { return degree_term(args, k, p, other); },
               [&](int64_t item, double terms) { finish_degree(args, item, terms); });
  launch_threads(context, in.pairs, WeightGradients<T>{args});
}

}  // namespace dyood::DYOOD_BACKEND
