import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from operator_checks import TOLERANCE, assert_matches, random_edges, values_and_gradients

from dyood.ops import (
    DynamicNeighborhood,
    EdgeHistory,
    disentangled_attention,
    disentangled_attention_reference,
    native,
    schedule,
)


def check(hood, heads=2, head_size=4, dtype=torch.float32, biased=False, **options):
    shapes = [(*shape, heads, head_size) for shape in (hood.query_shape, hood.key_shape, hood.key_shape)]
    inputs = [torch.randn(shape).to(hood.device, dtype) for shape in shapes + [(len(hood.edge_id), heads)] * biased]
    assert_matches(
        lambda q, k, v, *bias: disentangled_attention(q, k, v, hood, *bias),
        lambda q, k, v, *bias: disentangled_attention_reference(q, k, v, hood, *bias),
        inputs,
        **options,
    )


def by_definition(q, k, v, bias, edge_index, edge_time, window, max_neighbors):
    z = torch.zeros(2, *q.shape, dtype=q.dtype)
    edges = sorted(zip(edge_time.tolist(), *edge_index.tolist(), range(len(bias)), strict=True))
    for t in range(q.shape[0]):
        for u in range(q.shape[1]):
            seen = [(s, source, i) for s, source, target, i in edges if target == u and t - (window or t + 1) < s <= t]
            if seen:
                times, nodes, rows = map(list, zip(*seen[-(max_neighbors or len(seen)) :], strict=True))
                score = (k[times, nodes] * q[t, u]).sum(-1, keepdim=True) / q.shape[-1] ** 0.5 + bias[rows, :, None]
                for branch, sign in enumerate((1, -1)):
                    z[branch, t, u] = ((sign * score).softmax(0) * v[times, nodes]).sum(0)
    return z


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(1, 6),
    st.integers(1, 5),
    st.integers(0, 60),
    st.sampled_from([None, 1, 2, 99]),
    st.sampled_from([None, 1, 5]),
    st.sampled_from(native.CPU_BACKENDS),
)
def test_follows_the_definition(nodes, snapshots, edges, window, max_neighbors, backend):
    edge_index, edge_time = random_edges(nodes, snapshots, edges)
    q, k, v = torch.randn(3, snapshots, nodes, 2, 3)
    bias = torch.randn(edges, 2)
    expected = by_definition(q, k, v, bias, edge_index, edge_time, window, max_neighbors)
    with native.cpu_backend(backend):
        hood = DynamicNeighborhood(edge_index, edge_time, nodes, snapshots, window, max_neighbors)
        for attention in (disentangled_attention, disentangled_attention_reference):
            torch.testing.assert_close(torch.stack(attention(q, k, v, hood, bias)), expected)


@pytest.mark.parametrize(("dtype", "biased"), [(torch.float32, False), (torch.float32, True), (torch.float64, True)])
@pytest.mark.parametrize(
    ("heads", "head_size"),
    [(4, 4), (1, 1), (3, 2), (5, 4), (3, 5), (4, 8), (2, 12), (3, 16), (1, 20), (2, 32), (2, 64), (2, 100), (1, 130)],
)
def test_head_shapes(kernel_device, heads, head_size, dtype, biased):
    hood = DynamicNeighborhood(*random_edges(20, 4, 900, kernel_device, hub_share=0.6), 25, 4)
    check(hood, heads, head_size, dtype, biased)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("heads", "head_size"), [(7, 3), (4, 8), (3, 12), (5, 16), (3, 32), (2, 64), (1, 128)])
def test_a_gpu_reads_narrow_numbers_itself(gpu, heads, head_size, dtype, monkeypatch):
    launched, launch = set(), native.launch
    monkeypatch.setattr(native, "launch", lambda *args: (launched.add(args[1].dtype), launch(*args)))
    check(DynamicNeighborhood(*random_edges(20, 4, 300, gpu, hub_share=0.5), 25, 4), heads, head_size, dtype, True)
    assert launched == {dtype}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("limits", [(None, None), (9, None), (None, 50)])
