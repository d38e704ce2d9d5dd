"""The tables of docs/choosing.md: ``python benchmarks/robust_results.py DATA``.

DATA holds the folders collab, collab-papers, bitcoin-otc, collegemsg and movielens. Only the table "results" scores the
test snapshots. "ablation" and "penalties" score the last snapshots before them, and hold out Database, not Data Mining.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import torch

from dyood.data import Dataset, DynamicGraph, load_tables
from dyood.data.datasets import with_feature_shift
from dyood.methods import get_method, register_method
from dyood.methods.registry import rules_for
from dyood.methods.settings import Settings
from dyood.training.trainer import Trainer

Row = tuple[str, Settings]

SHARED_ABLATIONS: list[Settings] = [{}, {"dropout": 0.0}, {"scaling": "standard"}]
ABLATIONS: dict[str, list[Settings]] = {
    "link": [
        *({part: False} for part in ("likeness", "relevance", "earlier_links", "walks", "activity")),
        {"layers": 0},
        {"halvings": 3},
    ],
    "node": [{"layers": 2}, {"activity": True}, {"halvings": 0}],
}
PENALTIES: list[Row] = [
    ("robust_idida", {"intervention_weight": 1, "environment_weight": 1}),
    ("robust_idida", {"intervention_weight": 100, "environment_weight": 0}),
    ("robust_idida", {"intervention_weight": 0, "environment_weight": 100}),
    ("robust_dspa", {}),
]


def collab(root: Path, nodes: str, inner: bool) -> Dataset:
    edges, field = root / "collab/edges.csv", "Database" if inner else "Data Mining"
    rows = duckdb.read_csv(str(edges)).filter("field <> 'Data Mining'" if inner else "true").fetchnumpy()
    columns = {name: list(column) for name, column in rows.items()}
    data = load_tables(columns, root / "collab" / nodes, holdout=f"field={field}", split="10,1,5")
    return before_test(data, 1, 2) if inner else data


def before_test(data: Dataset, validation: int, test: int) -> Dataset:
    """The training and validation snapshots alone, split again."""
    end = data.split.test.start

    def cut(graph: DynamicGraph) -> DynamicGraph:
        links, labels = slice(graph.ptr[end]), graph.labels
        if labels is not None:
            kept = labels.time < end
            labels = replace(labels, node=labels.node[kept], time=labels.time[kept], target=labels.target[kept])
        return graph.replace(
            edge_index=graph.edge_index[:, links], edge_time=graph.edge_time[links], num_snapshots=end, labels=labels
        )

    split, shifted = (end - validation - test, validation, test), data.shifted and cut(data.shifted)
    return Dataset.from_graph(cut(data.graph), split=split, task=data.task, shifted=shifted)


def with_noise(data: Dataset) -> Dataset:
    """Doubles the features with columns of noise."""
    own = data.graph.features
    assert own is not None and data.shifted is not None
    noise = torch.randn(own.values.shape, generator=torch.Generator().manual_seed(0))
    names = (*own.names, *(f"not_{name}" for name in own.names))
    features = replace(own, values=torch.cat([own.values, noise], dim=1), names=names)
    return replace(data, graph=data.graph.replace(features=features), shifted=data.shifted.replace(features=features))


def loaders(root: Path, inner: bool) -> dict[str, Callable[[], Dataset]]:
    def tables(edges: str, inner_split: tuple[int, int], **options: object) -> Callable[[], Dataset]:
        def load() -> Dataset:
            data = load_tables(root / edges, **options)  # type: ignore[arg-type]
            return before_test(data, *inner_split) if inner else data

        return load

    def feature_shift(level: float) -> Callable[[], Dataset]:
        return lambda: with_feature_shift(collab(root, "nodes.parquet", inner), level)

    papers = {"nodes": root / "collab-papers/nodes.parquet", "task": "node", "label": "field", "split": "11,2,3"}
    ratings = {"src": "userId", "dst": "movieId", "time": "timestamp", "every": "year", "bipartite": True}
    return {
        "collab": lambda: collab(root, "nodes.parquet", inner),
        "past-only": lambda: collab(root, "nodes-past-only.parquet", inner),
        "noisy": lambda: with_noise(collab(root, "nodes.parquet", inner)),
        **{f"shift-{level}": feature_shift(level) for level in (0.4, 0.6, 0.8)},
        "bitcoin-otc": tables("bitcoin-otc/soc-sign-bitcoinotc.csv", (2, 3), src=0, dst=1, time=3, every="quarter"),
        "collegemsg": tables("collegemsg/CollegeMsg.txt", (3, 5), every="week"),
        "movielens": tables("movielens/ratings.csv", (2, 3), **ratings),
        "collab-papers": tables("collab-papers/edges.csv", (1, 2), **papers),
    }


def rows(table: str, name: str) -> Iterator[Row]:
    task = "node" if name == "collab-papers" else "link"
    if table == "results" and name != "noisy":
        yield from ((rule, {}) for rule in rules_for(task))
        yield "robust", {}
        if name.startswith(("shift", "past-only")):
            yield "robust", {"swap_features": True}
    elif table == "ablation" and not name.startswith(("shift", "movielens")):
        ablations = [{}, {"relevance": False}] if name == "noisy" else SHARED_ABLATIONS + ABLATIONS[task]
        yield from (("robust", settings) for settings in ablations)
    elif table == "penalties" and name in ("collab", "past-only", "shift-0.8", "collab-papers"):
        yield "robust", {"halvings": 0}
        yield from PENALTIES


def measure(data: Dataset, method: str, settings: Settings, seed: int) -> list[float]:
    """The main metric in percent on validation, test and any shifted graph."""
    trainer = Trainer(data, method, settings, seed)
    trainer.fit()
    reports = trainer.task.evaluate(trainer.model).values()
    return [100 * report[trainer.task.main_metric()] for report in reports]


def epoch_milliseconds(data: Dataset, method: str) -> float:
    """The median epoch with its validation, after the first has planned the states."""
    trainer = Trainer(data, method)
    return 1e3 * float(np.median([trainer.run_epoch().seconds for _ in range(8)][1:]))


def print_speed(name: str, data: Dataset) -> None:
    robust, idida = (epoch_milliseconds(data, method) for method in ("robust", "idida"))
    print(f"speed | {name} | robust {robust:.0f} ms an epoch, idida {idida:.0f} ms: {robust / idida:.1f} times")


def print_scores(table: str, name: str, data: Dataset, seeds: int) -> None:
    for method, settings in rows(table, name):
        start, trained = time.process_time(), method not in rules_for(data.task)
        scores = np.array([measure(data, method, settings, seed) for seed in range(seeds if trained else 1)])
        cells = [f"{each.mean():.2f}" + (f" ± {each.std(ddof=1):.2f}" if len(each) > 1 else "") for each in scores.T]
        seconds = (time.process_time() - start) / len(scores)
        given = " ".join(f"{key}={value}" for key, value in settings.items())
        print(table, name, method, given, " / ".join(cells), f"{seconds:.1f}", sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--tables", nargs="+", choices=(tables := ("results", "ablation", "penalties", "speed")), default=tables
    )
    parser.add_argument("--only", nargs="+", choices=list(loaders(Path(), False)), help="data sets; all by default")
    parser.add_argument("--seeds", type=int, help="3 for the results and 2 for the other tables by default")
    arguments = parser.parse_args()
    for name in ("idida", "dspa"):
        register_method(f"robust_{name}", replace(get_method("robust"), objective=get_method(name).objective))

    print("table | data | method | settings | validation / test / shifted, mean ± standard deviation | seconds a run")
    for table in arguments.tables:
        for name, load in loaders(arguments.data, inner=table in ("ablation", "penalties")).items():
            if name not in (arguments.only or [name]):
                continue
            if table == "speed" and not name.startswith(("shift", "noisy")):
                print_speed(name, load())
            elif any(rows(table, name)):
                print_scores(table, name, load(), arguments.seeds or (3 if table == "results" else 2))


if __name__ == "__main__":
    main()
