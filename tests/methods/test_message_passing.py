import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.data.graph import DynamicGraph
from dyood.model.blocks.message_passing import plan_hops
from dyood.ops.states import States


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 40), st.integers(0, 12), st.booleans(), st.booleans(), st.booleans())
def test_two_hops_equal_the_dense_product(links, asked, loops, union, directed):
    generator = torch.Generator().manual_seed(links)
    ends, times = torch.randint(8, (2, links), generator=generator), torch.randint(3, (links,), generator=generator)
    graph = DynamicGraph(ends, times, num_nodes=8, num_snapshots=3, directed=directed)
    dense = torch.zeros(3, 8, 8)
    dense[times, ends[0], ends[1]] = dense[times, ends[1], ends[0]] = 1
    dense = (dense.cummax(0).values if union else dense) * (1 - torch.eye(8)) + loops * torch.eye(8)
    scale = dense.sum(2).clamp_min(1).rsqrt()
    dense = scale[:, :, None] * dense * scale[:, None]
    states = States(torch.randint(8, (asked,), generator=generator), torch.randint(3, (asked,), generator=generator))
    x = torch.randn(3, 8, 2, generator=generator)

    inputs, (first, second) = plan_hops(graph, states, 2, torch.device("cpu"), loops=loops, union=union)
    result = second.propagate(first.propagate(x[inputs.time, inputs.node]))
    torch.testing.assert_close(result, (dense @ dense @ x)[states.time, states.node])


@pytest.mark.parametrize("links", [0, 20])
def test_gradients_of_rows_and_weights(links, device):
    graph = DynamicGraph(torch.randint(8, (2, links)), torch.zeros(links, dtype=torch.int64), num_nodes=8)
    inputs, (hop,) = plan_hops(graph, States(torch.tensor([5, 1, 2]), torch.tensor([0, 0, 0])), 1, device, loops=False)
    x = torch.randn(len(inputs.node), 3, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(hop.propagate, (x, hop.weight.double().requires_grad_()))
