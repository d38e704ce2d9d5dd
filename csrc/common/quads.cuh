// Arithmetic on four floats at a time, and sums across lanes and blocks, for the GPU kernels. There are no atomics.
#pragma once

#include <cfloat>

#include "common/launch.cuh"

namespace dyood::DYOOD_BACKEND {

constexpr float kLog2Ef = float(kLog2E), kLn2f = float(kLn2);

__device__ inline float4 operator+(float4 x, float4 y) { return {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w}; }
__device__ inline float4 operator*(float4 x, float4 y) { return {x.x * y.x, x.y * y.y, x.z * y.z, x.w * y.w}; }
__device__ inline float4 operator*(float w, float4 x) { return {w * x.x, w * x.y, w * x.z, w * x.w}; }
__device__ inline float4 splat(float x) { return {x, x, x, x}; }
__device__ inline float at(float4 x, int i) { return i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w; }
__device__ inline void add(float4& sum, float w, float4 x) {
  sum = {fmaf(w, x.x, sum.x), fmaf(w, x.y, sum.y), fmaf(w, x.z, sum.z), fmaf(w, x.w, sum.w)};
}
__device__ inline float dot(float4 x, float4 y, float sum = 0) {
  return fmaf(x.x, y.x, fmaf(x.y, y.y, fmaf(x.z, y.z, fmaf(x.w, y.w, sum))));
}

// The sum over each run of Lanes lanes, in all of them. The whole warp must call it.
template <int Lanes> __device__ float lane_sum(float x) {
  for (int step = Lanes / 2; step > 0; step /= 2) x += __shfl_xor_sync(~0u, x, step);
  return x;
}

__global__ void sum_chunks_kernel(const float* partial, int chunks, int64_t items, double factor, float* out) {
  __shared__ double shares[32][32];
  int64_t item = blockIdx.x * int64_t(32) + threadIdx.x;
  double sum = 0;
#pragma unroll 8
  for (int chunk = threadIdx.y; chunk < (item < items ? chunks : 0); chunk += 32) sum += partial[chunk * items + item];
  shares[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || item >= items) return;
  for (int y = 1; y < 32; ++y) sum += shares[y][threadIdx.x];
  out[item] = sum * factor;
}

// out[item] = factor * the sum of partial[chunk, item], in float64 and in a fixed order.
inline void sum_chunks(const Context& context, const float* partial, int chunks, int64_t items, double factor,
                       float* out) {
  launch(context, sum_chunks_kernel, {dim3(ceil_div(items, 32)), dim3(32, 32)}, partial, chunks, items, factor, out);
}

}  // namespace dyood::DYOOD_BACKEND
