import pytest
import torch
import torch.nn.functional as F
from operator_checks import assert_matches, random_edges

from dyood.ops import native
from dyood.ops.edge_attention import edge_attention
from dyood.ops.linear import linear


def by_reference(function):
    def reference(*inputs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(native, "has_kernels", lambda tensor: False)
            return function(*inputs)

    return reference


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("heads", "size", "attributes"), [(4, 16, 8), (8, 3, 1), (1, 5, 19), (6, 18, 4), (4, 33, 17)])
def test_the_kernels_match_the_reference(kernel_device, dtype, heads, size, attributes):
    edge_index, _ = random_edges(20, 1, 250, kernel_device, hub_share=0.35)
    hidden = (edge_index[1] == 3) | (torch.rand(250, device=kernel_device) < 0.1)
    keep = 2 * (torch.rand(250, 2, heads, device=kernel_device) < 0.5)
    shapes = (23, heads, size), (21, heads, size), (21, heads, size), (250, attributes), (heads * size, attributes)
    inputs = [torch.randn(shape, dtype=dtype).to(kernel_device) / 2 for shape in (*shapes, (250,))]

    def function(q, k, v, attr, matrix, prior):
        return edge_attention(q, k, v, edge_index, attr, matrix, prior.masked_fill(hidden, -torch.inf), keep)

    assert_matches(function, by_reference(function), inputs)
    assert not any(z[[3, 22]].any() for z in function(*inputs))


@pytest.mark.parametrize(("nodes", "edges"), [(0, 0), (3, 0), (1, 1), (40, 200)])
def test_without_attributes_and_with_large_scores(kernel_device, nodes, edges):
    edge_index, _ = random_edges(max(nodes, 1), 1, edges, kernel_device)
    inputs = [scale * torch.randn(nodes, 4, 4, device=kernel_device) for scale in (30, 3, 1)]

    def function(*qkv):
        return edge_attention(*qkv, edge_index)

    assert_matches(function, by_reference(function), inputs, tolerance=1e-4, floor=1)


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 64), (1, 3), (37, 50)])
def test_linear(kernel_device, inputs, outputs):
    tensors = [torch.randn(shape, device=kernel_device) for shape in ((1500, inputs), (outputs, inputs), (outputs,))]
    assert_matches(linear, F.linear, tensors)
    assert_matches(lambda w: linear(tensors[0], w, None), lambda w: F.linear(tensors[0].double(), w), tensors[1:2])
