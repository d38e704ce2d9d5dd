// softmax(+score) and softmax(-score) over spans of edges, with score = q.k / sqrt(head_size) + bias.
//
// Queries are the rows that have neighbours, ordered by node and then by time. Edges are ordered by target and then by
// time, so a query reads one span of them, and the queries that read an edge are consecutive.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

// Per query and head: the largest score and 1 / sum of exponentials, for the scores and for their negatives. A
// log-sum-exp would lose the sum's digits beside a large score.
template <class T> struct alignas(4 * sizeof(T)) Normaliser {
  using Word = T;
  T top_inv, share_inv, top_var, share_var;
};

// Rows are stored as T and summed as Real.
template <class T, class Real = T> struct AttentionTensors {
  int64_t heads, head_size, keys;
  const T *q, *k, *v;       // [rows, heads, head_size]
  const Real* bias;         // [edges, heads], or null
  const int32_t* bias_row;  // per edge of the spans
  Array<int32_t> idle_row;  // rows without neighbours
  T *z_inv, *z_var;
  Normaliser<Real>* normaliser;
  const T *grad_inv, *grad_var;
  T *grad_q, *grad_k, *grad_v;
  Real* grad_bias;  // or null

  void describe(Fields& fields) const {
    DYOOD_FIELDS(heads, head_size, keys, q, k, v, bias, bias_row, idle_row, z_inv, z_var, normaliser);
    if (fields.backward) DYOOD_FIELDS(grad_inv, grad_var, grad_q, grad_k, grad_v, grad_bias);
  }
};

}  // namespace dyood::DYOOD_BACKEND
