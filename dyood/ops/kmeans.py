"""One step of cosine k-means."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_count, check_shape
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.indexing import membership
from dyood.ops.library import Operator, Tensors, chunk_count, gpu_chunk_count, in_float32


def kmeans_step(x: Tensor, weight: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's nearest centroid of unit length, ``[n]``, and each cluster's sum of ``weight * x``, ``[K, width]``."""
    check_shape("x", x, "n", "width")
    check_shape("weight", weight, x.shape[0])
    check_shape("centroids", centroids, "K", x.shape[1])
    check_count(1, clusters=centroids.shape[0])
    tensors, dtype = to_kernel_dtype(x=x.detach(), weight=weight.detach(), centroids=centroids.detach())
    cluster, sums = _step(*tensors)
    return cluster, cast(sums, dtype)


def kmeans_step_reference(x: Tensor, weight: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    cluster = (x @ centroids.T).argmax(1)
    return cluster, (membership(cluster, len(centroids)) * weight) @ x


def _forward(x: Tensor, weight: Tensor, centroids: Tensor) -> Tensors:
    (rows, width), clusters = x.shape, centroids.shape[0]
    chunks = gpu_chunk_count(rows, 128, 1056) if native.runs_gpu_kernels(x) else chunk_count(rows, 2048, 64)
    cluster, sums = x.new_empty(rows, dtype=torch.int64), x.new_empty(chunks, clusters, width)
    sizes = dict(rows=rows, width=width, clusters=clusters, chunks=chunks)
    native.launch("kmeans_step", x, sizes, x=x, weight=weight, centroids=centroids, cluster=cluster, sums=sums)
    return [cluster, sums.sum(0)]


_step = Operator(
    "kmeans_step",
    "Tensor x, Tensor weight, Tensor centroids",
    reference=kmeans_step_reference,
    forward=_forward,
    fake=lambda x, weight, centroids: [x.new_empty(x.shape[0], dtype=torch.int64), x.new_empty(centroids.shape)],
    results=2,
    serves_gpu=lambda x, _, centroids: x.dtype == torch.float32 and centroids.numel() <= 512,
)


def unit_centroids(sums: Tensor, restart: Tensor) -> Tensor:
    """The ``[K, width]`` sums at unit length. An empty cluster takes its row of ``restart`` instead."""
    check_shape("sums", sums, "K", "width")
    check_shape("restart", restart, *sums.shape)
    tensors, dtype = to_kernel_dtype(sums=sums, restart=restart)
    return cast(_centroids(*tensors)[0], dtype)


def unit_centroids_reference(sums: Tensor, restart: Tensor) -> Tensor:
    return F.normalize(torch.where(sums.any(1, keepdim=True), sums, restart))


def _scale(sums: Tensor, restart: Tensor) -> Tensors:
    centroids, (clusters, width) = native.allocate(sums), sums.shape
    native.launch(
        "kmeans_centroids", sums, dict(sums=sums, restart=restart, clusters=clusters, width=width, centroids=centroids)
    )
    return [centroids]


_centroids = Operator(
    "kmeans_centroids",
    "Tensor sums, Tensor restart",
    reference=unit_centroids_reference,
    forward=_scale,
    fake=lambda sums, _: [sums.new_empty(sums.shape)],
    serves_gpu=in_float32,
)
