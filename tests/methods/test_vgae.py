import torch
from encoder_checks import SMALL, dense_gcn, encode, normalised, states_at
from torch.distributions import Normal, kl_divergence

from dyood.methods.vgae import VariationalGraphAutoEncoder
from dyood.ops.states import States


def test_trains_on_draws_predicts_the_mean_and_pays_the_divergence():
    encoder, x = VariationalGraphAutoEncoder(5, kl_weight=0.5), torch.randn(4, 6, 5)
    mean, log_sd = dense_gcn(encoder.gcn, normalised(SMALL.edge_index), x[3]).chunk(2, dim=1)
    z, _, penalty = encode(encoder.eval(), SMALL, x, states_at(3))
    torch.testing.assert_close(z, mean)
    torch.testing.assert_close(penalty, 0.5 * kl_divergence(Normal(mean, log_sd.exp()), Normal(0, 1)).sum(1))

    draws = encode(encoder.train(), SMALL, x, States(torch.full((5000,), 0), torch.full((5000,), 3))).z
    standard = (draws - mean[0]) / log_sd[0].exp()
    assert standard.mean(0).abs().max() < 0.06
    assert (standard.std(0) - 1).abs().max() < 0.06
