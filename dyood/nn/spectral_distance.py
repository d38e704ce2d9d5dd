"""How far edge flips move a graph's spectrum."""

import torch
from torch import Tensor

from dyood.checks import check_same_device, check_shape
from dyood.nn.guards import Stateless
from dyood.nn.spectral.candidates import CandidatePairs
from dyood.nn.spectral.component_modes import ComponentModes
from dyood.nn.spectral.spectrum import dense_laplacian, laplacian_eigenpairs
from dyood.ops import PairIndex, laplacian_quadratic_form


class SpectralDistance(Stateless):
    """Relative change of the normalised Laplacian's eigenvalues under edge flips (DSPA, Eq. 4 and Proposition 1).

    ``distance_k = |lambda(A + (1 - 2A) * probability_k) - lambda(A)| / |lambda(A)|``, in the Euclidean norm.

    By default ``lambda_j`` is the Rayleigh quotient ``u_j' L u_j`` of the changed Laplacian at an eigenvector of the
    original one. The eigenvectors are found once, here: all of those of each component of up to 32 nodes, and for the
    larger components their null vectors and what :func:`laplacian_eigenpairs` gives. For a simple eigenvalue the error
    is of second order in the change.

    Args:
        candidates: the graph and the pairs that may flip, from :func:`candidate_pairs`.
        rank: bound on the number of the larger components' non-zero eigenpairs.
        exact: compare the whole sorted spectra instead. Each call then takes cubic time, and graphs with more than
            6,000 non-isolated nodes are refused.
        dtype: float32 or float64.

    Example:
        >>> from dyood.nn.spectral.candidates import candidate_pairs
        >>> triangle = candidate_pairs(torch.tensor([[0, 1, 2], [1, 2, 0]]))
        >>> SpectralDistance(triangle, exact=True)(torch.tensor([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0]]))
        tensor([0.0000, 0.3333])
    """

    modes: ComponentModes | None
    basis: Tensor | None
    original: Tensor

    def __init__(
        self, candidates: CandidatePairs, rank: int = 128, *, exact: bool = False, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self._place(candidates)
        self.modes, basis, device = None, None, candidates.pairs.device
        if not exact:
            self.modes = ComponentModes(candidates, dtype).to(device)
            edges, weights = self.modes.large_edges, self.modes.large_weights
            basis = laplacian_eigenpairs(edges, len(candidates.nodes), rank, dtype, weights).vectors.to(device)
        self.register_buffer("basis", basis)
        # Measured as the views are, so that rounding leaves no distance when nothing flips.
        no_flips = torch.zeros(1, len(candidates), dtype=dtype, device=device)
        self.register_buffer("original", self._spectrum(candidates.weights(no_flips))[0])

    def forward(self, probability: Tensor) -> Tensor:
        """``[K]`` distances for ``[K, C]`` flip probabilities or boolean flips, differentiable in the former."""
        change = torch.linalg.vector_norm(self.eigenvalues(probability) - self.original, dim=1)
        # The norm is 0 only without edges, where nothing changes either.
        return change / torch.linalg.vector_norm(self.original).clamp_min(torch.finfo(change.dtype).tiny)

    def eigenvalues(self, probability: Tensor) -> Tensor:
        """``[K, r]`` eigenvalues of the expected graphs, to compare with the ``[r]`` values in ``original``."""
        check_shape("probability", probability, "K", len(self.candidates))
        check_same_device(SpectralDistance=self.original, probability=probability)
        if self.candidates.pairs.device != probability.device:
            self._place(self.candidates.to(probability.device))
        return self._spectrum(self.candidates.weights(probability.to(self.original.dtype)))

    def _place(self, candidates: CandidatePairs) -> None:
        self.candidates, self._index = candidates, PairIndex(candidates.pairs, len(candidates.nodes))

    def _spectrum(self, weights: Tensor) -> Tensor:
        if self.modes is not None and self.basis is not None:
            return torch.cat([self.modes(weights), laplacian_quadratic_form(self._index, weights, self.basis)], dim=1)
        pairs, num_nodes = self.candidates.pairs, len(self.candidates.nodes)
        return torch.stack([torch.linalg.eigvalsh(dense_laplacian(pairs, weight, num_nodes)) for weight in weights])

    def extra_repr(self) -> str:
        kind = "exact=True" if self.basis is None else f"eigenpairs={len(self.original)}"
        return f"nodes={len(self.candidates.nodes)}, pairs={len(self.candidates)}, {kind}"
