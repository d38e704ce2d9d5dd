"""Named data sets, and the synthetic feature shift. ``docs/datasets.md`` describes them."""

from dyood.data.datasets.catalog import DATASET_NAMES, load_dataset
from dyood.data.datasets.feature_shift import with_feature_shift

__all__ = ["DATASET_NAMES", "load_dataset", "with_feature_shift"]
