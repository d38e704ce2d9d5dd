"""The figures of docs/updating.md: ``python benchmarks/after_training.py DATA [stale] [alarms] [updates]``.

DATA holds the folders collab, bitcoin-otc, collegemsg and movielens. ``--inner`` drops each table's last fifth first,
so that nothing is tuned on the snapshots that the published figures score.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import dyood
from dyood.data import Dataset, DynamicGraph, Split
from dyood.data.datasets import with_feature_shift
from dyood.model.scorer import score
from dyood.training import Run
from dyood.training.later import split_of, task_on

TABLES = {
    "bitcoin-otc": ("bitcoin-otc/soc-sign-bitcoinotc.csv", {"src": 0, "dst": 1, "time": 3, "every": "quarter"}),
    "collegemsg": ("collegemsg/CollegeMsg.txt", {"every": "week"}),
    "movielens": ("movielens/ratings.csv", {"src": "userId", "dst": "movieId", "every": "year", "bipartite": True}),
}


def until(graph: DynamicGraph, end: int) -> DynamicGraph:
    return graph.with_events(graph.events.where(graph.events.edge_time < end), num_snapshots=end)


def trained(graph: DynamicGraph, end: int, validation: int, seed: int = 0, method: str = "robust") -> Run:
    """On the snapshots before ``end``, without a test part."""
    split = Split.of((end - validation, validation, 0), end)
    return dyood.train(Dataset(until(graph, end), split), method, seed=seed, progress=False)


def auc(run: Run, graph: DynamicGraph, snapshots: range) -> float:
    task = task_on(replace(run, graph=graph), split_of(run))
    part = task.part(graph, snapshots)
    return 100 * task.main_score(part, score(run.model, part.samples))


def timed(work: Callable[[], Run], clock: Callable[[], float]) -> tuple[Run, float]:
    start = clock()
    return work(), clock() - start


def stale(root: Path) -> None:
    plain = dyood.load_tables(root / "collab/edges.csv", root / "collab/nodes.parquet", split="10,1,5")
    for name, data in {"plain": plain, "shift 0.8": with_feature_shift(plain, 0.8)}.items():
        frozen = replace(trained(data.graph, 11, 1), graph=until(data.graph, 13))
        print(f"COLLAB, {name}", dyood.evaluate(frozen).text(), sep="\n")
        scores = (auc(run, data.graph, range(13, 16)) for run in (frozen, dyood.update(frozen, progress=False)))
        print("the last three years: frozen {:.2f}, updated {:.2f}\n".format(*scores), flush=True)


def steady_graph(seed: int, snapshots: int = 10) -> DynamicGraph:
    """Communities whose size, activity and noise differ from graph to graph, and never over time."""
    rng = np.random.default_rng(seed)
    nodes, links, kinds = rng.integers(60, 400), rng.integers(30, 400), rng.integers(2, 8)
    community, weight = rng.integers(kinds, size=nodes), rng.lognormal(sigma=rng.uniform(0.2, 1), size=nodes)
    source, *others = rng.choice(nodes, size=(6, snapshots * links), p=weight / weight.sum())
    target = np.choose((community[others] == community[source]).argmax(0), others)
    x = rng.standard_normal((kinds, 6))[community] + rng.uniform(0.3, 1.5) * rng.standard_normal((nodes, 6))
    ends, times = torch.from_numpy(np.stack([source, target])), torch.arange(snapshots).repeat_interleave(int(links))
    return DynamicGraph(ends, times, features=torch.from_numpy(x))


def alarms(count: int) -> None:
    found = 0
    for seed in range(count):
        graph = steady_graph(seed)
        found += dyood.evaluate(replace(trained(graph, 8, 1), graph=graph)).stale
    print(f"stale on {found} of {count} graphs without shift", flush=True)


def updates(root: Path, seeds: int, inner: bool, clock: Callable[[], float]) -> None:
    """A run on the first 60% of the snapshots meets the next 20%. All are scored on the last 20%."""
    print("data | frozen | updated | afresh | update's seconds | afresh's seconds")
    for name, (path, options) in TABLES.items():
        data = dyood.load_tables(root / path, **options)
        graph, whole = data.graph, dyood.Trainer(data).task.dataset.split.test.stop
        whole = round(0.8 * whole) if inner else whole
        old, new, rows = round(0.6 * whole), round(0.8 * whole), []
        for seed in range(seeds):
            frozen = replace(trained(graph, old, round(old / 8), seed), graph=until(graph, new))
            updated, update_seconds = timed(partial(dyood.update, frozen, progress=False), clock)
            afresh, afresh_seconds = timed(partial(trained, graph, new, round(new / 8), seed), clock)
            scores = [auc(run, graph, range(new, whole)) for run in (frozen, updated, afresh)]
            rows.append([*scores, update_seconds, afresh_seconds])
        print(name, *(f"{each:.2f}" for each in np.mean(rows, axis=0)), sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=["stale", "alarms", "updates"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--inner", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="in place of the wall clock, on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    tables = {
        "stale": partial(stale, arguments.data),
        "alarms": partial(alarms, arguments.graphs),
        "updates": partial(updates, arguments.data, arguments.seeds, arguments.inner, clock),
    }
    for name in arguments.tables:
        tables[name]()


if __name__ == "__main__":
    main()
