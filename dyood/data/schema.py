"""How a run's tables were read, so that later tables are read the same way."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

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
        features: the names of the graph's features: a column of the node table, or COLUMN=TEXT for a category.
        categories: the texts of each column of categories that training saw.
        sep, missing: as the options of those names gave them.
        decimal_comma: the node table writes 1.200,5 for 1200.5.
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
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    sep: str | None = None
    missing: tuple[str, ...] = ()
    decimal_comma: bool = False
    dated_by_nodes: bool = False

    @classmethod
    def default(cls, graph: DynamicGraph) -> Schema:
        """For a graph made from tensors: columns source, target and time, where a time is a snapshot's index."""
        features = () if graph.features is None else graph.features.names
        return cls(features=features, bipartite=graph.bipartite, directed=graph.directed)

    @property
    def feature_columns(self) -> list[str]:
        """The columns of the node table that the features come from."""
        owners = {f"{name}={text}": name for name, texts in self.categories.items() for text in texts}
        return list(dict.fromkeys(owners.get(name, name) for name in self.features))

    def to_dict(self) -> dict[str, Any]:
        categories = {name: list(texts) for name, texts in self.categories.items()}
        return asdict(self) | {"features": list(self.features), "missing": list(self.missing), "categories": categories}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Schema:
        try:
            own: dict[str, Any] = {"timeline": Timeline(**record["timeline"]), "features": tuple(record["features"])}
            own["categories"] = {name: tuple(texts) for name, texts in record.get("categories", {}).items()}
            own["missing"] = tuple(record.get("missing", ()))
            return cls(**record | own)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"the saved description of the tables is damaged: {error!r}") from None
