"""Fitting and drawing four spectral views, against a dense eigendecomposition with dense flip matrices."""

import torch
import workloads

from dyood.nn.augmentation import SpectralAugmentation
from dyood.nn.spectral.budget import projected_ascent
from dyood.nn.spectral.spectrum import dense_laplacian
from dyood.report.memory import memory_growth

AUGMENTATION = SpectralAugmentation()
CASE = "views of COLLAB's largest snapshot"


def largest_snapshot():
    """The real one, or else teams of four with about as many authors (4,200) and links (9,000)."""
    if workloads.COLLAB_FOLDER is None:
        teams = torch.randint(7_800, (4, 1_500))
        links = teams[torch.triu_indices(4, 4, 1)].flatten(1).sort(0).values.unique(dim=1)
        return links[:, links[0] != links[1]]
    graph = workloads.collab().graph
    return max((graph.links(time) for time in range(graph.num_snapshots)), key=torch.numel)


def dense_views(links, like=AUGMENTATION):
    """The dense recipe with dyood's other savings: active nodes only, the same rank, steps and projection."""
    nodes, pairs = links.unique(return_inverse=True)
    size, device = len(nodes), links.device
    values, vectors = torch.linalg.eigh(dense_laplacian(pairs, torch.ones(pairs.shape[1], device=device), size))
    nonzero = torch.where(values > 1e-4)[0]
    chosen = torch.cat([nonzero[: like.rank // 2], nonzero[-like.rank // 2 :]])
    values, basis = values[chosen], vectors[:, chosen]
    adjacency = torch.zeros(size, size, device=device)
    adjacency[pairs[0], pairs[1]] = 1
    direction = (1 - 2 * adjacency).triu(1)

    def distance(probability):
        upper = torch.addcmul(adjacency, direction, probability.view(size, size))
        scaled = basis * (upper.sum(0) + upper.sum(1)).rsqrt()[:, None]
        return (1 - 2 * (scaled * (upper @ scaled)).sum(0) - values).norm() / values.norm()

    budget = like.ratio * pairs.shape[1]
    probability = projected_ascent(
        lambda probability: torch.stack([distance(row) for row in probability.unbind()]).var(),
        torch.rand(like.num_views, size, size, device=device).triu_(1).mul_(4 * budget / size**2).flatten(1),
        budget,
        steps=like.steps,
        step_size=like.step_size,
        cap=like.cap,
    )
    flipped = (adjacency + direction * row.view(size, size).bernoulli() for row in probability)
    return [nodes[(upper + upper.T).nonzero().T] for upper in flipped]


def check(views, links):
    """Each view differs from the graph, by no more than about the budget."""
    original = set(map(tuple, torch.cat([links, links.flip(0)], dim=1).T.tolist()))
    flips = [len(original ^ set(map(tuple, view.T.tolist()))) / 2 for view in views]
    assert len(flips) == AUGMENTATION.num_views
    assert min(flips) > 0 and max(flips) < 1.1 * AUGMENTATION.ratio * links.shape[1]


def test_views(device, measure):
    links = largest_snapshot().to(device)
    check(AUGMENTATION(links), links)
    measure(CASE, "dyood", lambda: AUGMENTATION(links))


def test_dense_views(device, benchmark):
    """One round, as it takes many seconds."""
    links = largest_snapshot().to(device)
    with memory_growth(device, interval=0.01) as growth:
        views = benchmark.pedantic(dense_views, (links,), rounds=1)
    check(views, links)
    benchmark.group = f"{CASE} ({device.type})"
    benchmark.extra_info.update(case=CASE, implementation="eager", peak_mb=growth[0] / 1e6)


def test_redrawing_views(device, measure):
    measure(f"redrawing the {CASE}", "dyood", AUGMENTATION.fit(largest_snapshot().to(device)).sample)
