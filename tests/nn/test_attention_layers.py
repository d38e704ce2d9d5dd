import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from operator_checks import random_edges

from dyood.nn import DisentangledAttentionLayer, DisentangledEncoder
from dyood.nn.attention import time_encoding
from dyood.ops import DynamicNeighborhood, EdgeHistory, disentangled_attention_reference


def test_the_layer_follows_the_equations(device):
    layer = DisentangledAttentionLayer(12, heads=3).double().to(device)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    hood = DynamicNeighborhood(*random_edges(9, 4, 40, device), 9, 4)
    h = torch.randn(4, 9, 12, dtype=torch.float64, device=device)

    with_time = torch.cat([h, time_encoding(4, 8, h)[:, None].expand(4, 9, 8)], dim=2)
    weights = torch.cat([layer.state_weight, layer.time_weight], dim=1)
    q, k, v = ((with_time @ weight + bias).view(4, 9, 3, 4) for weight, bias in zip(weights, layer.bias, strict=True))
    invariant, variant = (z.flatten(2) for z in disentangled_attention_reference(q, k, v, hood))
    net, mix = layer.feed_forward, layer.feed_forward.mix.sigmoid()
    expected = [
        mix * net.contract(F.gelu(net.expand(net.norm(x)), approximate="tanh")) + (1 - mix) * x
        for x in (h + invariant * layer.feature_mask.softmax(0), variant)
    ]
    got = layer(h, hood)
    torch.testing.assert_close(list(got), expected)
    gradients = (torch.autograd.grad((z[0] * z[1]).sum(), list(layer.parameters())) for z in (got, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("window", [None, 2])
def test_planned_states_equal_the_full_form(device, window):
    graph = (*random_edges(60, 5, 70, device), 60, 5, window)
    encoder, x = DisentangledEncoder(7, layers=3).to(device), torch.randn(5, 60, 7, device=device)
    node, time = torch.randint(60, (8,), device=device), torch.randint(5, (8,), device=device)
    hoods = encoder.plan(EdgeHistory(*graph), node, time)
    assert len(hoods[0].key_node) < 100
    planned = encoder(x[hoods[0].key_time, hoods[0].key_node], hoods)
    for got, full in zip(planned, encoder(x, DynamicNeighborhood(*graph)), strict=True):
        torch.testing.assert_close(got, full[time, node])


def test_nothing_after_a_snapshot_affects_the_outputs_up_to_it():
    edge_index, edge_time = random_edges(20, 60, 600)
    encoder, x = DisentangledEncoder(4), torch.randn(60, 20, 4)
    before = torch.stack(encoder(x, DynamicNeighborhood(edge_index, edge_time, 20, 60)))
    x[31:] = torch.randn(29, 20, 4)
    edge_index[:, edge_time > 30] = torch.randint(20, (2, int((edge_time > 30).sum())))
    after = torch.stack(encoder(x, DynamicNeighborhood(edge_index, edge_time, 20, 60)))
    assert torch.equal(before[:, :31], after[:, :31])
    assert not torch.allclose(before[:, 31], after[:, 31])


def test_without_disentangling_only_one_softmax_is_passed_on():
    hood, x = DynamicNeighborhood(*random_edges(9, 3, 40), 9, 3), torch.randn(9, 4)
    encoder = DisentangledEncoder(4, disentangle=False)
    first, second = encoder.layers
    expected = second(first(encoder.embed(x).expand(3, 9, 16), hood)[0].relu(), hood)[0]
    torch.testing.assert_close(encoder(x, hood)[0], expected)


def test_the_encoder_compiles_and_runs_under_autocast(device):
    hood, x = DynamicNeighborhood(*random_edges(9, 3, 40, device), 9, 3), torch.randn(9, 4, device=device)
    encoder = DisentangledEncoder(4).to(device)
    expected = encoder(x, hood)
    torch.testing.assert_close(torch.compile(encoder, fullgraph=True, backend="aot_eager")(x, hood), expected)
    with torch.autocast(device.type, torch.bfloat16):
        narrowed = encoder(x, hood)[0].float()
    narrowed.sum().backward()
    torch.testing.assert_close(narrowed, expected[0], atol=0.05, rtol=0.05)
    assert encoder.bfloat16()(x.bfloat16(), hood)[0].dtype == torch.bfloat16


def test_shape_errors_give_expected_and_actual():
    hood = DynamicNeighborhood(*random_edges(9, 3, 40), 9, 3)
    with pytest.raises(ValueError, match=r"x must have shape \[3, 9, 4\], got \[9, 3, 4\]"):
        DisentangledEncoder(4)(torch.randn(9, 3, 4), hood)
    with pytest.raises(ValueError, match="width must be a multiple of heads"):
        DisentangledEncoder(4, width=10)


def test_the_modules_import_with_torch_alone():
    heavy = "scipy", "torch_geometric", "duckdb", "matplotlib", "typer", "torch._dynamo"
    script = f"import sys, dyood.ops, dyood.nn; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True).strip() == "[]"
