import pytest
import torch
from encoder_checks import SMALL, reads
from method_checks import small_dataset

from dyood.methods.sild import SpectralEncoder, SpectralMask
from dyood.training.trainer import Trainer


@pytest.mark.parametrize("length", [1, 5, 8])
@pytest.mark.parametrize("readout", ["inverse", "spectrum"])
def test_patterns_come_from_complementary_masks_on_the_spectrum(length, readout):
    layer, trajectories = SpectralMask(4, length, 0.5, readout), torch.randn(7, length, 4)

    def flat(spectrum):
        return torch.cat([spectrum.real, spectrum.imag], dim=1).flatten(1)

    spectrum = torch.fft.rfft(trajectories, dim=1, norm="ortho")
    logits = layer.scorer(flat(spectrum))[:, :, None] / 0.5
    for pattern, sign in zip(layer(trajectories), (1, -1), strict=True):
        masked = (sign * logits).sigmoid() * spectrum
        inverse = torch.fft.irfft(masked, length, dim=1, norm="ortho")[:, 0]
        torch.testing.assert_close(pattern, inverse if readout == "inverse" else layer.readout(flat(masked)))


def test_the_trajectory_has_a_fixed_length():
    latest = {(0, 2), (0, 3), (3, 3)}
    assert reads(SpectralEncoder(5, trajectory=2), SMALL, 0, 3) == latest
    assert reads(SpectralEncoder(5, trajectory=8), SMALL, 0, 3) == latest | {(0, 1), (1, 1), (2, 1)}


def test_the_penalty_is_in_the_loss():
    plain, penalised = (Trainer(small_dataset(), "sild", {"intervention_weight": w}).run_epoch() for w in (0, 100))
    assert penalised.loss > plain.loss
