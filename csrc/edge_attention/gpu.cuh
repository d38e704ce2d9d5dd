// The attention over edges on a GPU: a launch for each step, over the parts [from, from + parts).
#pragma once

#include "edge_attention/args.h"
#include "edge_attention/gpu_rows.cuh"

namespace dyood::DYOOD_BACKEND {
namespace edges {

using Args = EdgeAttentionArgs<float>;

// This thread's place in a [rows, parts, heads, columns] array.
struct Item {
  int64_t row;
  int part, head, column;

  __device__ Item(const Args& a, int from, int parts, int columns) {
    int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    int per_row = parts * int(a.heads) * columns, rest = int(item % per_row), slot = rest / columns;
    row = item / per_row, part = from + slot / int(a.heads), head = slot % int(a.heads), column = rest % columns;
  }
};

inline Grid item_grid(int64_t items) { return {dim3(ceil_div(items, kThreads)), dim3(kThreads)}; }

__device__ inline int64_t in_means(const Args& a, int64_t row, int part, int head) {
  return ((row * kParts + part) * a.heads + head) * a.attributes;
}

__device__ inline float keep(const Args& a, int64_t place, int part, int head) {
  return a.keep ? a.keep[(int64_t(a.target_edge[place]) * 2 + part) * a.heads + head] : 1;
}

// Rows start at multiples of their length.
__device__ inline float row_dot(const float* x, const float* y, int length) {
  float sum = 0;
  if (length % 4)
    for (int i = 0; i < length; ++i) sum = fmaf(x[i], y[i], sum);
  else
    for (int i = 0; i < length; i += 4) sum = dot(*(const float4*)(x + i), *(const float4*)(y + i), sum);
  return sum;
}

__global__ void probes_kernel(const __grid_constant__ Args a, int from, int parts) {
  Item i(a, from, parts, a.attributes);
  if (i.row >= a.targets) return;
  const float* values = a.at_target(i.part) + i.row * a.width() + i.head * a.size;
  float sum = 0;
  for (int c = 0; c < a.size; ++c)
    sum = fmaf(values[c], a.matrix[(i.head * a.size + c) * a.attributes + i.column], sum);
  a.probes[in_means(a, i.row, i.part, i.head) + i.column] = sum;
}

__global__ void dots_kernel(const __grid_constant__ Args a, int from, int parts) {
  Item i(a, from, parts, 1);
  if (i.row >= a.edges) return;
  int64_t target = a.own_target[i.row], column = i.head * a.size;
  a.coefficients(i.row, i.part)[i.head] =
      row_dot(a.at_target(i.part) + target * a.width() + column,
              a.at_source(i.part) + a.source[i.row] * a.width() + column, a.size) +
      row_dot(a.probes + in_means(a, target, i.part, i.head), a.attr + i.row * a.attributes, a.attributes);
}

__global__ void softmax_kernel(const __grid_constant__ Args a) {
  int column = blockIdx.y * blockDim.x + threadIdx.x, part = column / int(a.heads), head = column % int(a.heads);
  float scale = (part ? -1 : 1) / sqrtf(a.size);
  auto logit = [&](int place) {
    return fmaf(a.coefficients(place, kScore)[head], scale, a.prior ? a.prior[a.target_edge[place]] : 0);
  };
  for_rows(a.target_ptr, a.targets, part < 2, [&](Share share) {
    float top = -FLT_MAX, total = 0;
    auto power = [&](int place) { return fast_pow2((logit(place) - top) * kLog2Ef); };
    for (int place = share.begin; place < share.end; place += share.step) top = larger(top, logit(place));
    top = share.top(top);
    for (int place = share.begin; place < share.end; place += share.step) total += power(place);
    total = larger(share.sum(total), 1.f);  // it is 0 where all priors are -infinity
    for (int place = share.begin; place < share.end; place += share.step) {
      float weight = a.weight[place * a.heads * 2 + column] = power(place) / total;
      a.coefficients(place, part)[head] = weight * keep(a, place, part, head);
    }
  });
}

__global__ void softmax_backward_kernel(const __grid_constant__ Args a) {
  int head = blockIdx.y * blockDim.x + threadIdx.x;
  auto weight = [&](int64_t place, int p) { return a.weight[(2 * place + p) * a.heads + head]; };
  auto slope = [&](int place, int p) { return a.coefficients(place, p)[head] * keep(a, place, p, head); };
  for_rows(a.target_ptr, a.targets, head < a.heads, [&](Share share) {
    float mean[2] = {}, grad[2];
    for (int place = share.begin; place < share.end; place += share.step)
      for (int p = 0; p < 2; ++p) mean[p] += weight(place, p) * slope(place, p);
    mean[0] = share.sum(mean[0]), mean[1] = share.sum(mean[1]);
    for (int place = share.begin; place < share.end; place += share.step) {
      for (int p = 0; p < 2; ++p) {
        grad[p] = weight(place, p) * (slope(place, p) - mean[p]);
        a.coefficients(place, p)[head] = weight(place, p) * keep(a, place, p, head);
      }
      a.coefficients(place, kScore)[head] = (grad[0] - grad[1]) / sqrtf(a.size);
      if (a.grad_prior) a.grad_prior[a.target_edge[place] * a.heads + head] = grad[0] + grad[1];
    }
  });
}

// Sums the sources' rows, or with Attributes the edges' attributes.
template <bool Attributes> __global__ void sums_kernel(const __grid_constant__ Args a, int from, int parts) {
  int column = blockIdx.y * blockDim.x + threadIdx.x, length = Attributes ? a.attributes : a.size;
  int at = column % length, head = column / length % int(a.heads), part = from + column / length / int(a.heads);
  for_rows(a.target_ptr, a.targets, part < from + parts, [&](Share share) {
    float sum = 0;
#pragma unroll 4
    for (int place = share.begin; place < share.end; place += share.step) {
      const float* values =
          Attributes ? a.attr + place * a.attributes : a.at_source(part) + a.source[place] * a.width() + head * a.size;
      sum = fmaf(a.coefficients(place, part)[head], values[at], sum);
    }
    sum = share.sum(sum);
    if (!share.leads() || part >= from + parts) return;
    float* means = a.means + in_means(a, share.row, part, head);
    if (Attributes) means[at] = sum;
    else
      a.sums(part)[share.row * a.width() + head * a.size + at] =
          sum + row_dot(a.matrix + (head * a.size + at) * a.attributes, means, a.attributes);
  });
}

__global__ void sources_kernel(const __grid_constant__ Args a) {
  int column = blockIdx.y * blockDim.x + threadIdx.x, head = column / int(a.size);
  for_rows(a.source_ptr, a.sources, head < a.heads, [&](Share share) {
    float sum[kParts] = {};
#pragma unroll 2
    for (int place = share.begin; place < share.end; place += share.step)
      for (int p = 0; p < kParts; ++p)
        sum[p] += a.coefficients(a.source_edge[place], p)[head] * a.at_target(p)[a.target[place] * a.width() + column];
    float grad_v = share.sum(sum[kInvariant] + sum[kVariant]), grad_k = share.sum(sum[kScore]);
    if (share.leads() && head < a.heads)
      a.grad_v[share.row * a.width() + column] = grad_v, a.grad_k[share.row * a.width() + column] = grad_k;
  });
}

__global__ void attributes_kernel(const __grid_constant__ Args a) {
  int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x, place = item / a.attributes;
  if (place >= a.edges) return;
  const float* probes = a.probes + in_means(a, a.own_target[place], 0, 0) + item % a.attributes;
  float sum = 0;
  for (int slot = 0; slot < kParts * a.heads; ++slot)
    sum += a.coefficients(place, 0)[slot] * probes[slot * a.attributes];
  a.grad_attr[a.target_edge[place] * a.attributes + item % a.attributes] = sum;
}

__global__ void matrix_kernel(const __grid_constant__ Args a) {
  int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x, column = item / a.attributes;
  if (column >= a.width()) return;
  int head = column / a.size, at = item % a.attributes;
  Range rows = piece(a.targets, a.chunks, blockIdx.y);
  float sum = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row)
    for (int p = 0; p < kParts; ++p)
      sum += a.at_target(p)[row * a.width() + column] * a.means[in_means(a, row, p, head) + at];
  a.partial[blockIdx.y * a.width() * a.attributes + item] = sum;
}

}  // namespace edges

