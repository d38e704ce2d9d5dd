"""What every operator promises: derivatives, compilation, autocast, strides, streams and determinism."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from operator_checks import random_edges, values_and_gradients
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from dyood import ops
from dyood.model.blocks.message_passing import Hop
from dyood.ops import native
from dyood.ops.edge_attention import edge_attention
from dyood.ops.feed_forward import FeedForwardWeights, feed_forward
from dyood.ops.group_variance import group_variance
from dyood.ops.layer_weights import Block, fold, time_bias
from dyood.ops.pair_decoder import DecoderWeights, pair_decoder
from dyood.ops.projection import project_states


def attention(size, make):
    hood = ops.DynamicNeighborhood(*random_edges(size, 3, 8 * size, make(1).device, hub_share=0.2), size, 3)
    return lambda *qkv: ops.disentangled_attention(*qkv, hood), [make(3, size, 2, 4) for _ in range(3)]


def biased_attention(size, make):
    hood = ops.DynamicNeighborhood(*random_edges(size, 3, 8 * size, make(1).device, hub_share=0.2), size, 3, window=2)
    inputs = [make(3, size, 2, 3), make(3, size, 2, 3), make(8 * size, 2)]
    return lambda q, k, bias: ops.disentangled_attention(q, k, q, hood, bias), inputs


def attention_over_edges(size, make):
    edge_index, _ = random_edges(size, 1, 8 * size, make(1).device, hub_share=0.2)
    keep = 2 * (make(8 * size, 2, 2) > -1)
    inputs = [make(size, 2, 3), make(size, 2, 3), make(8 * size, 2), make(6, 2) / 2, make(8 * size)]
    return lambda q, k, *rest: edge_attention(q, k, k.flip(2), edge_index, *rest, keep), inputs


def link_intervention(size, make):
    target = (make(5 * size) > 0).float()
    return lambda *inputs: ops.intervention_losses(*inputs, target), [make(5 * size), make(70).sigmoid()]


def node_intervention(size, make):
    target = make(size, 3).argmax(1)
    return lambda *inputs: ops.intervention_losses(*inputs, target), [make(size, 3), make(4, 3).sigmoid()]


def laplacian(size, make):
    basis = make(size, 3)
    pairs, _ = random_edges(size, 1, 4 * size, basis.device)
    return lambda weight: ops.laplacian_quadratic_form(pairs, weight, basis.to(weight)), [make(2, 4 * size).sigmoid()]


def propagation(size, make):
    counts, source = np.random.default_rng(0).integers(4, size=size), np.arange(3 * size) * 7 % size
    hop = Hop.of(
        *(torch.tensor(each).to(make(1).device) for each in (counts, source[: counts.sum()], np.ones(counts.sum()))),
        size,
    )
    return lambda x, weight: hop.propagate(x, weight), [make(size, 3), make(counts.sum())]


def dense_layers(size, make):
    pairs, time = random_edges(size, 3, size, make(1).device)

    def function(h, weight, bias):
        q, k, v = project_states(h, time, weight, bias, size)
        weights = FeedForwardWeights(
            weight[:2].reshape(16, 32), bias[0, :2].flatten(), weight[1:].reshape(32, 16), *bias[1]
        )
        return ops.pair_dot(feed_forward(q, k, weights.packed()), v, pairs)

    return function, [make(size, 16), make(3, 16, 16) / 8, make(3, 3, 16) / 4]


def layer_weights(size, make):
    def function(h, weight, expand, rows):
        bias = time_bias(rows[:3, None], weight, size)
        block = Block(*rows[:2], expand, rows[:2].flatten(), expand.T / 2, rows[2], rows[0, 0], rows[3])
        masked, plain = fold(block)
        return feed_forward(h, bias[0], masked) + feed_forward(bias[1] * bias[2], None, plain)

    return function, [make(size, 16), make(3, 4, 16) / 2, make(32, 16) / 8, make(4, 16) / 2]


def decoder(size, make):
    (pairs, _), features = random_edges(size, 1, 3 * size, make(1).device), make(3 * size, 2)

    def function(z, own, rows):
        weights = DecoderWeights(rows[:5].T, *rows[5:7], rows[7, :5], rows[7, 5:8], *rows[7, 8:10])
        return pair_decoder(z, z[:, :3], own, weights, features, pairs, 4)

    return function, [make(size, 7) / 4, make(size, 16), make(8, 16) / 8]


def variance_of_groups(size, make):
    group = make(5 * size, 4).argmax(1) - 1
    return lambda values: group_variance(values, group, 3), [make(5 * size)]


@pytest.fixture(
    params=[
        attention,
        biased_attention,
        attention_over_edges,
        link_intervention,
        node_intervention,
        laplacian,
        propagation,
        dense_layers,
        layer_weights,
        decoder,
        variance_of_groups,
    ]
)
def case(request):
    """Builds (function, its differentiable inputs) of a given size."""
    return lambda size, device, dtype=torch.float32: request.param(
        size, lambda *shape: torch.randn(shape, dtype=dtype).to(device)
    )


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_identical(first, second):
    for a, b in zip(first, second, strict=True):
        assert torch.equal(a, b)


def test_gradcheck(case, kernel_device):
    function, inputs = case(4, kernel_device, torch.float64)
    assert torch.autograd.gradcheck(function, [tensor.requires_grad_() for tensor in inputs], fast_mode=True)


def test_second_and_forward_derivatives(case, device):
    function, inputs = case(4, device, torch.float64)
    leaves = [tensor.requires_grad_() for tensor in inputs]
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True, check_fwd_over_rev=True)
    assert torch.autograd.gradcheck(function, leaves, fast_mode=True, check_forward_ad=True, check_batched_grad=True)


def as_loss(function):
    def loss(*inputs):
        outputs = function(*inputs)
        return sum(out.square().sum() for out in (outputs if isinstance(outputs, tuple) else [outputs]))

    return loss


def by_reference(monkeypatch, compute):
    with monkeypatch.context() as patch:
        patch.setattr(native, "has_kernels", lambda tensor: False)
        patch.setattr(native, "launch", None)
        return compute()


def test_a_gradient_penalty_has_its_whole_gradient(case, kernel_device, monkeypatch):
    function, inputs = case(5, kernel_device)

    def penalised(*leaves):
        loss = as_loss(function)(*leaves)
        return loss + sum(grad.square().sum() for grad in torch.autograd.grad(loss, leaves, create_graph=True))

    expected = by_reference(monkeypatch, lambda: values_and_gradients(penalised, inputs))
    for got, want in zip(values_and_gradients(penalised, inputs), expected, strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=1e-4 * want.abs().max().item())


def test_torch_func_agrees_with_finite_differences(case, device):
    function, (x, *rest) = case(4, device, torch.float64)
    step, direction = 1e-6, torch.randn_like(x)

    def loss(x):
        return as_loss(function)(x, *rest)

    def slope(of):
        return (of(x + step * direction) - of(x - step * direction)) / (2 * step)

    def gradient(x):
        return torch.autograd.grad(loss(x.requires_grad_()), x)[0]

    close = partial(torch.testing.assert_close, rtol=1e-5, atol=1e-6)
    close(torch.func.jvp(loss, (x,), (direction,))[1], slope(loss))
    close(torch.func.grad(loss)(x), gradient(x.clone()))
    close(torch.tensordot(torch.func.hessian(loss)(x), direction, x.dim()), slope(gradient))
    close(torch.autograd.functional.hvp(loss, x, direction)[1], slope(gradient))
    close(torch.func.vmap(loss)(torch.stack([x, x / 2])), torch.stack([loss(x), loss(x / 2)]))


def test_a_traced_graph_keeps_its_forward_derivative(case):
    function, inputs = case(4, "cpu", torch.float64)
    traced, tangents = make_fx(function)(*inputs), tuple(map(torch.randn_like, inputs))
    assert "dyood" in traced.code
    torch.testing.assert_close(*(torch.func.jvp(each, tuple(inputs), tangents) for each in (traced, function)))


def test_a_compiled_forward_derivative_is_right(case):
    function, inputs = case(4, "cpu", torch.float64)

    def derivative(*tangents):
        return torch.func.jvp(function, tuple(inputs), tangents)[1]

    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(derivative, backend="aot_eager")(*inputs), derivative(*inputs))


def test_every_result_is_written(case, kernel_device):
    function, inputs = case(40, kernel_device)
    expected = values_and_gradients(function, inputs)
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills new memory with NaNs
    try:
        assert_identical(values_and_gradients(function, inputs), expected)
    finally:
        torch.use_deterministic_algorithms(False)


class RecordOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "dyood":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def test_opcheck(case, device_kind):
    function, inputs = case(6, device_kind)
    with RecordOperators() as recorder:
        values_and_gradients(function, inputs)
    assert any("backward" in operator.name() for operator, _ in recorder.calls)
    for operator, args in recorder.calls:
        forward = "backward" not in operator.name()
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda arg, forward=forward: arg.detach().requires_grad_(forward and arg.requires_grad), args
        )
        torch.library.opcheck(operator, leaves)


def test_compiles_as_one_graph(case, device):
    function, inputs = case(6, device)
    compiled = torch.compile(function, fullgraph=True)
    torch.testing.assert_close(values_and_gradients(compiled, inputs), values_and_gradients(function, inputs))


def test_autocast_keeps_float32_results(case, kernel_device):
    function, inputs = case(6, kernel_device)
    under_autocast = torch.autocast(kernel_device.type, torch.bfloat16)(function)
    got = values_and_gradients(under_autocast, inputs)
    assert_identical(got, values_and_gradients(function, inputs))
    mixed = values_and_gradients(under_autocast, [inputs[0].bfloat16(), *inputs[1:]])
    torch.testing.assert_close(mixed[0].float(), got[0], atol=0.1, rtol=0.05)


def test_strided_and_misaligned_inputs(case, kernel_device):
    function, inputs = case(9, kernel_device)
    expected = values_and_gradients(function, inputs)
    strided = [torch.stack([tensor, tensor], -1)[..., 1] for tensor in inputs]
    shifted = [torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view_as(tensor) for tensor in inputs]
    torch.testing.assert_close(values_and_gradients(function, strided), expected)
    torch.testing.assert_close(values_and_gradients(function, shifted), expected)


def test_any_number_of_threads_gives_the_same_bits(case, kernel_device):
    function, inputs = case(3000, kernel_device)
    threads = torch.get_num_threads()
    results = []
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            results.append(values_and_gradients(function, inputs))
    finally:
        torch.set_num_threads(threads)
    assert_identical(results[0], results[1])
    assert_identical(results[0], results[2])


def test_a_device_without_kernels_runs_the_reference(case, monkeypatch):
    function, inputs = case(6, "cpu", torch.float64)
    expected = by_reference(monkeypatch, lambda: values_and_gradients(function, inputs))
    torch.testing.assert_close(values_and_gradients(function, inputs), expected)


def test_a_device_without_kernels_warns_once():
    elsewhere = SimpleNamespace(is_cpu=False, is_meta=False, is_cuda=False, device=torch.device("xpu"))
    with pytest.warns(UserWarning, match="no xpu kernels") as caught:
        assert not native.has_kernels(elsewhere)
        assert not native.has_kernels(elsewhere)
    assert len(caught) == 1


@needs_cuda
def test_side_stream_and_graph_capture(case):
    function, inputs = case(300, "cuda")

    def step():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        loss = as_loss(function)(*leaves)
        return [loss.detach(), *torch.autograd.grad(loss, leaves)]

    expected, stream = step(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        on_side = step()
    stream.synchronize()
    assert_identical(on_side, expected)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    inputs[0].mul_(0.5)
    graph.replay()
    assert_identical(captured, step())
