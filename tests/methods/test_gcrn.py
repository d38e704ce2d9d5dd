import torch
from encoder_checks import SMALL, dense_gcn, encode, normalised, states_at

from dyood.methods.gcrn import RecurrentGCN
from dyood.ops.states import States


def test_is_a_gru_over_snapshot_gcns_from_the_first_link_on():
    encoder, x = RecurrentGCN(5), torch.randn(4, 6, 5)
    memory, expected = torch.zeros(6, 16), []
    for time in range(4):
        remembered = memory * (SMALL.first_seen < time)[:, None]
        memory = encoder.cell(dense_gcn(encoder.gcn, normalised(SMALL.links(time)), x[time]), remembered)
        expected.append(memory)
    states = States(*map(torch.cat, zip(*map(states_at, range(4)), strict=True)))
    torch.testing.assert_close(encode(encoder, SMALL, x, states).z, torch.cat(expected))
