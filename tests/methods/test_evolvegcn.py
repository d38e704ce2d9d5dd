import pytest
import torch
import torch.nn.functional as F
from encoder_checks import SMALL, encode, graph_of, normalised, states_at

from dyood.errors import InputError
from dyood.methods.evolvegcn import EvolvingGCN


def summary(layer, h, count):
    score = h @ layer.scorer / layer.scorer.norm()
    best = score.argsort(descending=True)[:count]
    return F.pad((h[best] * score[best, None].tanh()).T, (0, count - len(best)))


def evolve(layer, weight, seen):
    p, u, b = layer.on_input, layer.on_state, layer.bias
    update, reset = ((p[i] @ seen + u[i] @ weight + b[i]).sigmoid() for i in range(2))
    return (1 - update) * weight + update * (p[2] @ seen + u[2] @ (reset * weight) + b[2]).tanh()


@pytest.mark.parametrize(("evolution", "unit"), [("H", True), ("H", False), ("O", True)])
@pytest.mark.parametrize("graph", [SMALL, graph_of((0, 1, 1), (2, 1, 3))])
def test_follows_the_dense_equations(evolution, unit, graph):
    encoder, x = EvolvingGCN(5, width=3, evolution=evolution, unit_summaries=unit).eval(), torch.randn(4, 6, 5)
    weights = [layer.initial for layer in encoder.layers]
    for time in range(4):
        h = x[time]
        for depth, layer in enumerate(encoder.layers):
            h = F.rrelu(h) if depth else h
            seen = summary(layer, h[graph.active_nodes(time)], 3) if evolution == "H" else weights[depth]
            seen = seen / seen.norm() if evolution == "H" and unit and seen.any() else seen
            weights[depth] = evolve(layer, weights[depth], seen)
            h = normalised(graph.links(time)) @ h @ weights[depth]
        torch.testing.assert_close(encode(encoder, graph, x, states_at(time)).z, h)


def test_the_summary_trains_its_scorer():
    encoder = EvolvingGCN(5, evolution="H")
    encode(encoder, SMALL, torch.randn(4, 6, 5), states_at(3)).z.square().sum().backward()
    assert all(parameter.grad.any() for parameter in encoder.parameters())


def test_large_features_do_not_saturate_the_evolution():
    encoder, x = EvolvingGCN(5, layers=1, evolution="H"), 1e3 * torch.randn(4, 6, 5)
    small, large = (encode(encoder, SMALL, scale * x, states_at(3)).z / scale for scale in (1, 10))
    torch.testing.assert_close(small, large, atol=0.01, rtol=1e-3)
    encode(encoder, SMALL, x, states_at(3)).z.sum().backward()
    assert encoder.layers[0].initial.grad.abs().min() > 0


def test_refuses_an_unknown_form():
    with pytest.raises(InputError, match="evolution must be one of H, O"):
        EvolvingGCN(5, evolution="X")
