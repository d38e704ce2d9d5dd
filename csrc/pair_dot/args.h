// left[source] . right[target] for each pair, with no pairs-by-width array.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct PairDotArgs {
  const T *left, *right;  // [left_rows, width], [right_rows, width]
  const int64_t* pair;    // [2, pairs]
  int64_t left_rows, right_rows, pairs, width;
  T* dots;
  const T* grad_dots;
  T *grad_left, *grad_right;
  // On a GPU: both ends of all pairs, sorted, with the right rows numbered after the left, and where each was.
  const int64_t *sorted_ends, *order;

  void describe(Fields& fields) const {
    DYOOD_FIELDS(left, right, pair, left_rows, right_rows, pairs, width);
    if (fields.backward) DYOOD_FIELDS(grad_dots, grad_left, grad_right, sorted_ends, order);
    else DYOOD_FIELDS(dots);
  }
};

}  // namespace dyood::DYOOD_BACKEND
