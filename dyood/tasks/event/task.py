"""Predicting each link from all that came strictly before it, under the protocols of DyGLib and TGB."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_choice
from dyood.data.dataset import Dataset, Split
from dyood.data.graph import DynamicGraph
from dyood.data.schema import Schema
from dyood.data.stream import BATCH, Integers, Stream, exact_times
from dyood.data.timeline import Timeline
from dyood.errors import InputError
from dyood.model.model import Model
from dyood.model.protocols import Problem, Samples
from dyood.ops.states import States
from dyood.tasks import metrics
from dyood.tasks.event.heads import ExactHead, SnapshotProduct
from dyood.tasks.event.predictor import EventPredictor
from dyood.tasks.event.scoring import View
from dyood.tasks.link.task import LinkTask
from dyood.tasks.precision import MeanPrecision
from dyood.tasks.task import Metrics, Part, Task, figures, in_size

KINDS = {"random": "average_precision", "historical": "historical_ap", "inductive": "inductive_ap"}
# A training link's negatives: any targets, earlier partners of its source, and any earlier pairs.
_CONTRASTS = {"random": (8, 2, 0), "historical": (7, 0, 3)}
_MOST_TRAINING_LINKS, _LINKS_AT_ONCE, _MOST_VALIDATION_LINKS = 1 << 18, 1 << 11, 1 << 16
_RANKED_PAIRS, _FEWEST_RANKED, _PAIRS_AT_ONCE = 1 << 19, 32, 1 << 20
_SEED = 5  # of evaluation, so that every method and seed meets the same negatives


def group_losses(logits: Tensor, target: Tensor) -> Tensor:
    """A softmax plus a logistic loss, where a row has a link and then its negatives.

    ``target`` then has the log of how much each pair was oversampled, which is taken off so that it biases nothing.
    """
    logits = logits - target
    return F.softplus(-logits[:, 0]) + F.softplus(logits[:, 1:]).mean(1) - logits.log_softmax(1)[:, 0]


class EventTask(Task):
    """``docs/exact-times.md`` has the protocol.

    Args:
        negatives: what training and the choice of the epoch aim at: "random" or "historical".
        step: the snapshots of a method that reads snapshots, as ``--every`` would give them; the graph's by default.
    """

    exact = True
    lag, ends, head, predictor = 1, 2, SnapshotProduct, EventPredictor
    scores_on_device = True
    titles: ClassVar = {
        "average_precision": "AP",
        "historical_ap": "historical",
        "inductive_ap": "inductive",
        "mrr": "MRR",
    }
    titles_explained = (
        "AP is against random negatives, and the next two are APs against earlier pairs. MRR ranks among all targets."
    )
    recorded, chooses_settings, in_percent = ("auc", "hits@10"), "aimed_ap", True
    needs = "they need a link"

    def __init__(self, dataset: Dataset, *, negatives: str = "random", step: str = "") -> None:
        super().__init__(dataset)
        check_choice("negatives", negatives, tuple(_CONTRASTS))
        graph, self._timeline = dataset.graph, (dataset.schema or Schema()).timeline
        time = exact_times(graph).numpy()
        if (self._timeline.snapshots(time).clip(min=0) != graph.events.edge_time.numpy()).any():
            raise InputError("the event task needs times that match the snapshots; load the links with --every event")
        self.negatives, self.step = negatives, self._step(step, time)
        self._views: dict[DynamicGraph, View] = {}
        self._view = self._view_of(graph)
        self.graph, self.stream = self._view.graph, self._view.stream
        self.training_links = self.stream.within(dataset.split.train)
        if not len(self.training_links):
            raise InputError("the training part has no links to learn from; change --split")
        # A snapshot that reaches into the validation part is not trained on.
        bounds = self._timeline.starts(np.array([dataset.split.train.start, dataset.split.train.stop]))
        first, stop = self._view.timeline.snapshots(bounds).tolist()
        self._trained_on, self.steps = range(first, stop), range(max(0, first - 1), max(1, stop - 1))
        self.problem = Problem("event", in_size(graph), ordered=graph.directed or graph.bipartite)
        self.about |= {"trained_against": negatives, "step": self._view.timeline.step_name}
        self._exact_head: ExactHead | None = None

    def _step(self, step: str, time: np.ndarray) -> Timeline | None:
        if not step:
            return None
        try:
            timeline = Timeline.fit(time, self._timeline.format, step)
            timeline.count(time)
        except InputError as error:
            message = error.args[0].replace("be event, ", "be ").replace("--every ", "the setting step ", 1)
            raise InputError(message.replace("with --every", "in the setting step")) from None
        return timeline

    def train_at_exact_times(self, model: Model, head: ExactHead) -> None:
        """From now on a sample is a link with its negatives, as the head describes them."""
        self._exact_head, self.about["step"], model.loss = head, "event", group_losses

    def seen_states(self) -> States:
        links = self.training_links
        time = torch.from_numpy(self._view.timeline.snapshots(self.stream.time[links]))
        time = time.clamp(0, max(0, self._trained_on.stop - 1))
        return Samples.at(self.graph, torch.from_numpy(self.stream.ends[:, links]), time).states

    def draw(self, rng: np.random.Generator) -> Samples:
        return self._by_snapshot.draw(rng) if self._exact_head is None else self._groups

    @cached_property
    def _by_snapshot(self) -> LinkTask:
        if len(self._trained_on) < 2:
            raise InputError("a method that reads snapshots needs two in the training part; set a shorter step")
        dataset = Dataset(self.graph, Split(self._trained_on, range(0), range(0)))
        return LinkTask(dataset, negatives="uniform" if self.negatives == "random" else self.negatives)

    @cached_property
    def _groups(self) -> Samples:
        """Negatives are drawn and described once, which costs less than an epoch's steps and does as well."""
        head, view, links = self._exact_head, self._view, self.training_links[-_MOST_TRAINING_LINKS:]
        assert head is not None
        if head.reads_states and self.graph.features is not None and self.graph.features.time.any():
            links = links[view.states(self.stream.time[links]) >= 0]  # the first snapshot's rows may be later
            if not len(links):
                raise InputError("dated features need two snapshots in the training part; set a shorter step")
        pairs, excess = self.stream.contrasts(links, *_CONTRASTS[self.negatives], np.random.default_rng(_SEED))
        ends, time, facts = torch.from_numpy(pairs), torch.from_numpy(self.stream.time[links]), torch.empty(0)
        for part in (slice(start, start + _LINKS_AT_ONCE) for start in range(0, len(links), _LINKS_AT_ONCE)):
            described = head.describe(self.graph, ends[:, part].flatten(1), time[part].repeat_interleave(ends.shape[2]))
            if not len(facts):
                facts = described.new_empty(*excess.shape, *described.shape[1:], dtype=torch.float16)
            facts[part] = described.unflatten(0, (-1, ends.shape[2]))
        nodes = pairs.transpose(0, 2, 1).reshape(-1, len(links)) if head.reads_states else pairs[:, :, 0]
        return replace(view.samples(nodes, time.numpy(), torch.from_numpy(excess)), facts=facts)

    def _view_of(self, graph: DynamicGraph) -> View:
        """The view of a graph in the data set's snapshots, or the one that a graph came from."""
        if graph not in self._views:
            view = View(graph, self._timeline, self.step)
            self._views |= {graph: view, view.graph: view}
        return self._views[graph]

    def part(self, graph: DynamicGraph, snapshots: range, most: int | None = None) -> Part:
        """The links of some of the data set's snapshots, each followed by its negative of the aimed-at kind."""
        view = self._view_of(graph)
        stream, links = view.stream, view.stream.within(snapshots)[:most]
        pairs = np.stack([stream.ends[:, links], negatives_of(stream, links, self.negatives)], 2).reshape(2, -1)
        samples = view.samples(pairs, stream.time[links].repeat(2), torch.tensor([1.0, 0.0]).repeat(len(links)))
        ptr = 2 * np.searchsorted(stream.snapshot[links], np.arange(snapshots.start, snapshots.stop + 1))
        return Part(samples, snapshots, ptr.tolist())

    def validation_part(self) -> Part:
        part = self.part(self.graph, self.dataset.split.validation, _MOST_VALIDATION_LINKS)
        return part if len(part.samples) else super().validation_part()

    def mean_score(self, part: Part, logits: Tensor) -> float | None:
        return by_batch(metrics.average_precision, logits.numpy()[::2], logits.numpy()[1::2])

    def scoring(self, part: Part, device: torch.device) -> MeanPrecision:
        place = torch.arange(len(part.samples))
        return MeanPrecision(place // (2 * BATCH), place % 2 == 0, device)

    def report(self, part: Part, model: Model, batch_size: int) -> Metrics:
        view = self._view_of(part.samples.graph)
        stream, links = view.stream, view.stream.within(part.snapshots)
        time, ends = stream.time[links], stream.ends[:, links]
        positive = view.logits(model, ends, time, batch_size)
        negative = {kind: view.logits(model, negatives_of(stream, links, kind), time, batch_size) for kind in KINDS}

        def scores(rows: np.ndarray | slice) -> Metrics:
            own = positive[rows]
            found = {key: by_batch(metrics.average_precision, own, negative[kind][rows]) for kind, key in KINDS.items()}
            return found | {"auc": by_batch(metrics.auc, own, negative["random"][rows]), "links": len(own)}

        count = min(len(links), max(_FEWEST_RANKED, _RANKED_PAIRS // max(1, len(stream.seen_as(1)))))
        ranked = np.sort(np.random.default_rng(_SEED).choice(links, count, replace=False))
        report = scores(slice(None)) | metrics.ranking_metrics(rank_links(view, model, ranked, batch_size))
        cold = (stream.first_time[ends] >= time).any(0)
        report |= {"ranked_links": count, "aimed_ap": report[KINDS[self.negatives]]}
        rows = [scores(stream.snapshot[links] == snapshot) for snapshot in part.snapshots]
        return report | {"seen": scores(~cold), "cold": scores(cold), "snapshots": self.named(part, rows)}

    @classmethod
    def describe(cls, scores: Metrics) -> Iterator[str]:
        if scores["links"]:
            yield f"AP against negatives: {figures(scores, {key: kind for kind, key in KINDS.items()})}"
            ranked = figures(scores, {"mrr": "MRR", "hits@10": "Hits@10"})
            yield f"{ranked}  (among all targets; {scores['ranked_links']:,} of {scores['links']:,} links ranked)"


def negatives_of(stream: Stream, links: Integers, kind: str) -> Integers:
    """One negative for each of a part's links. Inductive ones are the historical ones that are new in the part."""
    if not len(links):
        return stream.ends[:, :0]
    rng = np.random.default_rng((_SEED, list(KINDS).index(kind), links[0]))
    if kind == "random":
        return stream.random_negatives(links, rng)
    return stream.earlier_negatives(links, links[0] if kind == "inductive" else 0, rng)


def by_batch(metric: Callable[..., float | None], positive: np.ndarray, negative: np.ndarray) -> float | None:
    batches = (slice(start, start + BATCH) for start in range(0, len(positive), BATCH))
    return metrics.mean_of_known(metric(positive[batch], negative[batch]) for batch in batches)


def rank_links(view: View, model: Model, links: Integers, batch_size: int = 0) -> np.ndarray:
    """Each link's rank among all targets but the others that its source links to at that time, as in TGB."""
    stream, targets = view.stream, view.stream.seen_as(1)
    ranks: list[np.ndarray] = [np.empty(0)]
    size = max(1, _PAIRS_AT_ONCE // max(1, len(targets)))
    for part in (links[start : start + size] for start in range(0, len(links), size)):
        (source, target), time = stream.ends[:, part], stream.time[part]
        pairs = np.stack(np.broadcast_arrays(source[:, None], targets))
        logits = view.logits(model, pairs.reshape(2, -1), time.repeat(len(targets)), batch_size).reshape(len(part), -1)
        own = logits[np.arange(len(part)), np.searchsorted(targets, target)]
        logits[pairs[0] == pairs[1]] = -np.inf
        for row, span in enumerate(map(slice, stream.before(time), np.searchsorted(stream.time, time, "right"))):
            logits[row, np.isin(stream.keys(pairs[:, row]), stream.keys(stream.ends[:, span]))] = -np.inf
        ranks.append(metrics.ranks_among(own, logits))
    return np.concatenate(ranks)
