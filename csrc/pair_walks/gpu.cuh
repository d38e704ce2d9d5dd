// A warp per pair. It sorts the target's partners in shared memory, and looks up there where each walk ends.
#pragma once

#include "common/quads.cuh"
#include "pair_walks/args.h"

namespace dyood::DYOOD_BACKEND {
namespace walks {

constexpr int kThreads = 32;

__global__ void __launch_bounds__(kThreads) sum_walks(const __grid_constant__ PairWalksArgs<float> a) {
  int32_t *listed = &shared_as<int32_t>(), *partner = listed + a.most_links;
  float* last_fade = (float*)(partner + a.most_links);
  int64_t p = a.order[blockIdx.x], now = a.time[p], source = checked(a.source[p], a.nodes);
  Range own = a.latest_links(source, now, a.most_links);
  Range closing = a.latest_links(checked(a.target[p], a.nodes), now, a.most_links);
  int closings = closing.end - closing.begin, openings = own.end - own.begin;

  // A link that a later one repeats gets a number of its own, past all nodes.
  for (int i = threadIdx.x; i < closings; i += kThreads)
    listed[i] = a.links[closing.begin + i].until > now ? a.links[closing.begin + i].partner : INT32_MAX - i;
  __syncthreads();
  for (int i = threadIdx.x; i < closings; i += kThreads) {
    int rank = 0;
    for (int j = 0; j < closings; ++j) rank += listed[j] < listed[i];
    partner[rank] = listed[i], last_fade[rank] = a.fade(a.links[closing.begin + i], now);
  }
  __syncthreads();

  float sums[2 * kWalkWeightings] = {};
  auto close = [&](int32_t node, float share, float recent, float* sum) {
    int at = count_below(partner, closings, node);
    if (at < closings && partner[at] == node) sum[0] += 1, sum[1] += share, sum[2] += recent * last_fade[at];
  };
  // Where the start has few links, several lanes share each one's middle links.
  int split = larger(1, kThreads / larger(1, openings));
  for (int slot = threadIdx.x; slot < openings * split; slot += kThreads) {
    PastLink first = a.links[own.begin + slot / split];
    if (first.until <= now) continue;
    Range onward = a.latest_links(first.partner, now, a.steps_each(own));
    float share = 1 / a.degree(onward), recent = share * a.fade(first, now);
    if (slot % split == 0) close(first.partner, share, recent, sums);
    for (int64_t j = onward.begin + slot % split; j < onward.end; j += split) {
      PastLink second = a.links[j];
      if (second.until > now && second.partner != source)
        close(second.partner, share, recent * a.fade(second, now), sums + kWalkWeightings);
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * kWalkWeightings; ++i) {
    float total = lane_sum<kThreads>(sums[i]);
    if (threadIdx.x == 0) a.walks[p * 2 * kWalkWeightings + i] = total;
  }
}

}  // namespace walks

template <class T> void pair_walks(const PairWalksArgs<T>& a, const Context& context) {
  launch(context, walks::sum_walks, {dim3(a.pairs), walks::kThreads, size_t(12 * a.most_links)}, a);
}

}  // namespace dyood::DYOOD_BACKEND
