"""What every operator's tests share: tolerances, and comparison with a float64 reference."""

import torch

# The largest error allowed, relative to the largest expected value.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def values_and_gradients(function, inputs):
    """The outputs, then the inputs' gradients under fixed random output gradients that every dtype holds exactly."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*leaves)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    grads = [(torch.randint(-16, 17, out.shape, generator=generator) / 8).to(out) for out in outputs]
    return [*(out.detach() for out in outputs), *torch.autograd.grad(outputs, leaves, grads)]


def assert_matches(function, reference, inputs, tolerance=None, floor=0.0):
    dtype = inputs[0].dtype
    expected = values_and_gradients(reference, [tensor.double() for tensor in inputs])
    for got, want in zip(values_and_gradients(function, inputs), expected, strict=True):
        assert got.dtype == dtype
        scale = max(want.abs().max().item() if want.numel() else 0, floor)
        torch.testing.assert_close(got.double(), want, rtol=0, atol=(tolerance or TOLERANCE[dtype]) * scale + 1e-30)


def random_edges(nodes, snapshots, edges, device="cpu", hub_share=0.0):
    edge_index = torch.randint(nodes, (2, edges))
    edge_index[1, torch.rand(edges) < hub_share] = 0
    edge_index[0, torch.rand(edges) < hub_share] = nodes - 1
    return edge_index.to(device), torch.randint(snapshots, (edges,)).to(device)
