import pytest
import torch

from dyood.data.datasets import planted_neighbours
from dyood.errors import InputError
from dyood.ops.states import States


def test_only_the_spurious_neighbours_stop_naming_the_label():
    dataset, spurious = planted_neighbours(0.8)
    graph = dataset.graph
    (centre, neighbour), time = graph.edge_index, graph.edge_time
    right = graph.inputs(States(neighbour, time))[:, :4].argmax(1) == graph.labels.target[centre]
    tested, wrong = time >= dataset.split.test.start, spurious[neighbour]
    shares = [right[part & kind].float().mean() for kind in (~wrong, wrong) for part in (~tested, tested)]
    assert shares == pytest.approx([0.69, 0.69, 0.84, 0.25], abs=0.04)
    assert centre[wrong].bincount().unique().tolist() == centre[~wrong].bincount().unique().tolist() == [4]
    assert not spurious[graph.labels.node].any()


def test_the_seed_fixes_the_graph_and_the_level_is_checked():
    first, again, other = (planted_neighbours(seed=seed)[0].graph.features.values for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    with pytest.raises(InputError, match="must lie in"):
        planted_neighbours(80)
