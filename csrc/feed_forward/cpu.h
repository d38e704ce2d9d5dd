// The feed-forward block on the CPU. The backward pass recomputes everything from x.
#pragma once

#include "common/simd_math.h"
#include "common/tile.h"
#include "feed_forward/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct FeedForwardWeights {
  Tiled<T> w1, b1, w2, b2, keep, scale;

  FeedForwardWeights(Vec<T>*& arena, int64_t width, int64_t hidden)
      : w1(arena, padded_width<T>(width), hidden),
        b1(arena, 1, hidden),
        w2(arena, padded_width<T>(hidden), width),
        b2(arena, 1, width),
        keep(arena, 1, width),
        scale(arena, 1, width) {}

  static int64_t vectors(int64_t width, int64_t hidden) {
    return (2 * padded_width<T>(width) * padded_width<T>(hidden) + padded_width<T>(hidden) +
            3 * padded_width<T>(width)) /
           kLanes<T>;
  }

  // Calls visit(matrix, its offset in the flat array, its width, its rows).
  template <class Visit> void each(int64_t width, int64_t hidden, const Visit& visit) const {
    int64_t offset = 0;
    auto next = [&](Tiled<T> matrix, int64_t columns, int64_t rows) {
      visit(matrix, offset, columns, rows), offset += columns * rows;
    };
    next(w1, hidden, width), next(b1, hidden, 1), next(w2, width, hidden);
    next(b2, width, 1), next(keep, width, 1), next(scale, width, 1);
  }
};

// GELU in its tanh form, which is x * sigmoid(c1 x + c3 x^3), and its derivative.
template <class V> struct Gelu {
  V value, slope;

  DYOOD_INLINE explicit Gelu(V x) {
    using T = Scalar<V>;
    constexpr T c1 = T(1.5957691216057307), c3 = T(1.5957691216057307 * 0.044715);
    V square = x * x, decay = pow2(magnitude(x) * (T(-kLog2E * c1) + T(-kLog2E * c3) * square));
    V high = T(1) / (T(1) + decay), low = decay * high, sigmoid = x < 0 ? low : high;
    value = x * sigmoid, slope = sigmoid + x * high * low * (c1 + 3 * c3 * square);
  }
};

// One worker's tile, from the inputs to the hidden layer.
template <class T> struct FeedForwardTile {
  using V = Vec<T>;
  static constexpr int W = kLanes<T>;
  static constexpr auto zero = [](int64_t, int64_t) { return V{}; };
  static constexpr auto unchanged = [](V vector) { return vector; };

  const FeedForwardArgs<T> a;
  const FeedForwardWeights<T> weights;
  Tiled<T> x, u, normal, active, slope;
  V inverse_deviation[kTileRows];

  FeedForwardTile(const FeedForwardArgs<T>& args, const FeedForwardWeights<T>& weights, V*& arena)
      : a(args),
        weights(weights),
        x(arena, kTileRows, a.width),
        u(arena, kTileRows, a.width),
        normal(arena, kTileRows, a.width),
        active(arena, kTileRows, a.hidden),
        slope(arena, kTileRows, a.hidden) {}

  // Sets means[row] to finish(the mean over that row of term(row, j)). Four rows share their shuffles and `finish`.
  template <class Term, class Finish>
  DYOOD_INLINE void row_means(V* means, const Term& term, const Finish& finish) const {
    T share = T(1) / a.width;
    for (int row = 0; row < kTileRows; row += 4) {
      V sums[4] = {};
      for (int64_t j = 0; j < u.vectors; ++j)
        for (int r = 0; r < 4; ++r) sums[r] += term(row + r, j);
      quad_broadcasts(finish(sum_across<4, W>(quad_sums(sums)) * share), means + row);
    }
  }

  template <class Body> DYOOD_INLINE void each_vector(const Body& body) const {
    for (int64_t j = 0; j < u.vectors; ++j)
      for (int row = 0; row < kTileRows; ++row) body(row, j);
  }

  template <bool Backward> DYOOD_INLINE void compute(int64_t first, int64_t rows) {
    x.read(a.x + first * a.width, a.width, rows, kTileRows);
    u.read(a.residual + (a.residual ? first * a.width : 0), a.width, a.residual ? rows : 0, kTileRows);
    V means[kTileRows];
    row_means(means, [&](int row, int64_t j) { return u[row][j] += x[row][j] * weights.scale[0][j]; }, unchanged);
    row_means(
        inverse_deviation,
        [&](int row, int64_t j) {
          V centred = normal[row][j] = lane_numbers<V>() < int(a.width - j * W) ? u[row][j] - means[row] : V{};
          return centred * centred;
        },
        [](V variance) { return T(1) / square_root(variance + T(1e-5)); });
    each_vector([&](int row, int64_t j) { normal[row][j] *= inverse_deviation[row]; });
    multiply(
        normal, weights.w1, kTileRows, a.width, [&](int64_t, int64_t j) { return weights.b1[0][j]; },
        [&](int64_t row, int64_t j, V sum) { active[row][j] = sum; });
    for (int64_t i = 0; i < kTileRows * active.vectors; ++i) {
      Gelu<V> gelu(active.data[i]);
      active.data[i] = gelu.value;
      if constexpr (Backward) slope.data[i] = gelu.slope;
    }
  }
};

