// The node intervention on a GPU. The backward pass recomputes each softmax, so no [gates, samples] array exists.
#pragma once

#include "common/team.h"
#include "node_intervention/args.h"

namespace dyood::DYOOD_BACKEND {

// Classes whose gradients one thread holds in registers.
template <class T> constexpr int kClassSlice = 160 / sizeof(T);

// The softmax of one sample under one gate.
template <class T> struct GatedSoftmax {
  const T *logits, *gate;
  int64_t stride, target;
  T top = T(-INFINITY), total = 0;

  DYOOD_INLINE GatedSoftmax(const NodeGates<T>& in, int64_t s, int64_t i)
      : logits(in.logits + i), gate(in.gates + s * in.classes), stride(in.samples), target(in.target[i]) {
    for (int c = 0; c < in.classes; ++c) top = larger(top, gate[c] * logit(c));
    for (int c = 0; c < in.classes; ++c) total += power(c);
  }
  DYOOD_INLINE T logit(int64_t c) const { return logits[c * stride]; }
  DYOOD_INLINE T shifted(int64_t c) const { return gate[c] * logit(c) - top; }
  DYOOD_INLINE T power(int64_t c) const { return pow2(shifted(c) * T(kLog2E)); }

  // Calls use(position in the slice, class, probability - [class is the target]).
  template <class Use> DYOOD_INLINE void errors(int64_t first, int64_t classes, const Use& use) const {
    T share = 1 / total;
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (int d = 0; d < kClassSlice<T>; ++d)
      if (first + d < classes) use(d, first + d, power(first + d) * share - (first + d == target));
  }
};

// A warp per (chunk, gate).
template <class T> struct NodeLosses {
  NodeForwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t item, Team<kWarp> team) const {
    const NodeGates<T>& in = args.in;
    auto total = team.sum<double, 1>(piece(in.samples, in.chunks, item / in.count), [&](double* sum, int64_t i) {
      GatedSoftmax<T> softmax(in, item % in.count, i);
      // Targets cannot be checked while a CUDA graph is captured or replayed.
      bool known = softmax.target >= 0 && softmax.target < in.classes;
      *sum += known ? log_one_plus(softmax.total - 1) - softmax.shifted(softmax.target) : T(NAN);
    });
    if (team.leads()) args.partial[item] = total.at[0];
  }
};

// A thread per (slice of classes, sample).
template <class T> struct NodeLogitGradients {
  NodeBackwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t item, Team<1>) const {
    const NodeGates<T>& in = args.in;
    int64_t i = item % in.samples, first = item / in.samples * kClassSlice<T>;
    T grads[kClassSlice<T>] = {};
    for (int64_t s = 0; s < in.count; ++s) {
      GatedSoftmax<T> softmax(in, s, i);
      T weight = args.weights[s];
      softmax.errors(first, in.classes,
                     [&](int d, int64_t c, T error) { grads[d] += weight * softmax.gate[c] * error; });
    }
    for (int d = 0; d < kClassSlice<T>; ++d)
      if (first + d < in.classes) args.grad_logits[(first + d) * in.samples + i] = grads[d];
  }
};

// A warp per (chunk, gate, slice of classes).
template <class T> struct NodeGateSlopes {
  NodeBackwardArgs<T> args;
  int64_t slices;

  DYOOD_INLINE void operator()(int64_t item, Team<kWarp> team) const {
    const NodeGates<T>& in = args.in;
    int64_t row = item / slices, first = item % slices * kClassSlice<T>;
    auto total = team.sum<T, kClassSlice<T>>(piece(in.samples, in.chunks, row / in.count), [&](T* sums, int64_t i) {
      GatedSoftmax<T> softmax(in, row % in.count, i);
      softmax.errors(first, in.classes, [&](int d, int64_t c, T error) { sums[d] += error * softmax.logit(c); });
    });
    if (!team.leads()) return;
    for (int d = 0; d < kClassSlice<T>; ++d)
      if (first + d < in.classes) args.partial[row * in.classes + first + d] = total.at[d];
  }
};

template <class T> void node_intervention_forward(const NodeForwardArgs<T>& args, const Context& context) {
  const NodeGates<T>& in = args.in;
  launch_warps(context, in.chunks * in.count, NodeLosses<T>{args});
  launch_warps(context, in.count, SumChunks<T>{args.partial, in.chunks, in.count, per_sample(in), args.losses});
}

template <class T> void node_intervention_backward(const NodeBackwardArgs<T>& args, const Context& context) {
  const NodeGates<T>& in = args.in;
  int64_t slices = ceil_div(in.classes, kClassSlice<T>), items = in.count * in.classes;
  launch_threads(context, slices * in.samples, NodeLogitGradients<T>{args});
  if (!args.slopes) return;
  launch_warps(context, in.chunks * in.count * slices, NodeGateSlopes<T>{args, slices});
  launch_warps(context, items, SumChunks<T>{args.partial, in.chunks, items, per_sample(in), args.slopes});
}

}  // namespace dyood::DYOOD_BACKEND
