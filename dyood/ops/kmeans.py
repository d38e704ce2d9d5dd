"""One step of cosine k-means."""

import torch
from torch import Tensor

from dyood.checks import check_count, check_shape
from dyood.ops import native
from dyood.ops.indexing import membership
from dyood.ops.library import chunk_count, define


def kmeans_step(x: Tensor, weight: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's nearest centroid of unit length, ``[n]``, and each cluster's sum of ``weight * x``, ``[K, width]``."""
    check_shape("x", x, "n", "width")
    check_shape("weight", weight, x.shape[0])
    check_shape("centroids", centroids, "K", x.shape[1])
    check_count(1, clusters=centroids.shape[0])
    step = _step if native.fuses_dense(x, weight, centroids) else kmeans_step_reference
    return step(x.detach(), weight.detach(), centroids.detach())


def kmeans_step_reference(x: Tensor, weight: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    cluster = (x @ centroids.T).argmax(1)
    return cluster, (membership(cluster, len(centroids)) * weight) @ x


def _kernel(x: Tensor, weight: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    chunks = chunk_count(x.shape[0], 2048, 64)
    cluster, sums = x.new_empty(x.shape[0], dtype=torch.int64), x.new_empty(chunks, *centroids.shape)
    tensors = map(native.dense, (x, weight, centroids))
    native.launch("kmeans_step", x, *tensors, *x.shape, centroids.shape[0], chunks, cluster, sums)
    return cluster, sums.sum(0)


_step = define(
    "kmeans_step(Tensor x, Tensor weight, Tensor centroids) -> (Tensor, Tensor)",
    _kernel,
    lambda x, weight, centroids: (x.new_empty(x.shape[0], dtype=torch.int64), x.new_empty(centroids.shape)),
)
