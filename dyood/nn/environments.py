"""Environment inference and the environment-level invariance loss of I-DIDA (Zhang et al., arXiv 2311.14255)."""

import torch
from torch import Tensor, nn

from dyood.checks import check_count, check_integer, check_shape
from dyood.nn import ranks
from dyood.nn.guards import Stateless, require
from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.kmeans import kmeans_step, unit_centroids


class EnvironmentInference(nn.Module):
    """Eq. 11: clusters variant patterns by cosine k-means.

    Patterns move little from one training step to the next, so each call goes on from the last call's centroids. An
    empty cluster restarts at a random pattern. In evaluation mode the centroids stay fixed, and must have been fitted.

    Example:
        >>> z_var = torch.tensor([[1.0, 0.1], [9.0, 0.0], [0.0, 1.0], [0.1, 3.0]])
        >>> a, b, c, d = EnvironmentInference(width=2, environments=2, iterations=20)(z_var).tolist()
        >>> a == b != c == d
        True
    """

    centroids: Tensor

    def __init__(self, width: int, environments: int = 4, iterations: int = 3) -> None:
        super().__init__()
        check_count(1, width=width, environments=environments, iterations=iterations)
        self.iterations = iterations
        self.register_buffer("centroids", torch.zeros(environments, width))

    def reset_parameters(self) -> None:
        self.centroids.zero_()

    @torch.no_grad()
    def forward(self, z_var: Tensor, rows: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """The environment of each ``[n, width]`` pattern, or of the samples whose patterns are ``z_var[rows]``.

        Patterns where the ``[n]`` ``mask`` is False move no centroid, and get the environment -1.
        """
        check_shape("z_var", z_var, "n", self.centroids.shape[1])
        z_var = z_var.to(self.centroids.dtype)
        if mask is not None:
            check_shape("mask", mask, z_var.shape[0])
            # A zero adds nothing to a sum, and a cluster that restarts at it is still empty, so it restarts again.
            z_var = torch.where(mask[:, None], z_var, 0)
        weight = torch.linalg.vector_norm(z_var, dim=1).clamp_min_(1e-12).reciprocal_()
        if rows is not None:
            weight *= sum_by_group(z_var.new_ones(len(rows)), rows, len(z_var))
        if self.training:
            restarts = ranks.draw_samples(z_var, self.iterations * len(self.centroids), rows)
            sums = self.centroids
            for restart in restarts.chunk(self.iterations):
                cluster, sums = kmeans_step(z_var, weight, unit_centroids(sums, restart))
                sums = ranks.sum_over_ranks(sums)
            self.centroids.copy_(unit_centroids(sums, sums))
        else:
            require(self.centroids.any(), "EnvironmentInference is not fitted: call it in training mode first")
            cluster, _ = kmeans_step(z_var, weight, self.centroids)
        cluster = cluster if mask is None else torch.where(mask, cluster, -1)
        return cluster if rows is None else gather_rows(cluster, rows)

    def extra_repr(self) -> str:
        return f"{self.centroids.shape[1]}, environments={len(self.centroids)}, iterations={self.iterations}"


class EnvironmentLoss(Stateless):
    """Eq. 15-16: the sample variance of the environments' mean losses. Empty environments are left out.

    So are the samples whose environment is ``ignore_index``.

    Example:
        >>> EnvironmentLoss(environments=3)(torch.tensor([1.0, 3.0, 4.0]), torch.tensor([0, 0, 2]))
        tensor(2.)
    """

    def __init__(self, environments: int = 4, ignore_index: int | None = None) -> None:
        super().__init__()
        check_count(1, environments=environments)
        self.environments, self.ignore_index = environments, ignore_index

    def forward(self, losses: Tensor, environment: Tensor) -> Tensor:
        """``losses`` is ``[n]``, or ``[n, labels]``, whose rows are averaged. ``environment`` is ``[n]``."""
        losses = losses.mean(1) if isinstance(losses, Tensor) and losses.dim() == 2 else losses
        check_shape("losses", losses, "n")
        check_shape("environment", environment, losses.shape[0])
        check_integer("environment", environment)
        count, environment = self.environments, environment.long()
        valid, ignored = environment.clamp(0, count - 1) == environment, self.ignore_index
        if ignored is not None:
            valid |= environment == ignored
        require(valid, f"environment must lie in [0, {count}) or be ignore_index", environment)
        if ignored is not None and 0 <= ignored < count:
            environment = environment.masked_fill(environment == ignored, -1)
        return ranks.variance_of_groups(losses, environment, count)

    def extra_repr(self) -> str:
        return f"environments={self.environments}"
