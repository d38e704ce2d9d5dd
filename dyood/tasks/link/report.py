"""The final scores of a part of the split."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dyood.data.negatives import ranking_candidates
from dyood.model.model import Model
from dyood.model.protocols import Samples
from dyood.tasks import metrics
from dyood.tasks.embeddings import Embeddings
from dyood.tasks.link.calibration import Calibrator
from dyood.tasks.link.ranking import new_partner_metrics
from dyood.tasks.task import Metrics, Part, groups, is_cold

RANKING_NEGATIVES = 100
_MOST_RANKED, _FEWEST_RANKED = 2048, 16  # links of a part, and of each of its snapshots
_COUNTS = ("links", "negatives", "ranked_links", "ranked_sources")
_RANKING_SEED = 2


def link_metrics(part: Part, model: Model, batch_size: int) -> tuple[Metrics, list[Metrics]]:
    """The part's metrics, and each snapshot's."""
    calibrator = Calibrator(model, part.samples.graph, batch_size)
    rows = _against_negatives(part, calibrator.embeddings)
    ranked = new_partner_metrics(calibrator, part.snapshots)
    overall = [row["all"] | top for row, top in zip(rows, ranked, strict=True)]
    return _averaged(overall) | {group: _averaged([row[group] for row in rows]) for group in ("seen", "cold")}, overall


def _against_negatives(part: Part, embeddings: Embeddings) -> list[dict[str, Metrics]]:
    logits, cold = embeddings.logits(part.samples).numpy(), is_cold(part.samples)
    linked, most = part.samples.target.numpy() == 1, max(_FEWEST_RANKED, _MOST_RANKED // max(1, len(part.snapshots)))
    rows = []
    for time, span in zip(part.snapshots, part.spans(), strict=True):
        ranks, cold_link = _rank_links(embeddings, time, most)
        row = {}
        for (group, member), ranked in zip(groups(cold[span]).items(), groups(cold_link).values(), strict=True):
            positive, negative = logits[span][member & linked[span]], logits[span][member & ~linked[span]]
            row[group] = {
                "auc": metrics.auc(positive, negative),
                "average_precision": metrics.average_precision(positive, negative),
                **metrics.ranking_metrics(ranks[ranked]),
                "links": len(positive),
                "negatives": len(negative),
                "ranked_links": int(ranked.sum()),
            }
        rows.append(row)
    return rows


def _averaged(rows: list[Metrics]) -> Metrics:
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {name: sum(each) if name in _COUNTS else metrics.mean_of_known(each) for name, each in columns.items()}


def _rank_links(embeddings: Embeddings, time: int, most: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Some links' ranks among their sources' negatives, and whether they are cold. Undirected ones count at both ends.

    The sample takes ``most`` links at even steps, in order of source, so it depends on the graph alone.
    """
    graph, rng = embeddings.graph, np.random.default_rng((_RANKING_SEED, time))
    count = graph.links(time).shape[1] * (1 if graph.directed or graph.bipartite else 2)
    steps = (np.arange(most) + np.random.default_rng(time).random()) * count / most
    wanted = np.bincount(steps.astype(int), minlength=count) > 0
    pairs, owners, sources = [], [], 0
    for links, owner, source, targets in ranking_candidates(graph, time, RANKING_NEGATIVES, rng):
        chosen, wanted = torch.from_numpy(wanted[: len(owner)]), wanted[len(owner) :]
        used, owner = owner[chosen].unique(return_inverse=True)
        negatives = torch.stack(torch.broadcast_tensors(source[used, None], targets[used])).flatten(1)
        pairs.append((links[:, chosen], negatives))
        owners.append(owner + sources)
        sources += len(used)
    if not sources:
        return np.empty(0), np.empty(0, bool)
    links, negatives = (torch.cat(each, dim=1) for each in zip(*pairs, strict=True))
    both = torch.cat([links, negatives], dim=1)
    logits = embeddings.logits(Samples.at(graph, both, torch.full_like(both[0], time - 1))).numpy()
    positive, negative = np.split(logits, [links.shape[1]])
    ranks = metrics.ranks_among(positive, negative.reshape(sources, -1)[torch.cat(owners).numpy()])
    return ranks, (graph.first_seen[links] >= time).any(0).numpy()