def test_waves_bound_the_scratch_and_change_no_bit(gpu, limits, dtype, monkeypatch):
    graph = (*random_edges(12, 40, 3000, gpu, hub_share=0.3), 12, 40, *limits)
    whole = DynamicNeighborhood(*graph)
    monkeypatch.setattr(schedule, "_LEAST_SCRATCH_ROWS", 1)
    hood, rows = DynamicNeighborhood(*graph), 3 * 12 * 40
    edges = [len(edge) for edge in hood.schedule[schedule.GPU_FIELDS.index("edge") :: len(schedule.GPU_FIELDS)]]
    longest = int((hood.spans.end - hood.spans.begin).max())
    assert len(edges) > 3
    assert (
        max(2 * count + 3 * slots for count, slots in zip(edges, hood.sizes[2:], strict=True))
        < rows + 2.2 * longest + 70
    )
    qkv = torch.randn(3, 40, 12, 2, 8).to(gpu, dtype)
    assert torch.equal(*(torch.stack(disentangled_attention(*qkv, each)) for each in (whole, hood)))
    check(hood, 2, 8, dtype, biased=True)


@pytest.mark.parametrize("window", [None, 1, 7])
def test_many_snapshots_and_hubs(kernel_device, window):
    check(DynamicNeighborhood(*random_edges(12, 70, 4000, kernel_device, hub_share=0.7), 12, 70, window))


@pytest.mark.parametrize("dtype", list(TOLERANCE))
def test_a_hub_of_degree_70000(kernel_device, dtype):
    edge_index = torch.stack([torch.arange(1, 70_001), torch.zeros(70_000, dtype=torch.long)]).to(kernel_device)
    hood = DynamicNeighborhood(edge_index, torch.zeros_like(edge_index[0]), 70_001, 1)
    check(hood, heads=1, dtype=dtype, floor=1e-4 if dtype == torch.float16 else 0)


@pytest.mark.parametrize("window", [None, 2])
def test_compact_rows_equal_the_full_form(kernel_device, window):
    graph = (*random_edges(30, 6, 1500, kernel_device, hub_share=0.5), 40, 6, window)
    q, k, v = torch.randn(3, 6, 40, 2, 4, device=kernel_device)
    node, time = torch.randint(40, (50,), device=kernel_device), torch.randint(6, (50,), device=kernel_device)
    node[:4] = 0
    hood = EdgeHistory(*graph).select(node, time)
    keys = hood.key_time, hood.key_node
    bias = torch.randn(1500, 2, device=kernel_device)
    compact = disentangled_attention(q[time, node], k[keys], v[keys], hood, bias[hood.edge_id])
    for got, full in zip(compact, disentangled_attention(q, k, v, DynamicNeighborhood(*graph), bias), strict=True):
        torch.testing.assert_close(got, full[time, node])
    check(hood)


@pytest.mark.parametrize(("nodes", "snapshots"), [(4, 2), (0, 2), (3, 0)])
def test_no_edges_gives_zeros(kernel_device, nodes, snapshots):
    hood = DynamicNeighborhood(*random_edges(1, 1, 0, kernel_device), nodes, snapshots)
    inputs = torch.randn(3, snapshots, nodes, 2, 4, device=kernel_device)
    for tensor in values_and_gradients(lambda *qkv: disentangled_attention(*qkv, hood), inputs):
        assert tensor.shape == inputs[0].shape
        assert not tensor.any()


def test_extreme_scores_stay_in_their_own_group(kernel_device):
    edge_index = torch.tensor([[3, 4, 5, 6, 7, 8], [0, 0, 1, 1, 2, 2]], device=kernel_device)
    hood = DynamicNeighborhood(edge_index, torch.zeros_like(edge_index[0]), 9, 1)
    k = torch.tensor([0, 0, 0, 1, -1, -1e4, 50, 1e4, 1e4 + 1], device=kernel_device).reshape(1, 9, 1, 1)
    ones = torch.ones_like(k)
    for total in disentangled_attention(ones, k, ones, hood):
        torch.testing.assert_close(total[0, :3], ones[0, :3])
    assert_matches(
        lambda *kv: disentangled_attention(ones, *kv, hood),
        lambda *kv: disentangled_attention_reference(ones.double(), *kv, hood),
        [k, torch.randn_like(k)],
        tolerance=1e-3,  # float32's spacing at 1e4
    )


