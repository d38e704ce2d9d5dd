#pragma once

#include "common/parallel.h"
#include "common/simd.h"
#include "pair_dot/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> void pair_dot_forward(const PairDotArgs<T>& args, const Context& context) {
  parallel_ranges(context, args.pairs, 4096, [&](Range range) {
    const PairDotArgs<T> a = args;
    for (int64_t p = range.begin; p < range.end; ++p) {
      const T *left = a.left + a.pair[p] * a.width, *right = a.right + a.pair[a.pairs + p] * a.width;
      Vec<T> sum{};
      for (int64_t at = 0; at < a.width; at += kLanes<T>)
        sum += load_first(left + at, a.width - at) * load_first(right + at, a.width - at);
      a.dots[p] = sum_lanes(sum);
    }
  });
}

// A task owns some rows of one side and adds their pairs in order, so the sums do not depend on the threads.
template <class T> void pair_dot_backward(const PairDotArgs<T>& args, const Context& context) {
  int64_t owners = smaller(ceil_div(context.threads, 2), 1 + args.pairs / 8192);
  parallel_tasks(context, 2 * owners, [&](int64_t task, int) {
    const PairDotArgs<T> a = args;
    int64_t side = task % 2;
    Range rows = piece(side ? a.right_rows : a.left_rows, owners, task / 2);
    const int64_t *mine = a.pair + side * a.pairs, *theirs = a.pair + (1 - side) * a.pairs;
    T* grads = side ? a.grad_right : a.grad_left;
    const T* others = side ? a.left : a.right;
    clear(grads + rows.begin * a.width, (rows.end - rows.begin) * a.width);
    for (int64_t p = 0; p < a.pairs; ++p) {
      if (mine[p] < rows.begin || mine[p] >= rows.end) continue;
      T* grad = grads + mine[p] * a.width;
      const T* other = others + theirs[p] * a.width;
      for (int64_t at = 0, left = a.width; left > 0; at += kLanes<T>, left -= kLanes<T>)
        store_first(grad + at, load_first(grad + at, left) + a.grad_dots[p] * load_first(other + at, left), left);
    }
  });
}

}  // namespace dyood::DYOOD_BACKEND
