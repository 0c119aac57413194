"""Compile and launch plain Python functions on the GPU, including formulas shared with the CPU.

CuPy's JIT supports a small subset of Python: no tuple arguments, no chained comparisons, and a
variable keeps the type of its first assignment. Python floats become float32 and Python integers
int32. Identifiers are copied to the generated code, so they must not be C++ or CUDA keywords or
builtins.
"""

import functools
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

import cupy
from cupyx import jit

LaunchShape = tuple[int, ...]

# The JIT supports only CuPy's functions. Its builtin min and max are slower, as they propagate NaN.
_GPU_GLOBALS = {"np": cupy, "math": cupy, "abs": cupy.abs, "min": cupy.fmin, "max": cupy.fmax}
_THREADS_PER_BLOCK = 256
WARP_SIZE = 32

warnings.filterwarnings("ignore", r"Decorator \w+ may not", RuntimeWarning)
warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental", FutureWarning)


@functools.cache
def _compile_function(function: Any, is_device_function: bool) -> Any:
    """Compile `function` and, as device functions, the global functions that it calls."""
    callees = {
        name: _compile_function(value, True)
        for name, value in inspect.getclosurevars(function).globals.items()
        if inspect.isfunction(value)
    }
    namespace = function.__globals__ | callees | _GPU_GLOBALS
    gpu_function = types.FunctionType(function.__code__, namespace, closure=function.__closure__)
    return jit.rawkernel(device=is_device_function)(gpu_function)


def launch_kernel(
    kernel: Callable[..., None], blocks: LaunchShape, threads: LaunchShape, *arguments: object
) -> None:
    """Launch `kernel` on a grid of `blocks`, each with `threads`; compile it on first use."""
    _compile_function(kernel, False)(blocks, threads, arguments)


def launch_2d(kernel: Callable[..., None], height: int, width: int, *arguments: object) -> None:
    """Launch one thread per element of a (height, width) array.

    `width` is rounded up to whole blocks, so `kernel` must check its column index.
    """
    launch_kernel(
        kernel, (-(-width // _THREADS_PER_BLOCK), height), (_THREADS_PER_BLOCK,), *arguments
    )


def get_thread_index_2d() -> tuple[Any, Any]:
    """Return this thread's (row, column) in a kernel started by `launch_2d`."""
    column = jit.blockIdx.x * jit.blockDim.x + jit.threadIdx.x
    return cupy.int32(jit.blockIdx.y), cupy.int32(column)


def get_thread_index_3d(target: Any, values_per_warp: int) -> tuple[Any, Any, Any, Any]:
    """Return (is_in_bounds, i, j, k) for this thread's first element of the 3D array `target`.

    The threads of a warp must lie along the last axis.
    """
    i = cupy.int32(jit.blockIdx.y * jit.blockDim.z + jit.threadIdx.z)
    j = cupy.int32(jit.blockIdx.x * jit.blockDim.y + jit.threadIdx.y)
    k = cupy.int32(jit.blockIdx.z) * values_per_warp + cupy.int32(jit.threadIdx.x)
    return i < target.shape[0] and j < target.shape[1] and k < target.shape[2], i, j, k
