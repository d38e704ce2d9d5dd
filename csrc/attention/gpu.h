// The attention on a GPU: a forward pass over queries, and backward passes over queries and over keys.
//
// An item is a (row, head, slice of the head). Long rows come first and get a warp each; the rest get a thread each and
// are ordered by length, so that a warp's threads finish together. Nothing is stored per attended pair.
#pragma once

#include "attention/args.h"
#include "common/team.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct AttentionArgs {
  AttentionTensors<T> tensors;
  AttentionIndex index;
  const int32_t* query_order;
  int64_t long_queries;
  const int32_t* key_order;
  int64_t long_keys;
  const int32_t* key_ptr;  // per key row: its part of query_span
  const Span* query_span;  // per edge, ordered by key row: the queries that read it
  T* means;                // backward scratch, [queries, heads, 2]: each output's dot product with its gradient
};

// Up to D components of a head, in registers. Heads whose size is a multiple of four move 16 bytes at a time.
template <class T, int D> struct Slice {
  struct alignas(16) Quad {
    T at[4];
  };
  T at[D] = {};

  static DYOOD_INLINE Slice read(const T* from, int count, bool quads) {
    Slice slice;
    for (int d = 0; d < D; d += 4) {
      Quad quad{};
      if (quads) {
        if (d < count) quad = *reinterpret_cast<const Quad*>(from + d);
      } else {
        for (int i = 0; i < 4; ++i)
          if (d + i < count) quad.at[i] = from[d + i];
      }
      for (int i = 0; i < 4; ++i) slice.at[d + i] = quad.at[i];
    }
    return slice;
  }

  DYOOD_INLINE void write(T* to, int count, bool quads, T factor) const {
    for (int d = 0; d < D; d += 4) {
      Quad quad{{at[d] * factor, at[d + 1] * factor, at[d + 2] * factor, at[d + 3] * factor}};
      if (quads) {
        if (d < count) *reinterpret_cast<Quad*>(to + d) = quad;
      } else {
        for (int i = 0; i < 4; ++i)
          if (d + i < count) to[d + i] = quad.at[i];
      }
    }
  }

  DYOOD_INLINE T dot(const Slice& other) const {
    T sum = 0;
    for (int d = 0; d < D; ++d) sum += at[d] * other.at[d];
    return sum;
  }
  DYOOD_INLINE void add(T weight, const Slice& other) {
    for (int d = 0; d < D; ++d) at[d] += weight * other.at[d];
  }
  DYOOD_INLINE void blend(T keep, T weight, const Slice& other) {
    for (int d = 0; d < D; ++d) at[d] = keep * at[d] + weight * other.at[d];
  }
  DYOOD_INLINE void merge(const Slice& other) { add(1, other); }
};

// Where an item lies. A head wider than D is shared by several items, which each read all of it for dot products.
template <class T, int D, bool Wide> struct Place {
  using Part = Slice<T, D>;
  struct Operand {
    const T* head;
    Part part;
  };

  int64_t position;
  int heads, size, head, first;

  static DYOOD_INLINE int slices(int64_t head_size) { return Wide ? int(ceil_div(head_size, D)) : 1; }

  DYOOD_INLINE Place(const AttentionTensors<T>& a, int64_t item) : heads(int(a.heads)), size(int(a.head_size)) {
    int per_row = heads * slices(size);
    position = item / per_row;
    int within = int(item - position * per_row);
    head = within / slices(size), first = within % slices(size) * D;
  }

  DYOOD_INLINE int64_t per_head(int64_t row) const { return row * heads + head; }
  DYOOD_INLINE Part part_of(const T* vector, int from) const {
    return Part::read(vector + from, size - from, size % 4 == 0);
  }
  DYOOD_INLINE Operand read(const T* matrix, int64_t row) const {
    return {matrix + per_head(row) * size, part_of(matrix + per_head(row) * size, first)};
  }
  DYOOD_INLINE void write(T* matrix, int64_t row, const Part& part, T factor) const {
    part.write(matrix + per_head(row) * size + first, size - first, size % 4 == 0, factor);
  }
  DYOOD_INLINE T dot(const Operand& a, const Operand& b) const {
    if constexpr (Wide) {
      T sum = 0;
      for (int from = 0; from < size; from += D) sum += part_of(a.head, from).dot(part_of(b.head, from));
      return sum;
    } else {
      return a.part.dot(b.part);
    }
  }
};

