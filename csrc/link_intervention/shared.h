// The mean binary cross-entropy of gate * logits for every gate: the stages that the CPU and the GPU share.
//
// With x the logits and y the targets, the loss of gate g is
//     (|g| mean|x| + g mean x(1 - 2y)) / 2  +  mean log(1 + exp(-|g||x|)).
// The first part is exact from two moments. The second, the tail, is bounded and smooth in log|g|, so in float32 it is
// evaluated at 64 Chebyshev anchors and interpolated, to 1e-8, however many gates there are. Its slope and the logits'
// gradient are interpolated as functions of their own. Gates outside the anchors' range are evaluated directly.
//
// A column is a gate at which the tail is evaluated: the anchors, then the caller's gates, then one for the moments.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

constexpr int kAnchors = 64;

template <class T> struct LinkGates {
  const T *logits, *gates, *target;
  int64_t samples, count;
  int64_t anchors;  // kAnchors, or 0 to evaluate every gate directly
  T* column_gate;   // scratch, [columns]: |gate|, or -1 where it is interpolated

  DYOOD_INLINE int64_t columns() const { return anchors + count; }
  void describe(Fields& fields) const { DYOOD_FIELDS(logits, gates, target, samples, count, anchors, column_gate); }
};

template <class T> struct LinkForwardArgs {
  LinkGates<T> in;
  int64_t chunks;
  double* partial;  // scratch, [chunks + 1, columns + 1, 2]; the last chunk receives the means
  T *losses, *slopes;

  void describe(Fields& fields) const { in.describe(fields), DYOOD_FIELDS(chunks, partial, losses, slopes); }
};

template <class T> struct LinkBackwardArgs {
  LinkGates<T> in;
  const T* grad_losses;
  double* work;  // scratch, [2 * count + 2]: each gate's log and coefficient, then the two sums over gates
  T* column_weight;
  T* grad_logits;

  void describe(Fields& fields) const {
    in.describe(fields), DYOOD_FIELDS(grad_losses, work, column_weight, grad_logits);
  }
};

// Barycentric interpolation in log(gate). The range reaches past 1, because errors are steepest at its ends.
struct Chebyshev {
  static constexpr double kLow = -16.5, kHigh = 0.5;
  double point[kAnchors];

  Chebyshev() {
    for (int a = 0; a < kAnchors; ++a)
      point[a] = (kHigh + kLow) / 2 + (kHigh - kLow) / 2 * cos(M_PI * a / (kAnchors - 1));
  }
  static DYOOD_INLINE bool covers(double gate) { return gate >= 1e-7 && gate <= 1; }

  // Anchor a's weight at a point, before division by the sum of all of them.
  DYOOD_INLINE double weight(int a, double log_gate) const {
    double gap = log_gate - point[a];
    return (a % 2 ? -1 : 1) * (a == 0 || a == kAnchors - 1 ? 0.5 : 1) / (gap == 0 ? 1e-100 : gap);
  }
};

// These take a number or a CPU vector of |x|.
template <class V, class T> DYOOD_INLINE V tail_decay(V size, T gate) { return pow2(size * (gate * T(-kLog2E))); }
template <class V> DYOOD_INLINE V tail_sigmoid(V decay) { return decay / (1 + decay); }

template <class V, class T>
DYOOD_INLINE V logit_gradient(V logit, V target, V weighted_tail, T sum_sizes, T sum_gates) {
  V signed_part = sum_sizes / 2 - weighted_tail;
  return (logit < 0 ? -signed_part : signed_part) + (T(0.5) - target) * sum_gates;
}

template <class T> struct ChooseColumns {
  LinkGates<T> in;
  Chebyshev chebyshev;

  DYOOD_INLINE void operator()(int64_t column, Team<1>) const {
    if (column < in.anchors) {
      in.column_gate[column] = T(exp(chebyshev.point[column]));
    } else {
      T size = magnitude(in.gates[column - in.anchors]);
      in.column_gate[column] = in.anchors && Chebyshev::covers(size) ? -1 : size;
    }
  }
};

template <class T> DYOOD_INLINE bool interpolated(const LinkGates<T>& in, int64_t column) {
  return in.column_gate[column] < 0;
}

