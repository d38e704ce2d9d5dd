// A feed-forward block's parameters as the flat array of feed_forward/args.h. `masked` and `plain` differ in their
// scale alone, which is the softmax of the mask, or 1.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct FoldArgs {
  const T *gain, *shift, *expand, *expand_bias, *contract, *contract_bias, *mix, *mask;
  int64_t width, hidden;  // expand is [hidden, width], and contract [width, hidden]
  T *masked, *plain;
  const T *grad_masked, *grad_plain;
  T *grad_gain, *grad_shift, *grad_expand, *grad_expand_bias, *grad_contract, *grad_contract_bias, *grad_mix;
  T* grad_mask;

  void describe(Fields& fields) const {
    DYOOD_FIELDS(gain, shift, expand, expand_bias, contract, contract_bias, mix, mask, width, hidden);
    if (!fields.backward) return DYOOD_FIELDS(masked, plain);
    DYOOD_FIELDS(grad_masked, grad_plain, grad_gain, grad_shift, grad_expand, grad_expand_bias, grad_contract,
                 grad_contract_bias, grad_mix, grad_mask);
  }

  DYOOD_INLINE int64_t w1(int64_t column, int64_t unit) const { return column * hidden + unit; }
  DYOOD_INLINE int64_t b1(int64_t unit) const { return w1(width, unit); }
  DYOOD_INLINE int64_t w2(int64_t unit, int64_t column) const { return b1(hidden) + unit * width + column; }
  DYOOD_INLINE int64_t b2(int64_t column) const { return w2(hidden, column); }
  DYOOD_INLINE int64_t keep(int64_t column) const { return b2(width + column); }
  DYOOD_INLINE int64_t scale(int64_t column) const { return keep(width + column); }

  DYOOD_INLINE T share() const { return 1 / (1 + pow2(T(-kLog2E) * *mix)); }
  DYOOD_INLINE void set(int64_t at, T value) const { masked[at] = plain[at] = value; }
  DYOOD_INLINE T grad(int64_t at) const { return grad_masked[at] + grad_plain[at]; }
};

template <class T> struct Softmax {
  const T* logits;
  T top = T(-INFINITY), total = 0;

  DYOOD_INLINE Softmax(const T* logits, int64_t count) : logits(logits) {
    for (int64_t i = 0; i < count; ++i) top = larger(top, logits[i]);
    for (int64_t i = 0; i < count; ++i) total += power(i);
  }
  DYOOD_INLINE T power(int64_t i) const { return pow2(T(kLog2E) * (logits[i] - top)); }
  DYOOD_INLINE T operator[](int64_t i) const { return power(i) / total; }
};

// An item for each hidden unit, and a last one for the rest.
template <class T> struct Fold {
  FoldArgs<T> a;

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t unit, AnyTeam team) const {
    T share = a.share();
    if (unit == a.hidden) {
      Softmax<T> softmax(a.mask, a.width);
      for (int64_t c = team.lane; c < a.width; c += team.size) {
        a.set(a.b2(c), share * a.contract_bias[c]), a.set(a.keep(c), 1 - share);
        a.masked[a.scale(c)] = softmax[c], a.plain[a.scale(c)] = 1;
      }
      return;
    }
    auto shifted = team.template sum<T, 1>({0, a.width}, [&](T* sum, int64_t c) {
      T weight = a.expand[unit * a.width + c];
      a.set(a.w1(c, unit), weight * a.gain[c]), a.set(a.w2(unit, c), share * a.contract[c * a.hidden + unit]);
      *sum += weight * a.shift[c];
    });
    if (team.leads()) a.set(a.b1(unit), shifted.at[0] + a.expand_bias[unit]);
  }
};

// An item for each column, and a last one for the rest.
template <class T> struct Unfold {
  FoldArgs<T> a;

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t c, AnyTeam team) const {
    T share = a.share();
    if (c == a.width) return rest(share, team);
    auto norm = team.template sum<T, 2>({0, a.hidden}, [&](T* sums, int64_t unit) {
      T of_weight = a.grad(a.w1(c, unit)), of_bias = a.grad(a.b1(unit)), weight = a.expand[unit * a.width + c];
      a.grad_expand[unit * a.width + c] = of_weight * a.gain[c] + of_bias * a.shift[c];
      a.grad_contract[c * a.hidden + unit] = share * a.grad(a.w2(unit, c));
      sums[0] += of_weight * weight, sums[1] += of_bias * weight;
    });
    if (!team.leads()) return;
    a.grad_gain[c] = norm.at[0], a.grad_shift[c] = norm.at[1], a.grad_contract_bias[c] = share * a.grad(a.b2(c));
  }

  template <class AnyTeam> DYOOD_INLINE void rest(T share, AnyTeam team) const {
    for (int64_t unit = team.lane; unit < a.hidden; unit += team.size) a.grad_expand_bias[unit] = a.grad(a.b1(unit));
    Softmax<T> softmax(a.mask, a.width);
    T mean = 0;
    for (int64_t c = 0; c < a.width; ++c) mean += softmax[c] * a.grad_masked[a.scale(c)];
    auto mix = team.template sum<T, 1>({0, a.width}, [&](T* sum, int64_t c) {
      a.grad_mask[c] = softmax[c] * (a.grad_masked[a.scale(c)] - mean);
      T own = a.grad(a.b2(c)) * a.contract_bias[c] - a.grad(a.keep(c));
      for (int64_t unit = 0; unit < a.hidden; ++unit) own += a.grad(a.w2(unit, c)) * a.contract[c * a.hidden + unit];
      *sum += own;
    });
    if (team.leads()) *a.grad_mix = mix.at[0] * share * (1 - share);
  }
};

template <class T> void fold_forward(const FoldArgs<T>& a, const Context& context) {
  launch_rows(context, a.hidden + 1, Fold<T>{a});
}

template <class T> void fold_backward(const FoldArgs<T>& a, const Context& context) {
  launch_rows(context, a.width + 1, Unfold<T>{a});
}

}  // namespace dyood::DYOOD_BACKEND
