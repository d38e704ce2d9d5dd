// How the CPU kernels lay heads and edges out in vectors.
//
// A head is padded to whole quads. A chunk is the smallest run of vectors that holds whole heads. Keys and values are
// staged four edges at a time, transposed within quads: vector d of a group holds component d of each quad for each of
// the four edges. Scores, weights and sums then need no shuffles per edge, and each lane's exponential is of use.
#pragma once

#include "attention/args.h"
#include "common/parallel.h"
#include "common/simd_math.h"

namespace dyood::DYOOD_BACKEND {

// A run of edges, with the queries whose span starts in it and, before those, the ones that continue into it. A hub is
// cut into several tiles. A continuing query's part goes to a slot and is merged afterwards, in the order of the tiles.
struct Tile {
  using Word = int32_t;
  Word first_edge, first_continuing, first_query, first_slot;
};

struct alignas(8) Span {
  using Word = int32_t;
  Word begin, end;
};

// Each node's edges start at a multiple of four; the padding has key_row -1. A last tile closes the ranges.
struct AttentionIndex {
  Array<int32_t> query_row;
  const Span* edge_span;   // per query
  const int32_t* key_row;  // per edge
  Array<Tile> tile;

  void describe(Fields& fields) const { DYOOD_FIELDS(query_row, edge_span, key_row, tile); }
};

template <class T> struct AttentionArgs {
  AttentionTensors<T> tensors;
  AttentionIndex index;

  void describe(Fields& fields) const { tensors.describe(fields), index.describe(fields); }
};

template <class T> class Layout {
 public:
  using V = Vec<T>;
  static constexpr int W = kLanes<T>;

  static int64_t padded_size(int64_t head_size) {
    return head_size > W ? ceil_div(head_size, W) * W : head_size > 8 ? 16 : head_size > 4 ? 8 : 4;
  }

  Layout(int64_t heads, int64_t head_size)
      : heads(heads),
        width(heads * head_size),
        padded(padded_size(head_size)),
        chunk_vectors(larger<int64_t>(1, padded / W)),
        chunks(ceil_div(heads * padded, chunk_vectors * W)),
        vectors(chunks * chunk_vectors),
        parts_(2, vectors) {
    describe(parts_[0], 1, vectors, heads, head_size);
    describe(parts_[1], chunk_vectors, chunks, heads, 4);
  }

  DYOOD_INLINE V read(const T* matrix, int64_t row, int64_t vector) const {
    Part part = parts_[0][vector];
    return load_spread(matrix + row * width + part.offset, part.lanes);
  }
  DYOOD_INLINE void write(T* matrix, int64_t row, int64_t vector, V value) const {
    Part part = parts_[0][vector];
    store_packed(matrix + row * width + part.offset, value, part.lanes);
  }

  // A chunk's normalisers, each in the first quad of its head.
  DYOOD_INLINE V read(const Normaliser<T>* of_query, int64_t chunk) const {
    return load_spread(&of_query->top_inv + parts_[1][chunk].offset, parts_[1][chunk].lanes);
  }
  DYOOD_INLINE void write(Normaliser<T>* of_query, int64_t chunk, V value) const {
    store_packed(&of_query->top_inv + parts_[1][chunk].offset, value, parts_[1][chunk].lanes);
  }

  // Stages a tile's rows of `matrix` as [chunk][group][vector of the chunk][4].
  void stage(const T* matrix, const int32_t* key_row, int64_t groups, V* staged) const {
    for (int64_t edge = 0; edge < 4 * groups; ++edge) prefetch(matrix + larger(key_row[edge], 0) * width, width);
    for (int64_t group = 0; group < groups; ++group)
      for (int64_t chunk = 0; chunk < chunks; ++chunk)
        for (int64_t j = 0; j < chunk_vectors; ++j) {
          V rows[4];
          for (int e = 0; e < 4; ++e)
            rows[e] = read(matrix, larger(key_row[4 * group + e], 0), chunk * chunk_vectors + j);
          quad_transpose(rows, staged + ((chunk * groups + group) * chunk_vectors + j) * 4);
        }
  }

  // The reverse, into padded rows of `vectors` vectors that lie `stride` apart.
  void unstage(const V* staged, int64_t groups, V* out, int64_t stride) const {
    for (int64_t group = 0; group < groups; ++group)
      for (int64_t chunk = 0; chunk < chunks; ++chunk)
        for (int64_t j = 0; j < chunk_vectors; ++j) {
          V rows[4];
          quad_transpose(staged + ((chunk * groups + group) * chunk_vectors + j) * 4, rows);
          for (int e = 0; e < 4; ++e) out[(4 * group + e) * stride + chunk * chunk_vectors + j] = rows[e];
        }
  }

  // Stages a tile's biases as [chunk][group], in the lanes of the scores and in their unit, which is q.k's.
  void stage_bias(const T* bias, const int32_t* bias_row, int64_t groups, V* staged) const {
    T unit = T(sqrt(double(width / heads)));
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      int64_t head[W / 4];
      for (int quad = 0; quad < W / 4; ++quad) head[quad] = smaller(head_of(chunk, quad), heads - 1);
      for (int64_t group = 0; group < groups; ++group) {
        V lanes;
        for (int lane = 0; lane < W; ++lane)
          lanes[lane] = bias[bias_row[4 * group + lane % 4] * heads + head[lane / 4]];
        staged[chunk * groups + group] = lanes * unit;
      }
    }
  }

