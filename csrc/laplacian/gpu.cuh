// The Laplacian quadratic form on a GPU.
//
// The cost is reading two basis rows per pair from the L2 cache, once in each pass. Views go four at a time, as one
// float4, so that they share those reads and so that a sum at a node touches one memory sector per pair.
#pragma once

#include "common/quads.cuh"
#include "laplacian/args.h"

namespace dyood::DYOOD_BACKEND {
namespace laplacian {

constexpr int kThreads = 128;
constexpr int kLanes = 8, kMostQuads = 4;  // a team of lanes shares a pair, with this many quads each
#if __CUDA_ARCH__ >= 900
constexpr int kDotBlocks = 4;  // at once on a multiprocessor
#else
constexpr int kDotBlocks = 3;  // four would spill
#endif

struct Args : WeightedPairs<float> {
  const int32_t *incidence_ptr, *incidence;  // each node's pairs
  int64_t chunks;
  float4* roots;   // [ceil(views / 4), nodes]: degree^-1/2, written by the forward pass
  float4* terms;   // scratch, [ceil(views / 4), pairs]: what is summed at both ends of a pair
  float* partial;  // scratch, [chunks, views, rank]
  float* values;
  const float* grad_values;
  float4* grad_degree;  // scratch, like roots
  float* grad_weight;

