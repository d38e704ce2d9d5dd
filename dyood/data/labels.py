"""Dated classes of nodes."""

from dataclasses import dataclass

from torch import Tensor

from dyood.checks import check_index, check_shape


@dataclass(frozen=True, eq=False)
class NodeLabels:
    """Class ``target[i]`` of ``node[i]`` at snapshot ``time[i]``. Unlabelled nodes have no entry.

    ``classes`` names the class indices, and ``environment`` optionally groups the labels for an objective.
    """

    node: Tensor
    time: Tensor
    target: Tensor
    classes: tuple[str, ...]
    environment: Tensor | None = None

    def check(self, num_nodes: int, num_snapshots: int) -> None:
        for name, size in (("node", num_nodes), ("time", num_snapshots), ("target", len(self.classes))):
            check_shape(f"labels.{name}", getattr(self, name), len(self.node))
            check_index(f"labels.{name}", getattr(self, name), size)
