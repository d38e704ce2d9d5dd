// The attention's forward pass on the CPU.
#pragma once

#include "attention/cpu_layout.h"

namespace dyood::DYOOD_BACKEND {

template <class T, class S> class AttentionForward {
  using V = Vec<T>;

  struct Outputs {
    T *z_inv, *z_var;
    Normaliser<T>* normaliser;
    int64_t row;
  };

 public:
  AttentionForward(const AttentionArgs<T>& args, const Layout<T>& layout, const Context& context)
      : a_(args.tensors),
        index_(args.index),
        tile_(index_.tile.data),
        tiles_(index_.tile.size - 1),
        layout_(layout),
        context_(context),
        groups_(most_groups(tile_, tiles_)),
        sharpness_(T(kLog2E / sqrt(double(a_.head_size)))),
        scratch_(context.threads, groups_ * (8 * layout.vectors + layout.chunks + 1) + 12 * layout.chunk_vectors) {}

  void run() const {
    layout_.clear_idle_rows(context_, a_.idle_row, a_.z_inv);
    layout_.clear_idle_rows(context_, a_.idle_row, a_.z_var);
    for (Range wave{0, 0}; wave.end < tiles_;) {
      wave = wave_from(tile_, tiles_, wave.end, 1 << 18);
      int64_t first_slot = tile_[wave.begin].first_slot, slots = tile_[wave.end].first_slot - first_slot;
      Scratch<T> sums(2, slots * layout_.width);
      Scratch<Normaliser<T>> normalisers(1, slots * a_.heads);
      auto slot_outputs = [&](int64_t slot) {
        return Outputs{sums[0], sums[1], normalisers[0] + (slot - first_slot) * a_.heads, slot - first_slot};
      };
      parallel_tasks(context_, wave.end - wave.begin,
                     [&](int64_t i, int worker) { run_tile(tile_ + wave.begin + i, scratch_[worker], slot_outputs); });
      merge_slots(context_, tile_, wave,
                  [&](int64_t query, int64_t slot) { merge(outputs(query), slot_outputs(slot)); });
    }
  }

 private:
  DYOOD_INLINE Outputs outputs(int64_t query) const {
    return {a_.z_inv, a_.z_var, a_.normaliser + query * a_.heads, index_.query_row[query]};
  }

  template <class SlotOutputs> void run_tile(const Tile* tile, V* scratch, const SlotOutputs& slot_outputs) const {
    int64_t groups = (tile[1].first_edge - tile->first_edge) / 4, chunk_size = groups * 4 * layout_.chunk_vectors;
    V *keys = scratch, *values = keys + groups * 4 * layout_.vectors, *biases = values + groups * 4 * layout_.vectors;
    V* scores = biases + groups * layout_.chunks;
    layout_.stage(a_.k, index_.key_row + tile->first_edge, groups, keys);
    layout_.stage(a_.v, index_.key_row + tile->first_edge, groups, values);
    if (a_.bias) layout_.stage_bias(a_.bias, a_.bias_row + tile->first_edge, groups, biases);
    for (int64_t query = tile->first_continuing; query < tile[1].first_query; ++query) {
      int64_t ahead = index_.query_row[smaller(query + kPrefetchQueries, index_.query_row.size - 1)] * layout_.width;
      for (const T* matrix : {a_.q, (const T*)a_.z_inv, (const T*)a_.z_var}) prefetch(matrix + ahead, layout_.width);
      Outputs out =
          query < tile->first_query ? slot_outputs(tile->first_slot + query - tile->first_continuing) : outputs(query);
      Window<V> window(index_.edge_span[query], tile);
      for (int64_t chunk = 0; chunk < layout_.chunks; ++chunk)
        attend(index_.query_row[query], chunk, window, keys + chunk * chunk_size, values + chunk * chunk_size,
               a_.bias ? biases + chunk * groups : nullptr, scores, scores + groups, out);
    }
  }

  DYOOD_INLINE void attend(int64_t row, int64_t chunk, Window<V> window, const V* keys, const V* values,
                           const V* biases, V* scores, V* spill, Outputs out) const {
    const int64_t vectors = S::chunk_vectors ? S::chunk_vectors : layout_.chunk_vectors, count = 4 * vectors;
    ChunkQuads<V, S> q(spill, count), sum_inv(spill, count), sum_var(spill, count);
    for (int64_t j = 0; j < vectors; ++j) quad_broadcasts(layout_.read(a_.q, row, chunk * vectors + j), &q[4 * j]);

    V top_inv = splat(T(-INFINITY)), top_var = top_inv;
    for (int32_t group = window.first_group(); group < window.last_group(); ++group) {
      V score = dot_group(q, keys + group * count, count);
      scores[group] = score = biases ? score + biases[group] : score;
      auto covered = window.covers(group);
      top_inv = covered ? larger(top_inv, score) : top_inv;
      top_var = covered ? larger(top_var, -score) : top_var;
    }
    top_inv = quad_max(top_inv), top_var = quad_max(top_var);

    V total_inv{}, total_var{};
    for (int64_t i = 0; i < count; ++i) sum_inv[i] = sum_var[i] = V{};
    for (int32_t group = window.first_group(); group < window.last_group(); ++group) {
      auto covered = window.covers(group);
      V weight_inv = covered ? pow2((scores[group] - top_inv) * sharpness_) : V{};
      V weight_var = covered ? pow2((scores[group] + top_var) * -sharpness_) : V{};
      total_inv += weight_inv, total_var += weight_var;
      for (int64_t i = 0; i < count; ++i) {
        V value = covered ? values[group * count + i] : V{};  // a NaN in a later edge must not reach this query
        sum_inv[i] += weight_inv * value, sum_var[i] += weight_var * value;
      }
    }

    V totals = shuffle<InQuads<0, 4, 1, 5>>(total_inv, total_var) + shuffle<InQuads<2, 6, 3, 7>>(total_inv, total_var);
    V shares = T(1) / sum_across<2, 4>(totals);
    V share_inv = quad_broadcast<0>(shares), share_var = quad_broadcast<1>(shares);
    for (int64_t j = 0; j < vectors; ++j) {
      layout_.write(out.z_inv, out.row, chunk * vectors + j, quad_sums(&sum_inv[4 * j]) * share_inv);
      layout_.write(out.z_var, out.row, chunk * vectors + j, quad_sums(&sum_var[4 * j]) * share_var);
    }
    layout_.write(out.normaliser, chunk, pack(shuffle<InQuads<0, 4, 1, 5>>(top_inv, top_var), shares));
  }

  // Both hold the invariant value in the first lane of each quad and the variant one in the second.
  static DYOOD_INLINE V pack(V tops, V shares) { return shuffle<InQuads<0, 4, 1, 5>>(tops, shares); }

  void merge(Outputs into, Outputs part) const {
    for (int64_t chunk = 0; chunk < layout_.chunks; ++chunk) {
      V old = S::sum_quads(layout_.read(into.normaliser, chunk)),
        added = S::sum_quads(layout_.read(part.normaliser, chunk));
      auto tops = [](V packed) { return shuffle<InQuads<0, 2, 0, 2>>(packed, packed); };
      V top = larger(tops(old), tops(added));
      auto total = [&](V packed) {
        return pow2((tops(packed) - top) * sharpness_) / shuffle<InQuads<1, 3, 1, 3>>(packed, packed);
      };
      V share = T(1) / (total(old) + total(added)), moved = total(added) * share;
      for (int64_t j = chunk * layout_.chunk_vectors; j < (chunk + 1) * layout_.chunk_vectors; ++j) {
        auto blend = [&](T* mean, const T* part_mean, V fraction) {
          V before = layout_.read(mean, into.row, j);
          layout_.write(mean, into.row, j, before + (layout_.read(part_mean, part.row, j) - before) * fraction);
        };
        blend(into.z_inv, part.z_inv, quad_broadcast<0>(moved));
        blend(into.z_var, part.z_var, quad_broadcast<1>(moved));
      }
      layout_.write(into.normaliser, chunk, pack(top, share));
    }
  }

  const AttentionTensors<T> a_;
  const AttentionIndex index_;
  const Tile* const tile_;
  const int64_t tiles_;
  const Layout<T>& layout_;
  const Context& context_;
  const int64_t groups_;
  const T sharpness_;
  Scratch<V> scratch_;
};

template <class T> void attention_forward(const AttentionArgs<T>& args, const Context& context) {
  Layout<T> layout(args.tensors.heads, args.tensors.head_size);
  with_shape(layout, [&](auto shape) { AttentionForward<T, decltype(shape)>(args, layout, context).run(); });
}

}  // namespace dyood::DYOOD_BACKEND
