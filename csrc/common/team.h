// Small stages that the CPU and the GPU share.
//
// A job is a functor with operator()(int64_t item, Team). A team is one thread, or a warp whose lanes share an item.
// Lanes meet only in Team::reduce, so the CPU can play them one after another.
#pragma once

#ifdef DYOOD_GPU
#include "common/launch.cuh"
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
#if defined(__CUDA_ARCH__) || (defined(DYOOD_GPU) && !defined(__CUDACC__))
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

#ifdef DYOOD_GPU

constexpr bool kOnGpu = true;
constexpr int kJobThreads = 128;

template <int Lanes, class Job>
__global__ void __launch_bounds__(kJobThreads) job_kernel(const __grid_constant__ Job job, int64_t items) {
  int64_t thread = int64_t(blockIdx.x) * kJobThreads + threadIdx.x;
  if (thread / Lanes < items) job(thread / Lanes, Team<Lanes>{int(thread % Lanes)});
}

template <int Lanes, class Job> void launch_teams(const Context& context, int64_t items, const Job& job, int64_t) {
  launch(context, job_kernel<Lanes, Job>, {dim3(ceil_div(items * Lanes, kJobThreads)), kJobThreads}, job, items);
}

#else

constexpr bool kOnGpu = false;

template <int Lanes, class Job>
void launch_teams(const Context& context, int64_t items, const Job& job, int64_t grain) {
  parallel_ranges(context, items, grain, [&](Range range) {
    for (int64_t item = range.begin; item < range.end; ++item) job(item, Team<Lanes>{0});
  });
}

#endif

constexpr int64_t kJobGrain = 4096;  // the items that are worth waking one of the CPU's threads

template <class Job>
void launch_threads(const Context& context, int64_t items, const Job& job, int64_t grain = kJobGrain) {
  launch_teams<1>(context, items, job, grain);
}

template <class Job> void launch_warps(const Context& context, int64_t items, const Job& job) {
  launch_teams<kWarp>(context, items, job, kJobGrain);
}

// A warp for each item on a GPU, and one thread on the CPU. The job strides over its row by team.size.
template <class Job>
void launch_rows(const Context& context, int64_t items, const Job& job, int64_t grain = kJobGrain) {
  launch_teams<kOnGpu ? kWarp : 1>(context, items, job, grain);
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
