// The kernels whose code the CPU and the GPU share.
#pragma once

#include "group_variance/shared.h"
#include "kmeans/centroids.h"
#include "latest_rows/shared.h"
#include "layer_weights/fold.h"
#include "layer_weights/time_bias.h"

namespace dyood::DYOOD_BACKEND {

template <class T> void export_shared_kernels(Export add) {
  add(DYOOD_KERNEL(fold_forward, T)), add(DYOOD_KERNEL(fold_backward, T));
  add(DYOOD_KERNEL(group_variance_forward, T)), add(DYOOD_KERNEL(group_variance_backward, T));
  add(DYOOD_KERNEL(time_bias_forward, T)), add(DYOOD_KERNEL(time_bias_backward, T));
  add(DYOOD_KERNEL(latest_rows, T)), add(DYOOD_KERNEL(kmeans_centroids, T));
}

}  // namespace dyood::DYOOD_BACKEND
