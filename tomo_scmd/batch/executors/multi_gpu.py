"""Run slab tasks on all local GPUs, with one thread per GPU."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

from tomo_scmd.backends import gpu
from tomo_scmd.backends.selection import require_backend
from tomo_scmd.batch.executors.local import LocalExecutor
from tomo_scmd.batch.slab_sizing import get_default_memory_limit
from tomo_scmd.batch.slab_task import SlabTask


def _assign_cuda_device(task: SlabTask) -> SlabTask:
    """Return a copy of `task` with `device="auto"` resolved to "cuda", for any slab size."""
    slab = dataclasses.replace(task.slab, recipe=task.slab.recipe.resolve(device="cuda"))
    return dataclasses.replace(task, slab=slab)


class MultiGpuExecutor:
    """Assigns the tasks to the GPUs round-robin. The GPUs share the host's memory equally."""

    allows_single_slab = False

    def __init__(self) -> None:
        require_backend("native", "cuda")
        self._gpu_count = len(gpu.describe_devices())

    def count_workers(self) -> int:
        return self._gpu_count

    def get_memory_limit_bytes(self) -> float:
        return get_default_memory_limit() / self._gpu_count

    def call_function[Value](self, function: Callable[[], Value]) -> Value:
        return function()

    def run_tasks(self, tasks: Sequence[SlabTask], on_task_done: Callable[[], object]) -> None:
        stop_event, callback_lock = threading.Event(), threading.Lock()

        def report_task_done() -> None:
            if stop_event.is_set():
                raise CancelledError
            with callback_lock:
                on_task_done()

        def run_on_gpu(gpu_index: int) -> None:
            gpu.assigned_index.set(gpu_index)
            gpu_tasks = [_assign_cuda_device(task) for task in tasks[gpu_index :: self._gpu_count]]
            LocalExecutor().run_tasks(gpu_tasks, report_task_done)

        with ThreadPoolExecutor(self._gpu_count, "tomo-scmd-gpu") as pool:
            try:
                futures = [pool.submit(run_on_gpu, index) for index in range(self._gpu_count)]
                for future in as_completed(futures):
                    future.result()
            finally:
                stop_event.set()
