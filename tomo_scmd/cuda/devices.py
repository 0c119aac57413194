"""Enumerate and select CUDA devices, and query their memory."""

import cupy
from cupy.cuda import runtime

# Reserved for the kernels and FFT plans of the CUDA libraries.
_RESERVED_BYTES = 300e6


def get_device_count() -> int:
    return int(runtime.getDeviceCount())


def get_current_device() -> int:
    return int(runtime.getDevice())


def set_current_device(device_index: int) -> None:
    """Select the calling thread's GPU. `device_index` is taken modulo the device count."""
    cupy.cuda.Device(device_index % get_device_count()).use()


def describe_device(device_index: int) -> str:
    """Return the model name and total memory of a GPU."""
    properties = runtime.getDeviceProperties(device_index)
    return f"{properties['name'].decode()}, {properties['totalGlobalMem'] / 1e9:.0f} GB"


def get_free_bytes() -> float:
    """Return the current GPU's free memory plus CuPy's cached blocks, within the pool's limit."""
    pool = cupy.get_default_memory_pool()
    free = runtime.memGetInfo()[0] + pool.free_bytes() - _RESERVED_BYTES
    return float(
        max(min(free, pool.get_limit() - pool.used_bytes() if pool.get_limit() else free), 0)
    )


def release_cached_memory(min_fraction: float) -> None:
    """Free CuPy's cached blocks and FFT plans if the blocks reach `min_fraction` of GPU memory."""
    pool = cupy.get_default_memory_pool()
    if pool.free_bytes() >= min_fraction * runtime.memGetInfo()[1]:
        cupy.fft.config.get_plan_cache().clear()
        pool.free_all_blocks()


def is_out_of_memory(error: Exception) -> bool:
    """Recognize the allocation errors of CuPy's pool, the CUDA runtime, the driver and cuFFT."""
    codes = "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUFFT_ALLOC_FAILED"
    return isinstance(error, cupy.cuda.memory.OutOfMemoryError) or str(error).startswith(codes)
