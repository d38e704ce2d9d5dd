"""Named data sets, and the synthetic shifts. ``docs/datasets.md`` describes them."""

from dyood.data.datasets.catalog import DATASET_NAMES, load_dataset
from dyood.data.datasets.feature_shift import with_feature_shift
from dyood.data.datasets.neighbours import planted_neighbours

__all__ = ["DATASET_NAMES", "load_dataset", "planted_neighbours", "with_feature_shift"]
