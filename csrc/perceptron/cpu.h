// relu(x W1' + b1) W2' + b2. The hidden layer never leaves the cache, and the backward pass recomputes it.
#pragma once

#include "common/tile.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct PerceptronArgs {
  const T *x, *w1, *b1, *w2, *b2;  // the weights are [hidden, inputs] and [outputs, hidden], and b2 may be null
  int64_t rows, inputs, hidden, outputs, chunks;
  T* out;
  const T* grad_out;
  T *grad_x, *partial, *grad_parameters;  // the first may be null; then [chunks, parameters], and their sum

  void describe(Fields& fields) const {
    DYOOD_FIELDS(x, w1, b1, w2, b2, rows, inputs, hidden, outputs, chunks);
    if (fields.backward) DYOOD_FIELDS(grad_out, grad_x, partial, grad_parameters);
    else DYOOD_FIELDS(out);
  }

  // Enough for the weights twice, or once with a tile of each layer.
  int64_t scratch_vectors() const {
    int64_t middle = padded_width<T>(hidden), ends = padded_width<T>(inputs) + padded_width<T>(outputs);
    return (2 * ends * middle + (kTileRows + 1) * (ends + middle)) / kLanes<T>;
  }
};

template <class T> struct HiddenLayer {
  Tiled<T> weight, bias;

  HiddenLayer(const PerceptronArgs<T>& a, Vec<T>*& arena)
      : weight(arena, padded_width<T>(a.inputs), a.hidden), bias(arena, 1, a.hidden) {
    weight.read_transposed(a.w1, a.hidden, a.inputs), bias.read(a.b1, a.hidden, 1, 1);
  }

  DYOOD_INLINE void apply(Tiled<T> x, int64_t inputs, Tiled<T> active) const {
    multiply(
        x, weight, kTileRows, inputs, [bias = bias](int64_t, int64_t j) { return bias[0][j]; },
        [=](int64_t row, int64_t j, Vec<T> sum) { active[row][j] = larger(sum, Vec<T>{}); });
  }
};

template <class T> void perceptron_forward(const PerceptronArgs<T>& args, const Context& context) {
  const PerceptronArgs<T> a = args;
  Scratch<Vec<T>> scratch(context.threads + 1, a.scratch_vectors());
  Vec<T>* shared = scratch[context.threads];
  HiddenLayer<T> first_layer(a, shared);
  Tiled<T> w2(shared, padded_width<T>(a.hidden), a.outputs), b2(shared, 1, a.outputs);
  w2.read_transposed(a.w2, a.outputs, a.hidden), b2.read(a.b2, a.outputs, a.b2 != nullptr, 1);
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    Vec<T>* arena = scratch[worker];
    Tiled<T> x(arena, kTileRows, a.inputs), active(arena, kTileRows, a.hidden), out(arena, kTileRows, a.outputs);
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t rows) {
      x.read(a.x + first * a.inputs, a.inputs, rows, kTileRows);
      first_layer.apply(x, a.inputs, active);
      multiply(
          active, w2, kTileRows, a.hidden, [=](int64_t, int64_t j) { return b2[0][j]; },
          [=](int64_t row, int64_t j, Vec<T> sum) { out[row][j] = sum; });
      out.write(a.out + first * a.outputs, a.outputs, rows);
    });
  });
}

template <class T> void perceptron_backward(const PerceptronArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  const PerceptronArgs<T> a = args;
  int64_t count = a.hidden * (a.inputs + 1) + a.outputs * (a.hidden + 1);
  Scratch<V> scratch(context.threads + 1, a.scratch_vectors());
  V* shared = scratch[context.threads];
  HiddenLayer<T> first_layer(a, shared);
  Tiled<T> w1(shared, a.hidden, a.inputs), w2(shared, a.outputs, a.hidden);
  w1.read(a.w1, a.inputs, a.hidden, a.hidden), w2.read(a.w2, a.hidden, a.outputs, a.outputs);
  auto zero = [](int64_t, int64_t) { return V{}; };
  auto add_rows = [](Tiled<T> tile, Tiled<T> total) {
    for (int64_t row = 0; row < kTileRows; ++row)
      for (int64_t j = 0; j < tile.vectors; ++j) total[0][j] += tile[row][j];
  };
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    V* arena = scratch[worker];
    Tiled<T> x(arena, kTileRows, a.inputs), active(arena, kTileRows, a.hidden), grad(arena, kTileRows, a.outputs);
    Tiled<T> of_w1(arena, padded_width<T>(a.hidden), a.inputs), of_b1(arena, 1, a.hidden);
    Tiled<T> of_w2(arena, padded_width<T>(a.outputs), a.hidden), of_b2(arena, 1, a.outputs);
    clear(of_w1.data, arena - of_w1.data);
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t rows) {
      x.read(a.x + first * a.inputs, a.inputs, rows, kTileRows);
      grad.read(a.grad_out + first * a.outputs, a.outputs, rows, kTileRows);
      first_layer.apply(x, a.inputs, active);
      add_rows(grad, of_b2), add_outer_products(grad, active, of_w2);
      multiply(grad, w2, kTileRows, a.outputs, zero,
               [=](int64_t row, int64_t j, V sum) { active[row][j] = active[row][j] > 0 ? sum : V{}; });
      add_rows(active, of_b1), add_outer_products(active, x, of_w1);
      if (!a.grad_x) return;
      multiply(active, w1, kTileRows, a.hidden, zero, [=](int64_t row, int64_t j, V sum) { x[row][j] = sum; });
      x.write(a.grad_x + first * a.inputs, a.inputs, rows);
    });
    T* partial = a.partial + chunk * count;
    auto put = [&](Tiled<T> matrix, int64_t width, int64_t rows) {
      matrix.write(partial, width, rows), partial += width * rows;
    };
    put(of_w1, a.inputs, a.hidden), put(of_b1, a.hidden, 1), put(of_w2, a.hidden, a.outputs), put(of_b2, a.outputs, 1);
  });
  sum_rows(a.partial, a.chunks, count, a.grad_parameters);
}

}  // namespace dyood::DYOOD_BACKEND
