"""The memory that a computation needs, on the host or on a GPU."""

import math
from typing import NamedTuple

from tomo_scmd.backends import gpu
from tomo_scmd.errors import GpuMemoryError
from tomo_scmd.runtime import memory

# GPU kernels pad each axis of an array by at most this many values, and use 32-bit indices.
_MAX_PADDING = 4
_MAX_GPU_ARRAY_SIZE = 2**31


class WorkingSet(NamedTuple):
    """The numbers of volume-sized and of data-sized float32 arrays that exist at one time."""

    volume_count: int
    data_count: int

    def count_floats(self, voxel_count: int, ray_count: int, device: str) -> int:
        """A GPU also holds the input and the output, each in both layouts."""
        transfers = 2 if device == "cuda" else 0
        volume_floats = (self.volume_count + transfers) * voxel_count
        return volume_floats + (self.data_count + transfers) * ray_count

    def require_memory(
        self, volume_shape: tuple[int, ...], data_shape: tuple[int, ...], device: str, task: str
    ) -> None:
        """Raise `DeviceError` if `task` does not fit on `device`; for a GPU, `GpuMemoryError`."""
        floats = self.count_floats(math.prod(volume_shape), math.prod(data_shape), device)
        if device != "cuda":
            memory.check_available(
                floats, task, "Take fewer rows at a time, or a larger voxel_size."
            )
            return
        remedy = "Take fewer rows at a time, or use the device cpu."
        if 4 * floats > (free_bytes := gpu.get_free_bytes()):
            raise GpuMemoryError(
                f"{task} needs about {4 * floats / 1e9:,.2f} GB of GPU memory, but "
                f"{free_bytes / 1e9:,.2f} GB are free. {remedy}"
            )
        for shape in volume_shape, data_shape:
            if math.prod(length + _MAX_PADDING for length in shape) >= _MAX_GPU_ARRAY_SIZE:
                raise GpuMemoryError(
                    f"{task} needs an array of shape {shape}, above the GPU's limit of 2³¹ values. "
                    f"{remedy}"
                )
