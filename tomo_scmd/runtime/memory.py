"""Aligned array allocation, and the check for sufficient host memory."""

import math
import weakref
from collections.abc import Callable
from typing import Self

import numpy as np
from rich import filesize

from tomo_scmd.array_types import Array
from tomo_scmd.errors import DeviceError
from tomo_scmd.runtime.array_dispatch import is_gpu_array
from tomo_scmd.runtime.limits import get_available_bytes
from tomo_scmd.runtime.threads import run_parallel_for

# Querying the available memory takes 1-2 ms, which is longer than a small reconstruction.
_MIN_FLOATS_TO_CHECK = 4_000_000
_MIN_POOLED_FLOATS = 1_000_000


def _allocate_aligned(
    allocate: Callable[..., Array], shape: tuple[int, ...], like: Array | None
) -> Array:
    """Allocate on a 64-byte cache line: SIMD accesses that cross a line are about 20% slower."""
    if like is not None and is_gpu_array(like):
        return allocate(shape, np.float32, like=like)
    count = math.prod(shape)
    buffer = allocate(count + 16, np.float32)
    offset = -buffer.ctypes.data % 64 // 4
    return buffer[offset : offset + count].reshape(shape)


def allocate_zeros(shape: tuple[int, ...], like: Array | None = None) -> Array:
    """Return a zero-filled float32 array on the device of `like`; by default on the host."""
    return _allocate_aligned(np.zeros, shape, like)


def allocate_empty(shape: tuple[int, ...], like: Array | None = None) -> Array:
    """Return an uninitialized float32 array on the device of `like`; by default on the host."""
    return _allocate_aligned(np.empty, shape, like)


class ArrayPool:
    """Zero-filled arrays of one shape, whose memory is reused once no view of it is left.

    The page faults of a fresh volume cost a tenth of a solver step, and do not scale with cores.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._free_buffers: list[Array] = []

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def allocate_zeros(self, like: Array) -> Array:
        if is_gpu_array(like) or math.prod(self._shape) < _MIN_POOLED_FLOATS:
            return allocate_zeros(self._shape, like)
        if self._free_buffers:
            buffer = self._free_buffers.pop()
            work = buffer.size / 10
            run_parallel_for(lambda start, stop: buffer[start:stop].fill(0), len(buffer), work=work)
        else:
            buffer = allocate_zeros(self._shape)
        # NumPy's views refer to the first array above a memoryview, and so keep that one alive.
        array = np.asarray(buffer.data)
        weakref.finalize(array, _release_buffer, weakref.ref(self), buffer)
        return array


def _release_buffer(reference: weakref.ref[ArrayPool], buffer: Array) -> None:
    if pool := reference():
        pool._free_buffers[:] = [buffer]


def check_available(float_count: float, operation: str, remedy: str) -> None:
    """Raise `DeviceError` unless `float_count` float32 values fit in the available host memory.

    Args:
        float_count: The memory requirement, in units of 4 bytes.
        operation: The subject of the error message, such as "The system matrix".
        remedy: The last sentence of the error message.
    """
    if float_count < _MIN_FLOATS_TO_CHECK:
        return
    required_bytes, free_bytes = 4 * float_count, get_available_bytes()
    if required_bytes > free_bytes:
        raise DeviceError(
            f"{operation} needs about {filesize.decimal(int(required_bytes))} of memory, but only "
            f"{filesize.decimal(int(free_bytes))} is available. {remedy}"
        )
