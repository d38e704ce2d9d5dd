"""Agreement between the embeddings of a graph and of its views."""

import math

import torch
from torch import Tensor

from dyood.checks import check_floating, check_same_device, check_shape
from dyood.errors import InputError
from dyood.nn.guards import Stateless
from dyood.nn.randomness import draw_uniform


class ContrastiveLoss(Stateless):
    """InfoNCE between each node and itself in each view (DSPA's contrastive loss).

    ``loss = mean_{k, i} -log(exp(s_kii) / sum_j exp(s_kij))``, with ``s_kij = cos(anchor_i, views_kj) / temperature``.

    With up to ``block_size`` nodes this is exact. More are shuffled into blocks, and a node's negatives are the others
    in its block, weighted to stand for all ``n - 1``. Time and memory are then ``O(K n block_size)``.

    Args:
        temperature: divides the cosines.
        block_size: bound on the nodes that are compared with each other.

    Example:
        >>> anchor = torch.eye(2)
        >>> ContrastiveLoss(temperature=1.0)(anchor, torch.stack([anchor, 3 * anchor]))  # log(1 + 1 / e)
        tensor(0.3133)
    """

    def __init__(self, temperature: float = 0.9, block_size: int = 128) -> None:
        super().__init__()
        if not 0 < temperature < math.inf:
            raise InputError(f"temperature must be positive and finite, got {temperature}")
        if block_size < 2:
            raise InputError(f"block_size must be at least 2, got {block_size}")
        self.temperature, self.block_size = temperature, block_size

    def forward(
        self, anchor: Tensor, views: Tensor, generator: torch.Generator | None = None, shuffle: bool = True
    ) -> Tensor:
        """The scalar loss, which is 0 with fewer than two nodes or without views.

        Args:
            anchor: ``[n, d]`` embeddings of the original graph.
            views: ``[K, n, d]`` embeddings of the same nodes in the views, or ``[n, d]`` for one view.
            generator: source of the shuffle, on any device; torch's global one by default.
            shuffle: False if the nodes are in a random order already.
        """
        check_shape("anchor", anchor, "n", "d")
        if isinstance(views, Tensor) and views.dim() == 2:
            views = views[None]
        check_shape("views", views, "K", *anchor.shape)
        check_floating(anchor=anchor, views=views)
        check_same_device(anchor=anchor, views=views)
        dtype = torch.promote_types(torch.promote_types(anchor.dtype, views.dtype), torch.float32)
        anchor, views = unit_rows(anchor.to(dtype)) / self.temperature, unit_rows(views.to(dtype))
        num_nodes = len(anchor)
        if num_nodes < 2 or len(views) == 0:
            return (anchor * views).sum() * 0

        num_blocks = math.ceil(num_nodes / self.block_size)
        size = math.ceil(num_nodes / num_blocks)
        if num_blocks > 1:
            order = torch.arange(num_nodes, device=anchor.device)
            if shuffle:
                order = draw_uniform(num_nodes, generator=generator, device=anchor.device).argsort(stable=True)
            # The first nodes fill up the last block, where they serve as negatives only.
            order = torch.cat([order, order[: num_blocks * size - num_nodes]])
            anchor, views = anchor.index_select(0, order), views.index_select(1, order)
        scores = anchor.unflatten(0, (num_blocks, size)) @ views.unflatten(1, (num_blocks, size)).mT
        # Lowering the positive's score is the same as weighting the negatives.
        handicap = torch.eye(size, dtype=dtype, device=anchor.device) * math.log((num_nodes - 1) / (size - 1))
        log_likelihood = (scores - handicap).log_softmax(-1).diagonal(dim1=-2, dim2=-1)
        return -log_likelihood.flatten(1)[:, :num_nodes].mean()

    def extra_repr(self) -> str:
        return f"temperature={self.temperature}, block_size={self.block_size}"


def unit_rows(rows: Tensor) -> Tensor:
    """Scale the last dimension to unit length, and leave zeros as they are."""
    # Dividing a row of zeros by a small epsilon instead would blow up its gradient.
    length = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return rows / torch.where(length > 0, length, 1)
