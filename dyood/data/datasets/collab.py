"""COLLAB, built from the five files of papers that Tang, Wu, Sun and Su published (KDD 2012)."""

import json
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.data.dataset import Dataset, Split
from dyood.data.datasets.files import cached, expecting_layout, require_files
from dyood.data.features import NodeFeatures
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError

YEARS = range(1990, 2006)
FIELDS = ("Database", "Medical Informatics", "Theory", "Visualization", "Data Mining")
_HELD_OUT = FIELDS.index("Data Mining")
_WIDTH = 32
# In four published lines a "#" of the title became a tab, and the tab before the abstract a "#" or nothing.
_LINE = re.compile(r"[^\t]*\t(?P<title>.*?)\t(?P<authors>[^\t]*)\t(?P<year>\d{4})(?:[\t#](?P<abstract>.*))?")
_WORD = r"[a-z0-9]+"
# One worker, because threads would make the vectors differ from run to run.
_WORD2VEC = {"vector_size": _WIDTH, "min_count": 1, "epochs": 5, "workers": 1, "seed": 0}


class _Paper(NamedTuple):
    time: int
    field: int
    authors: list[str]
    abstract: str


def load_collab(root: Path, split: Split, *, past_only: bool) -> Dataset:
    """Co-authors by year, with Data Mining held out. An author's features are the mean of their papers' vectors."""
    paths = require_files(root, [f"{field}.txt" for field in FIELDS], "https://www.aminer.cn/collaboration")
    papers = sorted(paper for field, path in enumerate(paths) for paper in _read_papers(path, field))
    authors = sorted({author for paper in papers for author in paper.authors})
    number = {author: node for node, author in enumerate(authors)}
    links = torch.tensor(
        [(number[u], number[v], paper.time, paper.field) for paper in papers for u, v in combinations(paper.authors, 2)]
    ).reshape(-1, 4)
    author, paper_index, time = torch.tensor(
        [(number[name], index, paper.time) for index, paper in enumerate(papers) for name in paper.authors]
    ).unbind(1)

    fitted_years = YEARS[: split.train.stop] if past_only else YEARS
    vectors = _paper_vectors([paper.abstract for paper in papers], sum(p.time < len(fitted_years) for p in papers))
    features = _running_means(author, time if past_only else torch.zeros_like(time), vectors[paper_index])

    def graph(rows: Tensor, environment: Tensor | None) -> DynamicGraph:
        return DynamicGraph(
            rows[:, :2].T,
            rows[:, 2],
            num_snapshots=len(YEARS),
            features=features,
            environment=environment,
            node_ids=authors,
        )

    kept, held_out = links[links[:, 3] != _HELD_OUT], links[links[:, 3] == _HELD_OUT]
    note = (
        f"Features average an author's papers up to each year, with word vectors from {YEARS[0]}-{fitted_years[-1]}."
        if past_only
        else "These features see the future: as in the papers, they average an author's papers of all years, which "
        "reveals later co-authors and inflates every score. collab-past-only has no such leak."
    )
    notes, shifted = ("Data Mining is held out.", note), graph(held_out, None)
    return Dataset(graph(kept, kept[:, 3]), split, shifted=shifted, notes=notes, environment_names=tuple(FIELDS))


def _read_papers(path: Path, field: int) -> list[_Paper]:
    papers = []
    layout = f"lines of venue, title, authors, year ({YEARS[0]}-{YEARS[-1]}) and abstract, separated by tabs"
    with expecting_layout(path, layout), path.open(encoding="utf-8") as lines:
        for line_number, line in enumerate(lines, start=1):
            cells = _LINE.fullmatch(line.rstrip("\n"))
            if cells is None or int(cells["year"]) not in YEARS:
                raise ValueError(f"line {line_number} does not")
            authors = sorted({name.strip() for name in cells["authors"].split(",")} - {""})
            papers.append(_Paper(YEARS.index(int(cells["year"])), field, authors, cells["abstract"] or cells["title"]))
        if not any(paper.authors for paper in papers):
            raise ValueError("it has no paper with an author")
    return papers


def _paper_vectors(abstracts: Sequence[str], num_fitted: int) -> Tensor:
    """``[papers, 32]`` mean word vectors, fitted on the first ``num_fitted`` abstracts. NaN where no word is known."""

    def compute() -> Tensor:
        try:
            from gensim.models import Word2Vec
        except ImportError as error:
            raise InputError("COLLAB's word2vec features need gensim; run: pip install gensim") from error

        texts = [re.findall(_WORD, abstract.lower()) for abstract in abstracts]
        words = Word2Vec(texts[:num_fitted], **_WORD2VEC).wv
        known = ([words.key_to_index[word] for word in text if word in words.key_to_index] for text in texts)
        means = [words.vectors[rows].mean(axis=0) if rows else np.full(_WIDTH, np.nan) for rows in known]
        return torch.from_numpy(np.stack(means)).float()

    return cached("collab", json.dumps([_WORD, _WORD2VEC, num_fitted, abstracts]).encode(), compute)


def _running_means(author: Tensor, time: Tensor, vectors: Tensor) -> NodeFeatures:
    """Each author's mean vector so far, with one row for each snapshot in which they published."""
    keys, row = torch.unique(author * len(YEARS) + time, return_inverse=True)
    node, row_time = keys // len(YEARS), keys % len(YEARS)
    counted = torch.cat([vectors.nan_to_num(), vectors[:, :1].isfinite()], dim=1)
    sums = torch.zeros(len(keys), _WIDTH + 1).index_add_(0, row, counted)
    follows = node.diff(prepend=torch.tensor([-1])) == 0
    for year in range(len(YEARS)):
        later = (follows & (row_time == year)).nonzero()[:, 0]
        sums[later] += sums[later - 1]
    return NodeFeatures(sums[:, :-1] / sums[:, -1:], node, row_time, tuple(f"x{column}" for column in range(_WIDTH)))
