// The node intervention on the CPU, with samples in the lanes.
#pragma once

#include "common/simd_math.h"
#include "common/team.h"
#include "node_intervention/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> struct NodeForwardArgs {
  NodeGates<T> in;
  double* partial;  // scratch, [chunks, count]
  T* losses;

  void describe(Fields& fields) const { in.describe(fields), DYOOD_FIELDS(partial, losses); }
};

template <class T> struct NodeBackwardArgs {
  NodeGates<T> in;
  const T* weights;  // [count]: the losses' gradient divided by the number of samples
  double* partial;   // scratch, [chunks, count, classes]
  T* grad_logits;    // [classes, samples]
  T* slopes;         // [count, classes]: each loss's derivative by its gates; null if they need no gradient

  void describe(Fields& fields) const { in.describe(fields), DYOOD_FIELDS(weights, partial, grad_logits, slopes); }
};

// A few vectors of samples, which stay in the first-level cache while every gate passes over them.
template <class T> struct NodeBlock {
  using V = Vec<T>;
  static constexpr int W = kLanes<T>, kVectors = 4, kSamples = W * kVectors;

  V* logits;  // [classes, kVectors]
  V target[kVectors], present[kVectors];

  NodeBlock(const NodeGates<T>& in, int64_t first, int64_t count, V* storage) : logits(storage) {
    for (int j = 0; j < kVectors; ++j) {
      int64_t left = larger<int64_t>(count - j * W, 0), at = first + j * W;
      for (int64_t c = 0; c < in.classes; ++c)
        logits[c * kVectors + j] = load_first(in.logits + c * in.samples + at, left);
      for (int lane = 0; lane < W; ++lane)
        present[j][lane] = lane < left, target[j][lane] = lane < left ? T(in.target[at + lane]) : T(-1);
    }
  }

  // Finds the largest gated logit, then calls use(c, j, gated logit - largest) for each class and vector.
  template <class Use> DYOOD_INLINE void shifted_logits(const T* gate, int64_t classes, const Use& use) const {
    V top[kVectors];
    for (int j = 0; j < kVectors; ++j) top[j] = gate[0] * logits[j];
    for (int64_t c = 1; c < classes; ++c)
      for (int j = 0; j < kVectors; ++j) top[j] = larger(top[j], gate[c] * logits[c * kVectors + j]);
    for (int64_t c = 0; c < classes; ++c)
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) use(c, j, gate[c] * logits[c * kVectors + j] - top[j]);
  }
};

// Calls body(chunk, block, first sample, samples, spare scratch) for each block of each chunk.
template <class T, class Body>
void for_node_blocks(const NodeGates<T>& in, const Context& context, double* partial, int64_t items, const Body& body) {
  using Block = NodeBlock<T>;
  Scratch<Vec<T>> scratch(context.threads, 3 * in.classes * Block::kVectors);
  parallel_tasks(context, in.chunks, [&](int64_t chunk, int worker) {
    Range blocks = piece(ceil_div(in.samples, Block::kSamples), in.chunks, chunk);
    clear(partial + chunk * items, items);
    for (int64_t first = blocks.begin * Block::kSamples; first < blocks.end * Block::kSamples;
         first += Block::kSamples) {
      Block block(in, first, in.samples - first, scratch[worker]);
      body(partial + chunk * items, block, first, scratch[worker] + in.classes * Block::kVectors);
    }
  });
}

template <class T> void node_intervention_forward(const NodeForwardArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int J = NodeBlock<T>::kVectors;
  const NodeGates<T>& in = args.in;
  for_node_blocks(in, context, args.partial, in.count, [&](double* partial, const NodeBlock<T>& block, int64_t, V*) {
    for (int64_t s = 0; s < in.count; ++s) {
      V total[J] = {}, chosen[J] = {}, loss{};
      block.shifted_logits(in.gates + s * in.classes, in.classes, [&](int64_t c, int j, V shifted) {
        total[j] += pow2(shifted * T(kLog2E));
        chosen[j] = block.target[j] == T(c) ? shifted : chosen[j];
      });
      // Rounding in the fused multiply-add can leave the largest term just under 1.
      for (int j = 0; j < J; ++j) loss += block.present[j] * (log_from_one(total[j] * T(2)) - T(kLn2) - chosen[j]);
      partial[s] += sum_lanes(loss);
    }
  });
  launch_threads(context, in.count, SumChunks<T>{args.partial, in.chunks, in.count, per_sample(in), args.losses});
}

template <class T> void node_intervention_backward(const NodeBackwardArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int J = NodeBlock<T>::kVectors, W = kLanes<T>;
  const NodeGates<T>& in = args.in;
  int64_t items = args.slopes ? in.count * in.classes : 0;
  for_node_blocks(in, context, args.partial, items,
                  [&](double* partial, const NodeBlock<T>& block, int64_t first, V* spare) {
                    V *powers = spare, *grads = spare + in.classes * J;
                    clear(grads, in.classes * J);
                    for (int64_t s = 0; s < in.count; ++s) {
                      const T* gate = in.gates + s * in.classes;
                      V share[J] = {};
                      block.shifted_logits(gate, in.classes, [&](int64_t c, int j, V shifted) {
                        share[j] += powers[c * J + j] = pow2(shifted * T(kLog2E));
                      });
                      for (int j = 0; j < J; ++j) share[j] = T(1) / share[j];
                      for (int64_t c = 0; c < in.classes; ++c) {
                        V slope{};
                        T weight = args.weights[s] * gate[c];
                        for (int j = 0; j < J; ++j) {
                          V probability = powers[c * J + j] * share[j],
                            error = block.target[j] == T(c) ? probability - T(1) : probability;
                          grads[c * J + j] += weight * error, slope += error * block.logits[c * J + j];
                        }
                        if (items) partial[s * in.classes + c] += sum_lanes(slope);
                      }
                    }
                    for (int64_t c = 0; c < in.classes; ++c)
                      for (int64_t j = 0, at = first; j < J && at < in.samples; ++j, at += W)
                        store_first(args.grad_logits + c * in.samples + at, grads[c * J + j], in.samples - at);
                  });
  launch_threads(context, items, SumChunks<T>{args.partial, in.chunks, items, per_sample(in), args.slopes});
}

}  // namespace dyood::DYOOD_BACKEND
