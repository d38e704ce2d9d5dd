"""EAGLE (Yuan et al., NeurIPS 2023), after its authors' code at github.com/RingBDStack/EAGLE."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_heads, check_share
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.methods.method import Method
from dyood.model.blocks.histories import Packing, pack_histories
from dyood.model.blocks.layers import draw_gaussian, gaussian_kl
from dyood.model.blocks.message_passing import Hop, degrees, plan_hops
from dyood.model.model import Model
from dyood.model.objective import Objective, Terms
from dyood.model.protocols import Batch, Encoder, Encoding, Plan, Problem, Task
from dyood.nn import ranks
from dyood.ops import pair_dot
from dyood.ops.indexing import gather_rows
from dyood.ops.integers import rows_among
from dyood.ops.states import States

_PAST_SHARE = 0.15
_LATENT_SIZE = 8


class _Stage(NamedTuple):
    """A layer's index. Only states with a link are routed: ``ends`` holds their rows, then their other neighbours'."""

    hop: Hop
    ends: Tensor
    share: Tensor
    packing: Packing


def route(x: Tensor, hop: Hop, share: Tensor, steps: int) -> Tensor:
    """Divide each neighbour among the channels by its agreement with them, and sum. Each edge counts ``share``.

    ``x`` is ``[sources, channels, size]`` with channels of unit length; the result has a row per target.
    """
    channels = [channel.contiguous() for channel in x.unbind(1)]
    own = [channel[: hop.targets] for channel in channels]
    weights = (share / len(channels)).expand(len(channels), -1)
    for step in range(steps):
        sums = [first + hop.propagate(each, weight) for first, each, weight in zip(own, channels, weights, strict=True)]
        if step < steps - 1:
            scores = [pair_dot(_unit(total), each, hop.pairs) for total, each in zip(sums, channels, strict=True)]
            weights = torch.stack(scores).softmax(0) * share
    return torch.stack(sums, dim=1)


def remember(current: Tensor, sizes: list[int]) -> Tensor:
    """``e_t = 0.85 c_t + 0.15 mean_{s<t} sigmoid(s) e_s`` along packed histories, with ``e_0 = c_0``."""
    first, *later = current.split(sizes)
    steps, total = [first], torch.zeros_like(first)
    for age, step in enumerate(later, 1):
        total = total[: len(step)].add(steps[-1][: len(step)], alpha=1 / (1 + math.exp(1 - age)))
        steps.append(step.lerp(total / age, _PAST_SHARE))
    return torch.cat(steps)


def variant_channels(past: Tensor, packing: Packing) -> Tensor:
    """``[states, channels]``: whether a channel is among those that vary most over the state's history.

    Channels are sorted by variance. The cut moves up from the least while that widens the gap between the two means.
    """
    totals: list[Tensor] = []
    for step in torch.stack([past.mean(2), past.square().mean(2), torch.ones_like(past[..., 0])], 1).split(
        packing.sizes
    ):
        totals.append(step + totals[-1][: len(step)] if totals else step)
    total, squares, count = gather_rows(torch.cat(totals), packing.rows).unbind(1)
    variance = squares / count - (total / count).square()
    ordered, channels = variance.sort(1).values, variance.shape[1]
    below, cut = ordered[:, :-1].cumsum(1), torch.arange(1, channels, device=past.device)
    gap = (ordered.sum(1, keepdim=True) - below) / (channels - cut) - below / cut
    moves = (gap.diff(dim=1) > 0).cumprod(1).sum(1, keepdim=True)
    return variance >= ordered.gather(1, moves + 1)


class ChannelEncoder(Encoder):
    """Routes each snapshot's neighbours among ``channels`` latent environments (Yuan et al., 2023).

    Each layer routes, then mixes in the node's past. The only weights are one affine map of the features. The variant
    pattern is the embedding with zeros in its invariant channels.
    """

    has_variant = capturable = True

    def __init__(
        self,
        in_size: int,
        *,
        width: int = 128,
        channels: int = 4,
        layers: int = 2,
        routing_steps: int = 3,
        neighbor_cap: int = 1,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        check_count(2, channels=channels)
        check_heads(width, channels, "channels")
        check_count(1, layers=layers, routing_steps=routing_steps, neighbor_cap=neighbor_cap)
        check_share(dropout=dropout)
        self.width, self.channels, self.layers = width, channels, layers
        self.routing_steps, self.neighbor_cap = routing_steps, neighbor_cap
        self.embed, self.dropout = nn.Linear(in_size, width), nn.Dropout(dropout)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        stages: list[_Stage] = []
        for _ in range(self.layers):
            past, packing = pack_histories(graph, states, device)
            keys = past.keys()
            linked = degrees(graph, past).nonzero()[:, 0]
            ends, (hop,) = plan_hops(graph, States.of(keys[linked]), 1, device, loops=False)
            rows, others = rows_among(keys, ends.keys().cpu())
            share = gather_rows((self.neighbor_cap / hop.target_ptr.diff()).clamp_max(1), hop.pairs[0])
            stages.insert(0, _Stage(hop, rows.to(device), share, packing))
            states = States.of(torch.cat([keys, others]))
        return Plan(states, stages)

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        h = self.embed(x).unflatten(1, (self.channels, -1))
        for depth, (hop, ends, share, packing) in enumerate(plan.work):
            h = _unit(self.dropout(F.leaky_relu(h)) if depth else h)
            routed = route(gather_rows(h, ends), hop, share, self.routing_steps)
            past = remember(h[: sum(packing.sizes)].index_copy(0, ends[: hop.targets], routed), packing.sizes)
            h = gather_rows(past, packing.rows)
        variant = h.detach() * variant_channels(past.detach(), packing)[:, :, None]
        return Encoding(h.flatten(1), variant.flatten(1))


class ChannelGenerator(nn.Module):
    """A conditional VAE of single channel vectors, given the channel's number."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.channels = channels
        self.encoder = nn.Linear(size + channels, 2 * _LATENT_SIZE)
        self.decoder = nn.Linear(_LATENT_SIZE + channels, size)

    def losses(self, observed: Tensor) -> Tensor:
        """``[n]`` mean squared error plus divergence over the channels of ``[n, channels, size]`` vectors."""
        mean, log_sd = self.encoder(self._labelled(observed)).chunk(2, dim=2)
        rebuilt = self.decoder(self._labelled(draw_gaussian(mean, log_sd, training=True)))
        return ((rebuilt - observed).square().sum(2) + gaussian_kl(mean, log_sd)).mean(1)

    @torch.no_grad()
    def draw(self, count: int) -> Tensor:
        latent = torch.randn(count, self.channels, _LATENT_SIZE, device=self.decoder.weight.device)
        return self.decoder(self._labelled(latent))

    def _labelled(self, vectors: Tensor) -> Tensor:
        labels = torch.eye(self.channels, device=vectors.device).expand(len(vectors), -1, -1)
        return torch.cat([vectors, labels], dim=2)


