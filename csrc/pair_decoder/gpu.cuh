// The decoder on a GPU. Sixteen lanes share a pair, and each is one hidden unit.
#pragma once

#include "common/quads.cuh"
#include "pair_decoder/args.h"

namespace dyood::DYOOD_BACKEND {
namespace pair_decoder {

using Args = PairDecoderArgs<float>;

constexpr int kThreads = 256;

// What the second stage of the backward pass needs of a pair.
struct Recomputed {
  PairGradient<float> gradient;
  float active[kUnits], likeness[kLikeness], unused;
};

template <bool Backward> __global__ void __launch_bounds__(kThreads) decode(const __grid_constant__ Args a) {
  int64_t item = (blockIdx.x * int64_t(kThreads) + threadIdx.x) / kUnits, p = smaller(item, a.pairs - 1);
  int lane = threadIdx.x % kUnits;
  int64_t source = checked(a.pair[p], a.states), target = checked(a.pair[a.pairs + p], a.states);
  float dot = 0, source_square = 0, target_square = 0;
  for (int c = lane; c < a.compared; c += kUnits) {
    float u = a.z[source * a.width + c], v = a.z[target * a.width + c];
    dot += u * v, source_square += u * u, target_square += v * v;
  }
  dot = lane_sum<kUnits>(dot), source_square = lane_sum<kUnits>(source_square);
  Likeness<float> likeness(dot, source_square, lane_sum<kUnits>(target_square), a.compared > 0);

  const float *weights = a.parameters + lane * a.facts, *direct = a.parameters + a.fact_weight();
  const float* features = a.features_of(p);
  float active = a.parameters[a.unit_bias() + lane] + a.own[a.own_at(source, 0) + lane];
  active += a.own[a.own_at(target, 1) + lane];
  for (int f = kLikeness; f < a.facts; ++f) active += features[f - kLikeness] * weights[f];
  for (int i = 0; i < kLikeness; ++i) active += likeness.fact[i] * weights[i];
  active = larger(active, 0.f);
  float gain = kCosineGain<float> * a.parameters[a.scale()], unit_weight = a.parameters[a.unit_weight() + lane];

  if constexpr (Backward) {
    float grad = a.grad_logits[p], unit = active > 0 ? grad * unit_weight : 0, grad_fact[kLikeness];
    for (int i = 0; i < kLikeness; ++i) grad_fact[i] = lane_sum<kUnits>(unit * weights[i]) + grad * direct[i];
    grad_fact[0] += grad * gain;
    if (item >= a.pairs) return;
    Recomputed& out = ((Recomputed*)a.by_pair)[p];
    out.gradient.unit[lane] = unit, out.active[lane] = active;
    if (lane > 0) return;
    likeness.pass_back(grad_fact, out.gradient);
    for (int i = 0; i < kLikeness; ++i) out.likeness[i] = likeness.fact[i];
  } else {
    float sum = active * unit_weight;
    for (int c = lane; c < a.traits; c += kUnits)
      sum += a.parameters[a.affinity() + c] * a.traits_of(source)[c] * a.turned[target * a.traits + c];
    for (int f = kLikeness + lane; f < a.facts; f += kUnits) sum += features[f - kLikeness] * direct[f];
    sum = lane_sum<kUnits>(sum) + a.parameters[a.bias()] + gain * likeness.fact[0];
    for (int i = 0; i < kLikeness; ++i) sum += direct[i] * likeness.fact[i];
    if (item < a.pairs && lane == 0) a.logits[p] = sum;
  }
}

// A block has a chunk of pairs, and a thread adds them in order for some parameters.
__global__ void __launch_bounds__(kThreads) sum_parameters(const __grid_constant__ Args a) {
  Range pairs = piece(a.pairs, a.chunks, blockIdx.x);
  const Recomputed* pair = (const Recomputed*)a.by_pair;
  auto fact = [&](int64_t p, int f) { return f < kLikeness ? pair[p].likeness[f] : a.features_of(p)[f - kLikeness]; };
  for (int at = threadIdx.x; at < a.count(); at += kThreads) {
    int unit = at / a.facts, f = at % a.facts;
    auto by_logit = [&](int64_t p) {
      if (at < a.fact_weight()) return pair[p].active[at - a.unit_weight()];
      if (at < a.affinity()) return fact(p, at - a.fact_weight());
      if (at >= a.scale()) return at == a.scale() ? kCosineGain<float> * fact(p, 0) : 1.f;
      int c = at - a.affinity();
      return a.traits_of(a.pair[p])[c] * a.turned[a.pair[a.pairs + p] * a.traits + c];
    };
    float sum = 0;
    for (int64_t p = pairs.begin; p < pairs.end; ++p)
      sum += at < a.unit_bias()     ? pair[p].gradient.unit[unit] * fact(p, f)
             : at < a.unit_weight() ? pair[p].gradient.unit[at - a.unit_bias()]
                                    : a.grad_logits[p] * by_logit(p);
    a.partial[blockIdx.x * a.count() + at] = sum;
  }
}

// A thread has one entry of a state's three gradients, and adds the state's pairs in their order.
__global__ void __launch_bounds__(kThreads) sum_states(const __grid_constant__ Args a) {
  int64_t entry = blockIdx.x * int64_t(kThreads) + threadIdx.x, columns = a.width + a.traits + a.own_width;
  int64_t state = entry / columns;
  if (state >= a.states) return;
  int c = entry % columns, trait = c - (a.width - a.traits), turned = c - a.width, own = turned - a.traits;
  float sum = 0;
  int64_t i = count_below(a.sorted_ends, 2 * a.pairs, state);
  for (; i < 2 * a.pairs && a.sorted_ends[i] == state; ++i) {
    int end = a.order[i] >= a.pairs;
    int64_t p = a.order[i] - end * a.pairs, other = a.pair[(1 - end) * a.pairs + p];
    const PairGradient<float>& pair = ((const Recomputed*)a.by_pair)[p].gradient;
    const float* affinity = a.parameters + a.affinity();
    if (own >= 0) {
      int unit = own - a.own_at(0, end);
      if (unit >= 0 && unit < kUnits) sum += pair.unit[unit];
    } else if (turned >= 0) {
      if (end) sum += a.grad_logits[p] * affinity[turned] * a.traits_of(other)[turned];
    } else {
      if (c < a.compared) sum += pair.dot * a.z[other * a.width + c] + pair.own[end] * a.z[state * a.width + c];
      if (trait >= 0 && !end) sum += a.grad_logits[p] * affinity[trait] * a.turned[other * a.traits + trait];
    }
  }
  if (own >= 0) a.grad_own[state * a.own_width + own] = sum;
  else if (turned >= 0) a.grad_turned[state * a.traits + turned] = sum;
  else a.grad_z[state * a.width + c] = sum;
}

inline Grid grid(int64_t threads) { return {dim3(ceil_div(threads, kThreads)), kThreads}; }

}  // namespace pair_decoder

template <class T> void pair_decoder_forward(const PairDecoderArgs<T>& a, const Context& context) {
  launch(context, pair_decoder::decode<false>, pair_decoder::grid(a.pairs * kUnits), a);
}

template <class T> void pair_decoder_backward(const PairDecoderArgs<T>& a, const Context& context) {
  using namespace pair_decoder;
  launch(context, decode<true>, grid(a.pairs * kUnits), a);
  launch(context, sum_parameters, grid(a.chunks * kThreads), a);
  sum_chunks(context, a.partial, a.chunks, a.count(), 1, a.grad_parameters);
  launch(context, sum_states, grid(a.states * (a.width + a.traits + a.own_width)), a);
}

}  // namespace dyood::DYOOD_BACKEND
