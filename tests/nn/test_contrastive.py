import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy

from dyood.errors import InputError
from dyood.nn.contrastive import ContrastiveLoss


def embeddings(num_nodes):
    noise = torch.randn(3, num_nodes, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return noise[0].clone().requires_grad_(), (noise[0] + noise[1:]).requires_grad_()


def info_nce(anchor, views):
    scores = cosine_similarity(anchor[None, :, None], views[:, None], dim=-1) / 0.9
    return cross_entropy(scores.flatten(0, 1), torch.arange(len(anchor)).repeat(len(views)))


def test_one_block_is_exact():
    inputs = embeddings(30)
    loss, expected = ContrastiveLoss()(*inputs), info_nce(*inputs)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), torch.autograd.grad(expected, inputs))
    torch.testing.assert_close(ContrastiveLoss()(inputs[0], inputs[1][0]), info_nce(inputs[0], inputs[1][:1]))


def test_blocks_estimate_the_exact_loss_and_follow_the_generator():
    inputs = embeddings(401)
    first, again, other = (ContrastiveLoss()(*inputs, torch.Generator().manual_seed(seed)) for seed in (0, 0, 1))
    assert first == again != other
    expected = info_nce(*inputs)
    torch.testing.assert_close(first, expected, rtol=2e-3, atol=0)
    gradients = (torch.autograd.grad(loss, inputs[0])[0].flatten() for loss in (first, expected))
    assert cosine_similarity(*gradients, dim=0) > 0.98


def test_memory_is_linear_in_the_nodes():
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), lambda _: None):
        ContrastiveLoss(block_size=16)(*embeddings(20_000))
    assert max(sizes) <= 2 * 20_000 * 16


@pytest.mark.parametrize("num_nodes", [0, 1, 5])
def test_few_nodes_and_rows_of_zeros_keep_gradients_small(num_nodes):
    anchor = torch.zeros(num_nodes, 8, requires_grad=True)
    loss = ContrastiveLoss()(anchor, embeddings(num_nodes)[1])
    loss.backward()
    assert loss.isfinite() and (loss == 0) == (num_nodes < 2) and (anchor.grad.abs() < 1).all()


def test_bad_input_is_named():
    with pytest.raises(InputError, match="views must have shape"):
        ContrastiveLoss()(torch.ones(4, 8), torch.ones(2, 5, 8))
    with pytest.raises(InputError, match="temperature"):
        ContrastiveLoss(temperature=0)
