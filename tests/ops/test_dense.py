"""The small dense operators that the encoder and the decoder are made of."""

import pytest
import torch
from operator_checks import assert_matches

from dyood.ops.feed_forward import FeedForwardWeights, feed_forward, feed_forward_reference
from dyood.ops.group_variance import group_variance
from dyood.ops.kmeans import kmeans_step, kmeans_step_reference, unit_centroids, unit_centroids_reference
from dyood.ops.latest_rows import latest_rows, latest_rows_reference
from dyood.ops.layer_weights import Block, fold, fold_reference, time_bias, time_bias_reference
from dyood.ops.pair_decoder import DecoderWeights, pair_decoder, pair_decoder_reference
from dyood.ops.pair_dot import pair_dot, pair_dot_reference
from dyood.ops.perceptron import perceptron, perceptron_reference
from dyood.ops.projection import project_states, project_states_reference
from dyood.ops.state_inputs import state_inputs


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

    assert_matches(
        call(lambda x, residual, weights: feed_forward(x, residual, weights.packed())),
        call(feed_forward_reference),
        inputs,
    )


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


@pytest.mark.parametrize(("times", "size", "width"), [(0, 8, 16), (7, 0, 16), (20, 5, 40)])
def test_time_bias(make, times, size, width):
    inputs = [make(3, 1, width), make(3, size, width)]
    assert_matches(lambda *both: time_bias(*both, times), lambda *both: time_bias_reference(*both, times), inputs)


@pytest.mark.parametrize(("width", "hidden"), [(1, 2), (16, 32), (37, 70)])
def test_fold(make, width, hidden):
    shapes = (width,), (width,), (hidden, width), (hidden,), (width, hidden), (width,), (), (width,)
    assert_matches(lambda *block: fold(Block(*block)), fold_reference, [make(*shape) for shape in shapes], floor=1)


@pytest.mark.parametrize(
    ("pairs", "width", "compared", "traits", "own", "facts"),
    [
        (0, 20, 4, 16, 16, 9),
        (700, 48, 32, 16, 16, 9),
        (2100, 35, 19, 16, 32, 36),
        (50, 6, 6, 6, 32, 0),
        (9, 20, 0, 16, 16, 1),
    ],
)
def test_pair_decoder(make, kernel_device, pairs, width, compared, traits, own, facts):
    ends, features = torch.randint(30, (2, pairs), device=kernel_device), make(pairs, facts)
    shapes = (16, facts + 3), (16,), (16,), (facts + 3,), (traits,), (), ()

    def reference(z, turned, own, *weights):
        packed = torch.cat([each.flatten() for each in weights])
        return pair_decoder_reference(z, turned, own, packed, features.to(z), ends, compared)

    assert_matches(
        lambda z, turned, own, *weights: pair_decoder(
            z, turned, own, DecoderWeights(*weights), features, ends, compared
        ),
        reference,
        [make(31, width) / 4, make(31, traits), make(31, own), *(make(*shape) for shape in shapes)],
    )


@pytest.mark.parametrize(("count", "used"), [(0, 1), (9, 1), (5000, 3), (40, 6)])
def test_group_variance(make, kernel_device, count, used):
    group = torch.randint(-1, used, (count,), device=kernel_device)

    def by_definition(values):
        means = [values[group == each].mean() for each in range(5) if (group == each).any()]
        return torch.stack(means).var() if len(means) > 1 else 0 * values.sum()

    assert_matches(lambda values: group_variance(values, group, 5), by_definition, [make(count)])


@sizes
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_state_inputs(make, rows, width, dropout):
    x, context, results = make(rows, width) * (make(rows, 1) > -1), make(rows, 5), []
    for by_reference in (False, True):
        torch.manual_seed(1)
        results.append(state_inputs(x.requires_grad_(by_reference), context, dropout))
    torch.testing.assert_close(*results)


def test_dropout_hides_its_share_of_each_column_independently_and_anew():
    first, second = (state_inputs(torch.ones(20_000, 16), torch.ones(20_000, 0), 0.3)[:, :16] for _ in range(2))
    columns = torch.cat([first[1:], first[:-1], second[1:]], 1)
    assert ((columns == 0).float().mean(0) - 0.3).abs().max() < 0.015
    assert (columns.mean(0) - 1).abs().max() < 0.02
    assert (columns.T.corrcoef() - torch.eye(48)).abs().max() < 0.035


@pytest.mark.parametrize("count", [0, 1, 2, 777])
def test_latest_rows(make, kernel_device, count):
    keys = torch.randperm(1000, device=kernel_device)[:count].sort().values
    origin, time = (torch.randint(*span, (300,), device=kernel_device) for span in ((0, 110), (-2, 14)))
    rows, fading = make(count, 3), make(4, 3)
    expected = latest_rows_reference(rows, keys, fading, 10 * origin, time, 9)
    torch.testing.assert_close(latest_rows(keys, rows, fading, 10 * origin, time, 9), expected, atol=0, rtol=0)


@pytest.mark.parametrize(("inputs", "hidden", "outputs"), [(32, 128, 32), (20, 32, 16), (3, 37, 5)])
@pytest.mark.parametrize("with_bias", [False, True])
def test_perceptron(kernel_device, inputs, hidden, outputs, with_bias):
    shapes = [(2100, inputs), (hidden, inputs), (hidden,), (outputs, hidden), *[(outputs,)] * with_bias]
    # Halves, and biases between them, so that no unit is within rounding of its bend.
    tensors = [(torch.randint(-2, 3, shape) / 2 + (len(shape) == 1) / 8).to(kernel_device) for shape in shapes]
    rest = [None] * (not with_bias)
    assert_matches(
        lambda *given: perceptron(*given, *rest), lambda *given: perceptron_reference(*given, *rest), tensors
    )


def test_unit_centroids(make):
    sums, restart = make(5, 7), make(5, 7)
    sums[1:3], restart[2] = 0, 0
    torch.testing.assert_close(unit_centroids(sums, restart), unit_centroids_reference(sums, restart))


def test_indices_are_checked():
    with pytest.raises(ValueError, match=r"pairs\[1\] must lie in \[0, 2\), got 2"):
        pair_dot(torch.ones(3, 4), torch.ones(2, 4), torch.tensor([[2], [2]]))
    with pytest.raises(ValueError, match="time must lie"):
        project_states(torch.ones(1, 2), torch.tensor([5]), torch.ones(3, 2, 2), torch.ones(3, 5, 2), 1)
