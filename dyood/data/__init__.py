"""Dynamic graphs, and the tables, tensors and files that they come from."""

from dyood.data.dataset import Dataset, Split
from dyood.data.features import NodeFeatures
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.data.pyg import from_data_list, from_temporal_data, to_data_list, to_temporal_data
from dyood.data.schema import Schema
from dyood.data.storage import load_graph, save_graph
from dyood.data.tables.load import load_tables
from dyood.data.tables.output import write_table
from dyood.data.tables.queries import Queries, read_queries
from dyood.data.tables.updates import update_history
from dyood.ops.states import States

__all__ = [
    "Dataset",
    "DynamicGraph",
    "NodeFeatures",
    "NodeLabels",
    "Queries",
    "Schema",
    "Split",
    "States",
    "from_data_list",
    "from_temporal_data",
    "load_graph",
    "load_tables",
    "read_queries",
    "save_graph",
    "to_data_list",
    "to_temporal_data",
    "update_history",
    "write_table",
]
