"""Connected components and two-colourings of undirected graphs, on the CPU."""

import torch
from torch import Tensor


def component_roots(edges: Tensor, num_nodes: int) -> Tensor:
    """``[n]``: the smallest node in each node's component."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    source, target = edges.numpy()
    present = torch.ones(len(source), dtype=torch.bool).numpy()
    adjacency = coo_array((present, (source, target)), shape=(num_nodes, num_nodes))
    count, labels = connected_components(adjacency, directed=False)
    component = torch.from_numpy(labels).long()
    return torch.full((count,), num_nodes).scatter_reduce_(0, component, torch.arange(num_nodes), "amin")[component]


def two_colouring(edges: Tensor, num_nodes: int) -> Tensor | None:
    """``[n]`` sides of a bipartite graph, False for the smallest node of each component. None if there is none."""
    # In the double cover, a node reaches its own copy exactly when its component has an odd cycle.
    source, target = edges
    cover = torch.stack([torch.cat([source, target]), torch.cat([target, source]) + num_nodes])
    own, copy = component_roots(cover, 2 * num_nodes).view(2, num_nodes)
    return None if (own == copy).any() else own > copy
