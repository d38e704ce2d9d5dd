"""What a model's disentangled attention makes of a state's neighbours."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.model import Model
from dyood.nn.attention import DisentangledEncoder
from dyood.ops.integers import search
from dyood.ops.states import States


class Neighbours(NamedTuple):
    """The other ends of a node's links so far, their ``[n]`` weights by name, and the node's variant pattern."""

    states: States
    weights: dict[str, Tensor]
    pattern: Tensor | None


@torch.no_grad()
def neighbours_of(model: Model, graph: DynamicGraph, node: int, time: int) -> Neighbours:
    """Weights are the last layer's, averaged over its heads. A link outside the attention's limits has none: 0."""
    state = States(torch.tensor([node]), torch.tensor([time]))
    begin, end = map(int, graph.history.bounds(state.keys()))
    partners = States.of(graph.history.source[begin:end])
    network = next((each for each in model.encoder.modules() if isinstance(each, DisentangledEncoder)), None)
    if network is None:
        return Neighbours(partners, {}, None)
    # The network may lie deep within an encoder, so its arguments are overheard.
    calls: list[Any] = []
    with network.register_forward_pre_hook(lambda _, *given: calls.append(given), with_kwargs=True):
        pattern = model.encoder(*model.plan(graph, state)).variant
    arguments, keywords = calls[0]
    attended, hood = network(*arguments, **keywords, return_attention_weights=True)[1][-1], arguments[1][-1]
    key_node, key_time = (each[attended.pairs[0]].cpu() for each in (hood.key_node, hood.key_time))
    link = search(partners.time * graph.num_nodes + partners.node, key_time * graph.num_nodes + key_node)
    kinds = ("invariant", "variant") if network.disentangle else ("invariant",)
    weights = {
        kind: torch.zeros(end - begin).index_add_(0, link, getattr(attended, kind).mean(1).cpu()) for kind in kinds
    }
    return Neighbours(partners, weights, pattern)
