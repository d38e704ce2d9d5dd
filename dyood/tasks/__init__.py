"""What is predicted. A task owns its samples, loss, metrics, default head and output columns."""

from dyood.registry import TASKS
from dyood.tasks.task import Part, Task

__all__ = ["Part", "Task", "register_task"]


def register_task(name: str, task: type[Task]) -> None:
    """Make a task of your own available by name, to train, compare and load runs with."""
    TASKS.add(name, task)
