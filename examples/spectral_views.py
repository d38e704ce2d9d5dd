"""Draw the edges that spectral views flip on a geometric graph, and print the approximation's error by ratio.

python examples/spectral_views.py [PICTURE]
"""

import sys

import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from dyood.nn.augmentation import GraphViews, SpectralAugmentation
from dyood.nn.spectral_distance import SpectralDistance

NUM_NODES = 120


def print_errors(edge_index: Tensor, generator: torch.Generator) -> None:
    print("Error: |approximate - exact eigenvalues| / |exact eigenvalues|. Columns are means over the views.")
    print("ratio  Rayleigh distance  exact distance     error")
    for ratio in (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8):
        views = SpectralAugmentation(ratio=ratio).fit(edge_index, generator=generator)
        rayleigh, exact = (SpectralDistance(views.candidates, NUM_NODES, exact=flag) for flag in (False, True))
        approximate = rayleigh.eigenvalues(views.probability).sort().values
        true = exact.eigenvalues(views.probability)
        error = ((approximate - true).norm(dim=1) / true.norm(dim=1)).mean()
        distances = rayleigh(views.probability).mean(), exact(views.probability).mean()
        print(f"{ratio:5.2f}  {distances[0]:17.4f}  {distances[1]:14.4f}  {error:8.5f}")


def draw(points: Tensor, views: GraphViews, generator: torch.Generator) -> Figure:
    candidates = views.candidates
    segments = points[candidates.nodes[candidates.pairs.T]]
    distances = SpectralDistance(candidates)(views.probability)
    figure = Figure(figsize=(4 * len(views), 4.7), layout="constrained")
    for axes, flips, distance in zip(
        figure.subplots(1, len(views)), views.sample_flips(generator), distances, strict=True
    ):
        for label, chosen, colour, width in (
            ("kept", candidates.is_edge & ~flips, "0.8", 0.7),
            ("added", ~candidates.is_edge & flips, "tab:blue", 0.7),
            ("removed", candidates.is_edge & flips, "tab:red", 1.8),
        ):
            lines = LineCollection(segments[chosen].tolist(), colors=colour, linewidths=width)
            lines.set_label(f"{int(chosen.sum())} {label}")
            axes.add_collection(lines)
        axes.scatter(*points.T, s=8, color="0.2", zorder=3)
        axes.set(title=f"spectral distance {distance:.3f}", aspect="equal", xticks=[], yticks=[])
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False, columnspacing=1)
    return figure


def main(picture: str = "spectral_views.png") -> None:
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(NUM_NODES, 2, generator=generator)
    edge_index = (torch.cdist(points, points) < 0.17).fill_diagonal_(False).nonzero().T
    print_errors(edge_index, generator)
    views = SpectralAugmentation(ratio=0.1).fit(edge_index, generator=generator)
    draw(points, views, generator).savefig(picture, dpi=110)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
