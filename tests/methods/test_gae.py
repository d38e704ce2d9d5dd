import torch
from encoder_checks import SMALL, dense_gcn, encode, normalised, states_at

from dyood.methods.gae import GraphAutoEncoder


def test_is_a_gcn_on_the_union_of_past_snapshots():
    encoder, x = GraphAutoEncoder(5), torch.randn(4, 6, 5)
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    for time in range(4):
        union = normalised(SMALL.edge_index[:, SMALL.edge_time <= time])
        expected = dense_gcn(encoder.gcn, union, x[time])
        torch.testing.assert_close(encode(encoder, SMALL, x, states_at(time)).z, expected)
