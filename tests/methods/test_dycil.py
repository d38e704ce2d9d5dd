import math

import torch
from encoder_checks import CPU, encode, graph_of, reads, states_at
from method_checks import community_graph, small_dataset
from torch.distributions import Normal, kl_divergence

from dyood.methods.dycil import CausalSubgraphEncoder
from dyood.model.blocks.histories import time_code
from dyood.ops.states import States
from dyood.training.trainer import Trainer

STAR = graph_of(*((0, leaf, 0) for leaf in range(1, 6)), snapshots=1)


def split(encoder, graph, x, states):
    """The (target, source) nodes, snapshot, score and kind of each directed edge."""
    inputs, work = encoder.plan(graph, states, CPU)
    score, causal = encoder.split_links(x[inputs.time, inputs.node], work.snapshots)
    rows = work.hop.pairs[:, work.link_edges]
    return inputs.node[rows], inputs.time[rows[0]], score, causal


def test_each_snapshot_keeps_its_own_best_share():
    graph = community_graph()
    encoder = CausalSubgraphEncoder(5, causal_share=0.3)
    _, time, score, causal = split(encoder, graph, torch.randn(6, 60, 5), states_at(5, nodes=60))
    for snapshot in range(6):
        here = time == snapshot
        assert causal[here].sum() == math.ceil(0.3 * 2 * graph.links(snapshot).shape[1])
        assert score[here & causal].min() >= score[here & ~causal].max()


def test_messages_follow_causal_links_only():
    encoder, x = CausalSubgraphEncoder(5, causal_share=0.3).eval(), torch.randn(1, 6, 5)
    (target, _), _, _, causal = split(encoder, STAR, x, states_at(0))
    alone = encode(encoder, graph_of(snapshots=1), x, states_at(0)).z
    changed = (encode(encoder, STAR, x, states_at(0)).z - alone).abs().amax(1) > 1e-5
    assert changed.nonzero().flatten().tolist() == target[causal].unique().tolist()


def test_remembers_the_history():
    assert reads(CausalSubgraphEncoder(5, causal_share=0.0), graph_of((0, 1, 1)), 0, 3) == {(0, 1), (0, 2), (0, 3)}


def test_the_environment_is_a_gaussian_on_the_other_links_whose_scores_weight_its_first_layer():
    encoder, x = CausalSubgraphEncoder(5, kl_weight=0.5).eval(), torch.randn(1, 6, 5)
    ends, _, score, causal = split(encoder, STAR, x, states_at(0))
    model, h = encoder.environment, encoder.embed(x[0])

    def convolve(layer, rows):
        adjacency = torch.eye(6).index_put(tuple(ends), (score if layer is model.first else 1.0) * ~causal)
        scale = adjacency.sum(1).rsqrt()
        return scale[:, None] * adjacency * scale @ rows @ layer.weight.T + layer.bias

    mean, spread = convolve(model.posterior, convolve(model.first, h).relu()).chunk(2, dim=1)
    prior = model.prior(convolve(model.prior_first, h).relu() + time_code(torch.tensor([0]), 32)).chunk(2, dim=1)
    divergence = kl_divergence(Normal(mean, spread.sigmoid()), Normal(prior[0], prior[1].sigmoid())).sum(1)
    _, variant, penalty = encode(encoder, STAR, x, states_at(0))
    torch.testing.assert_close(variant, mean)
    torch.testing.assert_close(penalty, 0.5 * divergence)
    assert not torch.allclose(encode(encoder.train(), STAR, x, states_at(0)).variant, mean)


def test_the_task_trains_the_edge_scorer():
    encoder, states = CausalSubgraphEncoder(5), States(torch.arange(60), torch.full((60,), 2))
    encode(encoder, community_graph(), torch.randn(6, 60, 5), states).z.square().sum().backward()
    assert all(parameter.grad.any() for parameter in encoder.scorer.parameters())


def test_the_penalty_is_in_the_loss():
    plain, penalised = (Trainer(small_dataset(), "dycil", {"intervention_weight": w}).run_epoch() for w in (0, 100))
    assert penalised.loss > plain.loss
