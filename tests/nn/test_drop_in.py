"""Modules and neighbourhoods behave as torch's own do."""

import copy
import io

import pytest
import torch
from operator_checks import random_edges

from dyood import nn
from dyood.ops import DynamicNeighborhood, EdgeHistory, disentangled_attention, schedule


def neighbourhood(compact=False, **limits):
    graph = (*random_edges(9, 3, 40), 9, 3)
    if compact:
        return EdgeHistory(*graph, **limits).select(torch.tensor([1, 4, 1]), torch.tensor([2, 1, 0]))
    return DynamicNeighborhood(*graph, **limits)


def intervention(*classes, **options):
    gates = torch.rand(*[2] * (options.get("sampling") == "temporal"), 9, *classes)
    return nn.InterventionLoss(70, **options), torch.randn(9, *classes), gates, torch.randint(2, (9,))


def spectral_distance():
    candidates = nn.candidate_pairs(random_edges(40, 1, 90)[0], edge_weight=torch.rand(90))
    return nn.SpectralDistance(candidates, 8), torch.rand(2, len(candidates))


CALLS = {
    "conv": lambda: (nn.DisentangledConv(3, 4), torch.randn(9, 3), torch.randint(9, (2, 30))),
    "encoder": lambda: (nn.DisentangledEncoder(3, edge_dim=2), torch.randn(9, 3), neighbourhood(), torch.randn(40, 2)),
    "link intervention": intervention,
    "node intervention": lambda: intervention(3),
    "temporal intervention": lambda: intervention(sampling="temporal", ignore_index=1),
    "inference": lambda: (nn.EnvironmentInference(4), torch.randn(30, 4)),
    "environment loss": lambda: (nn.EnvironmentLoss(3), torch.rand(9), torch.arange(9) % 3),
    "contrastive loss": lambda: (nn.ContrastiveLoss(block_size=4), torch.randn(9, 4), torch.randn(2, 9, 4)),
    "spectral distance": spectral_distance,
}


@pytest.mark.parametrize("name", CALLS)
def test_it_compiles_as_one_graph_and_resets(name, device_kind):
    module, *args = (each.to(device_kind) for each in CALLS[name]())
    torch.compiler.reset()
    results = []
    for call in (torch.compile(copy.deepcopy(module), fullgraph=True, backend="aot_eager"), module):
        torch.manual_seed(1)
        results.append(call(*args))
    torch.testing.assert_close(*results)
    for parameter in module.parameters():
        parameter.data.fill_(torch.nan)
    module.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in module.parameters())


def test_hooks_fire_and_change_nothing():
    layer, h, hood, calls = nn.DisentangledAttentionLayer(8), torch.randn(3, 9, 8), neighbourhood(), []
    expected = layer(h, hood)
    for module in layer.feed_forward.modules():
        with module.register_forward_hook(lambda module, *_: calls.append(module)):
            torch.testing.assert_close(layer(h, hood), expected)
        assert calls.count(module) == 2
    assert layer.feed_forward.fuses()


@pytest.mark.parametrize("norm", [torch.nn.Identity(), torch.nn.RMSNorm(8), torch.nn.LayerNorm(8, eps=1.0)])
def test_a_swapped_norm_is_used(norm):
    layer, h, hood = nn.DisentangledAttentionLayer(8), torch.randn(3, 9, 8), neighbourhood()
    before, layer.feed_forward.norm = layer(h, hood), norm
    assert not torch.allclose(layer(h, hood)[0], before[0], atol=1e-3)
    layer.reset_parameters()


@pytest.mark.parametrize("wrap", [torch.nn.utils.spectral_norm, torch.nn.utils.parametrizations.spectral_norm])
def test_a_weight_under_spectral_norm_trains(wrap):
    layer = nn.DisentangledAttentionLayer(8)
    wrap(layer.feed_forward.expand)
    layer(torch.randn(3, 9, 8), neighbourhood())[0].square().sum().backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())


def test_a_list_of_snapshots_is_the_same_graph():
    snapshots, x = [torch.randint(9, (2, count)) for count in (20, 0, 7)], torch.randn(9, 3)
    attributes, encoder = [torch.randn(edges.shape[1], 2) for edges in snapshots], nn.DisentangledEncoder(3, edge_dim=2)
    hood = DynamicNeighborhood(torch.cat(snapshots, 1), torch.tensor([0] * 20 + [2] * 7), 9, 3)
    patterns, weights = encoder(x, snapshots, attributes, return_attention_weights=True)
    torch.testing.assert_close(patterns, encoder(x, hood, torch.cat(attributes)))
    assert len(weights) == 2
    assert torch.equal(torch.cat(snapshots, 1)[:, weights[0].edge_id], weights[0].pairs % 9)
    layer, h = nn.DisentangledAttentionLayer(8), torch.randn(3, 9, 8)
    torch.testing.assert_close(layer(h, snapshots), layer(h, hood))
    torch.testing.assert_close(torch.compile(layer, backend="eager")(h, snapshots), layer(h, hood))
    for module in (layer, encoder):
        with pytest.raises(TypeError, match="DisentangledConv"):
            module(x, snapshots[0])


