// The CPU kernels. The build compiles this file once per instruction set.
#include "attention/cpu_backward.h"
#include "attention/cpu_forward.h"
#include "edge_attention/cpu.h"
#include "feed_forward/cpu.h"
#include "kmeans/cpu.h"
#include "laplacian/cpu.h"
#include "linear/cpu.h"
#include "link_intervention/cpu.h"
#include "node_intervention/cpu.h"
#include "pair_decoder/cpu.h"
#include "pair_dot/cpu.h"
#include "pair_facts/cpu.h"
#include "pair_walks/cpu.h"
#include "perceptron/cpu.h"
#include "projection/cpu.h"
#include "radix_sort/cpu.h"
#include "shared_kernels.h"
#include "state_inputs/cpu.h"

namespace dyood::DYOOD_BACKEND {

template <class T> void export_for(Export add) {
  add(DYOOD_KERNEL(attention_forward, T)), add(DYOOD_KERNEL(attention_backward, T));
  add(DYOOD_KERNEL(edge_attention_forward, T)), add(DYOOD_KERNEL(edge_attention_backward, T));
  add(DYOOD_KERNEL(feed_forward_forward, T)), add(DYOOD_KERNEL(feed_forward_backward, T));
  add(DYOOD_KERNEL(laplacian_forward, T)), add(DYOOD_KERNEL(laplacian_backward, T));
  add(DYOOD_KERNEL(link_intervention_forward, T)), add(DYOOD_KERNEL(link_intervention_backward, T));
  add(DYOOD_KERNEL(node_intervention_forward, T)), add(DYOOD_KERNEL(node_intervention_backward, T));
  add(DYOOD_KERNEL(pair_dot_forward, T)), add(DYOOD_KERNEL(pair_dot_backward, T));
  add(DYOOD_KERNEL(projection_forward, T)), add(DYOOD_KERNEL(projection_backward, T));
  add(DYOOD_KERNEL(pair_decoder_forward, T)), add(DYOOD_KERNEL(pair_decoder_backward, T));
  add(DYOOD_KERNEL(kmeans_step, T)), add(DYOOD_KERNEL(state_inputs, T));
  export_shared_kernels<T>(add);
}

void export_kernels(Export add) {
  export_for<float>(add), export_for<double>(add);
  add(DYOOD_KERNEL(group_edges, int32_t)), add(DYOOD_KERNEL(radix_sort, int64_t));
  add(DYOOD_KERNEL(linear_forward, float)), add(DYOOD_KERNEL(linear_backward, float));
  add(DYOOD_KERNEL(perceptron_forward, float)), add(DYOOD_KERNEL(perceptron_backward, float));
  add(DYOOD_KERNEL(pair_walks, float));
  export_pair_facts(add);
}

}  // namespace dyood::DYOOD_BACKEND
