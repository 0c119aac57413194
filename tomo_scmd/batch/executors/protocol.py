"""The interface of an executor."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tomo_scmd.batch.slab_task import SlabTask


class Executor(Protocol):
    """Runs slab tasks on one or more workers."""

    allows_single_slab: bool
    """Whether a small volume may skip the executor and be solved in memory, with no checkpoint."""

    def count_workers(self) -> int:
        """Return the number of tasks that can run concurrently."""

    def get_memory_limit_bytes(self) -> float:
        """Return the default memory limit of one task, for runs with no `memory` setting."""

    def call_function[Value](self, function: Callable[[], Value]) -> Value:
        """Call `function` on any worker and return its value."""

    def run_tasks(self, tasks: Sequence[SlabTask], on_task_done: Callable[[], object]) -> None:
        """Run all `tasks`, and call `on_task_done` after each slab has been written to disk."""
