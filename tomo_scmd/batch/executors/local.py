"""Run slab tasks sequentially in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tomo_scmd.array_types import Array
from tomo_scmd.batch.slab_sizing import get_default_memory_limit
from tomo_scmd.batch.slab_task import SlabTask


class LocalExecutor:
    """Solves one slab while an I/O thread reads the next slab and writes the previous one."""

    allows_single_slab = True

    def count_workers(self) -> int:
        return 1

    def get_memory_limit_bytes(self) -> float:
        return get_default_memory_limit()

    def call_function[Value](self, function: Callable[[], Value]) -> Value:
        return function()

    def run_tasks(self, tasks: Sequence[SlabTask], on_task_done: Callable[[], object]) -> None:
        def write_slab(task: SlabTask, image: Array, details: dict[str, Any]) -> None:
            task.store.write_slab(task.slab_index, image, details)
            on_task_done()

        if not tasks:
            return
        with ThreadPoolExecutor(1, "tomo-scmd-files") as io_pool:
            pending_read = io_pool.submit(tasks[0].slab.read_data)
            pending_write: Future[None] | None = None
            for index, task in enumerate(tasks):
                data = pending_read.result()
                if index + 1 < len(tasks):
                    pending_read = io_pool.submit(tasks[index + 1].slab.read_data)
                output = task.compute_output(data)
                if pending_write:
                    pending_write.result()
                pending_write = io_pool.submit(write_slab, task, *output)
                del data, output
            assert pending_write
            pending_write.result()
