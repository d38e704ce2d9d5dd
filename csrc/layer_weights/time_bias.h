// bias[i] + code[t] weight[i] for the three parts i and every snapshot t, where code is the time encoding.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct TimeBiasArgs {
  const T *bias, *weight;  // [3, width], [3, size, width]
  int64_t times, size, width;
  T *code, *table;  // [times, size], [3, times, width]
  const T* grad_table;
  T *grad_bias, *grad_weight;

  void describe(Fields& fields) const {
    DYOOD_FIELDS(bias, weight, times, size, width, code);
    if (fields.backward) DYOOD_FIELDS(grad_table, grad_bias, grad_weight);
    else DYOOD_FIELDS(table);
  }
};

// exp2 and sinpi, because a GPU's pow and sin need a stack for their slow paths.
template <class T> struct EncodeTime {
  TimeBiasArgs<T> a;

  DYOOD_INLINE void operator()(int64_t item, Team<1>) const {
    constexpr double kPi = 3.14159265358979323846, kLog2Slowest = -13.287712379549449;  // log2(1e-4)
    int64_t column = item % a.size;
    double turns = item / a.size * exp2(kLog2Slowest * (column / 2 * 2) / a.size) / kPi + column % 2 / 2.;
#ifdef __CUDA_ARCH__
    a.code[item] = T(sinpi(turns) * sqrt(2. / a.size));
#else
    a.code[item] = T(sin(turns * kPi) * sqrt(2. / a.size));
#endif
  }
};

template <class T> struct FillTimeBias {
  TimeBiasArgs<T> a;

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t row, AnyTeam team) const {
    int64_t part = row / a.times, time = row % a.times;
    for (int64_t column = team.lane; column < a.width; column += team.size) {
      T sum = a.bias[part * a.width + column];
      for (int64_t i = 0; i < a.size; ++i)
        sum += a.code[time * a.size + i] * a.weight[(part * a.size + i) * a.width + column];
      a.table[row * a.width + column] = sum;
    }
  }
};

// A part's bias follows its rows of the weight, as if its code were 1.
template <class T> struct TimeBiasGradient {
  TimeBiasArgs<T> a;

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t row, AnyTeam team) const {
    int64_t part = row / (a.size + 1), i = row % (a.size + 1);
    T* out = i < a.size ? a.grad_weight + (part * a.size + i) * a.width : a.grad_bias + part * a.width;
    for (int64_t column = team.lane; column < a.width; column += team.size) {
      T sum = 0;
      for (int64_t time = 0; time < a.times; ++time)
        sum += (i < a.size ? a.code[time * a.size + i] : 1) * a.grad_table[(part * a.times + time) * a.width + column];
      out[column] = sum;
    }
  }
};

template <class T> void time_bias_forward(const TimeBiasArgs<T>& a, const Context& context) {
  launch_threads(context, a.times * a.size, EncodeTime<T>{a});
  launch_rows(context, 3 * a.times, FillTimeBias<T>{a});
}

template <class T> void time_bias_backward(const TimeBiasArgs<T>& a, const Context& context) {
  launch_rows(context, 3 * (a.size + 1), TimeBiasGradient<T>{a});
}

}  // namespace dyood::DYOOD_BACKEND
