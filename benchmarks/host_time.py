"""The host's time for an attention call with nothing to compute, beside torch.addcmul's: forward and backward."""

import statistics
import timeit

import torch

from dyood.ops import DynamicNeighborhood, disentangled_attention

CALLS = 200
device = "cuda" if torch.cuda.is_available() else "cpu"
no_edges = torch.zeros(2, 0, dtype=torch.long, device=device)
hood = DynamicNeighborhood(no_edges, no_edges[0], num_nodes=1, num_snapshots=1)
q, k, v = qkv = tuple(torch.randn(1, 1, 4, 4, device=device, requires_grad=True) for _ in range(3))
grad = torch.randn_like(q)
steps = {
    "attention": lambda: torch.autograd.grad(disentangled_attention(q, k, v, hood), qkv, (grad, grad)),
    "addcmul": lambda: torch.autograd.grad(torch.addcmul(q, k, v), qkv, grad),
}
rounds = [[1e6 * timeit.timeit(step, number=CALLS) / CALLS for step in steps.values()] for _ in range(100)]
ours, theirs = map(statistics.median, zip(*rounds, strict=True))
print(f"{device}: attention {ours:.1f} us, addcmul {theirs:.1f} us, ratio {ours / theirs:.2f}")
