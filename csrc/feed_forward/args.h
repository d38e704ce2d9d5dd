// keep * u + gelu(normalise(u) W1 + b1) W2 + b2, with u = x * scale + residual.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

// The parameters are one flat array: W1 [width, hidden], b1, W2 [hidden, width], b2, keep [width], scale [width].
template <class T> struct FeedForwardArgs {
  const T *x, *residual, *parameters;  // the residual and its gradient may be null
  int64_t rows, width, hidden, chunks;
  T* out;
  const T* grad_out;
  T *grad_x, *grad_residual, *grad_parameters;
  T* partial;  // scratch, [chunks, parameters]

  void describe(Fields& fields) const {
    DYOOD_FIELDS(x, residual, parameters, rows, width, hidden, chunks);
    if (fields.backward) DYOOD_FIELDS(grad_out, grad_x, grad_residual, grad_parameters, partial);
    else DYOOD_FIELDS(out);
  }
};

}  // namespace dyood::DYOOD_BACKEND
