"""Predicting the links of snapshot t + 1 from the states of snapshot t."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.data.link_values import LinkInputs
from dyood.data.negatives import NegativeSampler
from dyood.data.periods import whole_snapshots
from dyood.data.schema import Schema
from dyood.errors import InputError
from dyood.model.heads import InnerProduct
from dyood.model.model import Model
from dyood.model.protocols import Problem, Samples
from dyood.ops.integers import sorted_unique
from dyood.ops.states import States
from dyood.tasks import metrics
from dyood.tasks.link.auc import MeanAuc
from dyood.tasks.link.blocks import LinkBlock, link_blocks
from dyood.tasks.link.predictor import LinkPredictor
from dyood.tasks.link.report import link_metrics
from dyood.tasks.task import Metrics, Part, Task, figures, in_size

# Evaluation negatives are seeded by their snapshot alone, so every method, seed and split meets the same ones.
_PAIR_SEED = 1


class LinkTask(Task):
    """Every metric is computed per snapshot, and then averaged over those that have one."""

    lag, ends, head, predictor = 1, 2, InnerProduct, LinkPredictor
    titles: ClassVar = {"auc": "AUC", "precision@10": "P@10", "recall@10": "R@10", "ndcg@10": "NDCG@10"}
    titles_explained = (
        "P@10, R@10 and NDCG@10: the precision, recall and NDCG of ten new partners among all known nodes."
    )
    scores_on_device = True
    recorded, in_percent = ("average_precision", "mrr", "hits@10"), True

    def __init__(self, dataset: Dataset, *, negatives: str = "active") -> None:
        super().__init__(without_unfinished(dataset))
        graph, train = self.graph, self.dataset.split.train
        self._unfinished = dataset.snapshot_names[self.dataset.split.test.stop : dataset.split.test.stop]
        self.negatives, self.steps = negatives, range(max(1, train.start) - 1, train.stop - 1)
        ordered, links = graph.directed or graph.bipartite, LinkInputs.fit(graph, train.stop)
        self.problem = Problem("link", in_size(graph), ordered=ordered, directed=graph.directed, links=links)
        self.about["negatives"] = "stored" if dataset.negatives else negatives
        self.needs = f"a snapshot needs a link, and an unlinked pair for the {negatives} negatives"
        self._sampler = NegativeSampler(graph, range(self.steps.start + 1, train.stop), negatives)
        if not self._sampler.positives.numel():
            raise InputError("the training snapshots after the first have no links to learn from; change --split")
        (self._whole,) = self._blocks(1, torch.device("cpu"))
        if len(self._whole.target) == self._whole.fixed:
            raise InputError(
                f"there are no {negatives} negatives: in every training snapshot, each candidate pair is linked. "
                "A complete graph leaves nothing to predict; a shorter step with --every may help."
            )

    def seen_states(self) -> States:
        graph = self.graph
        links = slice(0, graph.ptr[self.dataset.split.train.stop])
        keys = sorted_unique((graph.edge_time[links] * graph.num_nodes + graph.edge_index[:, links]).flatten())
        return States(keys % graph.num_nodes, keys // graph.num_nodes)

    def draw(self, rng: np.random.Generator) -> Samples:
        return self._whole.draw(rng)

    def blocks(self, count: int, device: torch.device) -> list[LinkBlock]:
        return [self._whole] if count == 1 and device.type == "cpu" else self._blocks(count, device)

    def _blocks(self, count: int, device: torch.device) -> list[LinkBlock]:
        graph = self.graph
        links = slice(graph.ptr[self.steps.start + 1], graph.ptr[self.steps.stop + 1])
        environment = None if graph.environment is None else graph.environment[links]
        return link_blocks(graph, self._sampler, environment, count, device)

    def part(self, graph: DynamicGraph, snapshots: range) -> Part:
        stored = self.dataset.negatives.get("graph" if graph is self.graph else "shifted")
        pairs, targets = [], []
        for time in snapshots:
            if stored is not None:
                negatives = stored[time]
            else:
                sampler = NegativeSampler(graph, range(time, time + 1), self.negatives)
                negatives = sampler.node[sampler.draw(np.random.default_rng((_PAIR_SEED, time)))]
            pairs.append(torch.cat([graph.links(time), negatives], dim=1))
            targets += [torch.ones(graph.links(time).shape[1]), torch.zeros(negatives.shape[1])]
        sizes = torch.tensor([0, *(each.shape[1] for each in pairs)])
        times = torch.tensor(snapshots).repeat_interleave(sizes[1:]) - 1
        samples = Samples.at(graph, torch.cat(pairs, dim=1), times, torch.cat(targets))
        return Part(samples, snapshots, sizes.cumsum(0).tolist())

    def mean_score(self, part: Part, logits: Tensor) -> float | None:
        metrics.check_scores(logits.numpy())
        auc = MeanAuc(part, logits.device)
        return float(auc(logits)) if auc.defined else None

    def scoring(self, part: Part, device: torch.device) -> MeanAuc:
        return MeanAuc(part, device)

    def report(self, part: Part, model: Model, batch_size: int) -> Metrics:
        report, overall = link_metrics(part, model, batch_size)
        if self._unfinished and part.snapshots == self.dataset.split.test:
            report["unfinished"] = self._unfinished[-1]
        return report | {"snapshots": self.named(part, overall)}

    @classmethod
    def describe(cls, scores: Metrics) -> Iterator[str]:
        if paired := figures(scores, {"auc": "AUC", "average_precision": "AP", "mrr": "MRR", "hits@10": "Hits@10"}):
            yield paired
        if ranked := figures(scores, {key: key for key in ("precision@10", "recall@10")} | {"ndcg@10": "NDCG@10"}):
            yield f"{ranked}  (new partners among all known nodes; {scores['ranked_sources']:,} ranked)"
        if "unfinished" in scores:
            last = scores["snapshots"][-1]["name"]
            yield f"{scores['unfinished']} is plainly unfinished, so the test ends with {last}"


def without_unfinished(dataset: Dataset) -> Dataset:
    """The data set with a split that stops before a plainly unfinished period. The graph keeps all its links."""
    whole = whole_snapshots(dataset.graph, dataset.schema or Schema())
    if (split := dataset.split.ending_at(whole, least=2)) is None:
        raise InputError(
            f"{dataset.snapshot_names[-1]} is plainly unfinished, which leaves {whole} whole snapshots where the link "
            f"task needs {3 + bool(dataset.split.test)}; give a shorter step with --every, or a longer history"
        )
    return dataset if split is dataset.split else replace(dataset, split=split)
