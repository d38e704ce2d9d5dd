#pragma once

#include "common/parallel.h"
#include "common/simd.h"
#include "state_inputs/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct CountersFor {
  typedef uint32_t type __attribute__((vector_size(kLanes<T> * sizeof(uint32_t))));
};

template <class T> void state_inputs(const StateInputsArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  using Counters = typename CountersFor<T>::type;
  parallel_ranges(context, args.rows, 2048, [&](Range range) {
    const StateInputsArgs<T> a = args;
    const Counters lanes = __builtin_convertvector(lane_numbers<V>(), Counters);
    const T gain = a.gain();
    for (int64_t row = range.begin; row < range.end; ++row) {
      T* out = a.out_of(row);
      V squares{};
      for (int64_t at = 0, left = a.features; left > 0; at += kLanes<T>, left -= kLanes<T>) {
        V x = load_first(a.x + row * a.features + at, left);
        auto shown = lot(lanes + uint32_t(a.first_counter(row) + at)) >= uint32_t(a.hidden_below);  // -1 or 0
        store_first(out + at, x * (__builtin_convertvector(-shown, V) * gain), left), squares += x * x;
      }
      for (int64_t at = 0, left = a.more; left > 0; at += kLanes<T>, left -= kLanes<T>)
        store_first(out + a.features + at, load_first(a.context + row * a.more + at, left), left);
      a.finish(row, sum_lanes(squares));
    }
  });
}

}  // namespace dyood::DYOOD_BACKEND
