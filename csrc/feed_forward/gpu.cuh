// The feed-forward block on a GPU, for a width of 16 or 32 and twice as many hidden units. The backward pass recomputes
// everything from x.
#pragma once

#include "common/row_tiles.cuh"
#include "feed_forward/args.h"

namespace dyood::DYOOD_BACKEND {
namespace feed_forward {

using namespace row_tiles;
using Args = FeedForwardArgs<float>;

template <int Width> struct alignas(16) Parameters {
  float w1[Width][2 * Width], b1[2 * Width], w2[2 * Width][Width], b2[Width], keep[Width], scale[Width];
};

// The tanh form of GELU is x * gate(x).
constexpr float kLinear = 1.59576912f, kCubic = 0.0713548163f;
__device__ inline float gate(float x) {
  return __fdividef(1, 1 + fast_pow2(x * (-kLog2Ef * kLinear - kLog2Ef * kCubic * x * x)));
}

// A team's rows never leave its warp, so the loop needs no block barrier.
template <int Width> __global__ void __launch_bounds__(kThreads) forward(const __grid_constant__ Args a) {
  Layout<Width> me;
  constexpr int kTile = me.kTile;
  __shared__ Parameters<Width> p;
  __shared__ Matrix<kTile, Width> normal, active;
  for (int i = threadIdx.x; i < sizeof p / 16; i += kThreads) quad((float*)&p, i) = quad(a.parameters, i);
  __syncthreads();
  for (int64_t first = blockIdx.x * kTile; first < a.rows; first += gridDim.x * kTile) {
    float4 out[kRows];
    for (int i = 0; i < kRows; ++i)
      out[i] = me.read(a.rows, a.x, first, i) * quad(p.scale, me.lane) + me.read(a.rows, a.residual, first, i);
    for (int i = 0; i < kRows; ++i) {
      me.normalise(out[i], normal.at[me.row(i)]);
      out[i] = out[i] * quad(p.keep, me.lane) + quad(p.b2, me.lane);
    }
    for (int unit = 0; unit < 2 * Width; unit += Width) {
      float4 h[kRows];
      for (float4& sum : h) sum = quad(p.b1 + unit, me.lane);
      __syncwarp();
      me.multiply(h, normal, p.w1[0] + unit, 2 * Width);
      for (int i = 0; i < kRows; ++i)
        quad(active.at[me.row(i)], me.lane) = h[i] * float4{gate(h[i].x), gate(h[i].y), gate(h[i].z), gate(h[i].w)};
      __syncwarp();
      me.multiply(out, active, p.w2[unit], Width);
    }
    for (int i = 0; i < kRows; ++i) me.write(a.rows, a.out, first, i, out[i]);
  }
}

// In the middle stage a thread is a hidden unit. It keeps the unit's weights and their gradients in registers while
// the rows stream past, so the weight gradients need no sum across threads until the block ends.
template <int Width> __global__ void __launch_bounds__(kThreads) backward(const __grid_constant__ Args a) {
  Layout<Width> me;
  constexpr int kTile = me.kTile, kHidden = 2 * Width, kQuads = Width / 4;
  __shared__ Matrix<kTile, Width> normal, grad_out;
  __shared__ Matrix<kTile, kHidden> grad_hidden;
  __shared__ __align__(16) float w1_by_unit[kHidden][Width];
  const auto& p = *(const Parameters<Width>*)a.parameters;
  int unit = threadIdx.x % kHidden, turn = threadIdx.x / kHidden;
  float4 w1[kQuads], w2[kQuads], grad_w1[kQuads] = {}, grad_w2[kQuads] = {}, grad_b2{}, grad_keep{}, grad_scale{};
  float b1 = p.b1[unit], grad_b1 = 0;
  for (int j = 0; j < kQuads; ++j) {
    w1[j] = {p.w1[4 * j][unit], p.w1[4 * j + 1][unit], p.w1[4 * j + 2][unit], p.w1[4 * j + 3][unit]};
    w2[j] = quad(p.w2[unit], j);
    if (turn == 0) quad(w1_by_unit[unit], j) = w1[j];
  }

  for (int64_t first = blockIdx.x * kTile; first < a.rows; first += gridDim.x * kTile) {
    float inverse[kRows];
    float4 u[kRows], g[kRows];
    for (int i = 0; i < kRows; ++i) {
      u[i] = me.read(a.rows, a.x, first, i) * quad(p.scale, me.lane) + me.read(a.rows, a.residual, first, i);
      g[i] = me.read(a.rows, a.grad_out, first, i);
    }
    for (int i = 0; i < kRows; ++i) {
      inverse[i] = me.normalise(u[i], normal.at[me.row(i)]);
      quad(grad_out.at[me.row(i)], me.lane) = g[i];
      grad_b2 = grad_b2 + g[i], grad_keep = grad_keep + g[i] * u[i];
    }
    __syncthreads();
#pragma unroll 2
    for (int row = turn; row < kTile; row += kThreads / kHidden) {
      float4 n[kQuads], upstream[kQuads];
      float h[2] = {b1, 0}, back[2] = {};  // two chains each hide the latency of the additions
      for (int j = 0; j < kQuads; ++j) {
        n[j] = quad(normal.at[row], j), upstream[j] = quad(grad_out.at[row], j);
        h[j % 2] = dot(n[j], w1[j], h[j % 2]), back[j % 2] = dot(upstream[j], w2[j], back[j % 2]);
      }
      float x = h[0] + h[1], open = gate(x), active = x * open;
      float grad = (back[0] + back[1]) * (open + active * (1 - open) * (kLinear + 3 * kCubic * x * x));
      for (int j = 0; j < kQuads; ++j) add(grad_w1[j], grad, n[j]), add(grad_w2[j], active, upstream[j]);
      grad_b1 += grad, grad_hidden.at[row][unit] = grad;
    }
    __syncthreads();
    float4 grad_n[kRows] = {};
    for (int i = 0; i < kRows; ++i) u[i] = me.read(a.rows, a.x, first, i);
    me.multiply(grad_n, grad_hidden, w1_by_unit[0], Width);
    for (int i = 0; i < kRows; ++i) {
      float4 n = quad(normal.at[me.row(i)], me.lane);
      float4 grad_u = inverse[i] * (grad_n[i] + splat(-me.mean(grad_n[i], splat(1))) + -me.mean(grad_n[i], n) * n) +
                      quad(grad_out.at[me.row(i)], me.lane) * quad(p.keep, me.lane);
      grad_scale = grad_scale + grad_u * u[i];
      me.write(a.rows, a.grad_x, first, i, grad_u * quad(p.scale, me.lane)),
          me.write(a.rows, a.grad_residual, first, i, grad_u);
    }
  }

  // The threads add their sums in turns, which fixes the order.
  static_assert(sizeof grad_hidden >= sizeof p);
  auto& sum = *(Parameters<Width>*)&grad_hidden;
  __syncthreads();
  for (int i = threadIdx.x; i < sizeof p / 16; i += kThreads) quad((float*)&sum, i) = {};
  for (int now = 0; now < me.kTeams; ++now) {
    __syncthreads();
    if (now == turn) {
      sum.b1[unit] += grad_b1;
      for (int c = 0; c < Width; ++c) sum.w1[c][unit] += at(grad_w1[c / 4], c % 4);
      for (int j = 0; j < kQuads; ++j) add(quad(sum.w2[unit], j), 1, grad_w2[j]);
    }
    if (now == me.team) {
      add(quad(sum.b2, me.lane), 1, grad_b2), add(quad(sum.keep, me.lane), 1, grad_keep);
      add(quad(sum.scale, me.lane), 1, grad_scale);
    }
  }
  __syncthreads();
  float* partial = a.partial + blockIdx.x * (sizeof p / 4);
  for (int i = threadIdx.x; i < sizeof p / 16; i += kThreads) quad(partial, i) = quad((float*)&sum, i);
}

template <int Width> void run(const Args& a, bool is_backward, const Context& context) {
  launch(context, is_backward ? backward<Width> : forward<Width>, {dim3(a.chunks), kThreads}, a);
  if (is_backward) sum_chunks(context, a.partial, a.chunks, sizeof(Parameters<Width>) / 4, 1, a.grad_parameters);
}

inline void run_for_width(const Args& a, bool is_backward, const Context& context) {
  if ((a.width != 16 && a.width != 32) || a.hidden != 2 * a.width) throw std::logic_error("no kernel for this width");
  (a.width == 16 ? run<16> : run<32>)(a, is_backward, context);
}

}  // namespace feed_forward

template <class T> void feed_forward_forward(const FeedForwardArgs<T>& args, const Context& context) {
  feed_forward::run_for_width(args, false, context);
}
template <class T> void feed_forward_backward(const FeedForwardArgs<T>& args, const Context& context) {
  feed_forward::run_for_width(args, true, context);
}

}  // namespace dyood::DYOOD_BACKEND