// A weighted sum that is rescaled whenever a larger score arrives.
template <class T, int D> struct RunningSoftmax {
  T top = T(sizeof(T) == 4 ? -3e38 : -1e308), total = 0;
  Slice<T, D> sum;

  DYOOD_INLINE void add(T score, T count, const Slice<T, D>& value, T sharpness) {
    T decay = pow2(-magnitude(score - top) * sharpness);
    T keep = score > top ? decay : 1, weight = score > top ? 1 : decay;
    top = larger(top, score), total = keep * total + weight * count;
    sum.blend(keep, weight, value);
  }
};

template <class T, int D, bool Wide> struct AttentionJob {
  AttentionArgs<T> args;
  T scale, sharpness;

  // The weights of one pair, and the gradient of its score.
  struct Pair {
    T weight_inv, weight_var, grad_score;
  };
  DYOOD_INLINE Pair pair(T score, Normaliser<T> normaliser, T excess_inv, T excess_var) const {
    T inv = pow2((score - normaliser.top_inv) * sharpness) * normaliser.share_inv;
    T var = pow2((-score - normaliser.top_var) * sharpness) * normaliser.share_var;
    return {inv, var, inv * excess_inv - var * excess_var};
  }
};

template <class T, int D, bool Wide> struct ForwardQueries : AttentionJob<T, D, Wide> {
  struct Both {
    RunningSoftmax<T, D> inv, var;
    T sharpness;
    DYOOD_INLINE void merge(const Both& other) {
      inv.add(other.inv.top, other.inv.total, other.inv.sum, sharpness);
      var.add(other.var.top, other.var.total, other.var.sum, sharpness);
    }
  };

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t item, AnyTeam team) const {
    const AttentionTensors<T>& a = this->args.tensors;
    const AttentionIndex& index = this->args.index;
    Place<T, D, Wide> place(a, item);
    if (place.position >= index.queries) {
      int64_t row = index.idle_row[place.position - index.queries];
      place.write(a.z_inv, row, {}, 1), place.write(a.z_var, row, {}, 1);
      return;
    }
    int64_t query = this->args.query_order[place.position], row = index.query_row[query];
    Span span = index.edge_span[query];
    auto q = place.read(a.q, row);
    Both both = team.reduce([&](int lane) {
      Both mine{{}, {}, this->sharpness};
      for (int edge = span.begin + lane; edge < span.end; edge += AnyTeam::size) {
        T score = place.dot(q, place.read(a.k, index.key_row[edge]));
        auto v = place.read(a.v, index.key_row[edge]);
        mine.inv.add(score, 1, v.part, this->sharpness);
        mine.var.add(-score, 1, v.part, this->sharpness);
      }
      return mine;
    });
    if (!team.leads()) return;
    Normaliser<T> normaliser{both.inv.top, 1 / both.inv.total, both.var.top, 1 / both.var.total};
    place.write(a.z_inv, row, both.inv.sum, normaliser.share_inv);
    place.write(a.z_var, row, both.var.sum, normaliser.share_var);
    if (place.first == 0) a.normaliser[place.per_head(query)] = normaliser;
  }
};

template <class T, int D, bool Wide> struct BackwardQueries : AttentionJob<T, D, Wide> {
  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t item, AnyTeam team) const {
    const AttentionTensors<T>& a = this->args.tensors;
    const AttentionIndex& index = this->args.index;
    Place<T, D, Wide> place(a, item);
    if (place.position >= index.queries)
      return place.write(a.grad_q, index.idle_row[place.position - index.queries], {}, 1);
    int64_t query = this->args.query_order[place.position], row = index.query_row[query];
    Span span = index.edge_span[query];
    Normaliser<T> normaliser = a.normaliser[place.per_head(query)];
    auto q = place.read(a.q, row), grad_inv = place.read(a.grad_inv, row), grad_var = place.read(a.grad_var, row);
    T mean_inv = place.dot(grad_inv, place.read(a.z_inv, row)),
      mean_var = place.dot(grad_var, place.read(a.z_var, row));
    Slice<T, D> grad_q = team.reduce([&](int lane) {
      Slice<T, D> mine;
      for (int edge = span.begin + lane; edge < span.end; edge += AnyTeam::size) {
        auto k = place.read(a.k, index.key_row[edge]), v = place.read(a.v, index.key_row[edge]);
        auto pair = this->pair(place.dot(q, k), normaliser, place.dot(grad_inv, v) - mean_inv,
                               place.dot(grad_var, v) - mean_var);
        mine.add(pair.grad_score, k.part);
      }
      return mine;
    });
    if (!team.leads()) return;
    place.write(a.grad_q, row, grad_q, this->scale);
    T* means = this->args.means + 2 * place.per_head(query);
    if (place.first == 0) means[0] = mean_inv, means[1] = mean_var;
  }
};

