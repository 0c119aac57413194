"""Timing, profiling and error isolation inside a worker."""

import contextlib
import cProfile
import math
import pstats
import time
import traceback
from collections.abc import Callable, Iterator

from benchmarks.common import time_call
from benchmarks.gpu.environment import get_output_path, is_emulated, record_result


def measure_gpu_seconds(function: Callable[[], object], max_repeats: int = 5) -> float:
    """Return the shortest wall time, including queued GPU work. Stop repeating after 2 s.

    The caller must have run `function` once, so that its kernels are compiled.
    """

    def run_synchronously() -> None:
        function()
        synchronize_gpu()

    synchronize_gpu()
    min_seconds, deadline = math.inf, time.perf_counter() + 2
    for _ in range(max_repeats):
        min_seconds = min(min_seconds, time_call(run_synchronously)[1])
        if time.perf_counter() > deadline:
            break
    return min_seconds


def synchronize_gpu() -> None:
    import cupy

    if not is_emulated():
        cupy.cuda.runtime.deviceSynchronize()


@contextlib.contextmanager
def profile_block(title: str) -> Iterator[None]:
    """Append the block's slowest functions to profiles.txt, even if it is interrupted."""
    profiler = cProfile.Profile()
    try:
        with profiler:
            yield
    finally:
        with get_output_path("profiles.txt").open("a", encoding="utf-8") as stream:
            print(f"===== {title}", file=stream)
            statistics = pstats.Stats(profiler, stream=stream)
            statistics.sort_stats("cumulative").print_stats(40)
            statistics.sort_stats("tottime").print_stats(15)


@contextlib.contextmanager
def record_errors(case: str) -> Iterator[None]:
    """Record an exception as a row of the table, and continue after the block."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        message = str(error).strip().partition("\n")[0][:150]
        record_result(case, f"not measured: {type(error).__name__}: {message}")
