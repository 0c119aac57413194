"""Detection and verification of NVIDIA GPUs. CuPy is imported only when a function needs it."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.backends.self_test import run_self_test
from tomo_scmd.errors import GpuMemoryError
from tomo_scmd.operators.filters import apply_filter
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.runtime.array_dispatch import is_gpu_array

INSTALL_COMMAND = 'pip install ".[gpu]" (or ".[gpu-cuda13]") in a clone of tomo-scmd'

assigned_index: ContextVar[int | None] = ContextVar("assigned GPU index", default=None)


class DeviceFailure(NamedTuple):
    """Why a device or a back end cannot be used."""

    cause: str
    is_malfunction: bool = False
    """False if the device or its library is merely absent."""


def find_failure() -> DeviceFailure | None:
    """Return why this thread cannot use a GPU, or else select the GPU at `assigned_index`."""
    if failure := _find_missing_requirement():
        return failure
    from tomo_scmd.cuda import devices

    try:
        with translate_memory_errors("cuda"):
            if (index := assigned_index.get()) is not None:
                devices.set_current_device(index)
            cause = _run_self_test(devices.get_current_device())
    except GpuMemoryError:
        cause = "its memory is full"
    except Exception as error:  # The driver, the compiler and each library raise their own types.
        cause = f"it cannot run a kernel ({summarize_error(error)})"
    return DeviceFailure(cause, is_malfunction=True) if cause else None


@functools.cache
def _find_missing_requirement() -> DeviceFailure | None:
    if importlib.util.find_spec("cupy") is None:
        return DeviceFailure("CuPy is not installed")
    # Without precompiled headers, parsing CuPy's headers takes over a second for each kernel.
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")
    try:
        from tomo_scmd.cuda import devices
    except Exception as error:
        return DeviceFailure(f"CuPy does not load ({summarize_error(error)})", is_malfunction=True)
    try:
        devices.get_device_count()
    except RuntimeError as error:
        return DeviceFailure(f"no NVIDIA GPU was found ({summarize_error(error)})")
    return None


@functools.cache
def _run_self_test(device_index: int) -> str | None:
    """Test the current GPU. `device_index` is the cache key."""
    ones = np.ones((1, 4, 1), np.float32)
    apply_filter(upload(ones), ones[0, :3, 0])  # Raises if cuFFT does not load.
    return run_self_test(create_native_operator, upload)


def summarize_error(error: Exception) -> str:
    return f"{str(error).strip() or type(error).__name__}".splitlines()[0][:200]


def describe_devices() -> list[str]:
    """Return the name and the memory of each GPU."""
    if _find_missing_requirement():
        return []
    from tomo_scmd.cuda import devices

    return [devices.describe_device(index) for index in range(devices.get_device_count())]


def upload(array: Array) -> Array:
    """Return a contiguous float32 copy of a host array on the current GPU."""
    from tomo_scmd.cuda import transfers

    return transfers.to_device(np.asarray(array))


def import_dlpack(array: object) -> Array | None:
    """Return a CuPy array that shares the memory of another library's CUDA array, if CuPy works."""
    if _find_missing_requirement():
        return None
    import cupy

    return cupy.from_dlpack(array)


def use_array_device(array: Any) -> contextlib.AbstractContextManager[object]:
    """Return a context in which kernels run on the GPU of `array`, if it is a CuPy array."""
    if not is_gpu_array(array):
        return contextlib.nullcontext()
    importlib.import_module("tomo_scmd.cuda")  # Registers the functions that dispatch on CuPy.
    return array.device


def get_free_bytes() -> float:
    from tomo_scmd.cuda import devices

    return devices.get_free_bytes()


def release_memory(min_fraction: float = 0) -> None:
    """Free CuPy's unused blocks, if they are at least `min_fraction` of the GPU's memory."""
    from tomo_scmd.cuda import devices

    devices.release_cached_memory(min_fraction)


@contextlib.contextmanager
def translate_memory_errors(device: str) -> Iterator[None]:
    """Convert the CUDA libraries' out-of-memory exceptions to `GpuMemoryError`."""
    try:
        yield
    except Exception as error:
        if device != "cuda":
            raise
        from tomo_scmd.cuda import devices

        if not devices.is_out_of_memory(error):
            raise
        raise GpuMemoryError(
            "The GPU ran out of memory. Stop other programs that use it, take fewer rows at a "
            "time, or use the device cpu."
        ) from None
