import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.ops.integers import distinct


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5)), st.sampled_from([0, 40, 57, 60]))
def test_distinct_is_numpys_unique(values, shift):
    keys = np.array(values, np.int64) << shift
    for got, expected in zip(distinct(keys), np.unique(keys, return_index=True, return_inverse=True), strict=True):
        assert np.array_equal(got, expected)
