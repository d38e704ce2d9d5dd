// The GPU kernels. nvcc compiles this file, and so does the host's compiler, for the emulator that the tests use.
#include "attention/gpu.cuh"
#include "edge_attention/gpu.cuh"
#include "feed_forward/gpu.cuh"
#include "kmeans/gpu.cuh"
#include "laplacian/gpu.cuh"
#include "link_intervention/gpu.cuh"
#include "node_intervention/gpu.cuh"
#include "pair_decoder/gpu.cuh"
#include "pair_dot/gpu.cuh"
#include "pair_facts/gpu.cuh"
#include "pair_walks/gpu.cuh"
#include "projection/gpu.cuh"
#include "shared_kernels.h"
#include "state_inputs/gpu.cuh"

namespace dyood::DYOOD_BACKEND {

template <class T> void export_attention(Export add) {
  add(DYOOD_KERNEL(attention_forward, T)), add(DYOOD_KERNEL(attention_backward, T));
}

void export_kernels(Export add) {
  export_attention<float>(add), export_attention<nv_bfloat16>(add), export_attention<half>(add);
  add(DYOOD_KERNEL(edge_attention_forward, float)), add(DYOOD_KERNEL(edge_attention_backward, float));
  add(DYOOD_KERNEL(feed_forward_forward, float)), add(DYOOD_KERNEL(feed_forward_backward, float));
  add(DYOOD_KERNEL(projection_forward, float)), add(DYOOD_KERNEL(projection_backward, float));
  add(DYOOD_KERNEL(pair_dot_forward, float)), add(DYOOD_KERNEL(pair_dot_backward, float));
  add(DYOOD_KERNEL(pair_decoder_forward, float)), add(DYOOD_KERNEL(pair_decoder_backward, float));
  add(DYOOD_KERNEL(kmeans_step, float)), add(DYOOD_KERNEL(pair_walks, float)), add(DYOOD_KERNEL(state_inputs, float));
  add(DYOOD_KERNEL(laplacian_forward, float)), add(DYOOD_KERNEL(laplacian_backward, float));
  add(DYOOD_KERNEL(link_intervention_forward, float)), add(DYOOD_KERNEL(link_intervention_backward, float));
  add(DYOOD_KERNEL(node_intervention_forward, float)), add(DYOOD_KERNEL(node_intervention_backward, float));
  export_pair_facts(add), export_shared_kernels<float>(add);
}

}  // namespace dyood::DYOOD_BACKEND
