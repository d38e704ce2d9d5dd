import pytest
import torch

from dyood.errors import InputError
from dyood.nn.spectral.candidates import candidate_pairs
from dyood.nn.spectral.spectrum import dense_laplacian, laplacian_eigenpairs
from dyood.nn.spectral_distance import SpectralDistance


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def ring(size, start=0):
    return torch.stack([torch.arange(size), torch.arange(size).roll(1)]) + start


def ring_with_chords(size, chords):
    return torch.cat([ring(size), torch.randint(size, (2, chords), generator=seeded())], dim=1)


def laplacian(edge_index, size):
    adjacency = torch.zeros(size, size, dtype=torch.float64)
    adjacency[edge_index[0], edge_index[1]] = adjacency[edge_index[1], edge_index[0]] = 1
    scale = adjacency.fill_diagonal_(0).sum(1).clamp_min(1).rsqrt()
    return torch.eye(size) - scale[:, None] * adjacency * scale


STAR = torch.stack([torch.zeros(699, dtype=torch.long), torch.arange(1, 700)])


@pytest.mark.parametrize("rank", [1, 16])
@pytest.mark.parametrize(
    "edges",
    [ring_with_chords(60, 90), ring_with_chords(700, 900), ring(700), STAR],
    ids=["dense", "random", "ring", "star"],
)
def test_eigenpairs_are_both_ends_of_the_nonzero_spectrum(edges, rank):
    size = int(edges.max()) + 1
    matrix = laplacian(edges, size)
    exact = torch.linalg.eigvalsh(matrix)
    values, vectors = (part.double() for part in laplacian_eigenpairs(edges, size, rank))
    expected = torch.cat([exact[1 : 1 + rank - rank // 2], exact[size - rank // 2 :]])
    torch.testing.assert_close(values, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(vectors.T @ vectors, torch.eye(rank).double(), atol=1e-4, rtol=0)
    assert (matrix @ vectors - vectors * values).norm(dim=0).max() < 1.1e-3


def test_the_largest_components_share_the_rank():
    crumbs = torch.arange(150, 1150).view(2, 500)
    values, vectors = laplacian_eigenpairs(torch.cat([ring(100), ring(50, 100), crumbs], dim=1), 1160, rank=12)
    assert vectors[:100].any(0).sum() == 9 and vectors[100:150].any(0).sum() == 3
    assert values.min() > 1e-3 and not vectors[150:].any()
    torch.testing.assert_close(laplacian_eigenpairs(crumbs, 1160, rank=12).values, torch.full((12,), 2.0))


def test_the_approximation_has_second_order_error_on_a_simple_spectrum():
    candidates = candidate_pairs(ring_with_chords(24, 40))
    rayleigh, exact = (SpectralDistance(candidates, exact=flag, dtype=torch.float64) for flag in (False, True))
    assert exact.original.diff().min() > 1e-3
    direction = torch.rand(len(candidates), generator=seeded(), dtype=torch.float64)
    probability = torch.tensor([[1e-3], [1e-4], [1e-5]], dtype=torch.float64) * direction
    error = (rayleigh.eigenvalues(probability) - exact.eigenvalues(probability)).norm(dim=1)
    assert (error[:-1] / error[1:]).tolist() == pytest.approx([100, 100], rel=0.05)
    torch.testing.assert_close(rayleigh(probability), exact(probability), rtol=0.01, atol=0)


def test_every_component_is_covered_and_a_flip_between_two_moves_an_eigenvalue_0():
    edges = torch.cat([ring(40), ring(3, 40), ring(3, 43), ring(5, 46), torch.tensor([[51], [52]])], dim=1)
    candidates = candidate_pairs(edges)
    rayleigh, exact = (SpectralDistance(candidates, exact=flag, dtype=torch.float64) for flag in (False, True))
    torch.testing.assert_close(rayleigh.original.sort().values, exact.original)
    probability = 1e-5 * (torch.tensor([0, 51]) == candidates.pairs.T).all(1).double()[None]
    moved, truly = (each.eigenvalues(probability)[0].sort().values[:5].sum() for each in (rayleigh, exact))
    assert truly > 1e-6 and moved == pytest.approx(float(truly), rel=0.01)
    assert len(SpectralDistance(candidates, rank=4).original) == 13 + 1 + 4


def test_the_exact_distance_is_that_of_the_flipped_graph():
    edges = ring_with_chords(20, 30)
    candidates = candidate_pairs(edges)
    flips = torch.rand(len(candidates), generator=seeded()) < 0.2
    before, after = (torch.linalg.eigvalsh(laplacian(graph, 20)) for graph in (edges, candidates.edge_index(flips)))
    distance = SpectralDistance(candidates, exact=True, dtype=torch.float64)(flips[None])
    torch.testing.assert_close(distance[0], (after - before).norm() / before.norm())


@pytest.mark.parametrize(("exact", "size"), [(False, 7), (False, 33), (True, 7)])
def test_gradients(exact, size):
    candidates = candidate_pairs(ring_with_chords(size, 5))
    distance = SpectralDistance(candidates, exact=exact, dtype=torch.float64)
    probability = torch.rand(2, len(candidates), generator=seeded(), dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(distance, probability)
    extremes = torch.stack([torch.zeros(len(candidates)), candidates.is_edge]).double().requires_grad_()
    distances = distance(extremes)
    assert distances[0] < 1e-14 and torch.autograd.grad(distances.sum(), extremes)[0].isfinite().all()


@pytest.mark.parametrize("exact", [False, True])
def test_an_edgeless_graph_has_no_distance(exact):
    distance = SpectralDistance(candidate_pairs(torch.empty(2, 0, dtype=torch.long)), exact=exact)
    assert distance(torch.empty(3, 0)).tolist() == [0, 0, 0]


def test_a_large_graph_is_refused_a_dense_matrix():
    with pytest.raises(InputError, match="over the limit"):
        dense_laplacian(ring(10**6), torch.ones(10**6), 10**6)
