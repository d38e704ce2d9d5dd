import pytest
import torch
from encoder_checks import SMALL, encode, normalised, states_at

from dyood.errors import InputError
from dyood.methods.canet import EnvironmentMixture


def test_mixes_experts_by_the_inferred_environment():
    encoder, x = EnvironmentMixture(5, width=8, prior_weight=2.0).eval(), torch.randn(4, 6, 5)
    h, terms = encoder.embed(x[1]).relu(), []
    for layer in encoder.layers:
        shares = layer.estimator(h).softmax(1)
        both = torch.cat([normalised(SMALL.links(1), loops=False) @ h, h], dim=1)
        h = (h + torch.einsum("nk,koi,ni->no", shares, layer.experts.weight.view(3, 8, 16), both)).relu()
        terms.append((shares * shares.log()).sum(1))
    z, _, penalty = encode(encoder, SMALL, x, states_at(1))
    torch.testing.assert_close(z, encoder.output(h))
    torch.testing.assert_close(penalty, terms[0] + terms[1])


def test_training_draws_the_environment():
    encoder, x = EnvironmentMixture(5), torch.randn(4, 6, 5)
    assert not torch.allclose(*(encode(encoder, SMALL, x, states_at(1)).z for _ in range(2)))


def test_refuses_a_temperature_of_zero():
    with pytest.raises(InputError, match="gumbel_temperature"):
        EnvironmentMixture(5, gumbel_temperature=0)
