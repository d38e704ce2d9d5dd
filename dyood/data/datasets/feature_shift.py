"""The papers' synthetic shift: added features that reveal the next snapshot's links until the test begins."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.features import NodeFeatures
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.ops.states import States
from dyood.registry import TASKS

MAX_FEATURE_VALUES = 2**28

_WIDTH = 32
_TEST_LEVEL, _WOBBLE = 0.1, 0.05
_LEARNING_RATE, _WEIGHT_DECAY, _PATIENCE = 0.1, 1e-5, 50
_LEAST_GAIN = 0.01
# The loss is a mean over links, so on larger snapshots a fixed weight decay would outweigh it and zero the features.
_LINKS_AT_FULL_DECAY = 20_000
_NON_LINK_ROUNDS = 20


def with_feature_shift(dataset: Dataset, level: float, *, seed: int = 0) -> Dataset:
    """Append 32 features whose bearing on the next snapshot drops at test time (I-DIDA, section 4.4.1).

    For each snapshot t, a share p(t) of the links of t+1 is drawn and filled up to their number with non-links. The
    features X of t are fitted so that sigmoid(X X') reconstructs that sample. ``p(t) = clip(level + 0.05 cos t, 0, 1)``
    where t+1 is a training or validation snapshot, and 0.1 where it is a test snapshot. The paper's levels are 0.4,
    0.6 and 0.8.

    As in the paper, held-out links are merged back first, so the result has no ``shifted`` graph. A graph without
    features gets the new ones beside its activity features.

    Example:
        >>> from dyood.data.datasets import load_dataset
        >>> len(with_feature_shift(load_dataset("demo"), 0.6).graph.features.names)
        48
    """
    if TASKS[dataset.task].reads_labels:
        raise InputError("the feature shift is built from future links, so it needs a link data set")
    if not 0 <= level <= 1:
        raise InputError(f"the feature shift's level must lie in [0, 1], such as 0.4, 0.6 or 0.8; got {level}")
    graph = dataset.whole_graph()
    own_names = (graph.features or graph.activity).names
    shape = (graph.num_snapshots, graph.num_nodes, len(own_names) + _WIDTH)
    if math.prod(shape) > MAX_FEATURE_VALUES:
        raise InputError(
            f"the feature shift would store {math.prod(shape):,} values (snapshots x nodes x features), over the limit "
            f"of {MAX_FEATURE_VALUES:,}; use fewer snapshots, with a longer --every"
        )

    x, nodes = torch.empty(shape), torch.arange(graph.num_nodes)
    for time in range(graph.num_snapshots):
        # A stream per snapshot, so that the test links have no effect on the features before them.
        generator = torch.Generator().manual_seed(int(np.random.default_rng([seed % 2**64, time]).integers(2**63)))
        share = min(max(level + _WOBBLE * math.cos(time), 0), 1) if time + 1 < dataset.split.test.start else _TEST_LEVEL
        x[time, :, :-_WIDTH] = graph.inputs(States(nodes, torch.full_like(nodes, time)))
        x[time, :, -_WIDTH:] = _factorise(graph, _noisy_next_links(graph, time, share, generator), generator)

    names = (*own_names, *(f"shift{column}" for column in range(_WIDTH)))
    features = replace(NodeFeatures.from_tensor(x, graph.num_nodes, graph.num_snapshots), names=names)
    notes = [
        *dataset.notes,
        f"Synthetic feature shift: {_WIDTH} added features reveal about {level:.0%} of the next snapshot's links, and "
        f"{_TEST_LEVEL:.0%} in the test snapshots. They see the future on purpose, so they serve benchmarks only.",
    ]
    negatives = dataset.negatives
    if dataset.shifted is not None:
        notes.append("The feature shift puts the held-out links back, and draws negatives for the merged graph.")
        negatives = {}
    schema = dataset.schema and replace(dataset.schema, features=names)
    graph = graph.replace(features=features)
    return replace(dataset, graph=graph, shifted=None, schema=schema, negatives=negatives, notes=tuple(notes))


def _noisy_next_links(graph: DynamicGraph, time: int, share: float, generator: torch.Generator) -> Tensor:
    """``share`` of the next snapshot's links and as many non-links as they leave out (fewer if it is near complete).

    The last snapshot has no next one, and gets non-links alone.
    """
    following = min(time + 1, graph.num_snapshots - 1)
    links = graph.links(following)
    total = links.shape[1]
    sample = links[:, torch.randperm(total, generator=generator)[: round(share * total) if following > time else 0]]
    for _ in range(_NON_LINK_ROUNDS):
        if sample.shape[1] == total:
            break
        source, target = pairs = _uniform_pairs(graph, total, generator)
        free = (source != target) & ~graph.has_links(source, target, following)
        sample = torch.cat([sample, pairs[:, free]], dim=1)
        _, first = np.unique(graph.link_keys(sample[0], sample[1], 0).numpy(), return_index=True)
        sample = sample[:, np.sort(first)[:total]]
    return sample


def _uniform_pairs(graph: DynamicGraph, count: int, generator: torch.Generator) -> Tensor:
    source = torch.randint(graph.num_sources or graph.num_nodes, (count,), generator=generator)
    return torch.stack([source, torch.randint(graph.num_sources or 0, graph.num_nodes, (count,), generator=generator)])


def _factorise(graph: DynamicGraph, links: Tensor, generator: torch.Generator) -> Tensor:
    """``[N, 32]`` X that minimises the cross-entropy of sigmoid(X X') on ``links`` and as many redrawn random pairs."""
    count = links.shape[1]
    if count == 0:
        return torch.zeros(graph.num_nodes, _WIDTH)
    x = torch.nn.init.xavier_uniform_(torch.empty(graph.num_nodes, _WIDTH), generator=generator)
    x.grad = gradient = torch.zeros_like(x)
    decay = _WEIGHT_DECAY * min(1, _LINKS_AT_FULL_DECAY / count)
    optimizer = torch.optim.Adam([x], lr=_LEARNING_RATE, weight_decay=decay, fused=True)
    linked = (torch.arange(2 * count) < count).float()
    best, best_loss, stalled = x, math.inf, 0
    while stalled < _PATIENCE:
        pairs = torch.cat([links, _uniform_pairs(graph, count, generator)], dim=1)
        source, target = x.index_select(0, pairs[0]), x.index_select(0, pairs[1])
        logits = torch.linalg.vecdot(source, target)
        loss = float(torch.nn.functional.binary_cross_entropy_with_logits(logits, linked))
        stalled += 1
        if loss < best_loss - _LEAST_GAIN:
            best, best_loss, stalled = x.clone(), loss, 0
        # The gradient is written out, because autograd would allocate and add two more [N, 32] arrays a step.
        error = ((logits.sigmoid() - linked) / count)[:, None]
        gradient.zero_().index_add_(0, pairs[0], target.mul_(error)).index_add_(0, pairs[1], source.mul_(error))
        optimizer.step()
    return best
