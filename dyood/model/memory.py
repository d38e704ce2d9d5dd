"""How much is computed at once, and how much is kept, where the user does not say.

On the CPU these are fixed amounts and not shares of the machine's memory, so that a run's result is the same anywhere.
"""

from typing import Any

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.ops.states import States

_HOST_BYTES = 2 << 30
_BYTES_PER_LINK = 200
_SMALLEST_BATCH = 4096
# What a training step holds, in floats: for each state that is read, by feature and by embedding column, and by sample.
_PER_FEATURE, _PER_COLUMN, _PER_SAMPLE = 4, 24, 100


def allowance(device: torch.device) -> int:
    """The bytes that a step may use. As many again may be kept between epochs, and on a GPU, of the features."""
    return _HOST_BYTES if device.type == "cpu" else torch.cuda.get_device_properties(device).total_memory // 4


def fitting_batch_size(
    features: int, width: int, device: torch.device, graph: DynamicGraph, states: States, samples: int
) -> int:
    per_state = _PER_FEATURE * (features + width) + _PER_COLUMN * min(width, 64)
    floats = allowance(device) / 4 * (1 if samples else 3)  # without gradients, a third is held
    if (len(states.node) + 2 * graph.num_links) * per_state + samples * _PER_SAMPLE <= floats:
        return 0
    earlier = (
        int((States.of(graph.history.target.unique_consecutive()).time <= states.time.max()).sum())
        if len(states.node)
        else 0
    )
    share = floats / (max(earlier, len(states.node), 1) * per_state + samples * _PER_SAMPLE)
    # Half, because a smaller batch still reads many of the same neighbours.
    return 0 if share >= 1 else max(_SMALLEST_BATCH, int((samples or len(states.node)) * share / 2))


class Room:
    """Memory for what would otherwise be computed again every epoch."""

    def __init__(self, device: torch.device, links: int) -> None:
        # A large graph's own indices take that memory on the host, and few of its batches would fit anyway.
        self.left = max(0, allowance(device) - (device.type == "cpu") * links * _BYTES_PER_LINK)

    def holds(self, *things: Any) -> bool:
        """Whether the tensors in these fit. If so, they take up their room."""
        size = sum(dict(_storages(things)).values())
        fits = size <= self.left
        self.left -= size * fits
        return fits


def _storages(thing: Any) -> list[tuple[int, int]]:
    if isinstance(thing, Tensor):
        return [(thing.untyped_storage().data_ptr(), thing.untyped_storage().nbytes())]
    parts = thing if isinstance(thing, list | tuple) else thing.values() if isinstance(thing, dict) else ()
    if type(thing).__module__.startswith("dyood.ops") and hasattr(thing, "__dict__"):
        parts = vars(thing).values()
    return [each for part in parts for each in _storages(part)]
