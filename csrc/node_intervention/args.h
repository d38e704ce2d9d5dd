// The mean cross-entropy of gates[s] * logits over classes, for every row s of gates.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct NodeGates {
  const T* logits;  // [samples, classes] on a GPU, and transposed on the CPU, whose lanes hold samples
  const T* gates;   // [count, classes]
  const int64_t* target;
  int64_t samples, classes, count, chunks;

  void describe(Fields& fields) const { DYOOD_FIELDS(logits, gates, target, samples, classes, count, chunks); }
};

template <class T> DYOOD_INLINE double per_sample(const NodeGates<T>& in) {
  return 1. / larger<int64_t>(in.samples, 1);
}

}  // namespace dyood::DYOOD_BACKEND
