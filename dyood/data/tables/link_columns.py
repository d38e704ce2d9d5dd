"""The values and labels in a table of links."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dyood.data.labels import MOST_CLASSES_READ
from dyood.data.schema import Schema
from dyood.data.tables.cells import Coded, Table
from dyood.data.tables.columns import LABEL, Column
from dyood.data.tables.label_rows import check_classes, class_codes, read_label
from dyood.data.tables.values import Cells, encoded, fit_codings, read_columns
from dyood.errors import listing

_MOST_COLUMNS = 32  # of one category, list or text: each is kept for every pair, at every half-life


@dataclass(frozen=True)
class LinkColumns:
    """The cells that become ``graph.events.values``: the link features, then any label."""

    features: Mapping[str, np.ndarray | Cells]
    label: np.ndarray | Coded | None
    decimal_comma: bool

    @staticmethod
    def find(
        table: Table, features: Sequence[Column], label: Column | None, labelled: bool
    ) -> tuple[list[int], int | None]:
        """The features' columns and the label's. Earlier labels are inputs anyway, so the label is no feature."""
        columns, target = table.columns, None
        if labelled:
            target = columns.usual(LABEL, "--label") if label is None else columns.find(label, "--label")
            if target is None:
                raise columns.error("the edge task needs a column to predict; name it with --label")
        found = dict.fromkeys(columns.find(name, "--link-features") for name in features)
        return [index for index in found if index != target], target

    @classmethod
    def read(cls, table: Table, features: Sequence[int], label: int | None, schema: Schema) -> LinkColumns:
        named = {table.columns.names[index]: index for index in features}
        values, comma = read_columns(table, named, schema, "--link-features", listed=True)
        labels = None if label is None else read_label(table, label, schema, comma)
        if label is not None and isinstance(labels, Coded):
            check_classes(table, label, labels)
        return cls(values, labels, comma)

    @classmethod
    def read_later(cls, table: Table, schema: Schema) -> LinkColumns:
        """From a table that is laid out as the run's own. It may lack the label."""
        named = {name: index for name in schema.link_codings if (index := table.columns.named(name)) is not None}
        if absent := [name for name in schema.link_codings if name not in named]:
            raise table.columns.error(f"the run needs the link feature {absent[0]!r}; leave unknown cells empty")
        values, comma = read_columns(table, named, schema, "", like=(schema.link_codings, schema.link_decimal_comma))
        if schema.link_label is None:
            return cls(values, None, comma)
        if (label := table.columns.named(schema.link_label)) is not None:
            return cls(values, read_label(table, label, schema, comma), comma)
        warnings.warn(f"{table.title} has no column {schema.link_label!r}, so its links have no label", stacklevel=2)
        return cls(values, np.full(table.size, np.nan, np.float32), comma)

    def fitted(self, schema: Schema, trained: np.ndarray, notes: list[str]) -> Schema:
        """The schema with the codings, and with the classes, that the rows ``trained`` hold."""
        codings = fit_codings(self.features, trained, _MOST_COLUMNS, notes)
        schema = replace(schema, link_codings=codings, link_decimal_comma=self.decimal_comma)
        if schema.link_features:
            notes.append(f"the values of earlier links are inputs: {listing(schema.link_features)}")
        if isinstance(self.label, Coded):
            texts, (codes,) = self.label
            schema = replace(schema, link_classes=tuple(texts[code] for code in np.unique(codes[trained]) if code >= 0))
        if self.label is not None:
            known = self.label.codes[0] >= 0 if isinstance(self.label, Coded) else ~np.isnan(self.label)
            kind = f"in classes: {listing(self.label.texts)}" if isinstance(self.label, Coded) else "which is a number"
            notes.append(f"{int(known.sum()):,} rows have the label {schema.link_label!r}, {kind}")
            late = f", {schema.label_delay} snapshot(s) late" if schema.label_delay else ""
            use = "no inputs, being of so many classes" if len(schema.link_classes) > MOST_CLASSES_READ else "inputs"
            notes.append(f"the labels of earlier snapshots are {use}{late}")
        return schema

    def values(self, schema: Schema) -> tuple[np.ndarray | None, Schema]:
        """``[rows, V]``, and the schema with any new classes after its own."""
        parts, label = encoded(self.features, schema.link_codings), self.label
        if isinstance(label, Coded):
            codes, classes = class_codes(label, schema.link_classes)
            label, schema = np.where(codes < 0, np.nan, codes).astype(np.float32), replace(schema, link_classes=classes)
        parts += [] if label is None else [label[:, None]]
        return np.hstack(parts) if parts else None, schema
