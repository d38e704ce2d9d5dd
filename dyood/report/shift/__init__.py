"""A page on how a graph moves over time and between categories, made before any training."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import dyood.report.shift.figures as figures
from dyood.data.dataset import Dataset, as_dataset
from dyood.errors import InputError
from dyood.registry import TASKS
from dyood.report.page import COLORS, write_page
from dyood.report.shift.findings import label_mix, outliers, what_moved
from dyood.report.shift.measures import Contrast
from dyood.report.shift.totals import Totals, class_totals, snapshot_totals


def shift_report(dataset: Dataset, out_dir: str | Path) -> Path:
    """Write ``out_dir/report.html``, one self-contained page, and return its path. Only a shift report is replaced.

    It plots links, degrees, new nodes, repeated links, spectral distance and feature drift over time. It compares the
    training snapshots with the test snapshots and the held-out graph, and the eight largest link groups
    (``graph.environment``) or label classes with each other. Time and memory grow linearly with the links.
    """
    dataset = as_dataset(dataset)
    graph, split, lag = dataset.graph, dataset.split, TASKS[dataset.task].lag
    if not split.test:
        raise InputError("the shift report compares training with the test snapshots, but --split gives none")
    totals, names = snapshot_totals(graph, feature_lag=lag), () if graph.features is None else graph.features.names
    training, test = (
        totals[range(max(split.train.start, int(split.train.stop > 1)), split.train.stop)],
        totals[split.test],
    )
    graphs = [("in-distribution", totals)]
    periods = [("training", training), ("validation", totals[split.validation]), ("test", test)]
    mix = label_mix(graph.labels, split.train, split.test) if graph.labels and graph.labels.classes else []
    moves = {"From the training snapshots to the test snapshots": what_moved(training, test, names) + mix}
    if dataset.shifted is not None:
        shifted = snapshot_totals(dataset.shifted, feature_lag=lag)
        graphs.append(("held-out", shifted))
        periods.append(("held-out, test", later := shifted[split.test]))
        moves["From the in-distribution to the held-out graph, at test time"] = what_moved(test, later, names)
    return write_page(
        Path(out_dir) / "report.html",
        "shift.html",
        "Distribution shift",
        dataset=dataset,
        moves=moves,
        periods=Contrast(periods, training),
        graphs=Contrast(graphs, training.pooled()),
        categories=_categories(dataset, totals, lag),
        outliers=outliers,
        figures=figures,
    )


def _categories(dataset: Dataset, totals: Totals, lag: int) -> Iterator[tuple[str, Contrast, int]]:
    """For each kind of category with two or more: its name, the largest ones, and how many there are."""
    graph, names = dataset.graph, dict(enumerate(dataset.environment_names))
    if graph.environment is not None and len(groups := _by_size(graph.environment)) > 1:
        series = []
        for group in groups[: len(COLORS)]:
            rows = graph.environment == group
            part = graph.replace(edge_index=graph.edge_index[:, rows], edge_time=graph.edge_time[rows], labels=None)
            series.append((names.get(group, f"group {group}"), snapshot_totals(part, feature_lag=lag)))
        yield "group", Contrast(series, totals), len(groups)
    if graph.labels and graph.labels.classes and len(classes := _by_size(graph.labels.target)) > 1:
        each, whole = class_totals(graph, classes[: len(COLORS)])
        series = [(graph.labels.classes[index], part) for index, part in zip(classes, each, strict=False)]
        yield "class", Contrast(series, whole), len(classes)


def _by_size(members: torch.Tensor) -> list[int]:
    """The distinct values, the most frequent first."""
    values, counts = np.unique(members.numpy(), return_counts=True)
    return values[np.argsort(-counts, kind="stable")].tolist()
