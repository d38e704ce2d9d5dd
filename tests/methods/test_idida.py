import pytest
import torch
from method_checks import community_graph
from objective_checks import first_step

from dyood.data import Dataset
from dyood.nn import EnvironmentInference


@pytest.mark.parametrize("cluster_newcomers", [False, True])
def test_sources_without_history_are_in_no_environment(cluster_newcomers):
    data = Dataset.from_graph(community_graph(links=15), split=(4, 1, 1))
    model, objective, batch = first_step("idida", data, cluster_newcomers=cluster_newcomers)
    begin, end = data.graph.history.bounds(batch.samples.states.keys())
    newcomer = (begin == end)[batch.rows[0]]
    assert 0.2 < newcomer.float().mean() < 0.9
    for _ in range(5):
        environment = objective.environments(batch, model(batch).encoding.variant)
    assert torch.equal(environment == -1, newcomer & (not cluster_newcomers))
    assert set(environment.tolist()) - {-1} == {0, 1, 2, 3}
    assert objective(model, batch)["environment"] > 0


def test_masked_patterns_move_no_centroid():
    torch.manual_seed(0)
    patterns, mask = torch.eye(3)[[0] * 30 + [1] * 5 + [2] * 5], torch.arange(40) >= 30
    inference = EnvironmentInference(3, environments=2, iterations=100)
    assert inference(patterns, mask=mask).unique(return_counts=True)[1].tolist() == [30, 5, 5]
    assert sorted(inference.centroids.tolist()) == [[0, 0, 1], [0, 1, 0]]
    assert inference(patterns, mask=torch.zeros_like(mask)).tolist() == [-1] * 40
