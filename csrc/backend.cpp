// One backend's table of kernels. The build compiles this file once per instruction set, and twice with DYOOD_GPU: by
// nvcc, and for the host, where it plays the GPU kernels so that they can be tested anywhere.
#ifdef DYOOD_GPU
#include "attention/gpu.h"
#include "laplacian/gpu.h"
#include "link_intervention/gpu.h"
#include "node_intervention/gpu.h"
#else
#include "attention/cpu_backward.h"
#include "attention/cpu_forward.h"
#include "feed_forward/cpu.h"
#include "kmeans/cpu.h"
#include "laplacian/cpu.h"
#include "link_intervention/cpu.h"
#include "node_intervention/cpu.h"
#include "pair_dot/cpu.h"
#include "pair_history/cpu.h"
#include "projection/cpu.h"
#endif

namespace dyood::DYOOD_BACKEND {

const Kernel* kernels() {
  static const Kernel table[] = {
      DYOOD_KERNEL(attention_forward, AttentionArgs),
      DYOOD_KERNEL(attention_backward, AttentionArgs),
      DYOOD_KERNEL(link_intervention_forward, LinkForwardArgs),
      DYOOD_KERNEL(link_intervention_backward, LinkBackwardArgs),
      DYOOD_KERNEL(node_intervention_forward, NodeForwardArgs),
      DYOOD_KERNEL(node_intervention_backward, NodeBackwardArgs),
      DYOOD_KERNEL(laplacian_forward, LaplacianForwardArgs),
      DYOOD_KERNEL(laplacian_backward, LaplacianBackwardArgs),
#ifndef DYOOD_GPU
      DYOOD_KERNEL(feed_forward_forward, FeedForwardArgs),
      DYOOD_KERNEL(feed_forward_backward, FeedForwardArgs),
      DYOOD_KERNEL(projection_forward, ProjectionArgs),
      DYOOD_KERNEL(projection_backward, ProjectionArgs),
      DYOOD_KERNEL(pair_dot_forward, PairDotArgs),
      DYOOD_KERNEL(pair_dot_backward, PairDotArgs),
      DYOOD_KERNEL(kmeans_step, KMeansArgs),
      DYOOD_KERNEL(pair_walks, PairWalksArgs),
#endif
      {},
  };
  return table;
}

}  // namespace dyood::DYOOD_BACKEND
