import pytest
import torch
import torch.nn.functional as F
from encoder_checks import SMALL, encode, normalised, reads, states_at

from dyood.errors import InputError
from dyood.methods.dysat import SelfAttentionNetwork
from dyood.model.blocks.layers import edge_softmax
from dyood.nn.attention import time_encoding


def structural(encoder, x, time):
    (layer,), (skip,) = encoder.structural, encoder.skips
    h = x @ layer.weight
    score = F.leaky_relu(h @ layer.as_target[:, :, None] + (h @ layer.as_source[:, :, None]).mT, 0.2)
    weight = score.masked_fill(normalised(SMALL.links(time)) == 0, -torch.inf).softmax(2)
    return F.elu(weight @ h).transpose(0, 1).flatten(1) + skip(x)


def test_follows_the_dense_equations():
    encoder, x = SelfAttentionNetwork(5, layers=1).eval(), torch.randn(4, 6, 5)
    e = torch.stack([structural(encoder, x[time], time) for time in range(4)], dim=1) + time_encoding(4, 16, x)
    layer = encoder.temporal
    q, k, v = (part(e).unflatten(2, (4, 4)).transpose(1, 2) for part in (layer.query, layer.key, layer.value))
    now, then = torch.arange(4)[:, None], torch.arange(4)
    visible = (then <= now) & (then >= SMALL.first_seen[:, None, None]) | (then == now)
    attended = F.scaled_dot_product_attention(q, k, v, visible[:, None]).transpose(1, 2).flatten(2)
    expected = e + attended + layer.output(attended).relu()
    for time in range(4):
        torch.testing.assert_close(encode(encoder, SMALL, x, states_at(time)).z, expected[:, time])


def test_reads_two_hops_in_each_snapshot_of_the_history():
    assert reads(SelfAttentionNetwork(5), SMALL, 0, 3) == {(0, 1), (1, 1), (2, 1), (0, 2), (0, 3), (3, 3)}


def test_extreme_scores_keep_each_softmax_whole():
    weight = edge_softmax(torch.tensor([1.0, -1, -1e4, 1e4, -1e4]), torch.tensor([0, 0, 1, 1, 3]), 4)
    torch.testing.assert_close(weight, torch.tensor([0.8808, 0.1192, 0, 1, 1]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("setting", [{"heads": 3}, {"heads": 0}, {"layers": 0}, {"dropout": 1.0}])
def test_refuses_bad_settings(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        SelfAttentionNetwork(5, **setting)
