"""A task says how a kind of model gets its data, is built, and is verified when it is exported."""

from kasr.tasks.task import Description, Task, task_of

__all__ = ["Description", "Task", "task_of"]
