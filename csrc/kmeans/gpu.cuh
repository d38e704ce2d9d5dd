#pragma once

#include "common/quads.cuh"
#include "kmeans/args.h"

namespace dyood::DYOOD_BACKEND {
namespace kmeans {

constexpr int kThreads = 128;

// A thread first has a row of the tile, and then some entries of the block's sums, to which it adds the rows in order.
__global__ void __launch_bounds__(kThreads) step(const __grid_constant__ KMeansArgs<float> a) {
  __shared__ int nearest[kThreads];
  int width = a.width, entries = a.clusters * a.width;
  float* sums = a.sums + blockIdx.x * int64_t(entries);
  for (int entry = threadIdx.x; entry < entries; entry += kThreads) sums[entry] = 0;
  for (int64_t first = blockIdx.x * kThreads; first < a.rows; first += gridDim.x * kThreads) {
    int count = smaller(a.rows - first, int64_t(kThreads));
    const float* x = a.x + first * width;
    __syncthreads();
    if (threadIdx.x < count) {
      float best = -INFINITY;
      int chosen = 0;
      for (int c = 0; c < a.clusters; ++c) {
        float similarity = 0;
        for (int j = 0; j < width; ++j) similarity += x[threadIdx.x * width + j] * a.centroids[c * width + j];
        if (similarity > best) best = similarity, chosen = c;
      }
      a.cluster[first + threadIdx.x] = nearest[threadIdx.x] = chosen;
    }
    __syncthreads();
    for (int entry = threadIdx.x; entry < entries; entry += kThreads) {
      int cluster = entry / width, column = entry % width;
      float sum = 0;
#pragma unroll 8
      for (int row = 0; row < count; ++row)
        sum += nearest[row] == cluster ? a.weight[first + row] * x[row * width + column] : 0;
      sums[entry] += sum;
    }
  }
}

}  // namespace kmeans

template <class T> void kmeans_step(const KMeansArgs<T>& args, const Context& context) {
  launch(context, kmeans::step, {dim3(args.chunks), kmeans::kThreads}, args);
}

}  // namespace dyood::DYOOD_BACKEND
