// A state's features after dropout, then its context, the logarithm of the features' mean square, and whether that is
// 0.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct StateInputsArgs {
  const T *x, *context;                        // [rows, features], [rows, more]
  const int64_t* seed;                         // of the dropout, or null for none
  int64_t rows, features, more, hidden_below;  // an entry is hidden if its 16-bit lot is below the last
  T* out;

  void describe(Fields& fields) const { DYOOD_FIELDS(x, context, seed, rows, features, more, hidden_below, out); }

  DYOOD_INLINE T* out_of(int64_t row) const { return out + row * (features + more + 2); }
  DYOOD_INLINE uint32_t first_counter(int64_t row) const { return uint32_t(seed ? *seed + row * features : 0); }
  DYOOD_INLINE T gain() const { return T(65536) / T(65536 - hidden_below); }
  DYOOD_INLINE void finish(int64_t row, T squares) const {
    T* last = out_of(row) + features + more;
    last[0] = logarithm(squares / features + T(0.05)), last[1] = squares == 0;
  }
};

// Two rounds of multiplying and folding, of a number or a vector. The factors are under 2^31, so that int64 tensors can
// do the same.
template <class Counter> DYOOD_INLINE Counter lot(Counter counter) {
  counter = (counter ^ counter >> 16) * 0x21f0aaadu;
  return (counter ^ counter >> 15) * 0x735a2d97u >> 16;
}

}  // namespace dyood::DYOOD_BACKEND
