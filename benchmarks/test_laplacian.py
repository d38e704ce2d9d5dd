import baselines
import pytest
import torch

from dyood.ops import PairIndex, laplacian_quadratic_form


@pytest.mark.parametrize(("count", "nodes", "views", "rank"), [(1_000_000, 100_000, 4, 128), (30_000, 4_000, 3, 50)])
def test_laplacian(count, nodes, views, rank, implementation, device, measure_operator):
    pairs = torch.randint(nodes, (2, count), device=device)
    basis, index = torch.randn(nodes, rank, device=device) / nodes**0.5, PairIndex(pairs, nodes)
    functions = {
        "dyood": lambda weight: laplacian_quadratic_form(index, weight, basis),
        "eager": lambda weight: baselines.laplacian(weight, pairs, basis),
        "torch-scatter": lambda weight: baselines.laplacian(weight, pairs, basis, scatter=True),
    }
    # Each pass reads the pairs, the weights and the basis once, if the basis stays in cache.
    facts = {"bytes": 2 * (16 * count + 4 * nodes * rank) + 12 * views * count, "flops": 4 * (views + 1) * rank * count}
    inputs = [torch.rand(views, count, device=device) + 0.1]
    measure_operator(f"quadratic form, {count:,} pairs, r = {rank}", implementation, functions, inputs, **facts)
