"""Running an encoder on a small graph."""

import torch

from dyood.data.graph import DynamicGraph
from dyood.ops.states import States

CPU = torch.device("cpu")


def graph_of(*links, nodes=6, snapshots=4):
    """A graph of (source, target, time) triples."""
    columns = torch.tensor(links, dtype=torch.int64).view(-1, 3).T
    return DynamicGraph(columns[:2], columns[2], num_nodes=nodes, num_snapshots=snapshots)


def states_at(time, nodes=6):
    return States(torch.arange(nodes), torch.full((nodes,), time))


def encode(encoder, graph, x, states):
    """The encoding of some states, from ``[T, N, F]`` features."""
    plan = encoder.plan(graph, states, CPU)
    return encoder(x[plan.inputs.time, plan.inputs.node], plan)


def reads(encoder, graph, node, time, in_size=5):
    """The (node, time) pairs whose features affect one state's embedding."""
    x = torch.randn(graph.num_snapshots, graph.num_nodes, in_size, requires_grad=True)
    z = encode(encoder.eval(), graph, x, States(torch.tensor([node]), torch.tensor([time]))).z
    (gradient,) = torch.autograd.grad(z, x, torch.randn_like(z))
    return {(node, time) for time, node in gradient.any(2).nonzero().tolist()}


def normalised(links, nodes=6, loops=True):
    """The dense ``D^-1/2 A D^-1/2`` of ``[2, E]`` undirected links."""
    adjacency = torch.eye(nodes) * loops
    adjacency[links[0], links[1]] = adjacency[links[1], links[0]] = 1
    scale = adjacency.sum(1).clamp_min(1).rsqrt()
    return scale[:, None] * adjacency * scale


def dense_gcn(gcn, adjacency, x):
    first, second = gcn
    return adjacency @ (adjacency @ x @ first.weight.T + first.bias).relu() @ second.weight.T + second.bias


# Node 0 first links in snapshot 1 and is idle in snapshot 2. Node 5 never links.
SMALL = graph_of((3, 4, 0), (0, 1, 1), (1, 2, 1), (2, 3, 1), (1, 4, 2), (0, 3, 3))
