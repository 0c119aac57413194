"""Transfers between host and GPU memory, and layout conversion on the GPU."""

from collections.abc import Iterator
from typing import Any

import cupy
import cupyx
import cupyx.scipy.fft
import cupyx.scipy.ndimage
import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.operators import layout
from tomo_scmd.runtime.array_dispatch import get_scipy_module, to_host
from tomo_scmd.runtime.threads import run_parallel_for

_CHUNK_SIZE = 2**22  # In values.


def _iterate_chunks(shape: tuple[int, ...]) -> Iterator[tuple[slice, Array]]:
    """Yield slices of the first axis, each with a view of one page-locked staging buffer.

    The driver would fill its own staging buffer with one thread, which is several times slower.
    """
    plane_size = int(np.prod(shape[1:]))
    plane_count = min(max(_CHUNK_SIZE // plane_size, 1), shape[0])
    staging_buffer = cupyx.empty_pinned((plane_count, *shape[1:]), np.float32)
    for start in range(0, shape[0], plane_count):
        yield slice(start, start + plane_count), staging_buffer[: shape[0] - start]


def _copy_in_parallel(source: Array, target: Array) -> None:
    def copy_range(start: int, stop: int) -> None:
        target[start:stop] = source[start:stop]

    run_parallel_for(copy_range, len(source), work=source.size / 8)


def to_device(array: Array) -> Array:
    """Copy a host array to the current GPU as contiguous float32."""
    gpu_array = cupy.empty(array.shape, np.float32)
    for chunk, staging_buffer in _iterate_chunks(array.shape):
        _copy_in_parallel(array[chunk], staging_buffer)
        gpu_array[chunk].set(staging_buffer)
        cupy.cuda.get_current_stream().synchronize()  # The next chunk overwrites the buffer.
    return gpu_array


@to_host.register(cupy.ndarray)
def _copy_to_host(array: Any) -> Array:
    host_array = np.empty(array.shape, np.float32)
    for chunk, staging_buffer in _iterate_chunks(array.shape):
        _copy_in_parallel(array[chunk].get(out=staging_buffer), host_array[chunk])
    return host_array


@get_scipy_module.register(cupy.ndarray)
def _get_gpu_scipy(array: Any) -> Any:
    return cupyx.scipy


@layout.transpose_planes.register(cupy.ndarray)
def _transpose_planes_on_gpu(source: Any, scale: float, out: Any) -> Array:
    return cupy.multiply(source.swapaxes(1, 2), np.float32(scale), out=out)
