"""The thread pool, and parallel loops on it."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from itertools import pairwise

import numba

from tomo_scmd.runtime import cgroups

# Waking a thread takes about as long as a kernel needs for this many array elements.
_MIN_WORK_PER_THREAD = 60_000
_thread_limit = ContextVar("thread_limit", default=2**30)


@functools.cache
def _get_max_thread_count() -> int:
    """Return NUMBA_NUM_THREADS if set, else the cores allowed by CPU affinity and cgroup quotas."""
    quotas = () if "NUMBA_NUM_THREADS" in os.environ else cgroups.read_cpu_quotas()
    return min([int(numba.config.NUMBA_NUM_THREADS), *quotas])


def get_thread_count() -> int:
    """Return the number of threads that the caller may use, within any `limit_thread_count`."""
    return min(_get_max_thread_count(), _thread_limit.get())


@contextlib.contextmanager
def limit_thread_count(count: int) -> Iterator[None]:
    """Limit the parallel loops that the current thread starts in this block to `count` threads."""
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@functools.cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process: a forked child inherits its parent's pool without threads."""
    return ThreadPoolExecutor(_get_max_thread_count(), "tomo-scmd")


def partition_range(count: int, work: float) -> list[tuple[int, int]]:
    """Partition range(count) into half-open (start, stop) ranges, one per thread.

    An item's result must not depend on its range, or results would vary with the thread count.

    Args:
        count: The number of items.
        work: The approximate total number of array elements processed. It limits the number of
            ranges, so that each amortizes the cost of waking a thread.
    """
    threads = max(1, min(get_thread_count(), count, int(work // _MIN_WORK_PER_THREAD)))
    return list(pairwise(count * thread // threads for thread in range(threads + 1)))


def _run_serially[Value](task: Callable[..., Value], *arguments: object) -> Value:
    with limit_thread_count(1):
        return task(*arguments)


def submit_task[Value](task: Callable[..., Value], *arguments: object) -> Future[Value]:
    """Submit `task(*arguments)` to the pool, or run it now if only one thread is allowed.

    Parallel loops in `task` run serially, since waiting on the same pool could deadlock.
    """
    try:
        if get_thread_count() > 1:
            return _get_pool(os.getpid()).submit(_run_serially, task, *arguments)
    except RuntimeError as error:
        if "shutdown" not in str(error):  # Python closes its pools when the main thread ends.
            raise
    completed = Future[Value]()
    completed.set_result(task(*arguments))
    return completed


def run_concurrently(
    task: Callable[..., None], argument_tuples: Sequence[tuple[object, ...]]
) -> None:
    """Call `task` concurrently with each argument tuple, and wait for all calls to finish."""
    futures = [submit_task(task, *arguments) for arguments in argument_tuples[:-1]]
    try:
        if futures:
            _run_serially(task, *argument_tuples[-1])
        else:
            task(*argument_tuples[-1])
    except BaseException:
        wait(futures)
        raise
    for future in futures:
        future.result()


def run_parallel_for(
    task: Callable[..., None], count: int, *arguments: object, work: float
) -> None:
    """Run `task(start, stop, *arguments)` concurrently on `partition_range(count, work)`."""
    if work < 2 * _MIN_WORK_PER_THREAD:  # Fast path: small jobs make thousands of calls a second.
        task(0, count, *arguments)
        return
    run_concurrently(task, [(*bounds, *arguments) for bounds in partition_range(count, work)])
