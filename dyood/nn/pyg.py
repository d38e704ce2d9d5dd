"""The conv for PyG's heterogeneous models. This is the one module here that needs PyG to import."""

from typing import Any

import torch
from torch_geometric.nn import MessagePassing

from dyood.nn.conv import DisentangledConv


class StackedConv(DisentangledConv, MessagePassing):
    """A :class:`DisentangledConv` that returns both patterns as one ``[N, 2, size]`` tensor; ``unbind(1)`` parts them.

    ``HeteroConv`` and ``to_hetero`` add up the relations' outputs, which they cannot do with pairs, and ``to_hetero``
    looks for subclasses of ``MessagePassing``.
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        first, second = super().forward(*args, **kwargs)
        return (torch.stack(first, 1), second) if isinstance(first, tuple) else torch.stack([first, second], 1)
