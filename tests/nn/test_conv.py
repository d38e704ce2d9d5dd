import pytest
import torch
from operator_checks import random_edges
from torch_geometric import EdgeIndex
from torch_geometric.nn import HeteroConv, TGNMemory, TransformerConv, to_hetero
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

from dyood.nn import DisentangledAttentionLayer, DisentangledConv
from dyood.nn.pyg import StackedConv


def twins(*args, kind=DisentangledConv, **options):
    ours, theirs = kind(*args, **options), TransformerConv(*args, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def inputs(edges=60):
    return torch.randn(12, 5), random_edges(11, 1, edges)[0], torch.randn(edges, 3)


@pytest.mark.parametrize("nodes", [30, 1100])
@pytest.mark.parametrize(
    "options", [{}, {"heads": 4}, {"heads": 3, "concat": False, "beta": True}, {"bias": False, "root_weight": False}]
)
def test_z_inv_and_its_gradients_are_transformer_convs(device_kind, options, nodes):
    results = []
    edge_index = random_edges(nodes, 1, 200, device_kind, hub_share=0.4)[0]
    leaves = [torch.randn(shape).to(device_kind).requires_grad_() for shape in ((nodes, 5), (nodes + 2, 7), (200, 3))]
    for conv in twins((5, 7), 6, edge_dim=3, **options):
        out, attention = conv.to(device_kind)(tuple(leaves[:2]), edge_index, leaves[2], return_attention_weights=True)
        out, weights = (out[0], attention.invariant) if isinstance(out, tuple) else (out, attention[1])
        wanted = dict(conv.named_parameters()) | {str(i): leaf for i, leaf in enumerate(leaves)}
        loss = out.sin().sum() + weights.square().sum()
        results.append((out, weights, torch.autograd.grad(loss, wanted, materialize_grads=True)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_z_var_is_the_attention_of_the_negated_queries():
    ours, theirs = twins(5, 4, heads=2, edge_dim=3)
    theirs.root_weight, given = False, inputs()
    theirs.lin_query.register_forward_hook(lambda module, args, q: -q)
    torch.testing.assert_close(ours(*given)[1].relu_(), theirs(*given).relu())


def test_a_weight_counts_an_edge_that_many_times():
    conv, (x, edge_index, attr), counts = DisentangledConv(5, 4, 2, edge_dim=3), inputs(), torch.randint(3, (60,))
    counts[edge_index[1] == 0] = 0
    weight, repeated = counts.float().requires_grad_(), torch.repeat_interleave(counts)
    patterns = conv(x, edge_index, attr, edge_weight=weight)
    torch.testing.assert_close(patterns, conv(x, edge_index[:, repeated], attr[repeated]))
    sum(patterns).square().sum().backward()
    assert weight.grad.isfinite().all()
    assert weight.grad.any()


def test_dropout_keeps_the_mean_and_stops_in_evaluation():
    conv, given = DisentangledConv(5, 4, 2, edge_dim=3, dropout=0.3), inputs()
    draws = torch.stack([torch.stack(conv(*given)) for _ in range(400)])
    assert not torch.equal(draws[0], draws[1])
    torch.testing.assert_close(draws.mean(0), torch.stack(conv.eval()(*given)), atol=0.1, rtol=0)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_a_target_reads_only_its_past_and_only_ages_matter(dtype):
    conv, (x, edge_index, attr) = DisentangledConv(5, 4, 2, edge_dim=3, time_dim=6), inputs()
    time, at = torch.randint(9, (60,)).to(dtype), torch.randint(9, (12,)).to(dtype)
    past = time < at[edge_index[1]]
    expected = conv(x, edge_index[:, past], attr[past], edge_time=time[past], at=at)
    torch.testing.assert_close(conv(x, edge_index, attr, edge_time=time + 2 * 10**9, at=at + 2 * 10**9), expected)
    latest = conv(x, edge_index, attr, edge_time=time)
    torch.testing.assert_close(conv(x, edge_index, attr, edge_time=time - 10**15), latest)
    assert not torch.allclose(conv(x, edge_index, attr, edge_time=time * 10**12)[1], latest[1], atol=1e-3)
    one_time = (conv(x, edge_index, attr, edge_time=time, at=at) for at in (4.5, torch.full((12,), 4.5)))
    torch.testing.assert_close(*one_time)


def test_rounding_does_not_reveal_the_present():
    conv, (x, edge_index, _) = DisentangledConv(5, 4, time_dim=2), inputs()
    assert not conv(x, edge_index, edge_time=torch.full((60,), 0.7), at=0.7)[1].any()


def test_pygs_edge_index_class():
    conv, (x, edge_index, _), layer = DisentangledConv(5, 4), inputs(), DisentangledAttentionLayer(5, 1)
    torch.testing.assert_close(conv(x, EdgeIndex(edge_index)), conv(x, edge_index))
    torch.testing.assert_close(layer(x[None], [EdgeIndex(edge_index)]), layer(x[None], [edge_index]))


def test_hooked_and_lazy_maps_are_called():
    conv, given = DisentangledConv(-1, 4, 2, edge_dim=-1), inputs()
    torch.testing.assert_close(conv(*given), conv(*given))
    expected = conv(*given[:2], 2 * given[2])
    conv.lin_edge.register_forward_hook(lambda module, args, out: 2 * out)
    torch.testing.assert_close(conv(*given), expected)


def test_it_compiles_for_graphs_of_any_size_and_runs_under_autocast():
    conv = DisentangledConv(5, 4, 2, edge_dim=3, time_dim=4, beta=True)
    compiled = torch.compile(conv, fullgraph=True, dynamic=True, backend="aot_eager")
    for edges in (60, 75):
        given, more = inputs(edges), {"edge_time": torch.rand(edges), "edge_weight": torch.rand(edges)}
        torch.testing.assert_close(compiled(*given, **more), expected := conv(*given, **more))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(conv(*given, **more)[0].float(), expected[0], atol=0.05, rtol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": torch.tensor([[0] * 60, [12] * 60])}, r"edge_index must lie in \[0, 12\), got 12"),
        ({"edge_index": torch.eye(12).to_sparse()}, "must be a dense"),
        ({"edge_attr": None}, "edge_attr at each call"),
        ({"edge_attr": torch.ones(60)}, r"edge_attr must have shape \[60, 3\]"),
        ({"edge_weight": -torch.ones(60)}, "at least 0, got -1"),
        ({"edge_time": torch.ones(60)}, "time_dim="),
        ({"x": torch.ones(12, 4)}, r"x must have shape \[N, 5\]"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DisentangledConv(5, 4, edge_dim=3)(
            **dict(zip(("x", "edge_index", "edge_attr"), inputs(), strict=True)) | change
        )


def train_tgn(conv, embed):
    """The losses of a few batches of PyG's TGN."""
    torch.manual_seed(1)
    (src, dst), time, message = torch.randint(20, (2, 120)), torch.arange(120) * 60, torch.randn(120, 3)
    memory, recent = TGNMemory(20, 3, 8, 4, IdentityMessage(3, 8, 4), LastAggregator()), LastNeighborLoader(20, 5)
    optimiser, losses = torch.optim.SGD([*memory.parameters(), *conv.parameters()], lr=1e-3), []
    for batch in torch.arange(120).chunk(4):
        nodes, edge_index, ids = recent(torch.arange(20))
        z, updated = memory(nodes)
        age = (updated[edge_index[0]] - time[ids]).float()
        z = embed(z, edge_index, torch.cat([memory.time_enc(age / 1e4), message[ids]], 1))
        losses.append(torch.nn.functional.softplus(-(z[src[batch]] * z[dst[batch]]).sum(1)).mean())
        memory.update_state(src[batch], dst[batch], time[batch] // 60, message[batch])
        recent.insert(src[batch], dst[batch])
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
        memory.detach()
    return losses


def test_it_trains_as_transformer_conv_does_in_pygs_tgn():
    ours, theirs = twins(8, 4, heads=2, edge_dim=7)
    torch.testing.assert_close(train_tgn(ours, lambda *args: ours(*args)[0]), train_tgn(theirs, theirs))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


class Net(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.conv = kind((-1, -1), 4, heads=2, edge_dim=3)

    def forward(self, x, edge_index, edge_attr):
        return self.conv(x, edge_index, edge_attr).relu()


@pytest.mark.parametrize("through", ["to_hetero", "HeteroConv"])
def test_heterogeneous_models(through):
    x = {"user": torch.randn(9, 5), "item": torch.randn(7, 6)}
    kinds = [("user", "buys", "item"), ("item", "suits", "user"), ("user", "knows", "user")]
    given = x, {kind: torch.randint(7, (2, 30)) for kind in kinds}, {kind: torch.randn(30, 3) for kind in kinds}
    ours, theirs = (
        to_hetero(Net(conv), (list(x), kinds))
        if through == "to_hetero"
        else HeteroConv({kind: Net(conv).conv for kind in kinds})
        for conv in (StackedConv, TransformerConv)
    )
    expected = theirs(*given)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close({kind: z.unbind(1)[0] for kind, z in ours(*given).items()}, expected)
