// The node intervention on a GPU, for up to 640 classes.
//
// The two gradients sum the same softmaxes along different axes. So the forward pass keeps a gate in registers, streams
// samples through shared memory and also returns each loss's slopes; the backward pass swaps the two roles. Each
// exponential is taken twice, no sum over samples or gates crosses threads, and no [gates, samples] array exists.
#pragma once

#include "common/quads.cuh"
#include "node_intervention/args.h"

namespace dyood::DYOOD_BACKEND {
namespace node_intervention {

constexpr int kForwardThreads = 256, kBackwardThreads = 128, kStagedFloats = 4096;
constexpr int kMostQuads = 5;  // per thread

struct Args : NodeGates<float> {
  float* partial;  // scratch, [chunks, count * (1 + classes)]
  float* results;  // the losses, [count], then their slopes by the gates, [count, classes]
  const float* grad_losses;
  float *grad_logits, *grad_gates;

  void describe(Fields& fields) const {
    NodeGates::describe(fields);
    if (fields.backward) DYOOD_FIELDS(results, grad_losses, grad_logits, grad_gates);
    else DYOOD_FIELDS(partial, results);
  }
};

// One row of gates or logits, spread over Lanes threads, and the sum of softmax * other row over the rows it meets.
template <int Lanes, int Quads> struct Owner {
  static constexpr int kHeld = 4 * Quads, kPadded = Lanes * kHeld;
  static constexpr int kBatch = kStagedFloats / kPadded;
  int lane = threadIdx.x % Lanes;
  float own[kHeld], sum[kHeld] = {};

  __device__ int class_of(int i) const { return (i / 4 * Lanes + lane) * 4 + i % 4; }

  // Padding is 1 here and -FLT_MAX in the staged rows, which gives it a weight of zero without a test.
  __device__ Owner(const float* row, int classes) {
    for (int i = 0; i < kHeld; ++i) own[i] = class_of(i) < classes ? kLog2Ef * row[class_of(i)] : 1;
  }
  static __device__ void stage(float* to, const float* from, int rows, int classes) {
#pragma unroll 4
    for (int i = threadIdx.x; i < rows * kPadded; i += blockDim.x)
      to[i] = i % kPadded < classes ? from[i / kPadded * classes + i % kPadded] : -FLT_MAX;
  }

  // Returns the largest score, in powers of two, and the sum of exponentials below it.
  __device__ float2 meet(const float* row, float weight) {
    float other[kHeld], power[kHeld], top = -FLT_MAX, total = 0;
    for (int i = 0; i < kHeld; ++i) {
      other[i] = at(((const float4*)row)[i / 4 * Lanes + lane], i % 4);
      power[i] = __fmul_rn(own[i], other[i]);  // not fused below, so that the largest score cancels exactly
      top = fmaxf(top, power[i]);
    }
    for (int step = Lanes / 2; step > 0; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
    for (int i = 0; i < kHeld; ++i) total += power[i] = fast_pow2(power[i] - top);
    total = lane_sum<Lanes>(total);
    float share = __fdividef(weight, total);
    for (int i = 0; i < kHeld; ++i) sum[i] += power[i] * other[i] * share;
    return {top, total};
  }
};

// A block has one chunk of the samples and some of the gates.
template <int Lanes, int Quads>
__global__ void __launch_bounds__(kForwardThreads) forward(const __grid_constant__ Args a) {
  using Gate = Owner<Lanes, Quads>;
  constexpr int kBatch = Gate::kBatch, kPadded = Gate::kPadded;
  __shared__ __align__(16) float logits[kBatch * kPadded];
  __shared__ float gates[kPadded][kForwardThreads / Lanes];    // registers cannot be indexed by the target
  __shared__ float target_logits[kPadded];                     // per class, the sum of its own samples' logits
  __shared__ __align__(16) int targets[(kBatch + 3) / 4 * 4];  // the compiler reads them four at a time
  int classes = a.classes, slot = threadIdx.x / Lanes;
  int64_t s = blockIdx.y * (blockDim.x / Lanes) + slot;
  Gate gate(a.gates + min(s, a.count - 1) * classes, classes);
  for (int i = 0; i < Gate::kHeld; ++i) gates[gate.class_of(i)][slot] = gate.own[i];
  for (int c = threadIdx.x; c < kPadded; c += blockDim.x) target_logits[c] = 0;

  double loss = 0;
  int64_t end = a.samples * (blockIdx.x + 1) / a.chunks;
  for (int64_t first = a.samples * blockIdx.x / a.chunks; first < end; first += kBatch) {
    int rows = min(end - first, int64_t(kBatch));
    Gate::stage(logits, a.logits + first * classes, rows, classes);
    bool unknown = false;  // targets cannot be checked while a CUDA graph is captured or replayed
    for (int i = threadIdx.x; i < rows; i += blockDim.x) {
      int64_t target = a.target[first + i];
      unknown |= target < 0 || target >= classes;
      targets[i] = unknown ? 0 : target;
    }
    float batch_loss = __syncthreads_or(unknown) ? NAN : 0;
#pragma unroll 1
    for (int i = 0; i < rows; ++i) {
      const float* row = logits + i * kPadded;
      float2 softmax = gate.meet(row, 1);
      batch_loss += softmax.x - __fmul_rn(gates[targets[i]][slot], row[targets[i]]) + __log2f(softmax.y);
    }
    loss += batch_loss;
    for (int c = threadIdx.x; c < classes; c += blockDim.x) {
      float sum = 0;
      for (int i = 0; i < rows; ++i) sum += targets[i] == c ? logits[i * kPadded + c] : 0;
      target_logits[c] += sum;
    }
    __syncthreads();
  }
  __syncthreads();  // for a chunk without samples
  if (s >= a.count) return;
  float* partial = a.partial + blockIdx.x * a.count * (1 + classes);
  if (gate.lane == 0) partial[s] = loss * kLn2f;
  for (int i = 0; i < Gate::kHeld; ++i)
    if (int c = gate.class_of(i); c < classes) partial[a.count + s * classes + c] = gate.sum[i] - target_logits[c];
}

template <int Lanes, int Quads>
__global__ void __launch_bounds__(kBackwardThreads) backward(const __grid_constant__ Args a) {
  using Sample = Owner<Lanes, Quads>;
  constexpr int kBatch = Sample::kBatch, kPadded = Sample::kPadded;
  __shared__ __align__(16) float gates[kBatch * kPadded];
  __shared__ float weights[kBatch];
  int classes = a.classes;
  int64_t thread = int64_t(blockIdx.x) * kBackwardThreads + threadIdx.x, mine = thread / Lanes;
  for (int64_t i = thread; i < a.count * classes; i += int64_t(gridDim.x) * kBackwardThreads)
    a.grad_gates[i] = a.grad_losses[i / classes] * a.results[a.count + i];
  if (a.samples == 0) return;

  Sample sample(a.logits + min(mine, a.samples - 1) * classes, classes);
  int target = min(uint64_t(a.target[min(mine, a.samples - 1)]), uint64_t(classes - 1));
  float target_gates = 0;
  for (int64_t first = 0; first < a.count; first += kBatch) {
    int rows = min(a.count - first, int64_t(kBatch));
    Sample::stage(gates, a.gates + first * classes, rows, classes);
    for (int s = threadIdx.x; s < rows; s += kBackwardThreads) weights[s] = a.grad_losses[first + s] / a.samples;
    __syncthreads();
#pragma unroll 1
    for (int s = 0; s < rows; ++s) {
      sample.meet(gates + s * kPadded, weights[s]);
      target_gates += weights[s] * gates[s * kPadded + target];
    }
    __syncthreads();
  }
  for (int i = 0; i < Sample::kHeld; ++i)
    if (int c = sample.class_of(i); c < classes && mine < a.samples)
      a.grad_logits[mine * classes + c] = sample.sum[i] - (c == target ? target_gates : 0);
}

// Finds the fewest lanes, and then the fewest registers, that hold a row; a warp is the limit.
template <int Lanes = 1, int Quads = 1> void run(const Args& a, bool is_backward, const Context& context) {
  if (a.classes > 4 * Lanes * Quads) {
    if constexpr (Quads < kMostQuads) return run<Lanes, Quads + 1>(a, is_backward, context);
    else if constexpr (Lanes < 32) return run<2 * Lanes, kMostQuads / 2 + 1>(a, is_backward, context);
    else throw std::logic_error("no kernel for so many classes");
  }
  if (is_backward) {
    int64_t blocks = larger<int64_t>(ceil_div(a.samples * Lanes, kBackwardThreads), 1);
    launch(context, backward<Lanes, Quads>, {dim3(blocks), kBackwardThreads}, a);
  } else if (a.count) {
    int blocks = ceil_div(a.count * Lanes, kForwardThreads), warps = ceil_div(a.count * Lanes, 32 * blocks);
    launch(context, forward<Lanes, Quads>, {dim3(a.chunks, blocks), dim3(32 * warps)}, a);
    sum_chunks(context, a.partial, a.chunks, a.count * (1 + a.classes), per_sample(a), a.results);
  }
}

}  // namespace node_intervention

template <class T> void node_intervention_forward(const node_intervention::Args& args, const Context& context) {
  node_intervention::run(args, false, context);
}
template <class T> void node_intervention_backward(const node_intervention::Args& args, const Context& context) {
  node_intervention::run(args, true, context);
}

}  // namespace dyood::DYOOD_BACKEND
