#pragma once

#include "common/quads.cuh"
#include "pair_dot/args.h"

namespace dyood::DYOOD_BACKEND {
namespace pair_dot {

using Args = PairDotArgs<float>;

constexpr int kThreads = 256, kTeam = 8;

__global__ void __launch_bounds__(kThreads) forward(const __grid_constant__ Args a) {
  int64_t p = (blockIdx.x * int64_t(kThreads) + threadIdx.x) / kTeam;
  float sum = 0;
  if (p < a.pairs) {
    const float* left = a.left + checked(a.pair[p], a.left_rows) * a.width;
    const float* right = a.right + checked(a.pair[a.pairs + p], a.right_rows) * a.width;
    for (int column = threadIdx.x % kTeam; column < a.width; column += kTeam) sum += left[column] * right[column];
  }
  sum = lane_sum<kTeam>(sum);
  if (p < a.pairs && threadIdx.x % kTeam == 0) a.dots[p] = sum;
}

// A thread has one entry of a gradient, and adds its row's pairs in their order.
__global__ void __launch_bounds__(kThreads) backward(const __grid_constant__ Args a) {
  int64_t entry = blockIdx.x * int64_t(kThreads) + threadIdx.x, row = entry / a.width, column = entry % a.width;
  if (row >= a.left_rows + a.right_rows) return;
  auto first_from = [&](int64_t wanted) { return count_below(a.sorted_ends, 2 * a.pairs, wanted); };
  bool is_left = row < a.left_rows;
  const float* others = (is_left ? a.right : a.left) + column;
  const int64_t* theirs = a.pair + is_left * a.pairs;
  float sum = 0;
  int64_t end = first_from(row + 1);
#pragma unroll 4
  for (int64_t i = first_from(row); i < end; ++i) {
    int64_t p = a.order[i] - !is_left * a.pairs;
    sum += a.grad_dots[p] * others[theirs[p] * a.width];
  }
  (is_left ? a.grad_left[entry] : a.grad_right[entry - a.left_rows * a.width]) = sum;
}

}  // namespace pair_dot

template <class T> void pair_dot_forward(const PairDotArgs<T>& a, const Context& context) {
  using namespace pair_dot;
  launch(context, forward, {dim3(ceil_div(a.pairs * kTeam, kThreads)), kThreads}, a);
}
template <class T> void pair_dot_backward(const PairDotArgs<T>& a, const Context& context) {
  using namespace pair_dot;
  launch(context, backward, {dim3(ceil_div((a.left_rows + a.right_rows) * a.width, kThreads)), kThreads}, a);
}

}  // namespace dyood::DYOOD_BACKEND
