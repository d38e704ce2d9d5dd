// The link intervention's sums over samples on the CPU, with samples in the lanes.
#pragma once

#include "common/simd_math.h"
// After the vector functions, which its templates call.
#include "link_intervention/shared.h"

namespace dyood::DYOOD_BACKEND {

// Few enough terms per lane that float32 sums lose nothing before they move to float64.
constexpr int kLinkBlockVectors = 32;

template <class T> void sum_link_block(const LinkGates<T>& in, int64_t first, int64_t count, double* partial) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>;
  V sizes[kLinkBlockVectors];
  int64_t vectors = ceil_div(count, W);
  for (int64_t j = 0; j < vectors; ++j) sizes[j] = magnitude(load_first(in.logits + first + j * W, count - j * W));
  auto in_last = lane_numbers<V>() < int(count - (vectors - 1) * W);
  for (int64_t column = 0; column < in.columns(); ++column) {
    if (interpolated(in, column)) continue;
    V tail{}, slope{};
    auto add = [&](V size, V decay) { tail += log_one_plus(decay), slope += size * tail_sigmoid(decay); };
    for (int64_t j = 0; j < vectors - 1; ++j) add(sizes[j], tail_decay(sizes[j], in.column_gate[column]));
    add(sizes[vectors - 1], in_last ? tail_decay(sizes[vectors - 1], in.column_gate[column]) : V{});
    partial[2 * column] += sum_lanes(tail), partial[2 * column + 1] += sum_lanes(slope);
  }
  double moments[2] = {};
  for (int64_t i = first; i < first + count; ++i) add_moments(in, moments, i);
  partial[2 * in.columns()] += moments[0], partial[2 * in.columns() + 1] += moments[1];
}

template <class T> void link_intervention_forward(const LinkForwardArgs<T>& args, const Context& context) {
  constexpr int64_t kBlock = kLinkBlockVectors * kLanes<T>;
  int64_t items = 2 * (args.in.columns() + 1);
  link_losses(args, context, [&] {
    parallel_tasks(context, args.chunks, [&](int64_t chunk, int) {
      Range range = piece(args.in.samples, args.chunks, chunk);
      clear(args.partial + chunk * items, items);
      for (int64_t first = range.begin; first < range.end; first += kBlock)
        sum_link_block(args.in, first, smaller(kBlock, range.end - first), args.partial + chunk * items);
    });
  });
}

template <class T> void link_intervention_backward(const LinkBackwardArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  const LinkGates<T>& in = args.in;
  weigh_columns(args, context);
  int64_t columns = 0;
  for (int64_t column = 0; column < in.columns(); ++column)
    if (!interpolated(in, column))
      in.column_gate[columns] = in.column_gate[column], args.column_weight[columns++] = args.column_weight[column];
  T sum_sizes = T(args.work[2 * in.count]), sum_gates = T(args.work[2 * in.count + 1]);
  parallel_ranges(context, ceil_div(in.samples, kLanes<T>), 128, [&](Range vectors) {
    for (int64_t i = vectors.begin * kLanes<T>; i < vectors.end * kLanes<T>; i += kLanes<T>) {
      V logit = load_first(in.logits + i, in.samples - i), size = magnitude(logit), tail{};
      for (int64_t column = 0; column < columns; ++column)
        tail += args.column_weight[column] * tail_sigmoid(tail_decay(size, in.column_gate[column]));
      V gradient = logit_gradient(logit, load_first(in.target + i, in.samples - i), tail, sum_sizes, sum_gates);
      store_first(args.grad_logits + i, gradient, in.samples - i);
    }
  });
}

}  // namespace dyood::DYOOD_BACKEND