template <class T> DYOOD_INLINE void add_moments(const LinkGates<T>& in, double* moments, int64_t i) {
  moments[0] += magnitude(in.logits[i]), moments[1] += double(in.logits[i]) * (1 - 2 * double(in.target[i]));
}

template <class T> struct FinishLosses {
  LinkForwardArgs<T> args;
  const double* means;
  Chebyshev chebyshev;

  DYOOD_INLINE void operator()(int64_t s, Team<1>) const {
    const LinkGates<T>& in = args.in;
    double gate = in.gates[s], size = magnitude(gate);
    double tail = means[2 * (in.anchors + s)], tail_slope = means[2 * (in.anchors + s) + 1];
    if (interpolated(in, in.anchors + s)) {
      double log_gate = log(size), total = 0;
      for (int a = 0; a < kAnchors; ++a) {
        double weight = chebyshev.weight(a, log_gate);
        total += weight, tail += weight * means[2 * a], tail_slope += weight * means[2 * a + 1];
      }
      tail = larger(tail / total, 0.), tail_slope /= total;
    }
    const double* moments = means + 2 * in.columns();
    args.losses[s] = T((size * moments[0] + gate * moments[1]) / 2 + tail);
    args.slopes[s] = T((gate < 0 ? -1 : 1) * (moments[0] / 2 - tail_slope) + moments[1] / 2);
  }
};

// sum_columns must fill args.partial, with zeros for interpolated columns.
template <class T, class SumColumns>
void link_losses(const LinkForwardArgs<T>& args, const Context& context, const SumColumns& sum_columns) {
  Chebyshev chebyshev;
  int64_t items = 2 * (args.in.columns() + 1);
  double* means = args.partial + args.chunks * items;
  launch_threads(context, args.in.columns(), ChooseColumns<T>{args.in, chebyshev});
  sum_columns();
  launch_threads(context, items,
                 SumChunks<double>{args.partial, args.chunks, items, 1. / larger<int64_t>(args.in.samples, 1), means});
  launch_threads(context, args.in.count, FinishLosses<T>{args, means, chebyshev});
}

template <class T> struct WeighGates {
  LinkBackwardArgs<T> args;
  Chebyshev chebyshev;

  DYOOD_INLINE void operator()(int64_t s, Team<1>) const {
    const LinkGates<T>& in = args.in;
    double size = magnitude(in.gates[s]), weight = args.grad_losses[s] * size / in.samples;
    double log_gate = 0, coefficient = 0;
    if (interpolated(in, in.anchors + s)) {
      double total = 0;
      log_gate = log(size);
      for (int a = 0; a < kAnchors; ++a) total += chebyshev.weight(a, log_gate);
      coefficient = weight / total;
    }
    args.column_weight[in.anchors + s] = T(weight);
    args.work[2 * s] = log_gate, args.work[2 * s + 1] = coefficient;
  }
};

// An item per anchor, and a last one for the weighted sums of |gate| and of gate.
template <class T> struct WeighAnchors {
  LinkBackwardArgs<T> args;
  Chebyshev chebyshev;

  DYOOD_INLINE void operator()(int64_t a, Team<kWarp> team) const {
    const LinkGates<T>& in = args.in;
    auto total = team.sum<double, 2>({0, in.count}, [&](double* sums, int64_t s) {
      if (a < in.anchors) {
        sums[0] += args.work[2 * s + 1] * chebyshev.weight(int(a), args.work[2 * s]);
      } else {
        double weight = double(args.grad_losses[s]) / in.samples;
        sums[0] += weight * magnitude(in.gates[s]), sums[1] += weight * in.gates[s];
      }
    });
    if (!team.leads()) return;
    if (a < in.anchors) args.column_weight[a] = T(total.at[0]);
    else args.work[2 * in.count] = total.at[0], args.work[2 * in.count + 1] = total.at[1];
  }
};

template <class T> void weigh_columns(const LinkBackwardArgs<T>& args, const Context& context) {
  Chebyshev chebyshev;
  launch_threads(context, args.in.columns(), ChooseColumns<T>{args.in, chebyshev});
  launch_threads(context, args.in.count, WeighGates<T>{args, chebyshev});
  launch_warps(context, args.in.anchors + 1, WeighAnchors<T>{args, chebyshev});
}

}  // namespace dyood::DYOOD_BACKEND