def test_the_future_changes_no_bit_of_the_past(kernel_device):
    edge_index, edge_time = random_edges(15, 6, 2000, kernel_device, hub_share=0.5)
    qkv = torch.randn(3, 6, 15, 2, 4, device=kernel_device)
    before = disentangled_attention(*qkv, DynamicNeighborhood(edge_index, edge_time, 15, 6))
    qkv[:, 3:] = torch.nan
    edge_index = torch.where(edge_time < 3, edge_index, edge_index.flip(0))
    after = disentangled_attention(*qkv, DynamicNeighborhood(edge_index, edge_time, 15, 6))
    assert torch.equal(torch.stack(before)[:, :3], torch.stack(after)[:, :3])


def test_edge_order_changes_no_bit(device):
    edge_index, edge_time = random_edges(15, 4, 500, device)
    order = torch.randperm(500)
    qkv = torch.randn(3, 4, 15, 2, 4, device=device)
    first = disentangled_attention(*qkv, DynamicNeighborhood(edge_index, edge_time, 15, 4))
    second = disentangled_attention(*qkv, DynamicNeighborhood(edge_index[:, order].int(), edge_time[order], 15, 4))
    assert torch.equal(torch.stack(first), torch.stack(second))


def test_saved_memory_grows_with_states_and_edges_only():
    def saved_bytes(snapshots):
        hood = DynamicNeighborhood(*random_edges(50, snapshots, 2000 * snapshots), 50, snapshots)
        qkv = torch.randn(3, snapshots, 50, 4, 16, requires_grad=True)
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor), lambda _: None):
            disentangled_attention(*qkv, hood)
        assert max(tensor.numel() for tensor in saved) <= qkv[0].numel()
        return sum(tensor.nbytes for tensor in saved)

    assert saved_bytes(20) < 2.1 * saved_bytes(10)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("edge_index", {"edge_index": torch.tensor([[0], [3]])}),
        ("edge_index", {"edge_index": torch.tensor([[-1], [0]])}),
        ("edge_index", {"edge_index": torch.tensor([[0.0], [1.0]])}),
        ("edge_index", {"edge_index": torch.tensor([[0, 1]])}),
        ("edge_time", {"edge_time": torch.tensor([2])}),
        ("edge_time", {"edge_time": torch.tensor([0, 0])}),
        ("window", {"window": 0}),
        ("num_nodes", {"num_nodes": -1}),
        ("num_nodes", {"num_nodes": 2**30, "num_snapshots": 4}),
    ],
)
def test_bad_graphs_are_named(name, change):
    good = {"edge_index": torch.tensor([[0], [1]]), "edge_time": torch.tensor([1]), "num_nodes": 3, "num_snapshots": 2}
    with pytest.raises((ValueError, TypeError), match=name):
        DynamicNeighborhood(**good | change)


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("q", torch.zeros(2, 4, 1, 4)),
        ("k", torch.zeros(2, 3, 2, 2)),
        ("v", torch.zeros(2, 3, 1, 4, dtype=torch.float64)),
        ("v", torch.zeros(2, 3, 1, 4, dtype=torch.int64)),
        ("k", torch.zeros(2, 3, 1, 4, device="meta")),
        ("bias", torch.zeros(4, 1)),
        ("bias", torch.zeros(5, 1, dtype=torch.int64)),
        ("hood", torch.zeros(2, 1)),
    ],
)
def test_bad_tensors_are_named(name, bad):
    good = dict.fromkeys("qkv", torch.zeros(2, 3, 1, 4)) | {"hood": DynamicNeighborhood(*random_edges(3, 2, 5), 3, 2)}
    with pytest.raises((ValueError, TypeError), match=f"^{name} "):
        disentangled_attention(**good | {name: bad})