@pytest.mark.parametrize("compact", [False, True])
def test_the_returned_weights_and_the_attributes_make_the_variant_pattern(device_kind, compact):
    layer, hood = nn.DisentangledAttentionLayer(8, 2, 0, edge_dim=3), neighbourhood(compact, window=2)
    layer.feed_forward, h, attr = torch.nn.Identity(), torch.randn(*hood.key_shape, 8), torch.randn(40, 3)
    layer, hood, h, attr = (each.to(device_kind) for each in (layer, hood, h, attr))
    (_, z_var), weights = layer(h, hood, attr[hood.edge_id], return_attention_weights=True)
    key, query = weights.pairs
    values = h.view(-1, 8)[key] @ layer.state_weight[2] + layer.bias[2] + layer.edge_value(attr[weights.edge_id])
    terms = weights.variant.repeat_interleave(4, 1) * values
    expected = torch.zeros_like(z_var).view(-1, 8).index_add(0, query, terms).view_as(z_var)
    torch.testing.assert_close(z_var, expected)
    wanted = layer.state_weight, layer.edge_score.weight, layer.edge_value.weight
    torch.testing.assert_close(
        *(torch.autograd.grad(z.sin().sum(), wanted, retain_graph=True) for z in (z_var, expected))
    )


def test_keys_per_edge_give_the_same_sums_over_several_waves(device_kind, monkeypatch):
    monkeypatch.setattr(schedule, "_LEAST_SCRATCH_ROWS", 1)
    hood = DynamicNeighborhood(*random_edges(9, 3, 400, device_kind, hub_share=0.3), 9, 3, max_neighbors=70)
    (by_edge, source), qkv = hood.by_edge(), torch.randn(3, 3, 9, 2, 4, device=device_kind, requires_grad=True)
    per_edge = disentangled_attention(qkv[0], *qkv[1:].flatten(1, 2)[:, source], by_edge)
    results = (
        (z, torch.autograd.grad((z[0] * z[1]).sum(), qkv)) for z in (per_edge, disentangled_attention(*qkv, hood))
    )
    torch.testing.assert_close(*results)


def test_a_plan_takes_each_layers_attributes():
    graph, x, attr = (*random_edges(9, 3, 40), 9, 3), torch.randn(9, 3), torch.randn(40, 2)
    encoder = nn.DisentangledEncoder(3, edge_dim=2)
    hoods = encoder.plan(EdgeHistory(*graph), torch.tensor([4]), torch.tensor([1]))
    planned = encoder(x[hoods[0].key_node], hoods, [attr[hood.edge_id] for hood in hoods])
    torch.testing.assert_close(planned[0][0], encoder(x, DynamicNeighborhood(*graph), attr)[0][1, 4])


def reloaded(value, save=torch.save, load=torch.load):
    save(value, file := io.BytesIO())
    file.seek(0)
    return load(file)


@pytest.mark.parametrize("compact", [False, True])
def test_neighbourhoods_are_saved_and_exported(compact):
    layer, hood = nn.DisentangledAttentionLayer(8), neighbourhood(compact)
    h = torch.randn(*hood.key_shape, 8)
    expected = layer(h, hood)
    torch.testing.assert_close(layer(h, reloaded(hood).cpu().to("cpu", non_blocking=True)), expected)
    program = reloaded(torch.export.export(layer, (h, hood)), torch.export.save, torch.export.load)
    assert "dyood.feed_forward" in program.graph_module.code
    torch.testing.assert_close(program.module()(h, hood), expected)
    hood.spans.key_row[0] = 1000
    with pytest.raises(ValueError, match="key_row must lie in"):
        reloaded(hood)


def test_a_pinned_neighbourhood_gives_the_same_results(device, monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    layer, hood, h = nn.DisentangledAttentionLayer(8), neighbourhood(), torch.randn(3, 9, 8)
    expected, moved = layer(h, hood), hood.pin_memory().to(device, non_blocking=True)
    torch.testing.assert_close(layer.to(device)(h.to(device), moved), expected, check_device=False)
