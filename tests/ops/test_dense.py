"""The small dense operators that the encoder and the decoder are made of."""

import pytest
import torch
from operator_checks import assert_matches

from dyood.ops.feed_forward import FeedForwardWeights, feed_forward, feed_forward_reference
from dyood.ops.kmeans import kmeans_step, kmeans_step_reference
from dyood.ops.pair_dot import pair_dot, pair_dot_reference
from dyood.ops.projection import project_states, project_states_reference


@pytest.fixture(params=[torch.float32, torch.float64])
def make(request, kernel_device):
    return lambda *shape: torch.randn(shape, dtype=request.param).to(kernel_device)


sizes = pytest.mark.parametrize(
    ("rows", "width"), [(0, 16), (1, 3), (45, 16), (300, 16), (1003, 32), (1100, 21), (70, 64)]
)


@sizes
@pytest.mark.parametrize("with_residual", [False, True])
def test_feed_forward(make, rows, width, with_residual):
    hidden = 2 * width + width % 2
    shapes = [(width, hidden), (hidden,), (hidden, width), (width,), (width,), (width,)]
    inputs = [make(rows, width), *(make(*shape) for shape in shapes), *[make(rows, width)] * with_residual]

    def call(function):
        return lambda x, *rest: function(x, rest[6] if with_residual else None, FeedForwardWeights(*rest[:6]))

    assert_matches(call(feed_forward), call(feed_forward_reference), inputs)


@sizes
def test_projection(make, kernel_device, rows, width):
    time = torch.randint(5, (rows,), device=kernel_device)
    assert_matches(
        lambda h, *weights: project_states(h, time, *weights, rows // 2),
        lambda h, *weights: project_states_reference(h, time, *weights, rows // 2),
        [make(rows, width), make(3, width, width), make(3, 5, width)],
    )


@sizes
def test_pair_dot(make, kernel_device, rows, width):
    pairs = torch.randint(9, (2, rows), device=kernel_device)
    inputs = [make(9, width), make(12, width)]
    assert_matches(lambda *sides: pair_dot(*sides, pairs), lambda *sides: pair_dot_reference(*sides, pairs), inputs)


@sizes
def test_kmeans_step(make, rows, width):
    inputs = make(rows, width), make(rows).abs(), torch.nn.functional.normalize(make(5, width))
    torch.testing.assert_close(kmeans_step(*inputs), kmeans_step_reference(*inputs), atol=1e-4, rtol=1e-5)


def test_indices_are_checked():
    with pytest.raises(ValueError, match=r"pairs\[1\] must lie in \[0, 2\), got 2"):
        pair_dot(torch.ones(3, 4), torch.ones(2, 4), torch.tensor([[2], [2]]))
    with pytest.raises(ValueError, match="time must lie"):
        project_states(torch.ones(1, 2), torch.tensor([5]), torch.ones(3, 2, 2), torch.ones(3, 5, 2), 1)
