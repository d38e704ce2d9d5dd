"""Environment inference and the environment-level invariance loss of I-DIDA (Zhang et al., arXiv 2311.14255)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_integer, check_shape
from dyood.nn import ranks
from dyood.nn.guards import Stateless, require
from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.kmeans import kmeans_step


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
    def forward(self, z_var: Tensor, rows: Tensor | None = None) -> Tensor:
        """The environment of each ``[n, width]`` pattern, or of the samples whose patterns are ``z_var[rows]``."""
        check_shape("z_var", z_var, "n", self.centroids.shape[1])
        z_var = z_var.to(self.centroids.dtype)
        weight = torch.linalg.vector_norm(z_var, dim=1).clamp_min_(1e-12).reciprocal_()
        if rows is not None:
            weight *= sum_by_group(z_var.new_ones(len(rows)), rows, len(z_var))
        if self.training:
            restarts = ranks.draw_samples(z_var, self.iterations * len(self.centroids), rows)
            sums = self.centroids
            for restart in restarts.chunk(self.iterations):
                centroids = F.normalize(torch.where(sums.any(1, keepdim=True), sums, restart))
                cluster, sums = kmeans_step(z_var, weight, centroids)
                sums = ranks.sum_over_ranks(sums)
            self.centroids.copy_(F.normalize(sums))
        else:
            require(self.centroids.any(), "EnvironmentInference is not fitted: call it in training mode first")
            cluster, _ = kmeans_step(z_var, weight, self.centroids)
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
        valid, groups = (environment >= 0) & (environment < count), count
        if self.ignore_index is not None:
            ignored, groups = environment == self.ignore_index, count + 1
            valid, environment = valid | ignored, environment.masked_fill(ignored, count)
        require(valid, f"environment must lie in [0, {count}) or be ignore_index", environment)
        means, sizes = ranks.group_means(losses, environment, groups)
        return ranks.variance_among(means[:count], sizes[:count]).to(losses.dtype)

    def extra_repr(self) -> str:
        return f"environments={self.environments}"
