import pytest
import torch
import torch.nn.functional as F
from encoder_checks import SMALL, encode, normalised, states_at
from method_checks import small_dataset

from dyood.errors import InputError
from dyood.methods.eagle import ChannelEncoder, variant_channels
from dyood.model.blocks.histories import Packing
from dyood.training.trainer import Trainer


def routed(x, time, steps, cap):
    linked = (normalised(SMALL.links(time), loops=False) > 0).float()
    share = linked * (cap / linked.sum(1, keepdim=True).clamp_min(1)).clamp_max(1)
    agreement = torch.zeros(6, 6, x.shape[1])
    for _ in range(steps):
        total = x + torch.einsum("uv,uvk,vkd->ukd", share, agreement.softmax(2), x)
        agreement = torch.einsum("ukd,vkd->uvk", F.normalize(total, dim=2), x)
    return total


@pytest.mark.parametrize("cap", [1, 15])
def test_follows_the_dense_equations(cap):
    encoder = ChannelEncoder(5, width=12, channels=3, routing_steps=3, neighbor_cap=cap).eval()
    x = torch.randn(4, 6, 5)
    h = encoder.embed(x).unflatten(2, (3, 4)).detach()
    for depth in range(2):
        h = F.normalize(F.leaky_relu(h) if depth else h, dim=3)
        h = torch.stack([routed(h[time], time, 3, cap) for time in range(4)])
        for node, first in enumerate(SMALL.first_seen.tolist()):
            for time in range(first + 1, 4):
                weights = torch.arange(time - first).sigmoid()[:, None, None]
                h[time, node] = 0.85 * h[time, node] + 0.15 * (weights * h[first:time, node]).mean(0)
    for time in range(4):
        torch.testing.assert_close(encode(encoder, SMALL, x, states_at(time)).z, h[time].flatten(1))


def test_channels_are_variant_once_they_have_varied():
    past = torch.zeros(3, 4, 2)  # one history of three steps
    past[0, 0, 0], past[2, 1], past[2, 3] = 0.1, 5.0, -5.0
    variant = variant_channels(past, Packing([1, 1, 1], torch.tensor([1, 2])))
    assert variant.tolist() == [[True, False, False, False], [False, True, False, True]]


def test_interventions_replace_only_variant_channels():
    trainer = Trainer(small_dataset(), "eagle", {"interventions": 3, "intervened_samples": 20})
    seen = []
    trainer.model.head.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    trainer.model.encoder.register_forward_hook(lambda *call: seen.append(call[2]))
    trainer.run_epoch()
    channels = trainer.model.encoder.channels
    z, variant, mixed = (part.unflatten(1, (channels, -1)) for part in (seen[0].z, seen[0].variant, seen[2]))
    invariant = ~variant.any(2)
    kept = (mixed[:, None] == z).all(3)
    assert (kept | ~invariant).all(2).any(1).all()  # each row has all the invariant channels of some state
    assert kept.all(2).any(1).float().mean() < 0.1
    assert not torch.equal(*mixed.chunk(3)[:2])


@pytest.mark.parametrize("task", ["link", "node"])
def test_the_variance_is_in_the_loss(task):
    low, high = (Trainer(small_dataset(task), "eagle", {"intervention_weight": w}).run_epoch() for w in (1, 1000))
    assert high.loss > low.loss


def test_the_generator_learns_and_supplies_replacements():
    trainer = Trainer(small_dataset(), "eagle", {"epochs": 10})
    generator, encoder = trainer.objective.generator, trainer.model.encoder
    before = generator.decoder.weight.clone()
    trainer.fit()
    assert not torch.allclose(before, generator.decoder.weight, atol=1e-2)
    trainer.objective.generated_share = 0.5
    variant = torch.full((5, encoder.channels, encoder.width // encoder.channels), 7.0, device=trainer.device)
    donors = trainer.objective._donors(variant, torch.arange(5, device=trainer.device)[None])
    assert float((donors == 7).float().mean()) == pytest.approx(0.5, abs=0.05)


def test_the_objective_refuses_an_encoder_without_channels():
    with pytest.raises(InputError, match="needs channels"):
        Trainer(small_dataset(), "eagle", {"encoder": "gcrn"})
