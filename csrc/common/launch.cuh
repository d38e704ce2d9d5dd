// Launches, and the few other things that differ between nvcc and the emulator.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#else
#include "emulator/cuda.h"
#endif

#include <cstdio>
#include <stdexcept>
#include <string>

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <> inline constexpr const char* kDtype<half> = "float16";
template <> inline constexpr const char* kDtype<nv_bfloat16> = "bfloat16";
template <> inline constexpr const char* kDtype<float4> = "float32";

struct Grid {
  dim3 blocks, threads;
  size_t shared_bytes = 0;
  bool empty() const { return !blocks.x || !blocks.y || !blocks.z; }
};

#ifdef __CUDACC__

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::string message = std::string("dyood's CUDA kernels failed: ") + cudaGetErrorString(status);
  if (status == cudaErrorInsufficientDriver)
    message += ". They were built with CUDA " + std::to_string(CUDART_VERSION / 1000) +
               ": update the NVIDIA driver, or reinstall dyood with an older nvcc first on PATH";
  if (status == cudaErrorNoKernelImageForDevice)
    message += ". Reinstall dyood with this GPU's architecture in DYOOD_CUDA_ARCHITECTURES";
  throw std::runtime_error(message);
}

// Python has made the tensors' device the current one.
template <class... Parameters, class... Given>
void launch(const Context& context, void (*kernel)(Parameters...), Grid grid, const Given&... arguments) {
  if (grid.empty()) return;
  check_cuda(cudaSetDevice(context.device));
  if (grid.shared_bytes > 48 << 10)
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, static_cast<cudaStream_t>(context.stream)>>>(arguments...);
  check_cuda(cudaGetLastError());
}

template <class Layout> __device__ Layout& shared_as() {
  extern __shared__ float4 shared[];
  return *(Layout*)shared;
}

// exp2f spends three more instructions on subnormal results, which are no use as weights.
__device__ inline float fast_pow2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// As in torch's own indexing, a bad index stops the device. A check on the host would have to wait for it.
__device__ inline int64_t checked(int64_t index, int64_t size) {
  if (uint64_t(index) >= uint64_t(size)) printf("dyood: an index is out of range\n"), __trap();
  return index;
}

#else

template <class... Parameters, class... Given>
void launch(const Context&, void (*kernel)(Parameters...), Grid grid, const Given&... arguments) {
  if (!grid.empty()) emulator::run_grid(grid.blocks, grid.threads, grid.shared_bytes, [&] { kernel(arguments...); });
}

template <class Layout> Layout& shared_as() { return *(Layout*)emulator::dynamic_shared(); }
inline int64_t checked(int64_t index, int64_t) { return index; }  // Python checks CPU tensors
inline float fast_pow2(float x) { return x < -126 ? 0 : exp2f(x); }

#endif

}  // namespace dyood::DYOOD_BACKEND
