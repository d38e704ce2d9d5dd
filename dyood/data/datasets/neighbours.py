"""A generated graph in which it is known which neighbours are invariant and which are spurious."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.errors import InputError

_SIZES = (8, 1, 3)
_ARRIVALS, _CLASSES, _EACH_KIND = 100, 4, 4
_INVARIANT_SHARE, _WOBBLE, _NOISE = 0.6, 0.1, 0.3


def planted_neighbours(level: float = 0.8, *, seed: int = 0) -> tuple[Dataset, Tensor]:
    """Nodes whose class only their neighbours tell, and ``[N]`` booleans that are True for the spurious neighbours.

    Each of the 1,200 labelled nodes arrives with four invariant and four spurious neighbours of its own. A neighbour's
    features name a class and show its kind, but not which kind is to be trusted. With some chance it copies the label,
    and else it names a random class. That chance is always 0.6 for an invariant neighbour. For a spurious one it is
    ``clip(level + 0.1 cos t, 0, 1)`` in a snapshot t before the test, and 0 in the test.

    Example:
        >>> dataset, spurious = planted_neighbours()
        >>> dataset.task, dataset.graph.num_nodes, int(spurious.sum())
        ('node', 10800, 4800)
    """
    if not 0 <= level <= 1:
        raise InputError(f"the level of the spurious neighbours must lie in [0, 1]; got {level}")
    generator = torch.Generator().manual_seed(seed)
    arrival = torch.arange(sum(_SIZES)).repeat_interleave(_ARRIVALS)
    labelled = torch.arange(len(arrival))
    label = torch.randint(_CLASSES, arrival.shape, generator=generator)

    centre = labelled.repeat_interleave(2 * _EACH_KIND)
    time, spurious = arrival[centre], torch.arange(len(centre)) % 2 == 1
    passing = (level + _WOBBLE * time.cos()).clamp(0, 1) * (time < sum(_SIZES[:2]))
    copies = torch.rand(len(centre), generator=generator) < torch.where(spurious, passing, _INVARIANT_SHARE)
    named = torch.where(copies, label[centre], torch.randint(_CLASSES, centre.shape, generator=generator))

    # Both kinds name their class in the same columns, so a model can only mute one kind by attending to the other.
    codes = torch.cat([F.one_hot(named, _CLASSES), F.one_hot(spurious.long(), 2)], dim=1).float()
    features = F.pad(codes, (0, 0, len(labelled), 0))
    features += _NOISE * torch.randn(features.shape, generator=generator)
    graph = DynamicGraph(
        torch.stack([centre, len(labelled) + torch.arange(len(centre))]),
        time,
        features=features,
        labels=NodeLabels(labelled, arrival, label, tuple(f"class {number}" for number in range(_CLASSES))),
    )
    return Dataset.from_graph(graph, split=_SIZES, task="node"), F.pad(spurious, (len(labelled), 0))
