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
        node_id, label: columns of the node table.
        features: the node table's feature columns, in the order of the graph's.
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

    @classmethod
    def default(cls, graph: DynamicGraph) -> Schema:
        """For a graph made from tensors: columns source, target and time, where a time is a snapshot's index."""
        features = () if graph.features is None else graph.features.names
        return cls(features=features, bipartite=graph.bipartite, directed=graph.directed)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"features": list(self.features)}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Schema:
        try:
            rest = {name: value for name, value in record.items() if name not in ("timeline", "features")}
            return cls(timeline=Timeline(**record["timeline"]), features=tuple(record["features"]), **rest)
        except (KeyError, TypeError) as error:
            raise InputError(f"the saved description of the tables is damaged: {error!r}") from None
