import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from operator_checks import random_edges

from dyood.ops import EdgeHistory, integers
from dyood.ops.integers import distinct
from dyood.ops.schedule import gpu_schedule


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5)), st.sampled_from([0, 40, 57, 60]))
def test_distinct_is_numpys_unique(values, shift):
    keys = np.array(values, np.int64) << shift
    for got, expected in zip(
        distinct(torch.from_numpy(keys)), np.unique(keys, return_index=True, return_inverse=True), strict=True
    ):
        assert np.array_equal(got, expected)


def test_the_index_is_the_same_without_numpy(monkeypatch):
    """A GPU builds it with torch's own sorts and searches."""

    def arrays():
        torch.manual_seed(0)
        history = EdgeHistory(*random_edges(30, 6, 900, hub_share=0.3), 30, 6, window=4)
        hood = history.select(torch.randint(30, (50,)), torch.randint(6, (50,)))
        return [hood.key_node, hood.key_time, *hood.spans, *gpu_schedule(hood.spans, len(hood.key_node))[0]]

    expected = arrays()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(torch.Tensor, "numpy", None)
    assert all(map(torch.equal, arrays(), expected))


@pytest.mark.parametrize("count", [2048, 20_000, 300_000])
@pytest.mark.parametrize("mask", [0, 1, 0x3FFFC01F, (1 << 43) - 1, -1])
def test_long_lists_are_sorted_on_any_number_of_threads(count, mask):
    keys, threads = torch.randint(-(2**63), 2**63 - 1, (count,)) & mask, torch.get_num_threads()
    expected = keys.sort(stable=True)
    try:
        torch.set_num_threads(3)
        assert torch.equal(integers.sort(keys), expected.values)
        assert mask < 0 or all(map(torch.equal, integers.sort_with_order(keys), expected))
    finally:
        torch.set_num_threads(threads)
