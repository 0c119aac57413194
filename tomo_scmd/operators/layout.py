"""Conversion between the public array layout and the operator layout, whose slice axis is last.

Public images are (slices, y, x) and public data is (views, slices, columns), both in host memory.
Each conversion multiplies by `scale` and returns float32.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.runtime.threads import run_parallel_for

_CHUNK_SIZE = 32_768  # In values.


@functools.singledispatch
def transpose_planes(source: NDArray[Any], scale: float, out: Array) -> Array:
    """Set out[k] = source[k].T · scale for every k, and return `out`.

    A chunk of planes stays in cache, which is several times faster than one large transpose.
    """
    plane_count = max(_CHUNK_SIZE // source[0].size, 1)

    def transpose_chunks(start: int, stop: int) -> None:
        for k in range(start * plane_count, stop * plane_count, plane_count):
            chunk = np.multiply(source[k : k + plane_count], scale, dtype=np.float32, order="C")
            out[k : k + plane_count] = chunk.swapaxes(1, 2)

    run_parallel_for(transpose_chunks, -(-len(source) // plane_count), work=source.size / 4)
    return out


def to_operator_data(data: NDArray[Any], scale: float = 1) -> Array:
    """Convert (views, slices, columns) to (views, columns, slices), on the same device."""
    view_count, slice_count, column_count = data.shape
    return transpose_planes(
        data, scale, memory.allocate_empty((view_count, column_count, slice_count), data)
    )


def from_operator_data(data: Array, scale: float = 1) -> Array:
    """Convert (views, columns, slices) to a (views, slices, columns) host array."""
    return to_host(to_operator_data(data, scale))


def to_operator_volume(image: NDArray[Any], scale: float = 1) -> Array:
    """Convert (slices, y, x) to (y, x, slices), on the same device."""
    return to_operator_data(image.swapaxes(0, 1), scale)


def from_operator_volume(volume: Array, scale: float = 1) -> Array:
    """Convert (y, x, slices) to a (slices, y, x) host array."""
    height, width, slice_count = volume.shape
    out = np.empty((slice_count, height, width), np.float32, like=volume)
    transpose_planes(volume, scale, out.swapaxes(0, 1))
    return to_host(out)
