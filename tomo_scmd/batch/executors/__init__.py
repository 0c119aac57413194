"""Executors run slab tasks: in this process, on all local GPUs, or on a Dask cluster."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tomo_scmd.batch.executors.dask_cluster import DaskExecutor, open_client
from tomo_scmd.batch.executors.local import LocalExecutor
from tomo_scmd.batch.executors.multi_gpu import MultiGpuExecutor
from tomo_scmd.batch.executors.protocol import Executor


@contextlib.contextmanager
def open_executor(scheduler: Any, report_status: Callable[[str], object]) -> Iterator[Executor]:
    """Yield the executor that `scheduler` selects.

    Args:
        scheduler: None for this process, "gpus" for all local GPUs, a Dask scheduler's address,
            or a Dask client.
        report_status: Called with a message when a cluster has no workers.

    Raises:
        InputError: If `scheduler` is none of these.
        DeviceError: If there is no usable GPU, Dask is not installed, or the connection fails.
    """
    if scheduler is None:
        yield LocalExecutor()
    elif isinstance(scheduler, str) and scheduler.strip().lower() == "gpus":
        yield MultiGpuExecutor()
    else:
        with open_client(scheduler) as client:
            yield DaskExecutor(client, report_status)
