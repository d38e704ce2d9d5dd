"""Training's negatives, and the AUC that picks the epoch."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from method_checks import community_graph, small_dataset
from sklearn.metrics import roc_auc_score

from dyood import DynamicGraph, Trainer
from dyood.data.negatives import NEGATIVE_KINDS, NegativeSampler
from dyood.tasks.link.blocks import link_blocks

CPU = torch.device("cpu")


def triples(samples, target):
    chosen = samples.target == target
    return list(zip(*samples.nodes[:, chosen].tolist(), (samples.time[chosen] + 1).tolist(), strict=True))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 99),
    st.integers(4, 40),
    st.sampled_from([{}, {"directed": True}, {"num_sources": 2}]),
    st.sampled_from(NEGATIVE_KINDS),
    st.integers(1, 7),
)
def test_blocks_hold_each_link_once_and_only_distinct_non_links(seed, nodes, options, kind, count):
    rng = np.random.default_rng(seed)
    sources = options.get("num_sources")
    ends = np.stack([rng.integers(sources or nodes, size=80), rng.integers(sources or 0, nodes, size=80)])
    graph = DynamicGraph(torch.tensor(ends), torch.arange(80) % 4, num_nodes=nodes, **options)
    drawn = [each.draw(rng) for each in link_blocks(graph, NegativeSampler(graph, range(1, 4), kind), None, count, CPU)]
    links = [(*pair, time) for time in range(1, 4) for pair in graph.links(time).T.tolist()]
    assert sorted(each for samples in drawn for each in triples(samples, 1)) == sorted(links)
    negatives = [each for samples in drawn for each in triples(samples, 0)]
    assert len(set(negatives)) == len(negatives) <= len(links)
    assert not set(negatives) & set(links)
    for source, target, time in negatives:
        assert source != target if graph.directed else source < target
        assert sources is None or source < sources <= target
        assert kind != "historical" or any(
            graph.has_links(*torch.tensor([[source], [target], [t]])) for t in range(time)
        )


def test_every_free_pair_is_drawn_equally_often():
    graph, rng = community_graph(nodes=12, snapshots=2, links=20), np.random.default_rng(0)
    (block,) = link_blocks(graph, NegativeSampler(graph, range(1, 2)), None, 1, CPU)
    counts = Counter(each for _ in range(600) for each in triples(block.draw(rng), 0))
    active, links = len(graph.active_nodes(1)), graph.links(1).shape[1]
    assert len(counts) == active * (active - 1) // 2 - links
    assert list(counts.values()) == pytest.approx([600 * links / len(counts)] * len(counts), rel=0.25)


def test_the_auc_on_the_device_is_the_mean_of_the_snapshots(device):
    task = Trainer(small_dataset(), "erm").task
    part = task.part(task.graph, range(2, 6))
    logits = (2 * torch.randn(len(part.samples))).round()  # with ties, and zeros of both signs
    expected = np.mean([roc_auc_score(part.samples.target[span], logits[span]) for span in part.spans()])
    assert task.scoring(part, device)(logits.to(device)).item() == pytest.approx(expected)
    assert task.scoring(part, device)(logits.to(device) * torch.nan).isnan()
