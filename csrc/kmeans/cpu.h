#pragma once

#include "common/tile.h"
#include "kmeans/args.h"

namespace dyood::DYOOD_BACKEND {

template <class T> void kmeans_step(const KMeansArgs<T>& args, const Context& context) {
  using V = Vec<T>;
  constexpr int W = kLanes<T>;
  Scratch<V> scratch(context.threads, (kTileRows + 2 * args.clusters) * ceil_div(args.width, W));
  parallel_tasks(context, args.chunks, [&](int64_t chunk, int worker) {
    const KMeansArgs<T> a = args;
    V* arena = scratch[worker];
    Tiled<T> x(arena, kTileRows, a.width), centroids(arena, a.clusters, a.width), sums(arena, a.clusters, a.width);
    centroids.read(a.centroids, a.width, a.clusters, a.clusters);
    clear(sums.data, a.clusters * sums.vectors);
    for_tiles(a.rows, a.chunks, chunk, [&](int64_t first, int64_t count) {
      x.read(a.x + first * a.width, a.width, count, kTileRows);
      for (int64_t row = 0; row < count; row += 4) {
        V best = splat(T(-INFINITY));
        Integers<V> nearest{};
        for (int64_t c = 0; c < a.clusters; ++c) {
          V products[4] = {};
          for (int64_t j = 0; j < x.vectors; ++j)
            for (int r = 0; r < 4; ++r) products[r] += x[row + r][j] * centroids[c][j];
          V similarity = sum_across<4, W>(quad_sums(products));
          nearest = similarity > best ? Integers<V>{} + int(c) : nearest;
          best = larger(best, similarity);
        }
        for (int r = 0; r < 4 && row + r < count; ++r) {
          a.cluster[first + row + r] = nearest[r];
          for (int64_t j = 0; j < x.vectors; ++j) sums[nearest[r]][j] += a.weight[first + row + r] * x[row + r][j];
        }
      }
    });
    sums.write(a.sums + chunk * a.clusters * a.width, a.width, a.clusters);
  });
}

}  // namespace dyood::DYOOD_BACKEND
