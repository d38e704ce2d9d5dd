"""How much the links that ``explain`` names matter: ``python benchmarks/explanations.py RUN [QUERIES]``.

The queries are a seeded sample of the run's last period's links (for a task of single nodes, their sources), asked of
that period, among those whose nodes have at least six earlier links. The three links that are named first are removed
together, and so are three others of the same nodes, at random. Each time the whole graph is built anew.
"""

import sys
import time
from dataclasses import replace

import numpy as np
import torch

from dyood import load_run


def main(path: str, count: str = "200") -> None:
    run, rng = load_run(path), np.random.default_rng(0)
    predictor, graph = run._predictor(0), run.graph
    period = predictor.history.whole - 1
    names, ids = run.schema.timeline.names(graph.num_snapshots), np.array(graph.node_ids, dtype=object)
    earlier = graph.edge_index[:, : graph.ptr[period + 1 - predictor.task.lag]]
    keys = graph.keys_of(graph.events)
    moves, seconds = [], 0.0
    for nodes in graph.links(period).T[rng.permutation(graph.links(period).shape[1]), : predictor.task.ends]:
        own = torch.isin(earlier, nodes).any(0).nonzero().flatten().numpy()
        if len(own) < 6:
            continue
        query, start = [tuple(ids[nodes.numpy()])], time.process_time()
        table = run.explain(query, 3, at=names[period])
        seconds += time.process_time() - start
        rows, named = table["kind"] == "link", []
        for node, partner, when in zip(*(table[name][rows] for name in ("node", "partner", "linked_in")), strict=True):
            ends = [{node, partner} == set(ids[earlier[:, link].numpy()]) for link in own]
            named.append(next(each for each in own[ends] if names[graph.edge_time[each]] == when and each not in named))
        queries, pair = predictor.read(query, names[period]), []
        for links in (named, rng.choice(np.setdiff1d(own, named), 3, replace=False).tolist()):
            without = graph.with_events(graph.events.where(~torch.isin(keys, graph.keys[links])))
            answers = predictor.answers(replace(queries, graph=without), predictor.when(queries))
            pair.append(abs(answers[table["explained"][0]][0] - table["answer"][0]))
        moves.append(pair)
        if len(moves) == int(count):
            break
    first, others = np.transpose(moves)
    print(
        f"{len(moves)} queries, {seconds / len(moves):.2f} CPU s each: the named links move the answer by "
        f"{first.mean():.3g} on average and the others by {others.mean():.3g}, a ratio of "
        f"{first.mean() / others.mean():.1f} (of the medians: {np.median(first) / np.median(others):.1f})"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
