import pytest
import torch
from operator_checks import TOLERANCE, assert_matches, random_edges

from dyood.ops import PairIndex, laplacian_quadratic_form, laplacian_quadratic_form_reference


@pytest.mark.parametrize("dtype", list(TOLERANCE))
@pytest.mark.parametrize(
    ("nodes", "count", "views", "rank"),
    [(30, 90, 3, 5), (200, 2500, 4, 32), (50, 300, 9, 70), (40, 200, 5, 132), (5, 0, 2, 3), (5, 9, 0, 3), (5, 9, 2, 0)],
)
def test_matches_the_reference(kernel_device, nodes, count, views, rank, dtype):
    pairs, _ = random_edges(nodes, 1, count, kernel_device, hub_share=0.2)
    basis = (torch.randn(nodes + 3, rank) / nodes**0.5).to(kernel_device, dtype)
    weight = (torch.rand(views, count) + 0.1).to(kernel_device, dtype)
    weight[:1, (pairs == 1).any(0)] = 0
    for index in (pairs, PairIndex(pairs.int(), nodes + 3)):
        assert_matches(
            lambda weight, index=index: laplacian_quadratic_form(index, weight, basis),
            lambda weight: laplacian_quadratic_form_reference(pairs, weight, basis.double()),
            [weight],
        )


def test_eigenvectors_give_eigenvalues(kernel_device):
    pairs = torch.triu_indices(8, 8, 1)
    weight = torch.rand(1, pairs.shape[1], dtype=torch.float64)
    adjacency = torch.zeros(9, 9, dtype=torch.float64).index_put((*pairs,), weight[0])
    adjacency = adjacency + adjacency.T
    inverse_root = adjacency.sum(0).rsqrt().nan_to_num(posinf=0)
    values, vectors = torch.linalg.eigh(torch.eye(9) - inverse_root[:, None] * adjacency * inverse_root)
    got = laplacian_quadratic_form(*(tensor.to(kernel_device) for tensor in (pairs, weight, vectors)))
    torch.testing.assert_close(got[0].cpu(), values)


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("pairs", torch.tensor([[0], [3]])),
        ("pairs", torch.tensor([[-1], [0]])),
        ("pairs", torch.zeros(2, 1)),
        ("pairs", torch.zeros(2, 1, dtype=torch.long, device="meta")),
        ("weight", torch.zeros(2, 2)),
        ("basis", torch.zeros(3)),
    ],
)
def test_bad_input_is_named(name, bad):
    good = {"pairs": torch.tensor([[0], [1]]), "weight": torch.ones(2, 1), "basis": torch.ones(3, 2)}
    with pytest.raises((ValueError, TypeError), match=f"^{name} "):
        laplacian_quadratic_form(**good | {name: bad})


def test_a_prepared_index_fixes_the_number_of_nodes():
    with pytest.raises(ValueError, match=r"basis must have shape \[5, r\], got \[3, 2\]"):
        laplacian_quadratic_form(PairIndex(torch.tensor([[0], [4]]), 5), torch.ones(1, 1), torch.ones(3, 2))