template <class T, int D, bool Wide> struct BackwardKeys : AttentionJob<T, D, Wide> {
  struct Grads {
    Slice<T, D> k, v;
    DYOOD_INLINE void merge(const Grads& other) { k.merge(other.k), v.merge(other.v); }
  };

  template <class AnyTeam> DYOOD_INLINE void operator()(int64_t item, AnyTeam team) const {
    const AttentionArgs<T>& args = this->args;
    const AttentionTensors<T>& a = args.tensors;
    Place<T, D, Wide> place(a, item);
    int64_t key = args.key_order[place.position];
    int first = args.key_ptr[key], last = args.key_ptr[key + 1];
    Grads grads = team.reduce([&](int lane) {
      Grads mine;
      if (first == last) return mine;
      auto k = place.read(a.k, key), v = place.read(a.v, key);
      for (int edge = first + lane; edge < last; edge += AnyTeam::size) {
        Span span = args.query_span[edge];
        for (int query = span.begin; query < span.end; ++query) {
          int64_t row = args.index.query_row[query];
          const T* means = args.means + 2 * place.per_head(query);
          auto q = place.read(a.q, row), grad_inv = place.read(a.grad_inv, row), grad_var = place.read(a.grad_var, row);
          auto pair = this->pair(place.dot(q, k), a.normaliser[place.per_head(query)],
                                 place.dot(grad_inv, v) - means[0], place.dot(grad_var, v) - means[1]);
          mine.k.add(pair.grad_score, q.part);
          mine.v.add(pair.weight_inv, grad_inv.part), mine.v.add(pair.weight_var, grad_var.part);
        }
      }
      return mine;
    });
    if (team.leads()) place.write(a.grad_k, key, grads.k, this->scale), place.write(a.grad_v, key, grads.v, 1);
  }
};

template <template <class, int, bool> class Job, int D, bool Wide, class T>
void launch_rows_as(const Context& context, const AttentionArgs<T>& args, int64_t long_rows, int64_t rows) {
  int64_t per_row = args.tensors.heads * Place<T, D, Wide>::slices(args.tensors.head_size);
  double scale = 1 / sqrt(double(args.tensors.head_size));
  launch<kBoth>(context, long_rows * per_row, rows * per_row, Job<T, D, Wide>{{args, T(scale), T(scale * kLog2E)}});
}

template <template <class, int, bool> class Job, class T>
void launch_rows(const Context& context, const AttentionArgs<T>& args, int64_t long_rows, int64_t rows) {
  int64_t size = args.tensors.head_size;
  if (size <= 4) return launch_rows_as<Job, 4, false>(context, args, long_rows, rows);
  if constexpr (sizeof(T) == 8) {
    launch_rows_as<Job, 8, true>(context, args, long_rows, rows);
  } else {
    if (size <= 8) launch_rows_as<Job, 8, false>(context, args, long_rows, rows);
    else if (size <= 16) launch_rows_as<Job, 16, false>(context, args, long_rows, rows);
    else launch_rows_as<Job, 16, true>(context, args, long_rows, rows);
  }
}

template <class T> void attention_forward(const AttentionArgs<T>& args, const Context& context) {
  launch_rows<ForwardQueries>(context, args, args.long_queries, args.index.queries + args.index.idle);
}

template <class T> void attention_backward(const AttentionArgs<T>& args, const Context& context) {
  launch_rows<BackwardQueries>(context, args, args.long_queries, args.index.queries + args.index.idle);
  launch_rows<BackwardKeys>(context, args, args.long_keys, args.index.keys);
}

}  // namespace dyood::DYOOD_BACKEND
