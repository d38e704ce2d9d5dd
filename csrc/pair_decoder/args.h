// The link decoder of `robust`; dyood/ops/pair_decoder.py has its formula. The backward pass recomputes each pair.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

constexpr int kUnits = 16, kLikeness = 3;  // of the hidden layer; facts that come from the embeddings

template <class T> struct PairDecoderArgs {
  const T *z, *turned, *own;  // [states, width], [states, traits], [states, own_width]
  const T *parameters, *features;
  const int64_t* pair;                                                       // [2, pairs]
  int64_t states, pairs, width, compared, traits, own_width, facts, chunks;  // `facts` counts the likeness too
  T* logits;
  const T* grad_logits;
  T *grad_z, *grad_turned, *grad_own, *grad_parameters;
  T *partial, *by_pair;                // scratch: [chunks, parameters], and a PairGradient for each pair
  const int64_t *sorted_ends, *order;  // on a GPU: both ends of all pairs, sorted, and where each was

  void describe(Fields& fields) const {
    DYOOD_FIELDS(z, turned, own, parameters, features, pair, states, pairs, width, compared, traits, own_width, facts,
                 chunks);
    if (!fields.backward) return DYOOD_FIELDS(logits);
    DYOOD_FIELDS(grad_logits, grad_z, grad_turned, grad_own, grad_parameters, partial, by_pair, sorted_ends, order);
  }

  // Where each parameter starts, after the hidden layer's [kUnits, facts] weights.
  DYOOD_INLINE int64_t unit_bias() const { return kUnits * facts; }
  DYOOD_INLINE int64_t unit_weight() const { return unit_bias() + kUnits; }
  DYOOD_INLINE int64_t fact_weight() const { return unit_weight() + kUnits; }
  DYOOD_INLINE int64_t affinity() const { return fact_weight() + facts; }
  DYOOD_INLINE int64_t scale() const { return affinity() + traits; }
  DYOOD_INLINE int64_t bias() const { return scale() + 1; }
  DYOOD_INLINE int64_t count() const { return bias() + 1; }

  DYOOD_INLINE const T* traits_of(int64_t state) const { return z + (state + 1) * width - traits; }
  DYOOD_INLINE const T* features_of(int64_t p) const { return features + p * (facts - kLikeness); }
  DYOOD_INLINE int64_t own_at(int64_t state, int end) const { return state * own_width + end * (own_width - kUnits); }
};

template <class T> constexpr T kCosineGain = T(5) / 3;

// A pair's gradients by its hidden units, by its ends' inner product, and by each end's own compared columns.
template <class T> struct PairGradient {
  T unit[kUnits], dot, own[2], unused;
};

template <class T> struct Likeness {
  T square[2], inverse = 0, cosine = 0, distance = 0, fact[kLikeness] = {};

  DYOOD_INLINE Likeness(T dot, T source, T target, bool used) : square{source + T(1e-6), target + T(1e-6)} {
    if (!used) return;
    inverse = 1 / sqrt(square[0] * square[1]), cosine = dot * inverse;
    distance = larger(square[0] + square[1] - 2 * dot, T(0));
    fact[0] = 3 * cosine, fact[1] = logarithm(T(1.02) - cosine), fact[2] = logarithm(distance / 3 + T(0.03));
  }

  DYOOD_INLINE void pass_back(const T* grad_fact, PairGradient<T>& out) const {
    T of_cosine = 3 * grad_fact[0] - grad_fact[1] / (T(1.02) - cosine);
    T of_distance = distance > 0 ? grad_fact[2] / (distance + T(0.09)) : 0;
    out.dot = of_cosine * inverse - 2 * of_distance;
    for (int end = 0; end < 2; ++end) out.own[end] = 2 * of_distance - of_cosine * cosine / square[end];
  }
};

}  // namespace dyood::DYOOD_BACKEND
