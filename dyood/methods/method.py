"""A method: the classes of its parts, and its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dyood.methods.settings import Setting
from dyood.model.model import Head
from dyood.model.objective import Objective
from dyood.model.protocols import Encoder


@dataclass(frozen=True)
class Method:
    """An encoder and an objective.

    Attributes:
        heads: by task, where the head is not the task's own.
        defaults: settings that differ from the parts' own defaults.
        task_defaults: by task, further differences.
        encoders: by task, where it needs another encoder.
        rule: whether this is an untrained rule, which serves only the tasks in ``heads``.
    """

    encoder: type[Encoder]
    objective: type[Objective] = Objective
    heads: Mapping[str, type[Head]] = field(default_factory=dict)
    defaults: Mapping[str, Setting] = field(default_factory=dict)
    task_defaults: Mapping[str, Mapping[str, Setting]] = field(default_factory=dict)
    encoders: Mapping[str, type[Encoder]] = field(default_factory=dict)
    rule: bool = False

    def defaults_for(self, task: str) -> dict[str, Setting]:
        return {**self.defaults, **self.task_defaults.get(task, {})}
