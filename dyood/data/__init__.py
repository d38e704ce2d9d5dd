"""Dynamic graphs, and the tables, tensors and files that they come from."""

from dyood.data.dataset import Dataset, Split
from dyood.data.features import NodeFeatures
from dyood.data.graph import DynamicGraph, NodeLabels, States
from dyood.data.schema import Schema
from dyood.data.tables import load_tables

__all__ = ["Dataset", "DynamicGraph", "NodeFeatures", "NodeLabels", "Schema", "Split", "States", "load_tables"]
