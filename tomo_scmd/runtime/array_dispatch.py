"""Dispatch on an array's device: NumPy arrays are in host memory, and CuPy arrays on a GPU.

Solvers call NumPy functions, which forward CuPy arrays to CuPy, and allocate on the same device
with `like=`. Functions that launch kernels use `functools.singledispatch`, and `tomo_scmd.cuda`
registers their GPU implementations.
"""

import functools
from typing import Any

import numpy as np
import scipy
from array_api_compat import is_cupy_array

from tomo_scmd.array_types import Array

_GPU_CHUNK_VALUES = 2**25


def is_gpu_array(array: object) -> bool:
    """Return whether `array` is a CuPy array. `backends.adapters` converts other libraries'."""
    return not isinstance(array, np.ndarray) and is_cupy_array(array)


@functools.singledispatch
def to_host(array: Array) -> Array:
    """Return `array` as a NumPy array, copying it only if it is on a GPU."""
    return array


@functools.singledispatch
def get_scipy_module(array: Array) -> Any:
    """Return `scipy` for a NumPy array, and `cupyx.scipy` for a CuPy array."""
    return scipy


def as_contiguous(array: Array, dtype: Any = None) -> Array:
    """Return `array` in C order on its own device, copying it only if needed."""
    return np.ascontiguousarray(array, dtype, like=array)


def choose_view_chunk_size(like: Array, values_per_view: int, cpu_chunk_size: int) -> int:
    """Return the views per chunk: `cpu_chunk_size` to fit the CPU cache, more to saturate a GPU."""
    return max(_GPU_CHUNK_VALUES // values_per_view if is_gpu_array(like) else 0, cpu_chunk_size)
