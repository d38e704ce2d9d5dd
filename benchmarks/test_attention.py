import baselines
import pytest
import torch
from workloads import arxiv_sized, collab, growing_graph

from dyood.ops import DynamicNeighborhood, EdgeHistory, disentangled_attention

# Each is (graph, heads, head_size, compact). The largest takes only the states that have a history, for every
# implementation, because the baselines would not fit in memory otherwise.
CASES = {
    "COLLAB": (lambda: collab().graph, 4, 4, False),
    "small": (lambda: growing_graph(500, 2_000, 8), 4, 4, False),
    "hub-heavy": (lambda: growing_graph(20_000, 100_000, 12, skew=12), 4, 4, False),
    "odd-shaped": (lambda: growing_graph(3_001, 20_000, 37, growth=1.03), 3, 5, False),
    "wide heads": (lambda: growing_graph(5_000, 20_000, 10), 2, 64, False),
    "Arxiv-sized": (arxiv_sized, 4, 8, True),
}
if torch.cuda.is_available():
    CASES["hubs, 3 of 12"] = (lambda: growing_graph(9_000, 70_000, 37, growth=1.03, skew=4), 3, 12, False)
    CASES |= {f"4 of {size}": (lambda: growing_graph(20_000, 200_000, 8), 4, size, False) for size in (32, 64)}


def neighbourhood(graph, compact):
    arguments = *graph.messages(), graph.num_nodes, graph.num_snapshots
    if not compact:
        return DynamicNeighborhood(*arguments)
    node, time = (graph.first_seen[:, None] <= torch.arange(graph.num_snapshots)).nonzero().T
    return EdgeHistory(*arguments).select(node, time)


@pytest.mark.parametrize("case", CASES)
def test_attention(case, implementation, device, measure_operator):
    graph, heads, head_size, compact = CASES[case]
    hood = neighbourhood(graph(), compact).to(device)
    shape, rows = (*hood.key_shape, heads, head_size), torch.Size(hood.key_shape).numel()
    key, query = hood.pairs()[:, hood.pairs()[1].argsort(stable=True)]
    ptr = torch.searchsorted(query, torch.arange(rows + 1, device=device))

    def on_rows(function, index):
        return lambda *qkv: tuple(z.view(shape) for z in function(*(x.flatten(0, -3) for x in qkv), key, index))

    functions = {
        "dyood": lambda *qkv: disentangled_attention(*qkv, hood),
        "eager": on_rows(baselines.attention, query),
        "torch-scatter": on_rows(baselines.scatter_attention, ptr),
    }
    # Five results are written whole. A query's q is read twice, and its two outputs and gradients once; k and v twice.
    touched_rows = 5 * rows + 6 * len(query.unique_consecutive()) + 4 * len(key.unique())
    inputs = [torch.randn(shape, device=device) for _ in range(3)]
    width = heads * head_size
    facts = {"bytes": 4 * width * touched_rows, "flops": 2 * 10 * width * len(key)}
    measure_operator(f"attention, {case}", implementation, functions, inputs, **facts)


@pytest.mark.parametrize("implementation", ["dyood", "float32"])
def test_bfloat16(implementation, device, measure):
    if device.type == "cpu":
        pytest.skip("the CPU kernels compute in float32")
    hood = neighbourhood(growing_graph(20_000, 200_000, 8), False).to(device)
    dtype = torch.bfloat16 if implementation == "dyood" else torch.float32
    *qkv, grad = (torch.randn(*hood.key_shape, 4, 64, device=device, dtype=dtype, requires_grad=True) for _ in range(4))

    def step():
        torch.autograd.grad(disentangled_attention(*qkv, hood), qkv, (grad, grad))

    measure("attention, 4 of 64, bfloat16", implementation, step)
