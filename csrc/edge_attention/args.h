// softmax(prior + score) and softmax(prior - score) over each target's edges, for a graph that is used once.
//
// An edge's key and value are its source's plus M a, for its attributes a. As q . (M a) = (M' q) . a and
// sum(w M a) = M sum(w a), M is applied per target: to make a "probe" M' q, and to a "mean" sum(w a).
//
// Both passes take dots and weighted sums, over the three parts below. Forward takes the score's dots and the patterns'
// sums. Backward takes the patterns' dots and the score's sums.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

enum Part { kInvariant, kVariant, kScore, kParts };

template <class T> struct EdgeAttentionArgs {
  int64_t edges, targets, sources, heads, size, attributes, chunks;
  const int32_t *target_ptr, *target_edge, *source;  // the edges by target: their ids and their other ends
  const int32_t *source_ptr, *source_edge, *target;  // by source: their places above and their other ends
  const int32_t* own_target;                         // per edge by target
  const T *q, *k, *v;                                // [rows, heads, size]
  const T *attr, *matrix;                            // [edges by target, attributes], [heads * size, attributes]
  const T *prior, *keep;                             // [edges] and dropout's factors [edges, 2, heads], or null
  T *z_inv, *z_var;
  T* weight;  // [edges by target, 2, heads], before dropout
  const T *grad_inv, *grad_var;
  T *grad_q, *grad_k, *grad_v;
  T *grad_attr, *grad_matrix, *grad_prior;  // or null; by id, and the last is [edges, heads]
  T* coefficient;                           // scratch, [edges by target, parts, heads]: the sums' weights
  T *probes, *means, *partial;              // a GPU's scratch: [targets, parts, heads, attributes], [chunks, matrix]

  void describe(Fields& fields) const {
    DYOOD_FIELDS(edges, targets, sources, heads, size, attributes, chunks, target_ptr, target_edge, source, own_target);
    DYOOD_FIELDS(q, k, v, attr, matrix, prior, keep, weight, coefficient, probes, means);
    if (!fields.backward) return DYOOD_FIELDS(z_inv, z_var);
    DYOOD_FIELDS(source_ptr, source_edge, target, grad_inv, grad_var, grad_q, grad_k, grad_v);
    DYOOD_FIELDS(grad_attr, grad_matrix, grad_prior, partial);
  }

  DYOOD_INLINE const T* at_target(int part) const { return part == kScore ? q : part ? grad_var : grad_inv; }
  DYOOD_INLINE const T* at_source(int part) const { return part == kScore ? k : v; }
  DYOOD_INLINE T* sums(int part) const { return part == kScore ? grad_q : part ? z_var : z_inv; }
  DYOOD_INLINE int64_t width() const { return heads * size; }
  DYOOD_INLINE T* coefficients(int64_t place, int part) const { return coefficient + (place * kParts + part) * heads; }
};

}  // namespace dyood::DYOOD_BACKEND
