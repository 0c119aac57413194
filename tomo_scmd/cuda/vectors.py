"""GPU implementations of the vector arithmetic. Reductions are deterministic and use no atomics."""

from typing import Any

import cupy
import numpy as np

from tomo_scmd.cuda.jit import get_thread_index_2d, launch_2d
from tomo_scmd.runtime.vectors import axpby, compute_squared_distance

# Thread counts of the two reduction stages. The first is enough to saturate any GPU. Each thread
# sums the values at a stride of the thread count.
_FIRST_STAGE_THREADS = 2**18
_SECOND_STAGE_THREADS = 2**10


@axpby.register(cupy.ndarray)
def _axpby_on_gpu(y: Any, x: Any, *, y_scale: float = 1, x_scale: float = 1) -> None:
    launch_2d(_compute_axpby, 1, y.size, y.ravel(), x.ravel(), float(y_scale), float(x_scale))


def _compute_axpby(y: Any, x: Any, y_scale: float, x_scale: float) -> None:
    _, k = get_thread_index_2d()
    if k < y.size:
        y[k] = y_scale * y[k] + x_scale * x[k]


@compute_squared_distance.register(cupy.ndarray)
def _compute_squared_distance_on_gpu(x: Any, y: Any, scale: float = 1) -> float:
    sums = cupy.empty(min(x.size, _FIRST_STAGE_THREADS), np.float32)
    launch_2d(_sum_squared_differences, 1, len(sums), x.ravel(), float(scale), y.ravel(), sums)
    reduced_sums = cupy.empty(min(x.size, _SECOND_STAGE_THREADS), np.float64)
    launch_2d(_reduce_sums, 1, len(reduced_sums), sums, reduced_sums)
    return float(reduced_sums.get().sum())


def _sum_squared_differences(x: Any, scale: float, y: Any, sums: Any) -> None:
    _, thread = get_thread_index_2d()
    if thread < sums.size:
        total = 0.0
        for k in range(thread, x.size, _FIRST_STAGE_THREADS):
            difference = x[k] - scale * y[k]
            total += difference * difference
        sums[thread] = total


def _reduce_sums(sums: Any, reduced_sums: Any) -> None:
    _, thread = get_thread_index_2d()
    if thread < reduced_sums.size:
        total = np.float64(0)
        for k in range(thread, sums.size, _SECOND_STAGE_THREADS):
            total += sums[k]
        reduced_sums[thread] = total
