"""SILD (Zhang et al., Spectral Invariant Learning for Dynamic Graphs under Distribution Shifts, NeurIPS 2023)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_choice, check_count, check_positive, check_share
from dyood.data.graph import DynamicGraph
from dyood.methods.dida import NODE_DEFAULTS, Intervention
from dyood.methods.method import Method
from dyood.model.blocks.histories import ages
from dyood.model.blocks.layers import GraphAttention
from dyood.model.blocks.message_passing import plan_hops
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.ops.indexing import gather_rows
from dyood.ops.integers import distinct
from dyood.ops.states import States


class SpectralMask(nn.Module):
    """Splits ``[n, length, width]`` trajectories, latest step first, into two patterns by frequency."""

    fourier: Tensor
    inverse: Tensor

    def __init__(self, width: int, length: int, temperature: float, readout: str) -> None:
        super().__init__()
        self.temperature, bins = temperature, length // 2 + 1
        # At these lengths a matrix product is faster than an FFT. Rows hold the real parts, then the imaginary ones.
        transform = torch.fft.rfft(torch.eye(length), dim=0, norm="ortho")
        self.register_buffer("fourier", torch.cat([transform.real, transform.imag]), persistent=False)
        # The latest step of the inverse transform is a weighted sum of the real parts.
        self.register_buffer("inverse", torch.fft.irfft(torch.eye(bins), length, norm="ortho")[:, 0], persistent=False)
        self.scorer = _perceptron(2 * bins * width, 2 * width, bins)
        self.readout = _perceptron(2 * bins * width, 2 * width, width) if readout == "spectrum" else None

    def forward(self, trajectories: Tensor) -> tuple[Tensor, Tensor]:
        spectrum = (self.fourier @ trajectories).unflatten(1, (2, -1))
        mask = (self.scorer(spectrum.flatten(1)) / self.temperature).sigmoid()
        if self.readout is None:
            invariant = ((mask * self.inverse)[:, :, None] * spectrum[:, 0]).sum(1)
            return invariant, trajectories[:, 0] - invariant
        kept = mask[:, None, :, None] * spectrum
        return self.readout(kept.flatten(1)), self.readout((spectrum - kept).flatten(1))


class SpectralEncoder(Encoder):
    """A GAT on each snapshot, then a learned mask on the spectrum of its outputs over time (Zhang et al., 2023).

    With P the Fourier transform of a node's trajectory and ``m = MLP(P)``, the invariant spectrum is
    ``sigmoid(m / mask_temperature) P`` and the variant one is the rest. ``readout="inverse"`` transforms each back and
    takes the current step; ``"spectrum"``, the default for nodes, maps each by one MLP.
    """

    has_variant = capturable = True

    def __init__(
        self,
        in_size: int,
        *,
        width: int = 16,
        heads: int = 2,
        layers: int = 2,
        dropout: float = 0.4,
        trajectory: int = 8,
        mask_temperature: float = 0.5,
        readout: str = "inverse",
    ) -> None:
        super().__init__()
        check_count(1, width=width, heads=heads, layers=layers, trajectory=trajectory)
        check_share(dropout=dropout)
        check_positive(mask_temperature=mask_temperature)
        check_choice("readout", readout, ("inverse", "spectrum"))
        self.width, self.trajectory = width, trajectory
        sizes = [in_size, *[width] * (layers - 1)]
        self.layers = nn.ModuleList(GraphAttention(size, heads, width, dropout) for size in sizes)
        self.between = nn.ModuleList(
            [nn.Identity(), *(nn.Sequential(nn.LayerNorm(width), nn.ReLU()) for _ in sizes[1:])]
        )
        self.mask = SpectralMask(width, trajectory, mask_temperature, readout)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        lags = torch.arange(self.trajectory)
        known = lags <= ages(graph, states)[:, None]
        keys, _, rows = distinct((states.keys()[:, None] - lags)[known])
        steps = torch.full(known.shape, len(keys))  # the row of zeros that forward appends
        steps[known] = rows
        inputs, hops = plan_hops(graph, States.of(keys), len(self.layers), device)
        return Plan(inputs, (hops, steps.flatten().to(device)))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        hops, steps = plan.work
        for before, layer, hop in zip(self.between, self.layers, hops, strict=True):
            x = layer(before(x), hop).mean(1)
        return Encoding(*self.mask(gather_rows(F.pad(x, (0, 0, 0, 1)), steps).view(-1, self.trajectory, self.width)))


def _perceptron(in_size: int, hidden: int, out_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_size, hidden), nn.ReLU(), nn.Linear(hidden, out_size))


SILD = Method(
    SpectralEncoder,
    Intervention,
    defaults={"epochs": 600},
    task_defaults={"node": NODE_DEFAULTS | {"readout": "spectrum", "dropout": 0.0}},
)
