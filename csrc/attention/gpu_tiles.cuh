// A block owns a tile of consecutive edges for a few heads. It gathers their keys and values into shared memory once,
// and every query that touches the tile reads them there. So a hub is only more tiles: its queries leave a partial
// result in a slot per tile, and a second kernel merges them.
#pragma once

#include "attention/gpu_rows.cuh"

namespace dyood::DYOOD_BACKEND::attention {

// A thread of a tile's block. Lanes threads share a head, with Quads quads each. A group (threadIdx.y) has such lanes
// for up to Heads heads, and takes one query or one edge at a time.
template <class Scalar, int Quads, int Lanes, int Heads, int Groups> struct Worker {
  using T = Scalar;
  using Share = Part<Quads>;
  static constexpr int kQuads = Quads, kLanes = Lanes, kHeads = Heads, kGroups = Groups, kOwned = kTile / Groups;
  static_assert(kTile % Groups == 0 && (Lanes == 1 || Groups * Lanes % 32 == 0), "shuffles need whole warps");

  struct Gathered {
    Quad<T> k[kTile][Quads][Heads * Lanes], v[kTile][Quads][Heads * Lanes];
    float bias[kTile][Heads * Lanes];  // zero except in a head's first lane, where it starts the dot product
  };
  // The backward pass adds a batch of queries, one from each group.
  struct Batch : Gathered {
    float4 q[Groups][Quads][Heads * Lanes], grad_inv[Groups][Quads][Heads * Lanes],
        grad_var[Groups][Quads][Heads * Lanes];
    Normaliser normaliser[Groups][Heads];
    float2 mean[Groups][Heads * Lanes];  // each lane's share of grad . z, for both outputs
    float grad_score[Groups][kTile + 1][Heads];
  };

  const Args<T>& a;
  Tile tile = a.tile[blockIdx.x];
  int x = threadIdx.x, group = threadIdx.y, lane = x % Lanes, head = (blockIdx.y * blockDim.x + x) / Lanes;

  __device__ Column column(int j) const { return {a, head, j * Lanes + lane}; }
  __device__ bool leads() const { return lane == 0 && head < int(a.heads); }
  __device__ int64_t bias_of(int edge) const { return a.bias_row[edge] * a.heads + head; }
  __device__ bool holds(Query query) const { return query.begin >= tile.begin && query.end <= tile.end; }

  // Starts copying the edges that this group owns: i * Groups + group.
  __device__ void start_gather(Gathered& to, Edge (&edges)[kOwned]) const {
    for (int i = 0; i < kOwned; ++i) edges[i] = a.edge[min(tile.begin + i * Groups + group, tile.end - 1)];
#pragma unroll
    for (int i = 0, e = group; i < kOwned; ++i, e += Groups) {
      if (tile.begin + e >= tile.end) break;
      for (int j = 0; j < Quads; ++j) {
        column(j).start_copy(&to.k[e][j][x], a.k, edges[i].key_row);
        column(j).start_copy(&to.v[e][j][x], a.v, edges[i].key_row);
      }
      if (a.bias && leads()) __pipeline_memcpy_async(&to.bias[e][x], a.bias + bias_of(tile.begin + e), 4);
      else to.bias[e][x] = 0;
    }
    __pipeline_commit();
  }
  __device__ void meet() const { __pipeline_wait_prior(0), __syncthreads(); }

  __device__ Share read(const void* tensor, int row) const {
    Share part;
    for (int j = 0; j < Quads; ++j) part.at[j] = column(j).template read<T>(tensor, row);
    return part;
  }
  template <class U = T> __device__ void write(void* tensor, int row, float w, const Share& part) const {
    for (int j = 0; j < Quads; ++j) column(j).template write<U>(tensor, row, w * part.at[j]);
  }
  template <class Four> __device__ Share get(const Four (&from)[Quads][Heads * Lanes]) const {
    Share part;
    for (int j = 0; j < Quads; ++j) part.at[j] = widen(from[j][x]);
    return part;
  }
  __device__ void put(float4 (&to)[Quads][Heads * Lanes], const Share& part) const {
    for (int j = 0; j < Quads; ++j) to[j][x] = part.at[j];
  }

  // In powers of two, if q carries the scale and kLog2Ef. Both passes round it alike, so the top cancels exactly.
  static __device__ float score(const Share& q, const Share& k, float bias) {
    return lane_sum<Lanes>(q.dot(k, __fmul_rn(bias, kLog2Ef)));
  }
  // Shuffles need the whole warp, so a group that is done goes on, and drops the results.
  static __device__ bool anyone(bool busy) { return Lanes == 1 ? busy : __any_sync(~0u, busy); }
};

template <class W> __global__ void forward_tiles(const __grid_constant__ Args<typename W::T> a, float scale) {
  constexpr int kStep = 4;  // edges per rescaling of the sums
  auto& s = shared_as<typename W::Gathered>();
  W w{a};
  Edge edges[W::kOwned];
  Query query = a.query[min(w.tile.first_query + w.group, w.tile.last_query - 1)];
  w.start_gather(s, edges);
  for (int first = w.tile.first_query; first < w.tile.last_query; first += W::kGroups) {
    int id = first + w.group;
    bool real = id < w.tile.last_query;
    auto q = w.read(a.q, query.row);
    Query next = a.query[min(id + W::kGroups, w.tile.last_query - 1)];
    if (first == w.tile.first_query) w.meet();  // only now, so that the read of q overlaps the gather
    q.scale(scale * kLog2Ef);
    int begin = max(query.begin - w.tile.begin, 0), end = min(query.end, w.tile.end) - w.tile.begin;
    RunningSoftmax<W::kQuads> inv, var;
    for (int e = real ? begin : end; w.anyone(e < end); e += kStep) {
      float score[kStep], high = -FLT_MAX, low = FLT_MAX;
      for (int i = 0; i < kStep; ++i) {
        int at = min(e + i, end - 1);
        score[i] = w.score(q, w.get(s.k[at]), s.bias[at][w.x]);
        high = fmaxf(high, score[i]), low = fminf(low, score[i]);
      }
      inv.raise(high), var.raise(-low);
#pragma unroll
      for (int i = 0; i < kStep; ++i) {
        if (e + i >= end) break;
        auto v = w.get(s.v[e + i]);
        inv.add(score[i], 1, v), var.add(-score[i], 1, v);
      }
    }
    if (real && w.holds(query)) {
      Normaliser n{inv.top, 1 / inv.total, var.top, 1 / var.total};
      w.write(a.z_inv, query.row, n.share_inv, inv.sum), w.write(a.z_var, query.row, n.share_var, var.sum);
      if (w.leads()) a.normaliser[id * a.heads + w.head] = n;
    } else if (real) {
      int row = 3 * (query.slot + blockIdx.x);
      w.template write<float>(a.slots, row, 1, inv.sum), w.template write<float>(a.slots, row + 1, 1, var.sum);
      if (w.leads()) w.column(0).template write<float>(a.slots, row + 2, {inv.top, inv.total, var.top, var.total});
    }
    query = next;
  }
}

// For each batch of queries, the groups first take an edge each and sum over its queries, which are never more than the
// snapshots. They leave each score's gradient in shared memory, and then take a query each and sum over its edges.
template <class W> __global__ void backward_tiles(const __grid_constant__ Args<typename W::T> a, float scale) {
  auto& s = shared_as<typename W::Batch>();
  W w{a};
  Edge edges[W::kOwned];
  Query query = a.query[min(w.tile.first_query + w.group, w.tile.last_query - 1)];
  w.start_gather(s, edges);
  typename W::Share grad_k[W::kOwned], grad_v[W::kOwned];
  float grad_bias[W::kOwned] = {};
  int local_head = w.x / W::kLanes;

  for (int first = w.tile.first_query; first < w.tile.last_query; first += W::kGroups) {
    int id = first + w.group;
    Query next = a.query[min(id + W::kGroups, w.tile.last_query - 1)];
    if (id < w.tile.last_query) {
      auto q = w.read(a.q, query.row), grad_inv = w.read(a.grad_inv, query.row), z_inv = w.read(a.z_inv, query.row);
      auto grad_var = w.read(a.grad_var, query.row), z_var = w.read(a.z_var, query.row);
      if (w.lane == 0) s.normaliser[w.group][local_head] = a.normaliser[id * a.heads + min(w.head, int(a.heads) - 1)];
      q.scale(scale * kLog2Ef);
      w.put(s.q[w.group], q), w.put(s.grad_inv[w.group], grad_inv), w.put(s.grad_var[w.group], grad_var);
      s.mean[w.group][w.x] = {grad_inv.dot(z_inv, 0), grad_var.dot(z_var, 0)};
    }
    w.meet();

#pragma unroll
    for (int i = 0, e = w.group; i < W::kOwned; ++i, e += W::kGroups) {
      int low = max(edges[i].first_query - first, 0), high = min(edges[i].last_query - first, W::kGroups);
      if (w.tile.begin + e >= w.tile.end) high = 0;
      auto k = w.get(s.k[e]), v = w.get(s.v[e]);
      float bias = s.bias[e][w.x];
      // Downwards, because a node's edges share their last query: neighbouring groups then read the same address.
      for (int row = high - 1; w.anyone(row >= low); --row) {
        int at = max(row, 0);
        auto q = w.get(s.q[at]), grad_inv = w.get(s.grad_inv[at]), grad_var = w.get(s.grad_var[at]);
        Normaliser n = s.normaliser[at][local_head];
        float2 mean = s.mean[at][w.x];
        float score = w.score(q, k, bias);
        float inv = fast_pow2(score - n.top_inv) * n.share_inv, var = fast_pow2(-score - n.top_var) * n.share_var;
        float grad = lane_sum<W::kLanes>(inv * (grad_inv.dot(v, 0) - mean.x) - var * (grad_var.dot(v, 0) - mean.y));
        if (row < low) continue;
        grad_k[i].add(grad, q), grad_v[i].add(inv, grad_inv), grad_v[i].add(var, grad_var), grad_bias[i] += grad;
        if (w.lane == 0) s.grad_score[row][e][local_head] = grad;
      }
    }
    __syncthreads();

    if (id < w.tile.last_query) {
      typename W::Share grad_q;
#pragma unroll 4
      for (int e = max(query.begin - w.tile.begin, 0); e < min(query.end, w.tile.end) - w.tile.begin; ++e)
        grad_q.add(s.grad_score[w.group][e][local_head], w.get(s.k[e]));
      if (w.holds(query)) w.write(a.grad_q, query.row, scale, grad_q);
      else w.template write<float>(a.slots, query.slot + blockIdx.x, scale, grad_q);
    }
    query = next;
  }
#pragma unroll
  for (int i = 0, edge = w.tile.begin + w.group; i < W::kOwned; ++i, edge += W::kGroups) {
    if (edge >= w.tile.end) break;
    w.template write<float>(a.edge_grads, 2 * edges[i].place, kLn2f, grad_k[i]);  // q carried scale * kLog2Ef
    w.template write<float>(a.edge_grads, 2 * edges[i].place + 1, 1, grad_v[i]);
    if (a.grad_bias && w.leads()) a.grad_bias[w.bias_of(edge)] = grad_bias[i];
  }
}

}  // namespace dyood::DYOOD_BACKEND::attention
