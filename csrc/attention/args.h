// softmax(+qk) and softmax(-qk) over dynamic neighbourhoods. dyood/ops/schedule.py builds the index.
#pragma once

#include "common/scalar.h"

namespace dyood::DYOOD_BACKEND {

struct alignas(8) Span {
  int32_t begin, end;
};

// Queries are the rows that have neighbours, ordered by node and then by time. Edges are ordered by target and then by
// time, so a query reads one span of them, and the queries that read an edge are consecutive.
struct AttentionIndex {
  const int32_t* query_row;
  int64_t queries;
  const int32_t* idle_row;  // rows without neighbours
  int64_t idle;
  const Span* edge_span;   // per query
  const int32_t* key_row;  // per edge
  int64_t keys;
};

// Per query and head: the largest score and 1 / sum of exponentials, for the scores and for their negatives. A
// log-sum-exp would lose the sum's digits beside a large score.
template <class T> struct alignas(4 * sizeof(T)) Normaliser {
  T top_inv, share_inv, top_var, share_var;
};

template <class T> struct AttentionTensors {
  int64_t heads, head_size;
  const T *q, *k, *v;  // [rows, heads, head_size]
  T *z_inv, *z_var;
  Normaliser<T>* normaliser;
  // The rest is null in the forward pass.
  const T *grad_inv, *grad_var;
  T *grad_q, *grad_k, *grad_v;
};

}  // namespace dyood::DYOOD_BACKEND
