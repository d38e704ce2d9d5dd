"""dyood's graph layers compute only the states that are needed, and must give what PyG's give on the whole snapshot."""

import pytest
import torch
from method_checks import community_graph
from torch_geometric.nn import GATConv, GCNConv

from dyood.data import States
from dyood.model.blocks.layers import GraphAttention
from dyood.model.blocks.message_passing import GraphConvolution, plan_hops

GRAPH, NODES = community_graph(), torch.arange(0, 60, 7)


def assert_same(ours, theirs, in_size):
    x, links = torch.randn(60, in_size, requires_grad=True), GRAPH.links(2)
    plan = plan_hops(GRAPH, States(NODES, torch.full_like(NODES, 2)), 1, torch.device("cpu"))
    got = ours(x[plan.inputs.node], plan.work[0]).flatten(1)
    expected = theirs(x, torch.cat([links, links.flip(0)], dim=1))[NODES]
    torch.testing.assert_close(*((z, *torch.autograd.grad(z.square().sum(), x)) for z in (got, expected)))


@pytest.mark.parametrize("sizes", [(3, 8), (8, 3)])
def test_graph_convolution_is_gcnconv(sizes):
    ours, theirs = GraphConvolution(*sizes), GCNConv(*sizes)
    theirs.lin.weight, theirs.bias = ours.weight, torch.nn.init.normal_(ours.bias)
    assert_same(ours, theirs, sizes[0])


def test_graph_attention_is_gatconv():
    ours, theirs = GraphAttention(5, heads=2, head_size=3, dropout=0), GATConv(5, 3, heads=2, bias=False)
    theirs.lin.weight.data = ours.weight.transpose(1, 2).flatten(0, 1)
    theirs.att_src.data, theirs.att_dst.data = ours.as_source[None], ours.as_target[None]
    assert_same(ours, theirs, 5)
