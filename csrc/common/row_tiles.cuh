// Products of narrow rows with small matrices on a GPU, a tile of rows at a time.
#pragma once

#include "common/quads.cuh"

namespace dyood::DYOOD_BACKEND::row_tiles {

constexpr int kThreads = 128, kRows = 4;  // a thread has four columns of kRows rows

// Rows in shared memory, padded so that neighbouring rows lie in different banks.
template <int Rows, int Columns> struct alignas(16) Matrix {
  float at[Rows][Columns + 4];
};

__device__ inline float4& quad(float* row, int index) { return ((float4*)row)[index]; }
__device__ inline float4 quad(const float* row, int index) { return ((const float4*)row)[index]; }

template <int Width> struct Layout {
  static constexpr int kLanes = Width / 4, kTeams = kThreads / kLanes, kTile = kTeams * kRows;
  int lane = threadIdx.x % kLanes, team = threadIdx.x / kLanes;

  __device__ int row(int i) const { return i * kTeams + team; }
  __device__ float4 read(int64_t rows, const float* from, int64_t first, int i) const {
    return from && first + row(i) < rows ? quad(from + (first + row(i)) * Width, lane) : float4{};
  }
  __device__ void write(int64_t rows, float* to, int64_t first, int i, float4 x) const {
    if (to && first + row(i) < rows) quad(to + (first + row(i)) * Width, lane) = x;
  }
  static __device__ float mean(float4 x, float4 y) { return lane_sum<kLanes>(dot(x, y)) / Width; }

  // Writes the normalised row, and returns 1 / its standard deviation.
  __device__ float normalise(float4 u, float* to) const {
    u = u + splat(-mean(u, splat(1)));
    float inverse = rsqrtf(mean(u, u) + 1e-5f);
    quad(to, lane) = inverse * u;
    return inverse;
  }

  // sums[i] += left[row(i)] @ this lane's four columns of right. Each load serves 4 * kRows or 16 products.
  template <int Inner>
  __device__ void multiply(float4 (&sums)[kRows], const Matrix<kTile, Inner>& left, const float* right,
                           int stride) const {
#pragma unroll 4
    for (int k = 0; k < Inner; k += 4)
      for (int i = 0; i < kRows; ++i)
        for (int j = 0; j < 4; ++j)
          add(sums[i], at(quad(left.at[row(i)], k / 4), j), quad(right + (k + j) * stride, lane));
  }
};

}  // namespace dyood::DYOOD_BACKEND::row_tiles
