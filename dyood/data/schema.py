"""How a run's tables were read, so that later tables are read the same way."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from dyood.data.coding import Coding
from dyood.data.graph import DynamicGraph
from dyood.data.timeline import Timeline
from dyood.errors import InputError


@dataclass(frozen=True)
class Schema:
    """Column names as the tables spell them, and the map from times to snapshots.

    Attributes:
        source, target, time: columns of the edge table. Without a header they are ``column0``, ``column1``, ...
            The time may join several columns, as in ``year,month,day``.
        dated_by_nodes: the time is a column of the node table, and a link has that of its later node.
        node_id, label: columns of the node table.
        features: the names of the graph's features: a column of the node table, COLUMN=TEXT or COLUMN#TOPIC.
        codings, link_codings: how each column of node features, and of link features, becomes numbers.
        link_label, link_classes: the column of the edge table that is predicted, and the class of each code.
        end_separators: for the source and the target, what separates a list of ids; '' if a cell is one id.
        sep, missing, list_sep, regress, label_delay: as the options of those names gave them.
        decimal_comma, link_decimal_comma: the node table, or the edge table, writes 1.200,5 for 1200.5.
        latest: the time of the newest link, which shows how much of the last snapshot has passed.

    Example:
        >>> Schema.from_dict(Schema(source="user").to_dict()).source
        'user'
    """

    source: str = "source"
    target: str = "target"
    time: str = "time"
    timeline: Timeline = field(default_factory=Timeline)
    node_id: str = "id"
    features: tuple[str, ...] = ()
    label: str | None = None
    bipartite: bool = False
    directed: bool = False
    latest: float | None = None
    codings: dict[str, Coding] = field(default_factory=dict, hash=False)
    sep: str | None = None
    missing: tuple[str, ...] = ()
    decimal_comma: bool = False
    dated_by_nodes: bool = False
    link_codings: dict[str, Coding] = field(default_factory=dict, hash=False)
    link_decimal_comma: bool = False
    link_label: str | None = None
    link_classes: tuple[str, ...] = ()
    regress: bool = False
    label_delay: int | None = None
    list_sep: str | None = None
    end_separators: tuple[str, ...] = ()

    @classmethod
    def default(cls, graph: DynamicGraph) -> Schema:
        """For a graph made from tensors: columns source, target and time, where a time is a snapshot's index."""
        features = () if graph.features is None else graph.features.names
        return cls(features=features, bipartite=graph.bipartite, directed=graph.directed)

    @property
    def feature_columns(self) -> list[str]:
        """The columns of the node table that the features come from."""
        owners = {own: column for column, coding in self.codings.items() for own in coding.names(column)}
        return list(dict.fromkeys(owners.get(name, name) for name in self.features))

    @property
    def link_features(self) -> list[str]:
        """The names of the columns of ``graph.events.values``, but for a label."""
        return [name for column, coding in self.link_codings.items() for name in coding.names(column)]

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(asdict(self))))

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Schema:
        try:
            own: dict[str, Any] = _with_tuples(record) | {
                "timeline": Timeline(**record["timeline"]),
                "features": tuple(record["features"]),
            }
            for key in ("codings", "link_codings"):
                own[key] = {name: Coding(**_with_tuples(each)) for name, each in record.get(key, {}).items()}
            return cls(**own)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"the saved description of the tables is damaged: {error!r}") from None


def _with_tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(each) if isinstance(each, list) else each for name, each in record.items()}
