"""Whole modules, forward and backward, with the gradients of their inputs and weights."""

import baselines
import pytest
import torch
from workloads import collab

from dyood.nn import DisentangledAttentionLayer, DisentangledConv
from dyood.ops import DynamicNeighborhood

# Nodes, edges, input size, heads, head size, edge attributes.
CONVS = {
    "130,000 edges": (13_000, 130_000, 64, 4, 16, 8),
    "1,000 edges": (100, 1_000, 64, 4, 16, 8),
    "TGN's shape": (2_000, 6_000, 100, 2, 50, 272),
}


def timed_step(module, call, inputs):
    """A function that returns the outputs and gradients of one pass."""
    leaves, grads = [*(tensor.requires_grad_() for tensor in inputs), *module.parameters()], []

    def step():
        outputs = call()
        grads[:] = grads or [torch.rand_like(output) for output in outputs]
        return *outputs, *torch.autograd.grad(outputs, leaves, grads)

    return step


@pytest.mark.parametrize("implementation", ["dyood", "eager", "compiled"])
@pytest.mark.parametrize("case", CONVS)
def test_conv(case, implementation, device, measure):
    """Each call has another graph. dyood gives both patterns, and TransformerConv only the first."""
    pyg = pytest.importorskip("torch_geometric.nn")
    nodes, edges, inputs, heads, size, attributes = CONVS[case]
    ours = DisentangledConv(inputs, size, heads, edge_dim=attributes).to(device)
    theirs = pyg.TransformerConv(inputs, size, heads, edge_dim=attributes).to(device)
    theirs.load_state_dict(ours.state_dict())
    x, edge_attr = torch.randn(nodes, inputs, device=device), torch.randn(edges, attributes, device=device)
    graphs = [torch.randint(nodes, (2, edges), device=device) for _ in range(8)]
    torch.testing.assert_close(ours(x, graphs[0], edge_attr)[0], theirs(x, graphs[0], edge_attr), rtol=0, atol=1e-4)
    conv = {"dyood": ours, "eager": theirs, "compiled": torch.compile(theirs)}[implementation]

    def call():
        graphs.append(graphs.pop(0))
        out = conv(x, graphs[0], edge_attr)
        return out if conv is ours else (out,)

    measure(f"conv against TransformerConv, {case}", implementation, timed_step(conv, call, [x]))


@pytest.mark.parametrize("implementation", ["dyood", "eager", "compiled"])
def test_layer(implementation, device, measure):
    graph = collab().graph
    hood = DynamicNeighborhood(*graph.messages(), graph.num_nodes, graph.num_snapshots).to(device)
    layer, h = DisentangledAttentionLayer(16).to(device), torch.randn(*hood.key_shape, 16, device=device)
    pairs = hood.pairs()[:, hood.pairs()[1].argsort(stable=True)]
    plain = torch.compile(baselines.attention_layer) if implementation == "compiled" else baselines.attention_layer
    call = (lambda: layer(h, hood)) if implementation == "dyood" else (lambda: plain(layer, h, pairs))
    step = timed_step(layer, call, [h])
    torch.testing.assert_close(step()[:2], layer(h, hood), rtol=0, atol=1e-4)
    measure("attention layer, all of COLLAB's states", implementation, step)
