// The part of CUDA C++ that the kernels use, for a host compiler.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "emulator/blocks.h"

#define __global__ static
#define __device__
#define __shared__ static  // blocks run one after another
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

// A 16-bit float that rounds to the nearest even.
template <int MantissaBits> struct NarrowFloat {
  static constexpr int kOne = 1 << MantissaBits, kInfinity = 0x8000 - kOne, kBias = kInfinity / kOne / 2;
  uint16_t bits;

  NarrowFloat() = default;
  explicit NarrowFloat(float x) {
    int size = std::isnan(x) ? 0x7fff : kInfinity;
    if (std::isfinite(x)) {
      int exponent = std::max(std::ilogb(x), 1 - kBias);
      int steps = int(std::nearbyint(std::ldexp(std::fabs(x), MantissaBits - exponent)));
      size = std::min((exponent + kBias - 1) * kOne + steps, kInfinity);
    }
    bits = uint16_t(size | std::signbit(x) << 15);
  }
  operator float() const {
    int size = bits & 0x7fff, exponent = std::max(size / kOne, 1);
    float value = std::ldexp(float(size - (exponent - 1) * kOne), exponent - kBias - MantissaBits);
    if (size >= kInfinity) value = size == kInfinity ? INFINITY : NAN;
    return bits >> 15 ? -value : value;
  }
};
using half = NarrowFloat<10>;
using nv_bfloat16 = NarrowFloat<7>;

using std::max, std::min;
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdividef(float x, float y) { return x / y; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
#define __log2f log2f  // glibc declares the name too
template <class T> T __ldg(const T* from) { return *from; }

inline void __syncthreads() { dyood::emulator::meet_block(false); }
inline bool __syncthreads_or(bool vote) { return dyood::emulator::meet_block(vote); }
inline void __syncwarp() { dyood::emulator::meet_warp(0); }

inline bool __any_sync(unsigned, bool vote) {
  const uint32_t* votes = dyood::emulator::meet_warp(vote);
  return std::count(votes, votes + 32, 1u);
}

template <class T> T __shfl_sync(unsigned, T value, int from, int width = 32) {
  static_assert(sizeof value == sizeof(uint32_t));
  uint32_t word;
  std::memcpy(&word, &value, sizeof word);
  word = dyood::emulator::meet_warp(word)[dyood::emulator::lane() / width * width + from % width];
  std::memcpy(&value, &word, sizeof word);
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, dyood::emulator::lane() ^ bits);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int step) {
  int lane = dyood::emulator::lane();
  return __shfl_sync(mask, value, lane + step < 32 ? lane + step : lane);
}

inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) {
  dyood::emulator::start_copy(to, from, bytes);
}
inline void __pipeline_commit() {}
inline void __pipeline_wait_prior(int) { dyood::emulator::finish_copies(); }
