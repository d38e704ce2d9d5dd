// The attention's backward pass on the CPU.
//
// One pass over a tile gives its queries' gradients and a gradient per edge. After each wave of tiles, the owner of a
// key row adds that row's edges in their order, so the sums are the same for any number of threads.
#pragma once

#include "attention/cpu_layout.h"

namespace dyood::DYOOD_BACKEND {

template <class T, class S> class AttentionBackward {
  using V = Vec<T>;

  struct Staged {
    const V *keys, *values;
    V *grad_keys, *grad_values;
    V *biases, *grad_biases;  // or null
  };

 public:
  AttentionBackward(const AttentionArgs<T>& args, const Layout<T>& layout, const Context& context)
      : a_(args.tensors),
        index_(args.index),
        tile_(index_.tile.data),
        tiles_(index_.tile.size - 1),
        layout_(layout),
        context_(context),
        groups_(most_groups(tile_, tiles_)),
        scale_(T(1 / sqrt(double(a_.head_size)))),
        sharpness_(T(kLog2E / sqrt(double(a_.head_size)))),
        scratch_(context.threads, groups_ * (16 * layout.vectors + 2 * layout.chunks) + 16 * layout.chunk_vectors) {}

  void run() const {
    layout_.clear_idle_rows(context_, a_.idle_row, a_.grad_q);
    parallel_clear(context_, a_.grad_k, a_.keys * layout_.width);
    parallel_clear(context_, a_.grad_v, a_.keys * layout_.width);
    int64_t stride = 2 * layout_.vectors;
    int64_t wave_edges = smaller<int64_t>(context_.threads * 4096, tile_[tiles_].first_edge);
    Scratch<V> edge_grads(1, (wave_edges + 4 * groups_) * stride);
    for (Range wave{0, 0}; wave.end < tiles_;) {
      wave = wave_from(tile_, tiles_, wave.end, wave_edges);
      const Tile &first = tile_[wave.begin], &last = tile_[wave.end];
      Scratch<T> slots(1, (last.first_slot - first.first_slot) * layout_.width);
      parallel_tasks(context_, wave.end - wave.begin, [&](int64_t i, int worker) {
        const Tile* tile = &first + i;
        run_tile(tile, scratch_[worker], slots[0] + (tile->first_slot - first.first_slot) * layout_.width,
                 edge_grads[0] + (tile->first_edge - first.first_edge) * stride);
      });
      merge_slots(context_, tile_, wave, [&](int64_t query, int64_t slot) {
        for (int64_t j = 0; j < layout_.vectors; ++j)
          add(a_.grad_q, index_.query_row[query], j, layout_.read(slots[0], slot - first.first_slot, j));
      });
      add_to_keys(index_.key_row + first.first_edge, last.first_edge - first.first_edge, edge_grads[0]);
    }
  }

 private:
  DYOOD_INLINE void add(T* matrix, int64_t row, int64_t j, V value) const {
    layout_.write(matrix, row, j, layout_.read(matrix, row, j) + value);
  }

  void run_tile(const Tile* tile, V* scratch, T* slots, V* edge_grads) const {
    int64_t groups = (tile[1].first_edge - tile->first_edge) / 4, size = groups * 4 * layout_.vectors;
    V *keys = scratch, *values = keys + size, *grad_keys = values + size, *grad_values = grad_keys + size;
    layout_.stage(a_.k, index_.key_row + tile->first_edge, groups, keys);
    layout_.stage(a_.v, index_.key_row + tile->first_edge, groups, values);
    clear(grad_keys, 2 * size);
    V *biases = grad_values + size, *grad_biases = biases + groups * layout_.chunks;
    if (a_.bias) {
      layout_.stage_bias(a_.bias, a_.bias_row + tile->first_edge, groups, biases);
      clear(grad_biases, groups * layout_.chunks);
    }
    for (int64_t query = tile->first_continuing; query < tile[1].first_query; ++query) {
      int64_t ahead = index_.query_row[smaller(query + kPrefetchQueries, index_.query_row.size - 1)] * layout_.width;
      for (const T* matrix :
           {a_.q, (const T*)a_.z_inv, (const T*)a_.z_var, a_.grad_inv, a_.grad_var, (const T*)a_.grad_q})
        prefetch(matrix + ahead, layout_.width);
      T* grad_q = query < tile->first_query ? slots + (query - tile->first_continuing) * layout_.width
                                            : a_.grad_q + index_.query_row[query] * layout_.width;
      Window<V> window(index_.edge_span[query], tile);
      for (int64_t chunk = 0; chunk < layout_.chunks; ++chunk) {
        int64_t at = chunk * groups * 4 * layout_.chunk_vectors;
        Staged staged{keys + at, values + at, grad_keys + at, grad_values + at};
        if (a_.bias) staged.biases = biases + chunk * groups, staged.grad_biases = grad_biases + chunk * groups;
        attend(query, chunk, window, staged, grad_biases + groups * layout_.chunks, grad_q);
      }
    }
    layout_.unstage(grad_keys, groups, edge_grads, 2 * layout_.vectors);
    layout_.unstage(grad_values, groups, edge_grads + layout_.vectors, 2 * layout_.vectors);
    if (a_.grad_bias)
      layout_.unstage_bias(grad_biases, index_.key_row + tile->first_edge, a_.bias_row + tile->first_edge, groups,
                           a_.grad_bias);
  }

  DYOOD_INLINE void attend(int64_t query, int64_t chunk, Window<V> window, Staged staged, V* spill, T* grad_q) const {
    const int64_t vectors = S::chunk_vectors ? S::chunk_vectors : layout_.chunk_vectors, count = 4 * vectors;
    const int64_t row = index_.query_row[query];
    ChunkQuads<V, S> q(spill, count), grad_inv(spill, count), grad_var(spill, count), sum(spill, count);
    V mean_inv{}, mean_var{};
    for (int64_t j = 0, at = chunk * vectors; j < vectors; ++j, ++at) {
      V inv = layout_.read(a_.grad_inv, row, at), var = layout_.read(a_.grad_var, row, at);
      mean_inv += inv * layout_.read(a_.z_inv, row, at), mean_var += var * layout_.read(a_.z_var, row, at);
      quad_broadcasts(layout_.read(a_.q, row, at), &q[4 * j]);
      quad_broadcasts(inv, &grad_inv[4 * j]);
      quad_broadcasts(var, &grad_var[4 * j]);
    }
    mean_inv = S::sum_quads(sum_across<1, 4>(mean_inv)), mean_var = S::sum_quads(sum_across<1, 4>(mean_var));
    V normaliser[4];
    quad_broadcasts(S::sum_quads(layout_.read(a_.normaliser + query * a_.heads, chunk)), normaliser);
    V top_inv = normaliser[0], share_inv = normaliser[1], top_var = normaliser[2], share_var = normaliser[3];

    for (int64_t i = 0; i < count; ++i) sum[i] = V{};
    for (int32_t group = window.first_group(); group < window.last_group(); ++group) {
      const V *keys = staged.keys + group * count, *values = staged.values + group * count;
      auto covered = window.covers(group);
      V score = dot_group(q, keys, count);
      if (staged.biases) score += staged.biases[group];
      V weight_inv = covered ? pow2((score - top_inv) * sharpness_) * share_inv : V{};
      V weight_var = covered ? pow2((score + top_var) * -sharpness_) * share_var : V{};
      V grad_score = weight_inv * (dot_group(grad_inv, values, count) - mean_inv) -
                     weight_var * (dot_group(grad_var, values, count) - mean_var);
      grad_score = covered ? grad_score * scale_ : V{};
      if (staged.biases) staged.grad_biases[group] += grad_score;
      for (int64_t i = 0; i < count; ++i) {
        sum[i] += grad_score * (covered ? keys[i] : V{});
        staged.grad_keys[group * count + i] += grad_score * q[i];
        V& grad_value = staged.grad_values[group * count + i];
        grad_value = grad_value + weight_inv * grad_inv[i] + weight_var * grad_var[i];
      }
    }
    for (int64_t j = 0; j < vectors; ++j) layout_.write(grad_q, 0, chunk * vectors + j, quad_sums(&sum[4 * j]));
  }

  void add_to_keys(const int32_t* key_row, int64_t edges, const V* edge_grads) const {
    constexpr int kBatch = 256, kAhead = 8;
    uint64_t owners = smaller<int64_t>(context_.threads, ceil_div(edges, 1024));
    parallel_tasks(context_, owners, [&](int64_t owner, int) {
      for (int64_t first = 0; first < edges; first += kBatch) {
        // Collected without a branch, which would be mispredicted half of the time.
        int32_t mine[kBatch], count = 0;
        for (int64_t edge = first; edge < smaller(first + kBatch, edges); ++edge) {
          uint32_t hash = uint32_t(key_row[edge] >> 6) * 2654435769u;
          mine[count] = int32_t(edge);
          count += (key_row[edge] >= 0) & (int64_t(hash * owners >> 32) == owner);
        }
        for (int32_t i = 0; i < count; ++i) {
          int64_t ahead = key_row[mine[smaller(i + kAhead, count - 1)]] * layout_.width;
          prefetch(a_.grad_k + ahead, layout_.width), prefetch(a_.grad_v + ahead, layout_.width);
          const V* grads = edge_grads + mine[i] * 2 * layout_.vectors;
          for (int64_t j = 0; j < layout_.vectors; ++j) {
            add(a_.grad_k, key_row[mine[i]], j, grads[j]);
            add(a_.grad_v, key_row[mine[i]], j, grads[layout_.vectors + j]);
          }
        }
      }
    });
  }

  const AttentionTensors<T> a_;
  const AttentionIndex index_;
  const Tile* const tile_;
  const int64_t tiles_;
  const Layout<T>& layout_;
  const Context& context_;
  const int64_t groups_;
  const T scale_, sharpness_;
  Scratch<V> scratch_;
};

template <class T> void attention_backward(const AttentionArgs<T>& args, const Context& context) {
  Layout<T> layout(args.tensors.heads, args.tensors.head_size);
  with_shape(layout, [&](auto shape) { AttentionBackward<T, decltype(shape)>(args, layout, context).run(); });
}

}  // namespace dyood::DYOOD_BACKEND
