"""The final scores of a part of the split."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.negatives import ranking_candidates
from dyood.model.model import Model
from dyood.model.protocols import Samples
from dyood.model.scorer import Scorer
from dyood.tasks import metrics
from dyood.tasks.link.ranking import new_partner_metrics
from dyood.tasks.task import Metrics, Part, groups, is_cold

RANKING_NEGATIVES = 100
_COUNTS = ("links", "negatives", "ranked_sources")
_RANKING_SEED = 2


def link_metrics(part: Part, model: Model, batch_size: int) -> tuple[Metrics, list[Metrics]]:
    """The part's metrics, and each snapshot's."""
    graph = part.samples.graph
    rows = _against_negatives(part, Scorer(model, graph, part.samples.states, batch_size))
    ranked = new_partner_metrics(model, graph, part.snapshots, batch_size)
    overall = [row["all"] | top for row, top in zip(rows, ranked, strict=True)]
    report = _averaged(overall) | {group: _averaged([row[group] for row in rows]) for group in ("seen", "cold")}
    return report, overall


def _against_negatives(part: Part, scorer: Scorer) -> list[dict[str, Metrics]]:
    z = scorer.embed()
    logits, cold = scorer.logits(part.samples, z).numpy(), is_cold(part.samples)
    linked = part.samples.target.numpy() == 1
    rows = []
    for time, span in zip(part.snapshots, part.spans(), strict=True):
        ranks, cold_link = _rank_links(part.samples, time, scorer, z)
        row = {}
        for (group, member), ranked in zip(groups(cold[span]).items(), groups(cold_link).values(), strict=True):
            positive, negative = logits[span][member & linked[span]], logits[span][member & ~linked[span]]
            row[group] = {
                "auc": metrics.auc(positive, negative),
                "average_precision": metrics.average_precision(positive, negative),
                **metrics.ranking_metrics(ranks[ranked]),
                "links": len(positive),
                "negatives": len(negative),
            }
        rows.append(row)
    return rows


def _averaged(rows: list[Metrics]) -> Metrics:
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {name: sum(each) if name in _COUNTS else metrics.mean_of_known(each) for name, each in columns.items()}


def _rank_links(samples: Samples, time: int, scorer: Scorer, z: Tensor) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each link's rank among its source's negatives, and whether it is cold. Undirected links rank from both ends."""
    graph = samples.graph
    first, last = torch.searchsorted(samples.states.time, torch.tensor([time - 1, time])).tolist()
    row_of = np.empty(graph.num_nodes, np.int64)
    row_of[samples.states.node[first:last].numpy()] = np.arange(first, last)

    def logits(pairs: Tensor) -> NDArray[np.floating]:
        return scorer.logits(replace(samples, rows=torch.from_numpy(row_of.take(pairs.numpy()))), z).numpy()

    ranks: list[NDArray[Any]] = [np.empty(0)]
    cold = [np.empty(0, bool)]
    rng = np.random.default_rng((_RANKING_SEED, time))
    for links, owner, sources, targets in ranking_candidates(graph, time, RANKING_NEGATIVES, rng):
        negative = logits(torch.stack([sources[:, None].expand_as(targets), targets]).flatten(1))
        ranks.append(metrics.ranks_among(logits(links), negative.reshape(targets.shape)[owner.numpy()]))
        cold.append((graph.first_seen[links] >= time).any(0).numpy())
    return np.concatenate(ranks), np.concatenate(cold)
