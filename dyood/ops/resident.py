"""A graph's indexes are built on the CPU, and each array is uploaded once, when a query on a device first needs it."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_COPIES = WeakIdKeyDictionary()


def resident(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor that never changes, on a device. The copy lasts as long as the tensor."""
    if tensor.device == device or device.type == "cpu":
        return tensor.to(device)
    copies = _COPIES.setdefault(tensor, {})
    if device not in copies:
        copies[device] = tensor.to(device)
    return copies[device]
