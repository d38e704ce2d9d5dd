"""An I-DIDA epoch on COLLAB against one DIDA training step over all training states in plain torch.

The epoch also draws negatives, clusters the environments and validates. The baselines are spared all three.
"""

import baselines
import numpy as np
import pytest
import torch
from workloads import collab

from dyood.data import States
from dyood.ops import DynamicNeighborhood, native
from dyood.training import Trainer

CASE = "I-DIDA epoch, COLLAB"


@pytest.mark.parametrize("implementation", ["dyood", "reference operators"])
def test_epoch(implementation, device, measure, monkeypatch):
    if implementation != "dyood":
        monkeypatch.setattr(native, "has_kernels", lambda tensor: False)
    trainer = Trainer(collab(), "idida", {"cuda_graph": implementation == "dyood"}, device=device)
    measure(CASE, implementation, trainer.run_epoch)


@pytest.mark.parametrize("implementation", ["eager", "compiled"])
def test_step_over_all_states(implementation, device, measure):
    trainer = Trainer(collab(), "erm", device=device)
    graph, steps, encoder = trainer.task.graph, len(trainer.task.steps), trainer.model.encoder.network
    edge_index, edge_time = graph.messages()
    hood = DynamicNeighborhood(edge_index[:, edge_time < steps], edge_time[edge_time < steps], graph.num_nodes, steps)
    nodes, samples = torch.arange(graph.num_nodes), trainer.task.draw(np.random.default_rng(0))
    x, pairs = trainer.model.inputs(graph, States(nodes, nodes * 0)), hood.pairs().to(device)
    links, target = (samples.time * graph.num_nodes + samples.nodes).to(device), samples.target.to(device)

    with torch.no_grad():
        z_inv, _ = baselines.encode_all_states(encoder, x, steps, pairs)
        torch.testing.assert_close(
            z_inv[links].prod(0).sum(1), trainer.model(trainer.model.batch(samples)).logits, atol=1e-3, rtol=1e-3
        )
    del z_inv
    loss = torch.compile(baselines.dida_loss) if implementation == "compiled" else baselines.dida_loss
    optimiser = torch.optim.Adam(encoder.parameters(), lr=0.01, fused=True)

    def step():
        optimiser.zero_grad()
        loss(encoder, x, steps, pairs, links, target, torch.randint(len(target), (1000,), device=device)).backward()
        optimiser.step()

    measure(CASE, implementation, step)
