// The attention on a GPU, for heads of up to 128 values: the launches, and the kernels for what the tiles leave.
#pragma once

#include "attention/gpu_tiles.cuh"

namespace dyood::DYOOD_BACKEND {
namespace attention {

constexpr int kFinishThreads = 256;

// In both finishing kernels a thread has one quad (x) of one row (y), and the slow rows come first.
template <class T> __global__ void forward_finish(const __grid_constant__ Args<T> a) {
  int quad = blockIdx.y * blockDim.x + threadIdx.x, head = quad / quads_per_head(a);
  Column column(a, head, quad % quads_per_head(a)), leader(a, head, 0);
  int64_t item = int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
  if (!column.exists || item >= a.split.size + a.idle_row.size) return;
  if (item >= a.split.size) {
    int row = a.idle_row[item - a.split.size];
    return column.write<T>(a.z_inv, row, {}), column.write<T>(a.z_var, row, {});
  }
  Split split = a.split[item];
  RunningSoftmax<1> inv, var;
#pragma unroll 4
  for (int row = 3 * split.first_slot; row < 3 * split.last_slot; row += 3) {
    float4 n = leader.read<float>(a.slots, row + 2);
    inv.raise(n.x), inv.add(n.x, n.y, {{column.read<float>(a.slots, row)}});
    var.raise(n.z), var.add(n.z, n.w, {{column.read<float>(a.slots, row + 1)}});
  }
  Normaliser n{inv.top, 1 / inv.total, var.top, 1 / var.total};
  column.write<T>(a.z_inv, split.row, n.share_inv * inv.sum.at[0]);
  column.write<T>(a.z_var, split.row, n.share_var * var.sum.at[0]);
  if (column.index == leader.index) a.normaliser[split.query * a.heads + head] = n;
}

template <class T> __global__ void backward_finish(const __grid_constant__ Args<T> a) {
  __shared__ float4 shares[2][kFinishThreads];
  int quad = blockIdx.y * blockDim.x + threadIdx.x;
  Column column(a, quad / quads_per_head(a), quad % quads_per_head(a));
  float4 grad_k{}, grad_v{}, grad_q{};
  auto add_edges = [&](int begin, int end, int step) {
#pragma unroll 4
    for (int place = begin; place < end; place += step) {
      grad_k = grad_k + column.read<float>(a.edge_grads, 2 * place);
      grad_v = grad_v + column.read<float>(a.edge_grads, 2 * place + 1);
    }
  };
  if (blockIdx.x < a.hub_key.size) {
    int key = a.hub_key[blockIdx.x], thread = threadIdx.y * blockDim.x + threadIdx.x;
    if (column.exists) add_edges(a.key_ptr[key] + threadIdx.y, a.key_ptr[key + 1], blockDim.y);
    shares[0][thread] = grad_k, shares[1][thread] = grad_v;
    __syncthreads();
    if (threadIdx.y > 0) return;
    for (int other = thread + blockDim.x; other < blockDim.x * blockDim.y; other += blockDim.x)
      grad_k = grad_k + shares[0][other], grad_v = grad_v + shares[1][other];
    return column.write<T>(a.grad_k, key, grad_k), column.write<T>(a.grad_v, key, grad_v);
  }
  if (!column.exists) return;
  int64_t item = (blockIdx.x - a.hub_key.size) * blockDim.y + threadIdx.y, key = item - a.split.size,
          idle = key - a.keys;
  if (item < a.split.size) {
    Split split = a.split[item];
#pragma unroll 8
    for (int slot = split.first_slot; slot < split.last_slot; ++slot)
      grad_q = grad_q + column.read<float>(a.slots, slot);
    column.write<T>(a.grad_q, split.row, grad_q);
  } else if (key < a.keys) {
    int begin = a.key_ptr[key], end = a.key_ptr[key + 1];
    if (end - begin > kHubEdges) return;
    add_edges(begin, end, 1);
    column.write<T>(a.grad_k, key, grad_k), column.write<T>(a.grad_v, key, grad_v);
  } else if (idle < a.idle_row.size) {
    column.write<T>(a.grad_q, a.idle_row[idle], {});
  }
}

template <class W> void run(const Args<typename W::T>& a, bool backward, const Context& context) {
  // Heads are the slow axis of the grid, so that more of the keys and values in use stay in the L2 cache.
  dim3 grid(a.tile.size, ceil_div(a.heads, W::kHeads)), block(ceil_div(a.heads, grid.y) * W::kLanes, W::kGroups);
  size_t bytes = backward ? sizeof(typename W::Batch) : sizeof(typename W::Gathered);
  launch(context, backward ? backward_tiles<W> : forward_tiles<W>, {grid, block, bytes}, a,
         float(1 / sqrt(double(a.head_size))));

  int quads = a.heads * quads_per_head(a), across = smaller(quads, 16), down = kFinishThreads / across;
  int64_t rows = a.split.size + a.idle_row.size + (backward ? a.keys : 0);
  int64_t blocks = ceil_div(rows, down) + (backward ? a.hub_key.size : 0);
  launch(context, backward ? backward_finish<typename W::T> : forward_finish<typename W::T>,
         {dim3(blocks, ceil_div(quads, across)), dim3(across, down)}, a);
}

// Quads, Lanes, Heads and Groups trade shuffles against registers and shared memory.
template <class T> void run_for_size(const Args<T>& a, bool backward, const Context& context) {
  if (a.head_size <= 4) return run<Worker<T, 1, 1, 4, 32>>(a, backward, context);
  if (a.head_size <= 8) return run<Worker<T, 1, 2, 4, 16>>(a, backward, context);
  if (a.head_size <= 12) return run<Worker<T, 3, 1, 4, 32>>(a, backward, context);
  if (a.head_size <= 16) return run<Worker<T, 2, 2, 4, 16>>(a, backward, context);
  if (a.head_size <= 32) return run<Worker<T, 2, 4, 2, 8>>(a, backward, context);
  if (a.head_size <= 64) return run<Worker<T, 2, 8, 1, 8>>(a, backward, context);
  if (a.head_size <= 128) return run<Worker<T, 2, 16, 1, 8>>(a, backward, context);
  throw std::logic_error("no kernel for so large a head");
}

}  // namespace attention

template <class T> void attention_forward(const attention::Args<T>& args, const Context& context) {
  attention::run_for_size(args, false, context);
}
template <class T> void attention_backward(const attention::Args<T>& args, const Context& context) {
  attention::run_for_size(args, true, context);
}

}  // namespace dyood::DYOOD_BACKEND
