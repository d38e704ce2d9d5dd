#pragma once

#include "common/team.h"
#include "state_inputs/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct JoinStateInputs {
  StateInputsArgs<T> a;

  DYOOD_INLINE void operator()(int64_t row, Team<kWarp> team) const {
    T* out = a.out_of(row);
    for (int64_t c = team.lane; c < a.more; c += team.size) out[a.features + c] = a.context[row * a.more + c];
    auto squares = team.sum<T, 1>({0, a.features}, [&](T* sum, int64_t c) {
      T x = a.x[row * a.features + c];
      out[c] = x * (lot(a.first_counter(row) + uint32_t(c)) < a.hidden_below ? 0 : a.gain()), *sum += x * x;
    });
    if (team.leads()) a.finish(row, squares.at[0]);
  }
};

template <class T> void state_inputs(const StateInputsArgs<T>& a, const Context& context) {
  launch_warps(context, a.rows, JoinStateInputs<T>{a});
}

}  // namespace dyood::DYOOD_BACKEND
