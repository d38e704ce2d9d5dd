// The projection on a GPU, for a width of 16 or 32.
#pragma once

#include "common/row_tiles.cuh"
#include "projection/args.h"

namespace dyood::DYOOD_BACKEND {
namespace projection {

using namespace row_tiles;
using Args = ProjectionArgs<float>;

constexpr int kMostBiases = 1024;  // times * width, so that their gradients fit in shared memory

template <int Width> __global__ void __launch_bounds__(kThreads) forward(const __grid_constant__ Args a) {
  Layout<Width> me;
  constexpr int kTile = me.kTile;
  __shared__ __align__(16) float weight[3][Width * Width];
  __shared__ Matrix<kTile, Width> h;
  for (int i = threadIdx.x; i < sizeof weight / 16; i += kThreads) quad((float*)weight, i) = quad(a.weight, i);
  __syncthreads();
  for (int64_t first = blockIdx.x * kTile; first < a.rows; first += gridDim.x * kTile) {
    int time[kRows];
    __syncwarp();
    for (int i = 0; i < kRows; ++i) {
      quad(h.at[me.row(i)], me.lane) = me.read(a.rows, a.h, first, i);
      time[i] = first + me.row(i) < a.rows ? checked(a.time[first + me.row(i)], a.times) : 0;
    }
    __syncwarp();
    for (int part = first < a.queries ? 0 : 1; part < 3; ++part) {
      float4 out[kRows];
      for (int i = 0; i < kRows; ++i) out[i] = quad(a.bias + (part * a.times + time[i]) * Width, me.lane);
      me.multiply(out, h, weight[part], Width);
      for (int i = 0; i < kRows; ++i) me.write(part ? a.rows : a.queries, a.part(part), first, i, out[i]);
    }
  }
}

// Each entry of a weight's or a bias's gradient belongs to one thread of the block, which adds the rows in order.
template <int Width> __global__ void __launch_bounds__(kThreads) backward(const __grid_constant__ Args a) {
  Layout<Width> me;
  constexpr int kTile = me.kTile, kOwned = (Width + me.kTeams - 1) / me.kTeams, kSquare = Width * Width;
  __shared__ __align__(16) float transposed[3][kSquare], grad_bias[3][kMostBiases];
  __shared__ Matrix<kTile, Width> h, grad;
  __shared__ int time[kTile];
  for (int i = threadIdx.x; i < 3 * kSquare; i += kThreads)
    transposed[i / kSquare][i % Width * Width + i % kSquare / Width] = a.weight[i];
  for (int i = threadIdx.x; i < 3 * kMostBiases; i += kThreads) grad_bias[i / kMostBiases][i % kMostBiases] = 0;
  float4 grad_weight[3][kOwned] = {};
  int column = threadIdx.x % Width, turn = threadIdx.x / Width;

  for (int64_t first = blockIdx.x * kTile; first < a.rows; first += gridDim.x * kTile) {
    float4 grad_h[kRows] = {};
    __syncthreads();
    for (int i = 0; i < kRows; ++i) quad(h.at[me.row(i)], me.lane) = me.read(a.rows, a.h, first, i);
    if (threadIdx.x < kTile) time[threadIdx.x] = first + threadIdx.x < a.rows ? a.time[first + threadIdx.x] : 0;
#pragma unroll
    for (int part = 0; part < 3; ++part) {
      if (part == 0 && first >= a.queries) continue;
      __syncthreads();
      for (int i = 0; i < kRows; ++i)
        quad(grad.at[me.row(i)], me.lane) = me.read(part ? a.rows : a.queries, a.grad_part(part), first, i);
      __syncthreads();
      me.multiply(grad_h, grad, transposed[part], Width);
#pragma unroll 4
      for (int row = 0; row < kTile; ++row) {
        for (int i = 0; i < kOwned; ++i)
          if (me.row(i) < Width) add(grad_weight[part][i], h.at[row][me.row(i)], quad(grad.at[row], me.lane));
        if (time[row] % (kThreads / Width) == turn) grad_bias[part][time[row] * Width + column] += grad.at[row][column];
      }
    }
    for (int i = 0; i < kRows; ++i) me.write(a.rows, a.grad_h, first, i, grad_h[i]);
  }

  __syncthreads();
#pragma unroll
  for (int part = 0; part < 3; ++part) {
    int64_t slot = 3 * blockIdx.x + part;
    for (int i = 0; i < kOwned; ++i) me.write(Width, a.grad_weight + slot * kSquare, 0, i, grad_weight[part][i]);
    for (int i = threadIdx.x; i < a.times * Width; i += kThreads)
      a.grad_bias[slot * a.times * Width + i] = grad_bias[part][i];
  }
}

inline void run(const Args& a, bool is_backward, const Context& context) {
  if ((a.width != 16 && a.width != 32) || a.times * a.width > kMostBiases)
    throw std::logic_error("no kernel for these sizes");
  auto* narrow = is_backward ? backward<16> : forward<16>;
  auto* wide = is_backward ? backward<32> : forward<32>;
  launch(context, a.width == 16 ? narrow : wide, {dim3(a.chunks), kThreads}, a);
}

}  // namespace projection

template <class T> void projection_forward(const ProjectionArgs<T>& args, const Context& context) {
  projection::run(args, false, context);
}
template <class T> void projection_backward(const ProjectionArgs<T>& args, const Context& context) {
  projection::run(args, true, context);
}

}  // namespace dyood::DYOOD_BACKEND
