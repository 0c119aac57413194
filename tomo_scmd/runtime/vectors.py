"""Multithreaded vector arithmetic for the solvers, without temporary arrays.

Arrays are C-contiguous, of any shape. Sums are accumulated in fixed-size blocks so that, unlike
those of BLAS, they do not depend on the number of threads.
"""

import functools

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.runtime.array_dispatch import is_gpu_array
from tomo_scmd.runtime.jit import kernel
from tomo_scmd.runtime.threads import run_parallel_for

_BLOCK_SIZE = 4096
# These loops are so cheap that a second thread helps only for arrays that exceed the cache.
_WORK_PER_ELEMENT = 0.1
_SAMPLE_SIZE, _MIN_SAMPLE_ROWS = 2**17, 32


def choose_row_stride(volume: Array) -> int:
    """Return a stride at which volume[::stride] is a large enough sample to estimate distances."""
    return max(min(volume.size // _SAMPLE_SIZE, len(volume) // _MIN_SAMPLE_ROWS), 1)


@functools.singledispatch
def axpby(y: Array, x: Array, *, y_scale: float = 1, x_scale: float = 1) -> None:
    """Set y = y_scale · y + x_scale · x, in place."""
    arguments = y.reshape(-1), x.reshape(-1), *np.array([y_scale, x_scale], y.dtype)
    run_parallel_for(
        _compute_axpby, -(-y.size // _BLOCK_SIZE), *arguments, work=y.size * _WORK_PER_ELEMENT
    )


def accumulate_and_extrapolate(total: Array, change: Array, factor: float) -> None:
    """Set total += change, and then change = total + factor · change, in one pass on the CPU."""
    if is_gpu_array(total):
        axpby(total, change)
        axpby(change, total, y_scale=factor)
        return
    arguments = total.reshape(-1), change.reshape(-1), total.dtype.type(factor)
    block_count = -(-total.size // _BLOCK_SIZE)
    run_parallel_for(
        _extrapolate_blocks, block_count, *arguments, work=total.size * _WORK_PER_ELEMENT
    )


@functools.singledispatch
def compute_squared_distance(x: Array, y: Array, scale: float = 1) -> float:
    """Return ‖x - scale · y‖²."""
    sums = np.empty(-(-x.size // _BLOCK_SIZE))
    arguments = x.reshape(-1), x.dtype.type(scale), y.reshape(-1), sums
    run_parallel_for(
        _sum_squared_differences, len(sums), *arguments, work=x.size * _WORK_PER_ELEMENT
    )
    return float(sums.sum())


def compute_squared_norm(x: Array) -> float:
    return compute_squared_distance(x, x, 0)


@kernel
def _compute_axpby(
    start: int, stop: int, y: Array, x: Array, y_scale: float, x_scale: float
) -> None:
    y, x = y[start * _BLOCK_SIZE : stop * _BLOCK_SIZE], x[start * _BLOCK_SIZE :]
    for k in range(len(y)):
        y[k] = y_scale * y[k] + x_scale * x[k]


@kernel
def _extrapolate_blocks(start: int, stop: int, total: Array, change: Array, factor: float) -> None:
    total, change = total[start * _BLOCK_SIZE : stop * _BLOCK_SIZE], change[start * _BLOCK_SIZE :]
    for k in range(len(total)):
        updated = total[k] + change[k]
        total[k], change[k] = updated, updated + factor * change[k]


@kernel
def _sum_squared_differences(
    start: int, stop: int, x: Array, scale: float, y: Array, sums: Doubles
) -> None:
    for block in range(start, stop):
        x_block, y_block = (
            x[block * _BLOCK_SIZE : (block + 1) * _BLOCK_SIZE],
            y[block * _BLOCK_SIZE :],
        )
        total = scale - scale  # Zero, in the dtype of the arrays.
        for k in range(len(x_block)):
            difference = x_block[k] - scale * y_block[k]
            total += difference * difference
        sums[block] = total
