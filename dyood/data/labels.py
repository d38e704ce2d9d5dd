"""Dated labels of nodes."""

from dataclasses import dataclass

from torch import Tensor

from dyood.checks import check_count, check_floating, check_index, check_shape
from dyood.errors import InputError

MOST_CLASSES_READ = 200  # with more, earlier labels are no inputs


@dataclass(frozen=True, eq=False)
class NodeLabels:
    """Class ``target[i]`` of ``node[i]`` at snapshot ``time[i]``. Unlabelled nodes have no entry.

    ``classes`` names the class indices; without any, the targets are numbers. ``environment`` optionally groups the
    labels for an objective. With a ``delay``, a label of snapshot t is an input from snapshot t + 1 + delay on.
    """

    node: Tensor
    time: Tensor
    target: Tensor
    classes: tuple[str, ...] = ()
    environment: Tensor | None = None
    delay: int | None = None

    def check(self, num_nodes: int, num_snapshots: int) -> None:
        check_count(0, delay=self.delay)
        for name, size in (("node", num_nodes), ("time", num_snapshots), ("target", len(self.classes))):
            check_shape(f"labels.{name}", getattr(self, name), len(self.node))
            if name != "target" or self.classes:
                check_index(f"labels.{name}", getattr(self, name), size)
        if not self.classes:
            check_floating(**{"labels.target without classes": self.target})
            if not self.target.isfinite().all():
                raise InputError("labels.target must be finite; leave out the nodes that have no label")
