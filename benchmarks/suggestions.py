"""The table of suggestions in docs/choosing.md: ``python benchmarks/suggestions.py DATA``.

DATA holds canparl/edges.csv.gz, collegemsg/CollegeMsg.txt and bitcoin-otc/soc-sign-bitcoinotc.csv. Each row gives the
hit rate and the mean score of ten new partners in percent, averaged over the test snapshots: for every source that
gains a new partner, and for a sample of all known sources. A rule is also ranked alone, without the calibration.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dyood import Trainer, load_tables
from dyood.methods.registry import rules_for
from dyood.tasks.link.calibration import Calibrator
from dyood.tasks.link.ranking import Ranker, Suggestions, known_partners, new_links

TABLES = {
    "canparl": ("canparl/edges.csv.gz", {}),
    "collegemsg": ("collegemsg/CollegeMsg.txt", {"every": "week"}),
    "bitcoin-otc": ("bitcoin-otc/soc-sign-bitcoinotc.csv", {"src": 0, "dst": 1, "time": 3, "every": 91 * 86_400}),
}
SAMPLED_SOURCES = 750


def hits_and_score(ranker: Ranker, sources: torch.Tensor, time: int) -> list[float]:
    parts = ranker.best(sources, known_partners(ranker.graph, time - 1), time - 1, 10, new_at=time)
    found = Suggestions.joined([part for _, part in parts])
    hits = ranker.graph.has_links(sources[found.row], found.partner, time)
    return [float(hits.sum()) / (10 * len(sources)), float(found.chance.mean())]


def measure(trainer: Trainer, part: str, refit: bool) -> np.ndarray:
    graph, snapshots = trainer.task.graph, getattr(trainer.task.dataset.split, part)
    calibrator, rows = Calibrator(trainer.model, graph), []
    for time in snapshots:
        fitted = calibrator.before(time if refit else snapshots.start)
        alone = replace(fitted, active=0 * fitted.active, link=torch.tensor([1.0, 0, 0, 0]).double())
        ranker, known = Ranker(trainer.model, graph, fitted), known_partners(graph, time - 1)
        gaining, anyone = new_links(graph, time)[0].unique(), np.random.default_rng(time).permutation(len(known))
        if len(gaining):
            uncalibrated = hits_and_score(replace(ranker, calibration=alone), gaining, time)[0]
            everyone = hits_and_score(ranker, known[anyone[:SAMPLED_SOURCES]], time)
            rows.append([uncalibrated, *hits_and_score(ranker, gaining, time), *everyone])
    return 100 * np.mean(rows, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--methods", nargs="+", default=["robust", *rules_for("link")])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", choices=("validation", "test"), default="test")
    parser.add_argument("--refit", action="store_true", help="calibrate before each snapshot, as dyood predict does")
    arguments = parser.parse_args()

    print("data | method | gaining: hits by if_active | hits by score | mean score | all sources: hits | mean score")
    for name in arguments.only:
        path, options = TABLES[name]
        data = load_tables(arguments.data / path, split="0.6,0.1,0.3", **options)
        for method in arguments.methods:
            runs = []
            for seed in range(1 if method in rules_for("link") else arguments.seeds):
                trainer = Trainer(data, method, seed=seed)
                trainer.fit()
                runs.append(measure(trainer, arguments.part, arguments.refit))
            cells = [
                f"{each.mean():.3f}" + (f" ± {each.std(ddof=1):.2f}" if len(each) > 1 else "")
                for each in np.transpose(runs)
            ]
            print(name, method, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
