"""Run slab tasks on a Dask cluster. Each worker reads its own rows and writes its own slabs."""

import contextlib
import dataclasses
import queue
import threading
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, cast

from tomo_scmd.backends import gpu
from tomo_scmd.batch.slab_sizing import get_default_memory_limit
from tomo_scmd.batch.slab_task import SlabTask
from tomo_scmd.errors import DeviceError, InputError
from tomo_scmd.runtime import threads
from tomo_scmd.version import VERSION

_CONNECT_TIMEOUT_S = 15
_POLL_INTERVAL_S = 0.5
# Dask spills and pauses a worker from about this fraction of its memory limit.
_USABLE_MEMORY_FRACTION = 0.7
# Serializes the tasks of a worker process, because one slab uses all its threads and memory.
_worker_lock = threading.Lock()


def open_client(scheduler: Any) -> contextlib.AbstractContextManager[Any]:
    """Return a context manager for a Dask client. It closes only a client that it has created."""
    try:
        import distributed
    except ImportError:
        raise DeviceError(
            "scheduler requires Dask, which is not installed. In a clone, run: "
            'pip install ".[cluster]"'
        ) from None
    if isinstance(scheduler, distributed.Client):
        return contextlib.nullcontext(scheduler)
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(
            f'scheduler must be an address, a Dask client or "gpus"; got {scheduler!r}.'
        )
    try:
        return distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise DeviceError(
            f"Cannot connect to a Dask scheduler at {scheduler}: {error}. Check that it is "
            "running, and that the address has the form tcp://HOST:8786."
        ) from None


@contextlib.contextmanager
def _translate_errors(client: Any) -> Iterator[None]:
    """Convert Dask's exceptions for a lost scheduler or exhausted retries to DeviceError."""
    import distributed

    remedy = "Rerun the command to resume from the finished slabs."
    disconnect_message = f"The connection to the Dask scheduler was lost. {remedy}"
    if client.status != "running":
        raise DeviceError(disconnect_message)
    try:
        yield
    except distributed.KilledWorker:
        raise DeviceError(
            "Several consecutive workers died on one slab, possibly from lack of memory. Check "
            f"their logs. {remedy}"
        ) from None
    except Exception as error:
        if isinstance(error, CancelledError | OSError) or client.status != "running":
            raise DeviceError(disconnect_message) from error
        raise


def _assign_gpu_indices(previous: dict[str, int], addresses: Collection[str]) -> dict[str, int]:
    """Map worker addresses to GPU indices. A new worker gets the lowest free one on its host."""
    from distributed.comm.addressing import get_address_host

    indices = {address: previous[address] for address in addresses if address in previous}
    for address in sorted(set(addresses) - indices.keys()):
        host = get_address_host(address)
        used = {index for other, index in indices.items() if get_address_host(other) == host}
        indices[address] = min(set(range(len(used) + 1)) - used)
    return indices


def _call_on_worker[Value](
    function: Callable[[], Value], client_version: str, gpu_indices: dict[str, int]
) -> Value:
    import distributed

    if client_version != VERSION:
        raise DeviceError(
            f"A worker runs tomo-scmd {VERSION}, but the client runs {client_version}. Install "
            "the same version on all machines."
        )
    worker = distributed.get_worker()
    if worker.address not in gpu_indices:  # This worker joined after the task was submitted.
        addresses = {worker.address, *distributed.get_client().nthreads()}
        gpu_indices = _assign_gpu_indices(gpu_indices, addresses)
    with _worker_lock, threads.limit_thread_count(worker.state.nthreads):
        gpu.assigned_index.set(gpu_indices[worker.address])
        return function()


class DaskExecutor:
    """Submits tasks to Dask, which chooses their workers and reruns those of a lost worker."""

    allows_single_slab = False

    def __init__(self, client: Any, report_status: Callable[[str], object]) -> None:
        self._client, self._report_status = client, report_status
        self._gpu_indices: dict[str, int] = {}
        self._is_waiting = False

    def _poll_worker_count(self) -> int:
        """Return the number of workers, update their GPU indices, and report if none is left."""
        addresses = self._client.nthreads()
        self._gpu_indices = _assign_gpu_indices(self._gpu_indices, addresses)
        if not addresses and not self._is_waiting:
            self._report_status("waiting for a worker")
        self._is_waiting = not addresses
        return len(addresses)

    def _fetch_worker_info(self) -> dict[str, Any]:
        """Wait for at least one worker, and return the scheduler's record of each."""
        with _translate_errors(self._client):
            if not self._poll_worker_count():
                self._client.wait_for_workers(1)
            return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    def count_workers(self) -> int:
        return len(self._fetch_worker_info()) or 1

    def get_memory_limit_bytes(self) -> float:
        limits = [worker["memory_limit"] for worker in self._fetch_worker_info().values()]
        if all(limits) and limits:
            return _USABLE_MEMORY_FRACTION * float(min(limits))
        return self.call_function(get_default_memory_limit) / self.count_workers()

    def _submit_function(self, function: Callable[[], object], key_prefix: str) -> Any:
        # No worker or resource restrictions: Dask would not rerun the task on a replacement worker.
        key = f"{key_prefix}-{uuid.uuid4().hex}"
        return self._client.submit(_call_on_worker, function, VERSION, self._gpu_indices, key=key)

    def call_function[Value](self, function: Callable[[], Value]) -> Value:
        with _translate_errors(self._client):
            self._poll_worker_count()
            return cast(Value, self._submit_function(function, "call").result())

    def run_tasks(self, tasks: Sequence[SlabTask], on_task_done: Callable[[], object]) -> None:
        """Keep as many tasks submitted as there are workers.

        Dask does not steal from a worker that has more threads than tasks, so a worker that joins
        later would get none of the tasks if all were submitted at once.
        """
        unsubmitted = deque(tasks)
        submitted: set[Any] = set()
        completed: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            with _translate_errors(self._client):
                while unsubmitted or submitted:
                    worker_count = self._poll_worker_count()
                    while unsubmitted and len(submitted) < worker_count:
                        task = unsubmitted.popleft()
                        task = dataclasses.replace(task, slab=task.slab.crop_voxel_arrays())
                        future = self._submit_function(task.run, "slab")
                        submitted.add(future)
                        future.add_done_callback(completed.put)
                    try:
                        future = completed.get(timeout=_POLL_INTERVAL_S)
                    except queue.Empty:
                        continue
                    # A finished slab is on disk, so its worker need not be alive to return None.
                    if future.status in ("error", "cancelled"):
                        future.result()
                    submitted.remove(future)
                    future.release()
                    on_task_done()
        finally:
            if self._client.status == "running":
                self._client.cancel(list(submitted))
