"""Kernels take their arguments by name, and refuse any that would corrupt memory."""

import pytest
import torch

from dyood import _native
from dyood.ops import native


def fields():
    sides = {"left": torch.ones(2, 3), "right": torch.full((4, 3), 2.0), "pair": torch.tensor([[1], [3]])}
    return sides | {"left_rows": 2, "right_rows": 4, "pairs": 1, "width": 3, "dots": torch.zeros(1)}


def test_the_order_of_fields_plays_no_part():
    given = dict(reversed(fields().items()))
    native.launch("pair_dot_forward", given["left"], given)
    assert given["dots"].item() == 6


def test_a_kernel_exports_its_fields():
    exported = _native.backends["baseline"]["pair_dot_forward", torch.float32].fields
    assert exported == {name: getattr(value, "dtype", None) for name, value in fields().items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pair": torch.ones(2, 1)}, "pair must be a tensor of int64"),
        ({"left": 2, "left_rows": torch.ones(2, 3)}, "left must be a tensor of float32"),
        ({"width": torch.tensor(3)}, "width must be a whole number"),
        ({"right": torch.ones(4, 3, device="meta")}, "right holds no data"),
        ({"dots": torch.zeros(2, 2)[:, 0]}, "dots must be contiguous"),
        ({"dost": torch.zeros(1)}, "dost is not one of its fields"),
    ],
)
def test_wrong_fields_are_refused(change, message):
    with pytest.raises(TypeError, match=f"pair_dot_forward: {message}"):
        native.launch("pair_dot_forward", torch.ones(1), fields() | change)


def test_a_missing_field_is_refused():
    with pytest.raises(TypeError, match="left is missing"):
        native.launch("pair_dot_forward", torch.ones(1), {})
