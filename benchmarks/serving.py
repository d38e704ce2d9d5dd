"""The serving figures of docs/serving.md: ``python benchmarks/serving.py [pair] [append] [top] [scoring]``.

The models are the default method's. That of the Arxiv-sized graph is trained on a tenth-sized one from the same
generator, and ``top`` also ranks that graph with COLLAB's model, whose lists follow the features and differ far more.
With DYOOD_CLOCK=cpu, times are CPU seconds.
"""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from workloads import arxiv_sized, collab, growing_graph

from dyood import Dataset, Run, load_run, train
from dyood.tasks.link.task import LinkTask

CLOCK = time.process_time if os.environ.get("DYOOD_CLOCK") == "cpu" else time.perf_counter
CHECKED = 256  # nodes whose lists are compared with the exact ones; so few are always ranked in full


def timed(work: Callable[[], object]) -> float:
    start = CLOCK()
    work()
    return CLOCK() - start


@cache
def collab_run() -> Run:
    return train(collab(), settings={"epochs": 120}, progress=False)


@cache
def arxiv_run() -> Run:
    small = growing_graph(17_000, 160_000, 20, growth=1.35, skew=2.5, features=32)
    run = train(Dataset.from_graph(small, split=(18, 1, 1)), settings={"epochs": 50}, progress=False)
    return replace(run, graph=arxiv_sized(features=32))


def random_pairs(run: Run, count: int) -> list[tuple[str, str]]:
    ids = run.graph.node_ids
    return [(ids[a], ids[b]) for a, b in np.random.default_rng(0).integers(len(ids), size=(count, 2))]


def pair() -> None:
    with TemporaryDirectory() as folder:
        collab_run().save(folder)
        run = load_run(folder, "cpu")
    times = [1e3 * timed(lambda each=each: run.predict([each])) for each in random_pairs(run, 1000)]
    print(
        f"COLLAB, 1,000 calls of one pair: the first {times[0]:.0f} ms, the next ten {median(times[1:11]):.2f} ms, "
        f"median {median(times):.2f} ms, mean after the first {np.mean(times[1:]):.2f} ms"
    )


def append() -> None:
    queries, last = random_pairs(arxiv_run(), 1000), arxiv_run().graph.num_snapshots - 1
    links = arxiv_run().graph.links(last).numpy()
    source, target = (end[np.random.default_rng(seed).integers(len(end), size=1000)] for seed, end in enumerate(links))
    with TemporaryDirectory() as folder:
        arxiv_run().save(folder)
        start = CLOCK()
        run = load_run(folder, "cpu")
        reading = CLOCK() - start
    first, rest = timed(lambda: run.predict(queries)), timed(run.embeddings)
    print(f"Arxiv-sized: load_run {reading:.2f} s, scoring 1,000 pairs {first:.2f} s, embedding the rest {rest:.2f} s")
    newcomers = np.where(np.arange(1000) < 100, source + run.graph.num_nodes, source)
    cases = {"the last period": (source, last), "the next period": (source, last + 1)}
    for name, (sources, period) in (cases | {"the last period, 100 new nodes": (newcomers, last)}).items():
        table = {"source": sources, "target": target, "time": np.full(1000, period)}
        cost = median(timed(lambda table=table: run.predict(queries, append=table)) for _ in range(3))
        print(
            f"  1,000 links in {name}, and those pairs again: {cost:.3f} s, {cost / (reading + first):.1%} of loading "
            f"and scoring, {cost / (reading + first + rest):.1%} with the embeddings"
        )


def top() -> None:
    large = arxiv_run()
    runs = {"COLLAB": collab_run(), "Arxiv-sized": large}
    for name, run in (runs | {"Arxiv-sized, COLLAB's model": replace(large, model=collab_run().model)}).items():
        start = CLOCK()
        source, target, *_ = run.top_links().values()
        seconds, nodes = CLOCK() - start, np.unique(source)
        sample = np.random.default_rng(1).choice(nodes, CHECKED, replace=False).tolist()
        exact = set(zip(*list(run.top_links(sample).values())[:2], strict=True))
        found = len(exact.intersection(zip(source, target, strict=True))) / len(exact)
        print(f"{name}: top 10 of {len(nodes):,} nodes in {seconds:.1f} s, with {found:.1%} of the exact", flush=True)


def scoring() -> None:
    large = Dataset.from_graph(arxiv_run().graph, split=(18, 1, 1))
    for name, data, run, batch_size in (("COLLAB", collab(), collab_run(), 0), ("Arxiv", large, arxiv_run(), 65_536)):
        task = LinkTask(data)
        _ = data.graph.activity, data.graph.pairs.first_links()  # as training leaves them
        print(f"{name}: final scoring {timed(lambda: task.evaluate(run.model, batch_size)):.2f} s")  # noqa: B023


if __name__ == "__main__":
    for part in (pair, append, top, scoring):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
