// A state's features after dropout, then its context, the logarithm of the features' mean square, and whether that is
// 0.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct StateInputsArgs {
  const T *x, *context;                        // [rows, features], [rows, more]
  const int64_t* seed;                         // of the dropout, or null for none
  int64_t rows, features, more, hidden_below;  // an entry is hidden if its 16-bit lot is below the last
  T* out;

  void describe(Fields& fields) const { DYOOD_FIELDS(x, context, seed, rows, features, more, hidden_below, out); }
};

// Two rounds of multiplying and folding. The factors are under 2^31, so that int64 tensors can do the same.
DYOOD_INLINE uint32_t lot(uint32_t counter) {
  counter = (counter ^ counter >> 16) * 0x21f0aaadu;
  return (counter ^ counter >> 15) * 0x735a2d97u >> 16;
}

template <class T> struct JoinStateInputs {
  StateInputsArgs<T> args;

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t row, AnyTeam team) const {
    const StateInputsArgs<T> a = args;
    const T *x = a.x + row * a.features, *context = a.context + row * a.more;
    T* __restrict__ out = a.out + row * (a.features + a.more + 2);
    uint32_t first = uint32_t(a.seed ? *a.seed + row * a.features : 0), below = a.seed ? uint32_t(a.hidden_below) : 0;
    T gain = T(65536) / T(65536 - below);
    for (int c = team.lane; c < a.features; c += team.size) out[c] = x[c] * (lot(first + c) < below ? 0 : gain);
    for (int c = team.lane; c < a.more; c += team.size) out[a.features + c] = context[c];
    // Four running sums, which the CPU keeps in one vector.
    auto squares = team.template sum<T, 4>({0, a.features / 4}, [&](T* sums, int64_t quad) {
      for (int i = 0; i < 4; ++i) sums[i] += x[4 * quad + i] * x[4 * quad + i];
    });
    if (!team.leads()) return;
    T total = squares.at[0] + squares.at[1] + squares.at[2] + squares.at[3];
    for (int64_t c = a.features / 4 * 4; c < a.features; ++c) total += x[c] * x[c];
    out[a.features + a.more] = logarithm(total / a.features + T(0.05)), out[a.features + a.more + 1] = total == 0;
  }
};

template <class T> void state_inputs(const StateInputsArgs<T>& a, const Context& context) {
  launch_rows(context, a.rows, JoinStateInputs<T>{a}, 1024);
}

}  // namespace dyood::DYOOD_BACKEND
