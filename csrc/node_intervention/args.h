// The mean cross-entropy of gates[s] * logits over classes, for every row s of gates.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct NodeGates {
  const T* logits;  // [classes, samples]: transposed, so that neighbouring lanes read neighbouring samples
  const T* gates;   // [count, classes]
  const int64_t* target;
  int64_t samples, classes, count, chunks;
};

template <class T> struct NodeForwardArgs {
  NodeGates<T> in;
  double* partial;  // scratch, [chunks, count]
  T* losses;
};

template <class T> struct NodeBackwardArgs {
  NodeGates<T> in;
  const T* weights;  // [count]: the losses' gradient divided by the number of samples
  double* partial;   // scratch, [chunks, count, classes]
  T* grad_logits;    // [classes, samples]
  T* slopes;         // [count, classes]: each loss's derivative by its gates; null if they need no gradient
};

template <class T> DYOOD_INLINE double per_sample(const NodeGates<T>& in) {
  return 1. / larger<int64_t>(in.samples, 1);
}

}  // namespace dyood::DYOOD_BACKEND
