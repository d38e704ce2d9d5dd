"""The papers' synthetic table, as in docs/results.md: ``python benchmarks/synthetic_table.py DATA``.

DATA holds the folder collab. Every method is at its defaults.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from robust_results import collab, measure

from dyood.data.datasets import with_feature_shift

ROWS = {
    "swap": ("idida", {"swap_features": True}),
    **{method: (method, {}) for method in ("idida", "erm", "dida", "dysat")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--levels", nargs="+", type=float, default=[0.4, 0.6, 0.8])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    plain = collab(arguments.data, "nodes.parquet", inner=False)
    shifted = {level: with_feature_shift(plain, level) for level in arguments.levels}

    print("row | level | validation / test AUC, mean ± standard deviation | seconds a run")
    for row in arguments.rows:
        for level, data in shifted.items():
            start = time.process_time()
            scores = np.array([measure(data, *ROWS[row], seed) for seed in range(arguments.seeds)])
            cells = [
                f"{each.mean():.2f}" + (f" ± {each.std(ddof=1):.2f}" if len(each) > 1 else "") for each in scores.T
            ]
            seconds = (time.process_time() - start) / len(scores)
            print(row, level, " / ".join(cells), f"{seconds:.1f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