template <class T> void edge_attention_forward(const EdgeAttentionArgs<T>& a, const Context& context) {
  using namespace edges;
  launch(context, probes_kernel, item_grid(a.targets * a.heads * a.attributes), a, kScore, 1);
  launch(context, dots_kernel, item_grid(a.edges * a.heads), a, kScore, 1);
  launch(context, softmax_kernel, row_grid(a.targets, 2 * a.heads), a);
  launch(context, sums_kernel<true>, row_grid(a.targets, 2 * a.heads * a.attributes), a, kInvariant, 2);
  launch(context, sums_kernel<false>, row_grid(a.targets, 2 * a.width()), a, kInvariant, 2);
}

template <class T> void edge_attention_backward(const EdgeAttentionArgs<T>& a, const Context& context) {
  using namespace edges;
  int64_t means = kParts * a.heads * a.attributes, entries = a.width() * a.attributes;
  launch(context, probes_kernel, item_grid(a.targets * means), a, kInvariant, kParts);
  launch(context, dots_kernel, item_grid(a.edges * 2 * a.heads), a, kInvariant, 2);
  launch(context, softmax_backward_kernel, row_grid(a.targets, a.heads), a);
  launch(context, sums_kernel<true>, row_grid(a.targets, means), a, kInvariant, kParts);
  launch(context, sums_kernel<false>, row_grid(a.targets, a.width()), a, kScore, 1);
  launch(context, sources_kernel, row_grid(a.sources, a.width()), a);
  if (a.grad_attr) launch(context, attributes_kernel, item_grid(a.edges * a.attributes), a);
  if (!a.grad_matrix) return;
  launch(context, matrix_kernel, {dim3(ceil_div(entries, kThreads), a.chunks), dim3(kThreads)}, a);
  sum_chunks(context, a.partial, a.chunks, entries, 1, a.grad_matrix);
}

}  // namespace dyood::DYOOD_BACKEND