  void describe(Fields& fields) const {
    WeightedPairs::describe(fields);
    DYOOD_FIELDS(incidence_ptr, incidence, chunks, roots, terms);
    if (fields.backward) DYOOD_FIELDS(grad_values, grad_degree, grad_weight);
    else DYOOD_FIELDS(partial, values);
  }
};

// blockIdx.y is always the four views.
__device__ inline float4 read_views(const Args& a, const float* from, int64_t p) {
  auto view = [&](int i) { return 4 * blockIdx.y + i < a.views ? from[(4 * blockIdx.y + i) * a.pairs + p] : 0; };
  return {view(0), view(1), view(2), view(3)};
}
__device__ inline void write_views(const Args& a, float* to, int64_t p, float4 x) {
  for (int i = 0; i < 4; ++i)
    if (4 * blockIdx.y + i < a.views) to[(4 * blockIdx.y + i) * a.pairs + p] = at(x, i);
}
__device__ inline int64_t thread_index() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }
__device__ inline float from_lane(float x, int lane) { return __shfl_sync(~0u, x, lane, kLanes); }

// A lane's share of up to 4 * kLanes * Quads columns, from `first`. Columns past the rank read as zeros.
template <int Quads, bool Aligned> struct Row {
  static constexpr int kQuads = Quads, kColumns = 4 * kLanes * Quads;
  float4 quad[Quads] = {};

  __device__ void read(const float* matrix, int row, int rank, int first) {
    const float* from = matrix + int64_t(row) * rank;
    for (int j = 0; j < Quads; ++j) {
      int c = first + 4 * (j * kLanes + threadIdx.x % kLanes);
      auto one = [&](int i) { return c + i < rank ? from[c + i] : 0; };
      if (!Aligned) quad[j] = {one(0), one(1), one(2), one(3)};
      else if (c < rank) quad[j] = __ldg((const float4*)(from + c));
    }
  }
};

// Each lane brings one pair. Calls use(lane, product of its two rows) for each lane of the team.
template <class R, class Use> __device__ void for_products(const Args& a, int u, int v, int first, const Use& use) {
  R source;
  int held = -1;
#pragma unroll 1
  for (int lane = 0; lane < kLanes; ++lane) {
    R target;
    target.read(a.basis, __shfl_sync(~0u, v, lane, kLanes), a.rank, first);
    int row = __shfl_sync(~0u, u, lane, kLanes);
    if (row != held) source.read(a.basis, held = row, a.rank, first);  // rare when the pairs are sorted
    for (int j = 0; j < R::kQuads; ++j) target.quad[j] = target.quad[j] * source.quad[j];
    use(lane, target);
  }
}

__global__ void interleave_views(const __grid_constant__ Args a) {
  if (int64_t p = thread_index(); p < a.pairs) a.terms[blockIdx.y * a.pairs + p] = read_views(a, a.weight, p);
}

// A warp per node.
template <bool Backward> __global__ void sum_at_nodes(const __grid_constant__ Args a) {
  int64_t node = thread_index() / 32, item = blockIdx.y * a.nodes + node;
  if (node >= a.nodes) return;
  const float4* terms = a.terms + blockIdx.y * a.pairs;
  float4 sum{};
  int end = a.incidence_ptr[node + 1];
  for (int i = a.incidence_ptr[node] + threadIdx.x % 32; i < end; i += 4 * 32) {
    float4 four{};  // four gathers in flight
    for (int j = 0; j < 4 * 32; j += 32) four = four + (i + j < end ? terms[a.incidence[i + j]] : float4{});
    sum = sum + four;
  }
  sum = {lane_sum<32>(sum.x), lane_sum<32>(sum.y), lane_sum<32>(sum.z), lane_sum<32>(sum.w)};
  if (threadIdx.x % 32) return;
  auto root = [](float degree) { return degree <= 0 ? 0 : 1 / sqrtf(degree); };
  if (Backward) a.grad_degree[item] = sum * a.roots[item] * a.roots[item];
  else a.roots[item] = {root(sum.x), root(sum.y), root(sum.z), root(sum.w)};
}

// blockIdx.x is a chunk of the pairs and of the nodes, and blockIdx.z a slab of the columns.
template <int Quads, bool Aligned>
__global__ void __launch_bounds__(kThreads, 4) sum_pairs(const __grid_constant__ Args a) {
  using R = Row<Quads, Aligned>;
  __shared__ float4 shares[kThreads / kLanes][R::kColumns / 4];
  int first = blockIdx.z * R::kColumns, team = threadIdx.x / kLanes;
  float4 sums[4][Quads] = {};
  for (int64_t node = thread_index() / kLanes; node < a.nodes; node += a.chunks * (kThreads / kLanes)) {
    R row;
    row.read(a.basis, node, a.rank, first);
    for (int j = 0; j < Quads; ++j)
      for (int k = 0; k < 4; ++k) add(sums[k][j], 1, row.quad[j] * row.quad[j]);
  }
  const float4* roots = a.roots + blockIdx.y * a.nodes;
  for (int64_t base = blockIdx.x * kThreads; base < a.pairs; base += a.chunks * kThreads) {
    int64_t p = min(base + threadIdx.x, a.pairs - 1);
    int u = a.source[p], v = a.target[p];
    float4 w = (p == base + threadIdx.x ? -2.f : 0.f) * a.terms[blockIdx.y * a.pairs + p] * roots[u] * roots[v];
    for_products<R>(a, u, v, first, [&](int lane, const R& product) {
      for (int k = 0; k < 4; ++k) {
        float coefficient = from_lane(at(w, k), lane);
        for (int j = 0; j < Quads; ++j) add(sums[k][j], coefficient, product.quad[j]);
      }
    });
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    for (int j = 0; j < Quads; ++j) shares[team][j * kLanes + threadIdx.x % kLanes] = sums[k][j];
    __syncthreads();
    if (int c = threadIdx.x, view = 4 * blockIdx.y + k; c < R::kColumns && first + c < a.rank && view < a.views) {
      float sum = 0;
      for (auto& share : shares) sum += ((const float*)share)[c];
      a.partial[(blockIdx.x * a.views + view) * a.rank + first + c] = sum;
    }
    __syncthreads();
  }
}

// t = a_u a_v sum_j grad[k, j] U[u, j] U[v, j] waits in grad_weight, and w t goes to the nodes.
template <int Quads, bool Aligned>
__global__ void __launch_bounds__(kThreads, kDotBlocks) dot_pairs(const __grid_constant__ Args a) {
  using R = Row<Quads, Aligned>;
  const float4* roots = a.roots + blockIdx.y * a.nodes;
  for (int first = 0; first == 0 || first < a.rank; first += R::kColumns) {
    R grads[4];
    for (int k = 0; k < 4; ++k)
      grads[k].read(a.grad_values, min(4 * int(blockIdx.y) + k, int(a.views) - 1), a.rank, first);
    for (int64_t base = blockIdx.x * kThreads; base < a.pairs; base += a.chunks * kThreads) {
      int64_t p = min(base + threadIdx.x, a.pairs - 1);
      int u = a.source[p], v = a.target[p];
      float4 t{}, scale = roots[u] * roots[v];
      for_products<R>(a, u, v, first, [&](int lane, const R& product) {
        float dots[4] = {};
        for (int k = 0; k < 4; ++k) {
          for (int j = 0; j < Quads; ++j) dots[k] = dot(grads[k].quad[j], product.quad[j], dots[k]);
          dots[k] = lane_sum<kLanes>(dots[k]);
        }
        if (threadIdx.x % kLanes == lane) t = {dots[0], dots[1], dots[2], dots[3]};
      });
      if (p != base + threadIdx.x) continue;
      t = t * scale + (first ? read_views(a, a.grad_weight, p) : float4{});
      write_views(a, a.grad_weight, p, t);
      a.terms[blockIdx.y * a.pairs + p] = t * read_views(a, a.weight, p);  // read earlier, the weights would spill
    }
  }
}

__global__ void finish_weights(const __grid_constant__ Args a) {
  int64_t p = thread_index();
  if (p >= a.pairs) return;
  const float4* degree = a.grad_degree + blockIdx.y * a.nodes;
  write_views(a, a.grad_weight, p, degree[a.source[p]] + degree[a.target[p]] + -2.f * read_views(a, a.grad_weight, p));
}

template <int Quads, bool Aligned> void run(const Args& a, bool backward, const Context& context) {
  static_assert(Row<Quads, Aligned>::kColumns <= kThreads, "a thread per column ends sum_pairs");
  int fours = ceil_div(a.views, 4), slabs = ceil_div(a.rank, Row<Quads, Aligned>::kColumns);
  Grid per_pair{dim3(a.pairs / kThreads + 1, fours), kThreads};
  Grid per_node{dim3(a.nodes * 32 / kThreads + 1, fours), kThreads};
  if (backward) {
    launch(context, dot_pairs<Quads, Aligned>, {dim3(a.chunks, fours), kThreads}, a);
    launch(context, sum_at_nodes<true>, per_node, a);
    launch(context, finish_weights, per_pair, a);
  } else {
    launch(context, interleave_views, per_pair, a);
    launch(context, sum_at_nodes<false>, per_node, a);
    launch(context, sum_pairs<Quads, Aligned>, {dim3(a.chunks, fours, slabs), kThreads}, a);
    sum_chunks(context, a.partial, a.chunks, a.views * a.rank, 1, a.values);
  }
}

inline void run_for_rank(const Args& a, bool backward, const Context& context) {
  if (a.rank % 4) return run<1, false>(a, backward, context);
  (a.rank <= 4 * kLanes ? run<1, true> : run<kMostQuads, true>)(a, backward, context);
}

}  // namespace laplacian

template <class T> void laplacian_forward(const laplacian::Args& args, const Context& context) {
  laplacian::run_for_rank(args, false, context);
}
template <class T> void laplacian_backward(const laplacian::Args& args, const Context& context) {
  laplacian::run_for_rank(args, true, context);
}

}  // namespace dyood::DYOOD_BACKEND
