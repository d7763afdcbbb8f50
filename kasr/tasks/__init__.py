"""A task says how a kind of model gets its data, is trained, and is run and verified."""

from kasr.tasks.task import Task, load_export, task_of

__all__ = ["Task", "load_export", "task_of"]
