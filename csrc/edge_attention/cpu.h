// The attention over edges on the CPU. One worker has all of a target or a source, so threads change no sum.
#pragma once

#include <algorithm>

#include "edge_attention/cpu_row.h"

namespace dyood::DYOOD_BACKEND {

// A stable counting sort of edges by one of their ends.
struct GroupEdgesArgs {
  Array<int32_t> end;
  int64_t rows;
  int32_t *ptr, *order;

  void describe(Fields& fields) const { DYOOD_FIELDS(end, rows, ptr, order); }
};

template <class> void group_edges(const GroupEdgesArgs& args, const Context&) {
  const GroupEdgesArgs a = args;
  clear(a.ptr, a.rows + 1);
  for (int64_t e = 0; e < a.end.size; ++e) ++a.ptr[a.end[e]];
  for (int64_t row = 0; row < a.rows; ++row) a.ptr[row + 1] += a.ptr[row];
  for (int64_t e = a.end.size; e-- > 0;) a.order[--a.ptr[a.end[e]]] = int32_t(e);
}

// One of `chunks` runs of rows that hold about as many edges and rows each.
inline Range rows_of_chunk(const int32_t* ptr, int64_t rows, int64_t chunks, int64_t chunk) {
  auto row_at = [=](int64_t work) {
    auto before = [=](const int32_t& first) { return first + (&first - ptr) < work; };
    return std::partition_point(ptr, ptr + rows, before) - ptr;
  };
  Range work = piece(ptr[rows] + rows, chunks, chunk);
  return {row_at(work.begin), row_at(work.end)};
}

// Calls body(an EdgeRow, its chunk) for each target and block of heads.
template <class T, int Heads, bool Narrow, class Body>
void for_edge_rows(const EdgeAttentionArgs<T>& a, const Context& context, const Body& body) {
  using Row = EdgeRow<T, Heads, Narrow>;
  int64_t degree = 0, padded = padded_width<T>(a.attributes);
  for (int64_t row = 0; row < a.targets; ++row)
    degree = larger<int64_t>(degree, a.target_ptr[row + 1] - a.target_ptr[row]);
  Scratch<Vec<T>> shared(2, a.heads * padded * ceil_div(a.size, kLanes<T>) + padded * ceil_div(a.size, kLanes<T>));
  Scratch<Vec<T>> scratch(context.threads, Row::scratch_vectors(a, degree));
  Vec<T>*first = shared[0], *second = shared[1];
  Tiled<T> matrix(first, 0, a.attributes), transposed(second, 0, a.size);
  matrix.read(a.matrix, a.attributes, a.width(), a.width());
  for (int64_t head = 0; head < a.heads; ++head) {
    Vec<T>* part = transposed[head * a.attributes];
    Tiled<T>(part, 0, a.size).read_transposed(a.matrix + head * a.size * a.attributes, a.size, a.attributes);
  }
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int worker) {
    Row row(a, matrix, transposed, scratch[worker]);
    for (auto [target, end] = rows_of_chunk(a.target_ptr, a.targets, a.chunks, chunk); target < end; ++target)
      for (int64_t head = 0; head < a.heads; head += Heads) row.move_to(target, head), body(row, chunk);
  });
}

template <class T, class Body> void for_targets(const EdgeAttentionArgs<T>& a, const Context& context, Body body) {
  if (a.heads % 2) for_edge_rows<T, 1, false>(a, context, body);
  else if (a.heads % 4) for_edge_rows<T, 2, false>(a, context, body);
  else if (larger(a.size, a.attributes) > kLanes<T>) for_edge_rows<T, 4, false>(a, context, body);
  else for_edge_rows<T, 4, true>(a, context, body);
}

template <class T> void edge_attention_forward(const EdgeAttentionArgs<T>& a, const Context& context) {
  for_targets(a, context, [](const auto& row, int64_t) DYOOD_INLINED { row.forward(); });
}

// The gradients of some sources' keys and values, for Heads heads from `head` on.
template <int Heads, class T> void sum_at_sources(const EdgeAttentionArgs<T> a, Range rows, int64_t head) {
  for (int64_t row = rows.begin; row < rows.end; ++row)
    for (int64_t at = 0, left = a.size; left > 0; at += kLanes<T>, left -= kLanes<T>) {
      Vec<T> grad_k[Heads] = {}, grad_v[Heads] = {};
      for (int64_t place = a.source_ptr[row]; place < a.source_ptr[row + 1]; ++place) {
        int64_t ahead = smaller(place + kEdgesAhead, a.edges - 1);
        DYOOD_UNROLLED(int p = 0; p < kParts; ++p) {
          if (at == 0) prefetch(a.at_target(p) + a.target[ahead] * a.width() + head * a.size, Heads * a.size);
          __builtin_prefetch(a.coefficients(a.source_edge[ahead], p) + head);
          const T* values = a.at_target(p) + a.target[place] * a.width() + head * a.size + at;
          const T* weights = a.coefficients(a.source_edge[place], p) + head;
          DYOOD_UNROLLED(int i = 0; i < Heads; ++i) {
            (p == kScore ? grad_k : grad_v)[i] += weights[i] * load_first(values + i * a.size, left);
          }
        }
      }
      DYOOD_UNROLLED(int i = 0; i < Heads; ++i) {
        int64_t offset = row * a.width() + (head + i) * a.size + at;
        store_first(a.grad_k + offset, grad_k[i], left), store_first(a.grad_v + offset, grad_v[i], left);
      }
    }
}

template <class T> void edge_attention_backward(const EdgeAttentionArgs<T>& a, const Context& context) {
  int64_t vectors = a.heads * a.attributes * ceil_div(a.size, kLanes<T>);
  Scratch<Vec<T>> partial(a.chunks, vectors);
  auto grad_matrix = [&](int64_t chunk) {
    Vec<T>* data = partial[chunk];
    return Tiled<T>(data, 0, a.size);
  };
  for (int64_t chunk = 0; chunk < a.chunks; ++chunk) clear(partial[chunk], vectors);
  for_targets(a, context, [&](const auto& row, int64_t chunk) DYOOD_INLINED { row.backward(grad_matrix(chunk)); });
  parallel_tasks(context, a.chunks, [&](int64_t chunk, int) {
    Range rows = rows_of_chunk(a.source_ptr, a.sources, a.chunks, chunk);
    int64_t head = 0;
    for (; head + 4 <= a.heads; head += 4) sum_at_sources<4>(a, rows, head);
    for (; head < a.heads; ++head) sum_at_sources<1>(a, rows, head);
  });
  if (!a.grad_matrix) return;
  for (int64_t chunk = 1; chunk < a.chunks; ++chunk)
    for (int64_t i = 0; i < vectors; ++i) partial[0][i] += partial[chunk][i];
  for (int64_t column = 0; column < a.width(); ++column)
    for (int64_t d = 0, c = column % a.size; d < a.attributes; ++d)
      a.grad_matrix[column * a.attributes + d] =
          grad_matrix(0)[column / a.size * a.attributes + d][c / kLanes<T>][c % kLanes<T>];
}

}  // namespace dyood::DYOOD_BACKEND