// Calls body(chunk, tile, spare scratch) for each chunk of rows.
template <class T, class Body>
void for_feed_forward_chunks(const FeedForwardArgs<T>& a, const Context& context, const Body& body) {
  int64_t weight_vectors = FeedForwardWeights<T>::vectors(a.width, a.hidden);
  int64_t tile_vectors = kTileRows * (4 * padded_width<T>(a.width) + 2 * padded_width<T>(a.hidden)) / kLanes<T>;
  Scratch<Vec<T>> scratch(context.threads + 1, weight_vectors + tile_vectors);
  Vec<T>* shared = scratch[context.threads];
  FeedForwardWeights<T> weights(shared, a.width, a.hidden);
  weights.each(a.width, a.hidden, [&](Tiled<T> matrix, int64_t offset, int64_t width, int64_t rows) {
    matrix.read(a.parameters + offset, width, rows, rows);
  });
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    Vec<T>* arena = scratch[worker];
    FeedForwardTile<T> tile(a, weights, arena);
    body(chunk, tile, arena);
  });
}

template <class T> void feed_forward_forward(const FeedForwardArgs<T>& a, const Context& context) {
  for_feed_forward_chunks(a, context, [&](int64_t chunk, FeedForwardTile<T>& tile, Vec<T>*) {
    const FeedForwardWeights<T>& w = tile.weights;
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t rows) {
      tile.template compute<false>(first, rows);
      multiply(
          tile.active, w.w2, kTileRows, a.hidden,
          [&](int64_t row, int64_t j) { return w.b2[0][j] + w.keep[0][j] * tile.u[row][j]; },
          [&](int64_t row, int64_t j, Vec<T> sum) { tile.x[row][j] = sum; });
      tile.x.write(a.out + first * a.width, a.width, rows);
    });
  });
}

template <class T> void feed_forward_backward(const FeedForwardArgs<T>& a, const Context& context) {
  using V = Vec<T>;
  int64_t count = (2 * a.width + 1) * a.hidden + 3 * a.width;
  Scratch<V> transposes(1, FeedForwardWeights<T>::vectors(a.width, a.hidden));
  V* shared = transposes[0];
  Tiled<T> w1_transposed(shared, padded_width<T>(a.hidden), a.width),
      w2_transposed(shared, padded_width<T>(a.width), a.hidden);
  w1_transposed.read_transposed(a.parameters, a.width, a.hidden);
  w2_transposed.read_transposed(a.parameters + (a.width + 1) * a.hidden, a.hidden, a.width);

  for_feed_forward_chunks(a, context, [&](int64_t chunk, FeedForwardTile<T>& tile, V* arena) {
    const FeedForwardWeights<T>& w = tile.weights;
    Tiled<T> grad_out(arena, kTileRows, a.width), grad_hidden = tile.slope, grad_u = tile.u;
    clear(arena, FeedForwardWeights<T>::vectors(a.width, a.hidden));
    FeedForwardWeights<T> grads(arena, a.width, a.hidden);
    auto add_rows = [&](Tiled<T> total, const auto& term) {
      for (int64_t j = 0; j < total.vectors; ++j) {
        V even{}, odd{};
        for (int row = 0; row < kTileRows; row += 2) even += term(row, j), odd += term(row + 1, j);
        total[0][j] += even + odd;
      }
    };
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t rows) {
      tile.template compute<true>(first, rows);
      grad_out.read(a.grad_out + first * a.width, a.width, rows, kTileRows);
      add_rows(grads.b2, [&](int row, int64_t j) { return grad_out[row][j]; });
      add_rows(grads.keep, [&](int row, int64_t j) { return grad_out[row][j] * tile.u[row][j]; });
      add_outer_products(tile.active, grad_out, grads.w2);
      multiply(grad_out, w2_transposed, kTileRows, a.width, tile.zero,
               [&](int64_t row, int64_t j, V sum) { grad_hidden[row][j] *= sum; });
      add_rows(grads.b1, [&](int row, int64_t j) { return grad_hidden[row][j]; });
      add_outer_products(tile.normal, grad_hidden, grads.w1);
      multiply(grad_hidden, w1_transposed, kTileRows, a.hidden, tile.zero,
               [&](int64_t row, int64_t j, V sum) { grad_u[row][j] = sum; });

      V mean[kTileRows], along_normal[kTileRows];
      tile.row_means(mean, [&](int row, int64_t j) { return grad_u[row][j]; }, tile.unchanged);
      tile.row_means(
          along_normal, [&](int row, int64_t j) { return grad_u[row][j] * tile.normal[row][j]; }, tile.unchanged);
      add_rows(grads.scale, [&](int row, int64_t j) {
        V centred = grad_u[row][j] - mean[row] - along_normal[row] * tile.normal[row][j];
        V grad = grad_u[row][j] = centred * tile.inverse_deviation[row] + w.keep[0][j] * grad_out[row][j];
        grad_out[row][j] = grad * w.scale[0][j];
        return grad * tile.x[row][j];
      });
      grad_out.write(a.grad_x + first * a.width, a.width, rows);
      if (a.residual) grad_u.write(a.grad_residual + first * a.width, a.width, rows);
    });
    T* partial = a.partial + chunk * count;
    grads.each(a.width, a.hidden, [&](Tiled<T> matrix, int64_t offset, int64_t width, int64_t rows) {
      matrix.write(partial + offset, width, rows);
    });
  });
  sum_rows(a.partial, a.chunks, count, a.grad_parameters);
}

}  // namespace dyood::DYOOD_BACKEND
