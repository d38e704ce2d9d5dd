// x W' + b for many rows and a narrow W.
#pragma once

#include "common/tile.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct LinearArgs {
  const T *x, *weight, *bias;  // [rows, inputs], [outputs, inputs], and [outputs] or null
  int64_t rows, inputs, outputs, chunks;
  T* out;
  const T* grad_out;
  T *grad_x, *grad_weight, *grad_bias;  // the first may be null, and the others have a leading [chunks]

  void describe(Fields& fields) const {
    DYOOD_FIELDS(x, weight, bias, rows, inputs, outputs, chunks);
    if (fields.backward) DYOOD_FIELDS(grad_out, grad_x, grad_weight, grad_bias);
    else DYOOD_FIELDS(out);
  }

  // Enough for the weights, a bias and two tiles.
  int64_t scratch_vectors() const {
    int64_t in = padded_width<T>(inputs), out = padded_width<T>(outputs);
    return (in * out + out + kTileRows * (in + out)) / kLanes<T>;
  }
};

template <class T> void linear_forward(const LinearArgs<T>& args, const Context& context) {
  const LinearArgs<T> a = args;
  Scratch<Vec<T>> scratch(context.threads + 1, a.scratch_vectors());
  Vec<T>* shared = scratch[context.threads];
  Tiled<T> weight(shared, padded_width<T>(a.inputs), a.outputs), bias(shared, 1, a.outputs);
  weight.read_transposed(a.weight, a.outputs, a.inputs), bias.read(a.bias, a.outputs, a.bias != nullptr, 1);
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    Vec<T>* arena = scratch[worker];
    Tiled<T> x(arena, kTileRows, a.inputs), out(arena, kTileRows, a.outputs);
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t rows) {
      x.read(a.x + first * a.inputs, a.inputs, rows, kTileRows);
      multiply(
          x, weight, kTileRows, a.inputs, [=](int64_t, int64_t j) { return bias[0][j]; },
          [=](int64_t row, int64_t j, Vec<T> sum) { out[row][j] = sum; });
      out.write(a.out + first * a.outputs, a.outputs, rows);
    });
  });
}

template <class T> void linear_backward(const LinearArgs<T>& args, const Context& context) {
  const LinearArgs<T> a = args;
  Scratch<Vec<T>> scratch(context.threads + 1, a.scratch_vectors());
  Vec<T>* shared = scratch[context.threads];
  Tiled<T> weight(shared, a.outputs, a.inputs);
  weight.read(a.weight, a.inputs, a.outputs, a.outputs);
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    Vec<T>* arena = scratch[worker];
    clear(arena, a.scratch_vectors());
    Tiled<T> x(arena, kTileRows, a.inputs), grad(arena, kTileRows, a.outputs);
    Tiled<T> grad_weight(arena, padded_width<T>(a.outputs), a.inputs), grad_bias(arena, 1, a.outputs);
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t rows) {
      x.read(a.x + first * a.inputs, a.inputs, rows, kTileRows);
      grad.read(a.grad_out + first * a.outputs, a.outputs, rows, kTileRows);
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t j = 0; j < grad.vectors; ++j) grad_bias[0][j] += grad[row][j];
      add_outer_products(grad, x, grad_weight);
      if (!a.grad_x) return;
      multiply(
          grad, weight, kTileRows, a.outputs, [](int64_t, int64_t) { return Vec<T>{}; },
          [=](int64_t row, int64_t j, Vec<T> sum) { x[row][j] = sum; });
      x.write(a.grad_x + first * a.inputs, a.inputs, rows);
    });
    grad_weight.write(a.grad_weight + chunk * a.outputs * a.inputs, a.inputs, a.outputs);
    grad_bias.write(a.grad_bias + chunk * a.outputs, a.outputs, 1);
  });
}

}  // namespace dyood::DYOOD_BACKEND
