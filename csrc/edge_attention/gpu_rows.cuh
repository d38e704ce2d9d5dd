// How a GPU's threads share out rows of edges, without atomics.
#pragma once

#include "common/quads.cuh"

namespace dyood::DYOOD_BACKEND::edges {

constexpr int kThreads = 256, kHubEdges = 64;

// A thread's part of a row's edges.
struct Share {
  int64_t row;
  int begin, end, step;

  // Combines the values of the threads that share the row, in a fixed order.
  template <class Combine> __device__ float combined(float value, Combine combine) const {
    __shared__ float values[kThreads];
    if (step == 1) return value;
    __syncthreads();
    values[threadIdx.y * blockDim.x + threadIdx.x] = value;
    __syncthreads();
    value = values[threadIdx.x];
    for (int y = 1; y < step; ++y) value = combine(value, values[y * blockDim.x + threadIdx.x]);
    return value;
  }
  __device__ float sum(float value) const {
    return combined(value, [](float x, float y) { return x + y; });
  }
  __device__ float top(float value) const {
    return combined(value, [](float x, float y) { return larger(x, y); });
  }
  __device__ bool leads() const { return step == 1 || threadIdx.y == 0; }
};

// A thread has one column (x) of one row (y). Then the whole block shares each of its hubs. A thread past the last
// column gets no edges.
template <class Body> __device__ void for_rows(const int32_t* ptr, int64_t rows, bool has_column, Body body) {
  int64_t first = int64_t(blockIdx.x) * blockDim.y, row = first + threadIdx.y;
  bool hub = row < rows && ptr[row + 1] - ptr[row] > kHubEdges;
  if (row < rows && !hub && has_column) body(Share{row, ptr[row], ptr[row + 1], 1});
  if (!__syncthreads_or(hub)) return;
  for (row = first; row < smaller<int64_t>(rows, first + blockDim.y); ++row)
    if (ptr[row + 1] - ptr[row] > kHubEdges)
      body(Share{row, ptr[row] + int(threadIdx.y), has_column ? ptr[row + 1] : 0, int(blockDim.y)});
}

inline Grid row_grid(int64_t rows, int64_t columns) {
  int across = 4;
  while (across < 32 && across < columns) across *= 2;
  return {dim3(ceil_div(rows, kThreads / across), ceil_div(columns, across)), dim3(across, kThreads / across)};
}

}  // namespace dyood::DYOOD_BACKEND::edges
