// The link intervention's sums over samples on a GPU.
#pragma once

#include "link_intervention/shared.h"

namespace dyood::DYOOD_BACKEND {

// A warp per (chunk, column).
template <class T> struct SumLinkColumns {
  LinkForwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t item, Team<kWarp> team) const {
    const LinkGates<T>& in = args.in;
    int64_t column = item % (in.columns() + 1);
    Range range = piece(in.samples, args.chunks, item / (in.columns() + 1));
    Sums<double, 2> total;
    if (column == in.columns()) {
      total = team.sum<double, 2>(range, [&](double* moments, int64_t i) { add_moments(in, moments, i); });
    } else if (!interpolated(in, column)) {
      T gate = in.column_gate[column];
      total = team.sum<double, 2>(range, [&](double* sums, int64_t i) {
        T size = magnitude(in.logits[i]), decay = tail_decay(size, gate);
        sums[0] += log_one_plus(decay), sums[1] += size * tail_sigmoid(decay);
      });
    }
    if (team.leads()) args.partial[2 * item] = total.at[0], args.partial[2 * item + 1] = total.at[1];
  }
};

template <class T> struct LinkLogitGradients {
  LinkBackwardArgs<T> args;

  DYOOD_INLINE void operator()(int64_t i, Team<1>) const {
    const LinkGates<T>& in = args.in;
    T logit = in.logits[i], tail = 0;
    for (int64_t column = 0; column < in.columns(); ++column)
      if (!interpolated(in, column))
        tail += args.column_weight[column] * tail_sigmoid(tail_decay(magnitude(logit), in.column_gate[column]));
    args.grad_logits[i] =
        logit_gradient(logit, in.target[i], tail, T(args.work[2 * in.count]), T(args.work[2 * in.count + 1]));
  }
};

template <class T> void link_intervention_forward(const LinkForwardArgs<T>& args, const Context& context) {
  link_losses(args, context,
              [&] { launch_warps(context, args.chunks * (args.in.columns() + 1), SumLinkColumns<T>{args}); });
}

template <class T> void link_intervention_backward(const LinkBackwardArgs<T>& args, const Context& context) {
  weigh_columns(args, context);
  launch_threads(context, args.in.samples, LinkLogitGradients<T>{args});
}

}  // namespace dyood::DYOOD_BACKEND
