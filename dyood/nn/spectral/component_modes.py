"""The eigenvectors that are cheap to hold for every component of a graph."""

import torch
from torch import Tensor

from dyood.nn.guards import Stateless
from dyood.nn.spectral.candidates import CandidatePairs
from dyood.nn.spectral.components import component_roots
from dyood.ops.indexing import gather_rows, sum_by_group

SMALL_COMPONENT = 32


class ComponentModes(Stateless):
    """Rayleigh quotients at all eigenvectors of each small component, and at the null vector of each larger one.

    An eigenvector is zero outside its component, so it is stored as one term ``u(a) u(b)`` for each candidate pair
    within that component. A pair between two components acts through the degrees alone.

    Attributes:
        large_edges, large_weights: the edges of the components of over ``SMALL_COMPONENT`` nodes, on the CPU.
    """

    pairs: Tensor
    term_pair: Tensor
    term_mode: Tensor
    term: Tensor

    @torch.autocast("cpu", enabled=False)
    def __init__(self, candidates: CandidatePairs, dtype: torch.dtype) -> None:
        super().__init__()
        pairs, is_edge, self.num_nodes = candidates.pairs.cpu(), candidates.is_edge.cpu(), len(candidates.nodes)
        edges = pairs[:, is_edge]
        _, component, sizes = component_roots(edges, self.num_nodes).unique(return_inverse=True, return_counts=True)
        weight = candidates.weights(candidates.is_edge.new_zeros((), dtype=dtype)).cpu()
        degree = sum_by_group(weight.repeat(2), pairs.flatten(), self.num_nodes)
        place = component.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[component]
        owner, large = component[pairs[0]], sizes > SMALL_COMPONENT
        within = owner == component[pairs[1]]
        self.large_edges, self.large_weights = pairs[:, is_edge & large[owner]], weight[is_edge & large[owner]]

        (chosen,) = torch.where(within & large[owner])
        null_vector = (degree / sum_by_group(degree, component, len(sizes))[component]).sqrt()
        terms = [(chosen, (large.cumsum(0) - 1)[owner[chosen]], null_vector[pairs[:, chosen]].prod(0))]
        self.count = int(large.sum())
        for size in sizes[~large].unique().tolist():  # components of one size are solved as one batch
            alike = sizes == size
            (chosen,) = torch.where(within & alike[owner])
            block, (a, b) = (alike.cumsum(0) - 1)[owner[chosen]], place[pairs[:, chosen]]
            adjacency = torch.zeros(int(alike.sum()), size, size, dtype=dtype)
            adjacency[block, a, b] = adjacency[block, b, a] = weight[chosen] * degree[pairs[:, chosen]].prod(0).rsqrt()
            vectors = torch.linalg.eigh(-adjacency).eigenvectors
            modes = self.count + size * block[:, None] + torch.arange(size)
            products = vectors[block, a] * vectors[block, b]
            terms.append((chosen.repeat_interleave(size), modes.flatten(), products.flatten()))
            self.count += size * len(adjacency)
        self.register_buffer("pairs", pairs)
        for name, parts in zip(("term_pair", "term_mode", "term"), zip(*terms, strict=True), strict=True):
            self.register_buffer(name, torch.cat(parts))

    def forward(self, weights: Tensor) -> Tensor:
        """``[K, count]`` quotients of the Laplacians that have the ``[K, C]`` weights."""
        # View by view, because gathers and sums of single numbers are much faster on the CPU than those of short rows.
        return torch.stack([self._quotients(weight) for weight in weights])

    def _quotients(self, weight: Tensor) -> Tensor:
        a, b = self.pairs
        degree = sum_by_group(weight, a, self.num_nodes) + sum_by_group(weight, b, self.num_nodes)
        scale = torch.where(degree > 0, degree, torch.inf).rsqrt()
        entries = weight * gather_rows(scale, a) * gather_rows(scale, b)
        return 1 - 2 * sum_by_group(gather_rows(entries, self.term_pair) * self.term, self.term_mode, self.count)
