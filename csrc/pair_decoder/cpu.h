#pragma once

#include "common/tile.h"
#include "pair_decoder/args.h"

namespace dyood::DYOOD_BACKEND {

// One pair, from its ends to its hidden layer. `weights` has a row for each fact.
template <class T> struct DecodedPair {
  using V = Vec<T>;
  static constexpr int W = kLanes<T>, kVectors = kUnits / W;

  int64_t source, target;
  Likeness<T> likeness;
  V active[kVectors];

  DYOOD_INLINE DecodedPair(const PairDecoderArgs<T>& a, Tiled<T> weights, int64_t p)
      : source(a.pair[p]), target(a.pair[a.pairs + p]), likeness(compare(a)) {
    const T* features = a.features_of(p);
    for (int j = 0; j < kVectors; ++j) {
      V even = load(a.own + a.own_at(source, 0) + j * W) + load(a.own + a.own_at(target, 1) + j * W);
      V odd = load(a.parameters + a.unit_bias() + j * W);
      int64_t f = kLikeness;
      for (; f + 1 < a.facts; f += 2)
        even += features[f - kLikeness] * weights[f][j], odd += features[f + 1 - kLikeness] * weights[f + 1][j];
      if (f < a.facts) even += features[f - kLikeness] * weights[f][j];
      for (int i = 0; i < kLikeness; ++i) odd += likeness.fact[i] * weights[i][j];
      active[j] = larger(even + odd, V{});
    }
  }

  DYOOD_INLINE Likeness<T> compare(const PairDecoderArgs<T>& a) const {
    V sums[4] = {};
    for (int64_t at = 0; at < a.compared; at += W) {
      V u = load_first(a.z + source * a.width + at, a.compared - at);
      V v = load_first(a.z + target * a.width + at, a.compared - at);
      sums[0] += u * v, sums[1] += u * u, sums[2] += v * v;
    }
    V total = sum_across<4, W>(quad_sums(sums));
    return {total[0], total[1], total[2], a.compared > 0};
  }
};

// Calls body(arguments, weights, chunk, its pairs, worker).
template <class T, class Body>
void for_decoder_chunks(const PairDecoderArgs<T>& args, const Context& context, const Body& body) {
  Scratch<Vec<T>> shared(1, padded_width<T>(args.facts) * kUnits / kLanes<T>);
  Vec<T>* arena = shared[0];
  Tiled<T> weights(arena, args.facts, kUnits);
  weights.read_transposed(args.parameters, kUnits, args.facts);
  parallel_tasks(context, args.chunks, [&](int64_t chunk, int worker) {
    body(args, weights, chunk, piece(args.pairs, args.chunks, chunk), worker);
  });
}

template <class T> DYOOD_INLINE void prefetch_ends(const PairDecoderArgs<T>& a, int64_t p) {
  p = smaller(p + 8, a.pairs - 1);
  for (int end = 0; end < 2; ++end) {
    int64_t state = a.pair[end * a.pairs + p];
    prefetch(a.z + state * a.width, smaller<int64_t>(a.width, 64)), prefetch(a.own + a.own_at(state, end), kUnits);
  }
  prefetch(a.turned + a.pair[a.pairs + p] * a.traits, a.traits);
}

template <class T> void pair_decoder_forward(const PairDecoderArgs<T>& args, const Context& context) {
  constexpr int W = kLanes<T>;
  for_decoder_chunks(args, context, [](const PairDecoderArgs<T> a, Tiled<T> weights, int64_t, Range pairs, int) {
    const T* direct = a.parameters + a.fact_weight();
    for (int64_t p = pairs.begin; p < pairs.end; ++p) {
      prefetch_ends(a, p);
      DecodedPair<T> pair(a, weights, p);
      Vec<T> sum{};
      for (int64_t at = 0, left = a.traits; left > 0; at += W, left -= W)
        sum += load_first(a.parameters + a.affinity() + at, left) * load_first(a.traits_of(pair.source) + at, left) *
               load_first(a.turned + pair.target * a.traits + at, left);
      for (int64_t at = 0, left = a.facts - kLikeness; left > 0; at += W, left -= W)
        sum += load_first(a.features_of(p) + at, left) * load_first(direct + kLikeness + at, left);
      for (int j = 0; j < pair.kVectors; ++j) sum += pair.active[j] * load(a.parameters + a.unit_weight() + j * W);
      T logit = a.parameters[a.bias()] + kCosineGain<T> * a.parameters[a.scale()] * pair.likeness.fact[0];
      for (int i = 0; i < kLikeness; ++i) logit += direct[i] * pair.likeness.fact[i];
      a.logits[p] = logit + sum_lanes(sum);
    }
  });
}

// Each pair's PairGradient, and each chunk's gradient of the parameters.
template <class T> void differentiate_pairs(const PairDecoderArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>;
  int64_t vectors = ((args.facts + 2) * kUnits + padded_width<T>(args.facts) + padded_width<T>(args.traits)) / W;
  Scratch<V> scratch(context.threads, vectors);
  auto chunk_of = [&](const PairDecoderArgs<T> a, Tiled<T> weights, int64_t chunk, Range pairs, int worker) {
    V* arena = scratch[worker];
    clear(arena, vectors);
    Tiled<T> of_weights(arena, a.facts, kUnits), of_units(arena, 2, kUnits);
    Tiled<T> of_features(arena, 1, a.facts - kLikeness), of_affinity(arena, 1, a.traits);
    T of_likeness[kLikeness] = {}, of_bias = 0;
    for (int64_t p = pairs.begin; p < pairs.end; ++p) {
      prefetch_ends(a, p);
      DecodedPair<T> pair(a, weights, p);
      PairGradient<T>& out = reinterpret_cast<PairGradient<T>*>(a.by_pair)[p];
      const T grad = a.grad_logits[p], *features = a.features_of(p);
      V back[4] = {};
      for (int j = 0; j < pair.kVectors; ++j) {
        V unit = pair.active[j] > 0 ? grad * load(a.parameters + a.unit_weight() + j * W) : V{};
        store(out.unit + j * W, unit), of_units[0][j] += unit, of_units[1][j] += grad * pair.active[j];
        for (int i = 0; i < kLikeness; ++i)
          back[i] += unit * weights[i][j], of_weights[i][j] += pair.likeness.fact[i] * unit;
        for (int64_t f = kLikeness; f < a.facts; ++f) of_weights[f][j] += features[f - kLikeness] * unit;
      }
      V through = sum_across<4, W>(quad_sums(back));
      T grad_fact[kLikeness];
      for (int i = 0; i < kLikeness; ++i)
        grad_fact[i] = through[i] + grad * a.parameters[a.fact_weight() + i],
        of_likeness[i] += grad * pair.likeness.fact[i];
      grad_fact[0] += grad * kCosineGain<T> * a.parameters[a.scale()], of_bias += grad;
      pair.likeness.pass_back(grad_fact, out);
      for (int64_t j = 0; j < of_features.vectors; ++j)
        of_features[0][j] += grad * load_first(features + j * W, a.facts - kLikeness - j * W);
      for (int64_t j = 0; j < of_affinity.vectors; ++j)
        of_affinity[0][j] += grad * load_first(a.traits_of(pair.source) + j * W, a.traits - j * W) *
                             load_first(a.turned + pair.target * a.traits + j * W, a.traits - j * W);
    }
    T* partial = a.partial + chunk * a.count();
    for (int64_t f = 0; f < a.facts; ++f)
      for (int unit = 0; unit < kUnits; ++unit) partial[unit * a.facts + f] = of_weights[f][unit / W][unit % W];
    of_units.write(partial + a.unit_bias(), kUnits, 2), of_affinity.write(partial + a.affinity(), a.traits, 1);
    std::memcpy(partial + a.fact_weight(), of_likeness, sizeof of_likeness);
    of_features.write(partial + a.fact_weight() + kLikeness, a.facts - kLikeness, 1);
    partial[a.scale()] = kCosineGain<T> * of_likeness[0], partial[a.bias()] = of_bias;
  };
  for_decoder_chunks(args, context, chunk_of);
  sum_rows(args.partial, args.chunks, args.count(), args.grad_parameters);
}

// A task owns some states and adds their pairs in order, so the sums do not depend on the threads.
template <class T> void pair_decoder_backward(const PairDecoderArgs<T>& args, const Context& context) {
  differentiate_pairs(args, context);
  int64_t owners = smaller<int64_t>(context.threads, 1 + args.pairs / 2048);
  parallel_tasks(context, owners, [&](int64_t owner, int) {
    const PairDecoderArgs<T> a = args;
    auto add = [](T* to, int64_t count, const auto& term) {
      for (int64_t at = 0; at < count; at += kLanes<T>)
        store_first(to + at, load_first(to + at, count - at) + term(at, count - at), count - at);
    };
    Range mine = piece(a.states, owners, owner);
    for (auto [grads, width] : {std::pair{a.grad_z, a.width}, {a.grad_turned, a.traits}, {a.grad_own, a.own_width}})
      clear(grads + mine.begin * width, (mine.end - mine.begin) * width);
    for (int end = 0; end < 2; ++end)
      for (int64_t p = 0; p < a.pairs; ++p) {
        int64_t state = a.pair[end * a.pairs + p], other = a.pair[(1 - end) * a.pairs + p];
        if (state < mine.begin || state >= mine.end) continue;
        const PairGradient<T>& pair = reinterpret_cast<const PairGradient<T>*>(a.by_pair)[p];
        add(a.grad_own + a.own_at(state, end), kUnits, [&](int64_t at, int64_t) { return load(pair.unit + at); });
        add(a.grad_z + state * a.width, a.compared, [&](int64_t at, int64_t left) {
          return pair.dot * load_first(a.z + other * a.width + at, left) +
                 pair.own[end] * load_first(a.z + state * a.width + at, left);
        });
        const T* theirs = end ? a.traits_of(other) : a.turned + other * a.traits;
        T* traits = end ? a.grad_turned + state * a.traits : a.grad_z + (state + 1) * a.width - a.traits;
        add(traits, a.traits, [&](int64_t at, int64_t left) {
          return a.grad_logits[p] * load_first(a.parameters + a.affinity() + at, left) * load_first(theirs + at, left);
        });
      }
  });
}

}  // namespace dyood::DYOOD_BACKEND
