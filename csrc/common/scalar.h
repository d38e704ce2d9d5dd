// Scalar helpers for both host and device code.
#pragma once

#include <math.h>

#include "common/fields.h"

namespace dyood::DYOOD_BACKEND {

constexpr double kLog2E = 1.4426950408889634074;
constexpr double kLn2 = 0.69314718055994530942;

// These also apply lane by lane to CPU vectors.
template <class T> DYOOD_INLINE T smaller(T a, T b) { return b < a ? b : a; }
template <class T> DYOOD_INLINE T larger(T a, T b) { return b > a ? b : a; }
template <class T> DYOOD_INLINE T magnitude(T x) { return larger(x, -x); }

DYOOD_INLINE float pow2(float x) { return exp2f(x); }
DYOOD_INLINE double pow2(double x) { return exp2(x); }
DYOOD_INLINE float logarithm(float x) { return logf(x); }
DYOOD_INLINE double logarithm(double x) { return log(x); }
DYOOD_INLINE float log_one_plus(float x) { return log1pf(x); }
DYOOD_INLINE double log_one_plus(double x) { return log1p(x); }

DYOOD_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// How many of some sorted items are below `wanted`.
template <class T> DYOOD_INLINE int64_t count_below(const T* sorted, int64_t count, T wanted) {
  int64_t low = 0;
  while (low < count) {
    int64_t middle = (low + count) / 2;
    if (sorted[middle] < wanted) low = middle + 1;
    else count = middle;
  }
  return low;
}

struct Range {
  int64_t begin, end;
};

// One of `parts` nearly equal pieces of [0, total).
DYOOD_INLINE Range piece(int64_t total, int64_t parts, int64_t index) {
  return {total * index / parts, total * (index + 1) / parts};
}

}  // namespace dyood::DYOOD_BACKEND
