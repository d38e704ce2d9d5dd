#pragma once

#include "common/tile.h"
#include "projection/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> void projection_forward(const ProjectionArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>;
  const ProjectionArgs<T> a = args;
  int64_t vectors = ceil_div(a.width, W);
  Scratch<V> shared(3, a.width * vectors), scratch(context.threads, 2 * kTileRows * vectors);
  auto weight = [&](int i) {
    V* arena = shared[i];
    return Tiled<T>(arena, a.width, a.width);
  };
  for (int i = 0; i < 3; ++i) weight(i).read(a.weight + i * a.width * a.width, a.width, a.width, a.width);
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    V* arena = scratch[worker];
    Tiled<T> h(arena, kTileRows, a.width), out(arena, kTileRows, a.width);
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t count) {
      h.read(a.h + first * a.width, a.width, count, kTileRows);
      for (int i = 0; i < 3; ++i) {
        int64_t rows = a.rows_of(i, first, count);
        if (rows <= 0) continue;
        for (int64_t row = 0; row < kTileRows; ++row) {
          const T* bias = a.bias + (i * a.times + a.time[first + smaller(row, rows - 1)]) * a.width;
          for (int64_t j = 0; j < vectors; ++j) out[row][j] = load_first(bias + j * W, a.width - j * W);
        }
        multiply(
            h, weight(i), kTileRows, a.width, [=](int64_t row, int64_t j) { return out[row][j]; },
            [=](int64_t row, int64_t j, V sum) { out[row][j] = sum; });
        out.write(a.part(i) + first * a.width, a.width, rows);
      }
    });
  });
}

template <class T> void projection_backward(const ProjectionArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  const ProjectionArgs<T> a = args;
  int64_t padded = padded_width<T>(a.width), vectors = padded / kLanes<T>;
  Scratch<V> shared(3, padded * vectors), scratch(context.threads, 3 * (kTileRows + padded + a.times) * vectors);
  auto matrix = [&](V* arena) { return Tiled<T>(arena, 0, a.width); };
  for (int i = 0; i < 3; ++i) matrix(shared[i]).read_transposed(a.weight + i * a.width * a.width, a.width, a.width);
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    V* arena = scratch[worker];
    Tiled<T> h(arena, kTileRows, a.width), grad(arena, kTileRows, a.width), grad_h(arena, kTileRows, a.width);
    clear(arena, 3 * (padded + a.times) * vectors);
    Tiled<T> grad_weight(arena, 3 * padded, a.width), grad_bias(arena, 3 * a.times, a.width);
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t count) {
      h.read(a.h + first * a.width, a.width, count, kTileRows);
      clear(grad_h.data, kTileRows * vectors);
      for (int i = 0; i < 3; ++i) {
        int64_t rows = a.rows_of(i, first, count);
        if (rows <= 0) continue;
        grad.read(a.grad_part(i) + first * a.width, a.width, rows, kTileRows);
        for (int64_t row = 0; row < rows; ++row)
          for (int64_t j = 0; j < vectors; ++j) grad_bias[i * a.times + a.time[first + row]][j] += grad[row][j];
        add_outer_products(h, grad, matrix(grad_weight[i * padded]));
        multiply(
            grad, matrix(shared[i]), kTileRows, a.width, [=](int64_t row, int64_t j) { return grad_h[row][j]; },
            [=](int64_t row, int64_t j, V sum) { grad_h[row][j] = sum; });
      }
      grad_h.write(a.grad_h + first * a.width, a.width, count);
    });
    for (int i = 0; i < 3; ++i)
      matrix(grad_weight[i * padded]).write(a.grad_weight + (3 * chunk + i) * a.width * a.width, a.width, a.width);
    grad_bias.write(a.grad_bias + 3 * chunk * a.times * a.width, a.width, 3 * a.times);
  });
}

}  // namespace dyood::DYOOD_BACKEND