class ChannelIntervention(Objective):
    """Task loss + ``intervention_weight`` * the variance of the loss when variant channels are replaced.

    Each of ``interventions`` rounds gives the nodes of ``intervened_samples`` samples new variant channels: those of
    other states, or for a ``generated_share`` of them, draws from a generator.
    """

    def __init__(
        self,
        problem: Problem,
        width: int,
        *,
        intervention_weight: float = 2.5,
        interventions: int = 10,
        intervened_samples: int = 128,
        generated_share: float = 0.01,
    ) -> None:
        super().__init__(problem, width)
        check_count(2, interventions=interventions)
        check_count(1, intervened_samples=intervened_samples)
        check_share(generated_share=generated_share)
        self.intervention_weight, self.interventions = intervention_weight, interventions
        self.intervened_samples, self.generated_share = intervened_samples, generated_share

    def prepare(self, model: Model, task: Task) -> None:
        encoder = model.encoder
        if not isinstance(encoder, ChannelEncoder):
            raise InputError("this objective needs channels, which only the encoder eagle has")
        self.generator = ChannelGenerator(encoder.channels, encoder.width // encoder.channels).to(model.device)

    def forward(self, model: Model, batch: Batch) -> Terms:
        prediction = model(batch)
        if not self.intervention_weight:
            return {"task": prediction.risk}
        z, variant = (part.unflatten(1, (self.generator.channels, -1)) for part in prediction.encoding[:2])
        first, total = ranks.batch_position(len(batch.target), model.device)
        drawn = ranks.agreed(torch.randint(total, (self.intervened_samples,), device=model.device)) - first
        chosen = drawn[(drawn >= 0) & (drawn < len(batch.target))]
        ends = batch.rows[:, chosen].flatten()
        own, replaced = gather_rows(z, ends), gather_rows(variant, ends).any(2, keepdim=True)
        mixed = torch.where(replaced, self._donors(variant, batch.rows)[:, : len(ends)], own)

        rounds = self.interventions
        rows = torch.arange(rounds * len(ends), device=model.device).view(rounds, len(batch.rows), len(chosen))
        repeated = chosen.repeat(rounds)
        features = None if batch.features is None else batch.features[repeated]
        logits = model.head(mixed.flatten(2).flatten(0, 1), rows.transpose(0, 1).flatten(1), features)
        losses = model.loss(logits, batch.target[repeated]).view(rounds, len(chosen))
        variance = (ranks.sum_over_ranks(losses.sum(1)) / self.intervened_samples).var()
        generation = ranks.batch_mean(self.generator.losses(own.detach()))
        return {"task": prediction.risk, "intervention": self.intervention_weight * variance, "generator": generation}

    def _donors(self, variant: Tensor, rows: Tensor) -> Tensor:
        """``[interventions, nodes, channels, size]`` replacements, for as many nodes as the chosen samples can have."""
        states, channels, size = variant.shape
        count = self.interventions * self.intervened_samples * len(rows)
        channel = (variant.any(2) + torch.rand(states, channels, device=variant.device)).argmax(1)
        pool = variant[torch.arange(states, device=variant.device), channel]
        observed = ranks.draw_samples(pool, count * channels, rows.flatten()).view(count, channels, size)
        generated = (torch.rand(count, device=variant.device) < self.generated_share).nonzero().flatten()
        observed[generated] = self.generator.draw(len(generated))
        return observed.unflatten(0, (self.interventions, -1))


def _unit(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-12).rsqrt()


# Untrained, its inner products already rank links well, and validation dips for long before it passes that start.
EAGLE = Method(
    ChannelEncoder,
    ChannelIntervention,
    defaults={"lr": 0.02, "epochs": 180, "patience": 180},
    task_defaults={"node": {"neighbor_cap": 5, "patience": 50}},
)