  void unstage_bias(const V* staged, const int32_t* key_row, const int32_t* bias_row, int64_t groups, T* out) const {
    T unit = T(sqrt(double(width / heads)));
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      for (int quad = 0; quad < W / 4 && head_of(chunk, quad) < heads; quad += padded / 4)
        for (int64_t edge = 0, head = head_of(chunk, quad); edge < 4 * groups; ++edge)
          if (key_row[edge] >= 0)
            out[bias_row[edge] * heads + head] = staged[chunk * groups + edge / 4][4 * quad + edge % 4] * unit;
  }

  void clear_idle_rows(const Context& context, Array<int32_t> idle_row, T* matrix) const {
    parallel_ranges(context, idle_row.size, 8192, [&](Range range) {
      for (int64_t i = range.begin; i < range.end; ++i)
        for (int64_t column = 0; column < width; column += W)
          store_first(matrix + idle_row[i] * width + column, V{}, width - column);
    });
  }

  const int64_t heads, width, padded, chunk_vectors, chunks, vectors;

 private:
  struct Part {
    int32_t offset;
    unsigned lanes;
  };

  int64_t head_of(int64_t chunk, int quad) const { return (chunk * chunk_vectors * W + 4 * quad) / padded; }

  // Where every `step`-th vector finds its values, when each head has `size` of them in memory.
  void describe(Part* parts, int64_t step, int64_t count, int64_t heads, int64_t size) const {
    for (int64_t i = 0; i < count; ++i) {
      int64_t first = i * step * W;
      parts[i] = {int32_t(first / padded * size + first % padded), 0};
      for (int lane = 0; lane < W; ++lane)
        if ((first + lane) / padded < heads && (first + lane) % padded < size) parts[i].lanes |= 1u << lane;
    }
  }

  Scratch<Part> parts_;
};

// The compile-time part of a layout: lanes per head within a vector, and vectors per chunk (0: known at run time).
template <int HeadLanes, int ChunkVectors> struct Shape {
  static constexpr int chunk_vectors = ChunkVectors;
  template <class V> static DYOOD_INLINE V sum_quads(V vector) { return sum_across<4, HeadLanes>(vector); }
};

template <class T, class Body> void with_shape(const Layout<T>& layout, const Body& body) {
  constexpr int W = kLanes<T>;
  if (layout.padded == 4) return body(Shape<4, 1>{});
  if constexpr (W > 8)
    if (layout.padded == 8) return body(Shape<8, 1>{});
  if (layout.chunk_vectors == 1) return body(Shape<W, 1>{});
  if (layout.chunk_vectors == 2) return body(Shape<W, 2>{});
  if (layout.chunk_vectors == 4) return body(Shape<W, 4>{});
  body(Shape<W, 0>{});
}

// Four vectors for each vector of a chunk: in registers if their number is known, and else in the spill area.
template <class V, class S> struct ChunkQuads {
  V own[S::chunk_vectors ? 4 * S::chunk_vectors : 1];
  V* spilled;
  DYOOD_INLINE ChunkQuads(V*& spill, int64_t count) : spilled(spill) { spill += count; }
  DYOOD_INLINE V& operator[](int64_t i) { return S::chunk_vectors ? own[i] : spilled[i]; }
};

// The per-head dot products of one row with the four staged rows of a group.
template <class S, class V> DYOOD_INLINE V dot_group(ChunkQuads<V, S>& row, const V* group, int64_t count) {
  V even = row[0] * group[0], odd = row[1] * group[1];
  for (int64_t i = 2; i < count; i += 2) even += row[i] * group[i], odd += row[i + 1] * group[i + 1];
  return S::sum_quads(even + odd);
}

// One query's share of a tile, in edges counted from the tile's first.
template <class V> struct Window {
  int32_t begin, end;
  DYOOD_INLINE Window(Span span, const Tile* tile)
      : begin(larger(span.begin - tile->first_edge, 0)),
        end(smaller(span.end, tile[1].first_edge) - tile->first_edge) {}
  DYOOD_INLINE int32_t first_group() const { return begin >> 2; }
  DYOOD_INLINE int32_t last_group() const { return (end + 3) >> 2; }
  DYOOD_INLINE Integers<V> covers(int32_t group) const {
    using Unsigned = Vec<std::make_unsigned_t<Scalar<Integers<V>>>>;
    return Unsigned(lane_numbers<V, 4>() + (4 * group - begin)) < Scalar<Unsigned>(end - begin);
  }
};

inline int64_t most_groups(const Tile* tile, int64_t tiles) {
  int32_t edges = 0;
  for (int64_t i = 0; i < tiles; ++i) edges = larger(edges, tile[i + 1].first_edge - tile[i].first_edge);
  return edges / 4;
}

// Calls merge(query, slot) for the continuing queries of some tiles. One worker sees all of a query's slots, in order.
template <class Merge> void merge_slots(const Context& context, const Tile* tile, Range tiles, const Merge& merge) {
  int64_t slots = tile[tiles.end].first_slot - tile[tiles.begin].first_slot;
  int64_t owners = smaller<int64_t>(context.threads, ceil_div(slots, 512));
  parallel_tasks(context, owners, [&](int64_t owner, int) {
    for (const Tile* t = tile + tiles.begin; t < tile + tiles.end; ++t)
      for (int32_t query = t->first_continuing; query < t->first_query; ++query)
        if (query % owners == owner) merge(query, t->first_slot + query - t->first_continuing);
  });
}

// The tiles from `first` on that hold about `edges` edges or slots. Working in such waves bounds the scratch memory.
inline Range wave_from(const Tile* tile, int64_t tiles, int64_t first, int64_t edges) {
  int64_t last = first + 1;
  while (last < tiles && tile[last].first_edge - tile[first].first_edge < edges &&
         tile[last].first_slot - tile[first].first_slot < edges)
    ++last;
  return {first, last};
}

constexpr int kPrefetchQueries = 6;

}  // namespace dyood::DYOOD_BACKEND
