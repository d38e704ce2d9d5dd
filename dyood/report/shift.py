"""A page on how a graph moves over time and between categories, made before any training."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.report import page, shift_findings, shift_plots
from dyood.report.shift_measures import MEASURES, Measure, over_period
from dyood.report.shift_plots import Series
from dyood.report.shift_totals import Totals, class_totals, snapshot_totals

_MOST_GROUPS = len(page.COLORS)
_DEFINITIONS = (
    "Links and nodes are counted per snapshot. A snapshot's nodes are those with a link or a label in it.",
    "A node is new in its first snapshot, and a link is repeated if its pair was linked before. The held-out graph "
    "and each group of links have their own history. Both shares move by themselves while that history is short.",
    "Spectral distance is the mean distance that the eigenvalues of the normalised Laplacian move (Wasserstein-1, from "
    "0 to 2). It compares shape, whatever the size. Directions are ignored, and large snapshots are estimated.",
    "Feature drift is the change in a feature's mean and spread among the snapshot's nodes, in standard deviations "
    "(0 to 2), averaged over the features. A few nodes show some drift by chance alone.",
    "Link correlation is a feature's correlation between the two ends of a link, averaged over the features. For link "
    "prediction the features are those of the snapshot before. Where it falls, a model's cue has weakened.",
    "Periods are pooled over their snapshots. Training leaves out the first snapshot, in which everything is new.",
)


def shift_report(dataset: Dataset, out_dir: str | Path) -> Path:
    """Write ``out_dir/report.html``, one self-contained page, and return its path. Only a shift report is replaced.

    It plots links, degrees, new nodes, repeated links, spectral distance and feature drift over time. It compares the
    training snapshots with the test snapshots and the held-out graph, and the eight largest link groups
    (``graph.environment``) or label classes with each other. Time and memory grow linearly with the links.
    """
    return page.write_page(Path(out_dir) / "report.html", "Distribution shift", _Report(dataset).blocks())


class _Report:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.group_names = dataset, dict(enumerate(dataset.environment_names))
        self.times, self.split = dataset.snapshot_names, dataset.split
        self.totals = self._totals(dataset.graph)
        self.held_out = None if dataset.shifted is None else self._totals(dataset.shifted)
        self.training = self.totals[range(1 if self.split.train.stop > 1 else 0, self.split.train.stop)]

    def _totals(self, graph: DynamicGraph) -> Totals:
        return snapshot_totals(graph, feature_lag=1 if self.dataset.task == "link" else 0)

    def blocks(self) -> Iterator[page.Html]:
        graph = self.dataset.graph
        yield page.element("pre", self.dataset.summary())
        yield from self._findings()
        yield from self._periods()
        yield from self._over_time()
        if graph.environment is not None:
            yield from self._link_groups(graph.environment)
        if graph.labels is not None:
            yield from self._classes(graph.labels)
        yield page.heading("How it is measured")
        yield page.bullets(_DEFINITIONS)

    def _findings(self) -> Iterator[page.Html]:
        graph, test = self.dataset.graph, self.split.test
        names = () if graph.features is None else graph.features.names
        sentences = shift_findings.what_moved(self.training, self.totals[test], names)
        if (labels := graph.labels) is not None:
            before, after = (_class_counts(labels, part) for part in (self.split.train, test))
            sentences += shift_findings.label_mix(before, after, labels.classes)
        yield page.heading("What moved most")
        yield page.paragraph(page.element("strong", "From the training snapshots to the test snapshots"))
        yield page.bullets(sentences)
        if self.held_out is not None:
            yield page.paragraph(page.element("strong", "From the in-distribution to the held-out graph, at test time"))
            yield page.bullets(shift_findings.what_moved(self.totals[test], self.held_out[test], names))

    def _periods(self) -> Iterator[page.Html]:
        series = [
            ("training", self.training),
            ("validation", self.totals[self.split.validation]),
            ("test", self.totals[self.split.test]),
        ]
        if self.held_out is not None:
            series.append(("held-out, test", self.held_out[self.split.test]))
        yield page.heading("By period")
        yield page.paragraph("Distance and drift are measured from the training snapshots.")
        yield _summary_table("Period", series, self.training)
        yield shift_plots.distributions(series, "Degrees and the Laplacian's spectrum in each period.")

    def _over_time(self) -> Iterator[page.Html]:
        series = [("in-distribution", self.totals)]
        if self.held_out is not None:
            series.append(("held-out", self.held_out))
        reference = self.training.pooled()
        shown = _defined_measures(series, reference)
        caption = "Distance and drift are measured from the in-distribution graph's training snapshots."
        yield page.heading("Over time")
        yield shift_plots.over_time(series, reference, shown, self.times, self.split, caption)
        for name, totals in series:
            columns = [map(measure.text, measure.of(totals, reference)) for measure in shown]
            header = ["Snapshot", *(measure.name for measure in shown)]
            yield page.folded(f"Each {name} snapshot", page.table(header, zip(self.times, *columns, strict=True)))

    def _link_groups(self, environment: torch.Tensor) -> Iterator[page.Html]:
        graph, series = self.dataset.graph, []
        largest, count = _largest(environment)
        for group in largest:
            rows = environment == group
            part = graph.replace(edge_index=graph.edge_index[:, rows], edge_time=graph.edge_time[rows], labels=None)
            series.append((self.group_names.get(group, f"group {group}"), self._totals(part)))
        meaning = "Each group's links form a graph of their own, and the whole is the in-distribution graph."
        yield from self._categories("Group", series, self.totals, count, meaning)

    def _classes(self, labels: NodeLabels) -> Iterator[page.Html]:
        largest, count = _largest(labels.target)
        each, whole = class_totals(self.dataset.graph, largest)
        series = [(labels.classes[index], totals) for index, totals in zip(largest, each, strict=True)]
        meaning = (
            "A class is its nodes in the snapshot of their label, with their half of each link and their share of the "
            "spectrum. The whole is all labelled nodes."
        )
        yield from self._categories("Class", series, whole, count, meaning)

    def _categories(self, kind: str, series: Series, whole: Totals, count: int, meaning: str) -> Iterator[page.Html]:
        if count < 2:
            return
        yield page.heading(f"By {kind.lower()}")
        yield page.paragraph(meaning, f" These are the {len(series)} largest of {count:,}." * (count > len(series)))
        yield page.bullets(shift_findings.outliers(series, whole))
        yield _summary_table(kind, series, whole)
        caption = "Distance and drift are measured from the whole in the same snapshot."
        shown = _defined_measures(series, whole)
        yield shift_plots.over_time(series, whole, shown, self.times, self.split, caption)
        yield shift_plots.distributions(series, f"Degrees and the spectrum by {kind.lower()}, over all snapshots.")


def _defined_measures(series: Series, reference: Totals) -> list[Measure]:
    """The measures that have a value somewhere: a graph without features has no feature drift."""
    return [
        measure
        for measure in MEASURES
        if any(np.isfinite(over_period(measure, totals, reference)) for _, totals in series)
    ]


def _summary_table(kind: str, series: Series, reference: Totals) -> page.Html:
    shown = _defined_measures(series, reference)
    rows = (
        [name, *(measure.text(over_period(measure, totals, reference)) for measure in shown)] for name, totals in series
    )
    return page.table([kind, *(measure.name for measure in shown)], rows)


def _largest(members: torch.Tensor) -> tuple[list[int], int]:
    """The most frequent values, and the number of distinct ones."""
    values, counts = np.unique(members.numpy(), return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:_MOST_GROUPS]].tolist(), len(values)


def _class_counts(labels: NodeLabels, snapshots: range) -> np.ndarray:
    within = (labels.time >= snapshots.start) & (labels.time < snapshots.stop)
    return np.bincount(labels.target[within].numpy(), minlength=len(labels.classes))
