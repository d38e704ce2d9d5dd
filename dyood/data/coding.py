"""How a column's texts become numbers, as fitted on the training part. A coding is plain JSON."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

NUMBER, CATEGORY, LIST, TEXT = "number", "category", "list", "text"
BRACKETS = "[]"  # the separator of lists that JSON, Parquet or Python wrote
_MOST_WORDS, _MOST_FITTED_TEXTS = 4096, 50_000


def items_of(text: str, sep: str) -> list[str]:
    parts = [each.strip().strip("'\"") for each in text.strip("[]").split(",")] if sep == BRACKETS else text.split(sep)
    return [item for item in map(str.strip, parts) if item]


@dataclass(frozen=True)
class Coding:
    """A number as it is, a column for each category or item of a list, or the topics of free text.

    Attributes:
        items: the categories or items that training saw most.
        sep: what separates a list's items.
        words, weights: the vocabulary, and each word's ``[words, topics]`` float16 weights in base 64.

    Example:
        >>> coding = Coding(LIST, sep=";").fitted(["a;b", "b", "c"], np.array([1, 1, 0]), most=10)
        >>> coding.names("tags"), coding.encode(["b; c"]).tolist()
        (['tags=a', 'tags=b'], [[0.0, 1.0]])
    """

    kind: str = NUMBER
    items: tuple[str, ...] = ()
    sep: str = ""
    words: str = ""
    weights: str = ""

    def fitted(self, texts: Sequence[str], counts: np.ndarray, most: int) -> Coding:
        """From how often training saw each text. It has at most ``most`` columns, and none if the texts never vary."""
        seen = {text: count for text, count in zip(texts, counts.tolist(), strict=True) if count}
        if len(seen) < 2:
            return Coding(self.kind, sep=self.sep)
        if self.kind == TEXT:
            return _topics(sorted(seen), min(most, 32))
        uses: dict[str, int] = {}
        for text, count in seen.items():
            for item in set(self._items(text)):
                uses[item] = uses.get(item, 0) + count
        return Coding(self.kind, tuple(sorted(sorted(uses, key=lambda item: (-uses[item], item))[:most])), self.sep)

    def _items(self, text: str) -> list[str]:
        return items_of(text, self.sep) if self.kind == LIST else [text]

    def _weights(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.weights), "<f2").reshape(len(self.words.split()), -1)

    def names(self, column: str) -> list[str]:
        if self.words:
            return [f"{column}#{topic}" for topic in range(self._weights().shape[1])]
        return [column] if self.kind == NUMBER else [f"{column}={item}" for item in self.items]

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """``[texts, columns]``. A text with nothing that training saw is missing: zeros would be a new value."""
        if self.words:
            from sklearn.feature_extraction.text import CountVectorizer

            present = CountVectorizer(vocabulary=self.words.split(), binary=True, dtype=np.float32).transform(texts)
            rows = present @ self._weights().astype(np.float32)
            rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-20)
        else:
            rows, positions = (
                np.zeros((len(texts), len(self.items)), np.float32),
                {item: i for i, item in enumerate(self.items)},
            )
            for row, text in zip(rows, texts, strict=True):
                row[[positions[item] for item in self._items(text) if item in positions]] = 1
        rows[~rows.any(1)] = np.nan
        return np.asarray(rows)


def _topics(texts: list[str], most: int) -> Coding:
    """Latent semantic analysis: TF-IDF of the words that several texts share, and its leading singular vectors."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    words = TfidfVectorizer(binary=True, min_df=2, max_features=_MOST_WORDS)
    try:
        matrix = words.fit_transform(texts[:: 1 + len(texts) // _MOST_FITTED_TEXTS])
    except ValueError:  # no word occurs twice
        return Coding(TEXT)
    *_, axes = randomized_svd(matrix, min(most, *matrix.shape), random_state=0)
    weights = base64.b64encode((axes * words.idf_).T.astype("<f2").tobytes()).decode()
    return Coding(TEXT, words=" ".join(words.get_feature_names_out()), weights=weights)
