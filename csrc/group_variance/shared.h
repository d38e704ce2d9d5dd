// The sample variance of the means of a few groups. Empty groups, and values in no group, are left out.
#pragma once

#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct GroupVarianceArgs {
  const T* values;
  const int64_t* group;
  int64_t items, groups, chunks;
  double *partial, *totals;  // scratch: [chunks, groups, 2] and [groups, 2] sums and sizes
  T *variance, *slope;       // [], and [groups] derivatives by a value of each group
  const T* grad_variance;
  T* grad_values;

  void describe(Fields& fields) const {
    DYOOD_FIELDS(group, items, groups, slope);
    if (fields.backward) DYOOD_FIELDS(grad_variance, grad_values);
    else DYOOD_FIELDS(values, chunks, partial, totals, variance);
  }
};

template <class T> struct SumGroup {
  GroupVarianceArgs<T> a;

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t item, AnyTeam team) const {
    int64_t group = item % a.groups;
    auto total = team.template sum<double, 2>(piece(a.items, a.chunks, item / a.groups), [&](double* sums, int64_t i) {
      double member = a.group[i] == group;
      sums[0] += member * a.values[i], sums[1] += member;
    });
    if (team.leads()) a.partial[2 * item] = total.at[0], a.partial[2 * item + 1] = total.at[1];
  }
};

template <class T> struct CompareGroups {
  GroupVarianceArgs<T> a;

  DYOOD_INLINE void operator()(int64_t, Team<1>) const {
    auto size = [&](int64_t group) { return a.totals[2 * group + 1]; };
    auto mean = [&](int64_t group) { return a.totals[2 * group] / larger(size(group), 1.); };
    double present = 0, centre = 0, squares = 0;
    for (int64_t group = 0; group < a.groups; ++group) present += size(group) > 0, centre += mean(group);
    double freedom = larger(present - 1, 1.);
    for (int64_t group = 0; group < a.groups; ++group) {
      double deviation = size(group) > 0 ? mean(group) - centre / present : 0;
      squares += deviation * deviation, a.slope[group] = T(2 * deviation / (freedom * larger(size(group), 1.)));
    }
    *a.variance = T(squares / freedom);
  }
};

template <class T> struct SpreadSlopes {
  GroupVarianceArgs<T> a;

  DYOOD_INLINE void operator()(int64_t i, Team<1>) const {
    a.grad_values[i] = uint64_t(a.group[i]) < uint64_t(a.groups) ? *a.grad_variance * a.slope[a.group[i]] : 0;
  }
};

template <class T> void group_variance_forward(const GroupVarianceArgs<T>& a, const Context& context) {
  launch_rows(context, a.chunks * a.groups, SumGroup<T>{a}, 32);
  launch_rows(context, 2 * a.groups, SumChunks<double>{a.partial, a.chunks, 2 * a.groups, 1, a.totals});
  launch_threads(context, 1, CompareGroups<T>{a});
}

template <class T> void group_variance_backward(const GroupVarianceArgs<T>& a, const Context& context) {
  launch_threads(context, a.items, SpreadSlopes<T>{a}, 1 << 16);
}

}  // namespace dyood::DYOOD_BACKEND
