// Runs a job over a grid of items, on a GPU or on the host.
//
// A job is a functor with operator()(int64_t item, Team). A team is one thread, or a warp whose lanes share an item.
// Lanes meet only in Team::reduce, so the host can play them one after another. That is how the tests run the CUDA
// kernels' code without a GPU, and how CPU kernels reuse their small stages. There are no atomics.
#pragma once

#include "common/scalar.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#else
#include "common/parallel.h"
#endif

namespace dyood::DYOOD_BACKEND {

constexpr int kWarp = 32;

// N running sums: the simplest state that a team can reduce.
template <class T, int N> struct Sums {
  T at[N] = {};
  DYOOD_INLINE void merge(const Sums& other) {
    for (int i = 0; i < N; ++i) at[i] += other.at[i];
  }
};

template <int Lanes> struct Team {
  static constexpr int size = Lanes;
  int lane;

  DYOOD_INLINE bool leads() const { return lane == 0; }

  // Merges the states that share(lane) returns, in a fixed tree. Only the leader's result is complete.
  template <class Share> DYOOD_INLINE auto reduce(const Share& share) const {
    using State = decltype(share(0));
#ifdef __CUDA_ARCH__
    State mine = share(lane);
#pragma unroll
    for (int step = Lanes / 2; step > 0; step /= 2) {
      uint32_t words[sizeof(State) / 4];
      memcpy(words, &mine, sizeof words);
#pragma unroll
      for (uint32_t& word : words) word = __shfl_down_sync(~0u, word, step);
      State theirs;
      memcpy(&theirs, words, sizeof words);
      mine.merge(theirs);
    }
    return mine;
#else
    State states[Lanes];
    for (int i = 0; i < Lanes; ++i) states[i] = share(i);
    for (int step = Lanes / 2; step > 0; step /= 2)
      for (int i = 0; i < step; ++i) states[i].merge(states[i + step]);
    return states[0];
#endif
  }

  // Sums add(sums, i) over a range, with the lanes interleaved.
  template <class T, int N, class Add> DYOOD_INLINE Sums<T, N> sum(Range range, const Add& add) const {
    return reduce([&](int first) {
      Sums<T, N> sums;
      for (int64_t i = range.begin + first; i < range.end; i += Lanes) add(sums.at, i);
      return sums;
    });
  }
};

enum Teams { kThreads = 1, kWarps = 2, kBoth = 3 };

// The first `warp_items` items get a warp each, and the rest a thread each.
template <Teams Kinds, class Job> DYOOD_INLINE void run_thread(const Job& job, int64_t thread, int64_t warp_items) {
  if (thread < warp_items * kWarp) {
    if constexpr ((Kinds & kWarps) != 0) job(thread / kWarp, Team<kWarp>{int(thread % kWarp)});
  } else {
    if constexpr ((Kinds & kThreads) != 0) job(thread - warp_items * (kWarp - 1), Team<1>{0});
  }
}

#ifdef __CUDACC__

constexpr int kBlock = 128;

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

template <Teams Kinds, class Job>
__global__ void __launch_bounds__(kBlock)
    job_kernel(const __grid_constant__ Job job, int64_t warp_items, int64_t threads) {
  int64_t thread = int64_t(blockIdx.x) * kBlock + threadIdx.x;
  if (thread < threads) run_thread<Kinds>(job, thread, warp_items);
}

template <Teams Kinds, class Job>
void launch(const Context& context, int64_t warp_items, int64_t items, const Job& job) {
  int64_t threads = items + warp_items * (kWarp - 1);
  if (threads == 0) return;
  check_cuda(cudaSetDevice(context.device));
  job_kernel<Kinds><<<unsigned(ceil_div(threads, kBlock)), kBlock, 0, static_cast<cudaStream_t>(context.stream)>>>(
      job, warp_items, threads);
  check_cuda(cudaGetLastError());
}

#else

template <Teams Kinds, class Job>
void launch(const Context& context, int64_t warp_items, int64_t items, const Job& job) {
  parallel_ranges(context, items, 4096, [&](Range range) {
    for (int64_t item = range.begin; item < range.end; ++item)
      run_thread<Kinds>(job, item + smaller(item, warp_items) * (kWarp - 1), warp_items);
  });
}

#endif

template <class Job> void launch_threads(const Context& context, int64_t items, const Job& job) {
  launch<kThreads>(context, 0, items, job);
}

template <class Job> void launch_warps(const Context& context, int64_t items, const Job& job) {
  launch<kWarps>(context, items, items, job);
}

// out[item] = factor * the sum of partial[chunk, item] over the chunks.
template <class T> struct SumChunks {
  const double* partial;
  int64_t chunks, items;
  double factor;
  T* out;

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t item, AnyTeam team) const {
    auto total = team.template sum<double, 1>(
        {0, chunks}, [&](double* sum, int64_t chunk) { *sum += partial[chunk * items + item]; });
    if (team.leads()) out[item] = T(total.at[0] * factor);
  }
};

}  // namespace dyood::DYOOD_BACKEND
