// The GPU attention's arguments, and how its threads hold rows: four values at a time.
#pragma once

#include "attention/args.h"
#include "common/quads.cuh"

namespace dyood::DYOOD_BACKEND::attention {

// dyood/ops/schedule.py builds the index, with the same two limits.
constexpr int kTile = 32;      // edges in a tile, at most
constexpr int kHubEdges = 32;  // a key with more edges gets a block to sum them

struct alignas(16) Tile {
  using Word = int32_t;
  Word begin, end, first_query, last_query;
};
struct alignas(16) Query {
  using Word = int32_t;
  Word row, begin, end;
  Word slot;  // if its span crosses tiles, tile t writes to slot + t
};
struct alignas(16) Edge {
  using Word = int32_t;
  Word key_row, first_query, last_query;
  Word place;  // its position among the edges ordered by key
};
struct alignas(16) Split {
  using Word = int32_t;
  Word row, query, first_slot, last_slot;
};

// Tops are in powers of two. In a slot, shares are still totals.
using Normaliser = DYOOD_BACKEND::Normaliser<float>;

// Heads are padded with zeros to a multiple of four values.
template <class T> struct Args : AttentionTensors<T, float> {
  Array<Tile> tile;
  const Query* query;
  const Edge* edge;
  Array<Split> split;
  Array<int32_t> hub_key;
  const int32_t* key_ptr;
  float* slots;       // scratch, [slots, 3] rows in the forward pass and [slots] rows in the backward pass
  float* edge_grads;  // scratch, [edges, 2] rows

  void describe(Fields& fields) const {
    AttentionTensors<T, float>::describe(fields);
    DYOOD_FIELDS(tile, query, edge, split, hub_key, key_ptr, slots);
    if (fields.backward) DYOOD_FIELDS(edge_grads);
  }
};

template <class T> struct alignas(4 * sizeof(T)) Quad {
  T at[4];
};
template <class T> __device__ float4 widen(Quad<T> x) { return {x.at[0], x.at[1], x.at[2], x.at[3]}; }
__device__ inline float4 widen(float4 x) { return x; }

template <class T> DYOOD_INLINE int quads_per_head(const Args<T>& a) { return (int(a.head_size) + 3) / 4; }

// One quad of every row. A column past the end of its head or row reads zeros and writes nothing.
struct Column {
  int index, stride;
  bool exists;

  template <class T>
  __device__ Column(const Args<T>& a, int head, int quad)
      : index(head * quads_per_head(a) + quad),
        stride(int(a.heads) * quads_per_head(a)),
        exists(head < int(a.heads) && quad < quads_per_head(a)) {}

  template <class T> __device__ Quad<T>* find(const void* tensor, int row) const {
    return (Quad<T>*)tensor + index + int64_t(row) * stride;
  }
  template <class T> __device__ float4 read(const void* tensor, int row) const {
    return widen(exists ? *find<T>(tensor, row) : Quad<T>{});
  }
  template <class T> __device__ void start_copy(Quad<T>* to, const void* tensor, int row) const {
    if (exists) __pipeline_memcpy_async(to, find<T>(tensor, row), sizeof *to);
    else *to = {};
  }
  template <class T> __device__ void write(void* tensor, int row, float4 x) const {
    if (exists) *find<T>(tensor, row) = {{T(x.x), T(x.y), T(x.z), T(x.w)}};
  }
};

// A lane's share of a head.
template <int Quads> struct Part {
  float4 at[Quads] = {};

  __device__ float dot(const Part& other, float sum) const {
    for (int j = 0; j < Quads; ++j) sum = DYOOD_BACKEND::dot(at[j], other.at[j], sum);
    return sum;
  }
  __device__ void add(float w, const Part& other) {
    for (int j = 0; j < Quads; ++j) DYOOD_BACKEND::add(at[j], w, other.at[j]);
  }
  __device__ void scale(float w) {
    for (int j = 0; j < Quads; ++j) at[j] = w * at[j];
  }
};

template <int Quads> struct RunningSoftmax {
  float top = -FLT_MAX, total = 0;
  Part<Quads> sum;

  __device__ void raise(float score) {
    float new_top = fmaxf(top, score), keep = fast_pow2(top - new_top);
    top = new_top, total *= keep, sum.scale(keep);
  }
  __device__ void add(float score, float count, const Part<Quads>& value) {
    float weight = fast_pow2(score - top);
    total += weight * count, sum.add(weight, value);
  }
};

}  // namespace dyood::DYOOD_BACKEND::attention
