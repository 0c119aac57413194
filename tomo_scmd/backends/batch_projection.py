"""Forward and back projection of batches in the user's layout and units, on NumPy or CuPy."""

import contextlib
import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.backends import gpu
from tomo_scmd.backends.memory_model import WorkingSet
from tomo_scmd.backends.selection import BACKENDS, Workload, allows_cpu_fallback, resolve_backend
from tomo_scmd.errors import DeviceError, GpuMemoryError, InputError
from tomo_scmd.geometry import Geometry, VoxelBox, region
from tomo_scmd.operators import layout
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.recipe import Recipe
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import as_contiguous, is_gpu_array, to_host

_WORKING_SET = WorkingSet(volume_count=2, data_count=3)


class StackProjector:
    """Maps one (z, y, x) stack to (views, rows, columns) and back, on the device that suits it."""

    def __init__(self, geometry: Geometry, box: VoxelBox, recipe: Recipe) -> None:
        resolve_backend(recipe, Workload(geometry, 0))  # Refuses a back end that is unavailable.
        self.geometry, self.box, self._recipe = geometry, box, recipe
        self.grid = region.enclose_box(box, geometry)
        self._inner = region.locate_in_plane(box, self.grid)
        self._operators: dict[str, Operator] = {}

    def get_shapes(self, slice_count: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
        """Return the shapes of an image and of its data. Only a planar beam uses `slice_count`."""
        geometry, (box_slice_count, height, width) = self.geometry, self.box.shape
        return (
            (box_slice_count if geometry.couples_rows else slice_count, height, width),
            (geometry.views, geometry.fixed_row_count or slice_count, geometry.columns),
        )

    def project_stack(self, stack: Array, is_adjoint: bool) -> Array:
        """Return the float32 forward or back projection of `stack`, on the device of `stack`."""
        is_on_gpu = is_gpu_array(stack)
        recipe = self._resolve_device(stack.shape[is_adjoint], is_on_gpu)
        if recipe.backend not in self._operators:
            self._operators[recipe.backend] = BACKENDS[recipe.backend](self.geometry, self.grid)
        project = self._project_back if is_adjoint else self._project_forward
        with gpu.translate_memory_errors("cuda" if is_on_gpu else recipe.device):
            stack = _move_array(stack, recipe.device == "cuda")
            return _move_array(project(self._operators[recipe.backend], stack), is_on_gpu)

    def _project_forward(self, operator: Operator, image: Array) -> Array:
        if image.shape[1:] != (self.grid.size,) * 2:
            margins = [(part.start, self.grid.size - part.stop) for part in self._inner]
            image = np.pad(image, [(0, 0), *margins])
        data = operator.forward(layout.to_operator_volume(image))
        return layout.to_operator_data(data, self.grid.voxel_size)  # It is its own inverse.

    def _project_back(self, operator: Operator, data: Array) -> Array:
        shape = slice_count, _, _ = self.get_shapes(data.shape[1])[0]
        data = layout.to_operator_data(data)
        volume = memory.allocate_zeros((self.grid.size, self.grid.size, slice_count), data)
        operator.add_adjoint(data, volume)
        image = np.empty(shape, np.float32, like=volume)
        layout.transpose_planes(volume[self._inner], self.grid.voxel_size, image.swapaxes(0, 1))
        return image

    def _resolve_device(self, slice_count: int, is_on_gpu: bool) -> Recipe:
        """Return the back end and the device. With "auto", an array on a GPU is projected there."""
        (slice_count, _, _), data_shape = self.get_shapes(slice_count)
        volume_shape = slice_count, self.grid.size, self.grid.size
        workload = Workload(self.geometry, math.prod(volume_shape))
        recipe = resolve_backend(self._recipe, workload)[0]
        if is_on_gpu:
            with contextlib.suppress(DeviceError, InputError):
                recipe = resolve_backend(self._recipe.resolve(device="cuda"), workload)[0]
        if recipe.device == "cuda":
            try:
                _WORKING_SET.require_memory(volume_shape, data_shape, "cuda", "This projection")
            except GpuMemoryError:
                if not allows_cpu_fallback(self._recipe):
                    raise
                recipe = resolve_backend(self._recipe.with_device("cpu"), workload)[0]
        if not (is_on_gpu and recipe.device == "cuda"):
            _WORKING_SET.require_memory(volume_shape, data_shape, "cpu", "This projection")
        return recipe


def _move_array(array: Array, to_gpu: bool) -> Array:
    if not is_gpu_array(array):
        return gpu.upload(array) if to_gpu else array
    array = as_contiguous(array, np.float32)
    return array if to_gpu else to_host(array)


@dataclass(frozen=True)
class BatchProjection:
    """The linear map of `projector` or its transpose, on the last three axes of an array."""

    projector: StackProjector
    is_adjoint: bool

    def transpose(self) -> Self:
        return dataclasses.replace(self, is_adjoint=not self.is_adjoint)

    def get_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        shapes = self.projector.get_shapes(input_shape[-2 if self.is_adjoint else -3])
        return *input_shape[:-3], *shapes[not self.is_adjoint]

    def __call__(self, values: Array) -> Array:
        """Return the float32 result for a NumPy or CuPy array, on the device of that array."""
        with gpu.use_array_device(values):
            batch = self._project_batch(values.reshape(-1, *values.shape[-3:]))
            return as_contiguous(batch).reshape(self.get_output_shape(values.shape))

    def _project_batch(self, batch: Array) -> Array:
        if len(batch) == 1:
            return self.projector.project_stack(batch[0], self.is_adjoint)
        if self.projector.geometry.couples_rows:
            return np.stack([self.projector.project_stack(item, self.is_adjoint) for item in batch])
        # All slices of a planar beam share their ray weights, so one stack is faster than several.
        if self.is_adjoint:
            stack = batch.swapaxes(0, 1).reshape(batch.shape[1], -1, batch.shape[3])
            return self.projector.project_stack(stack, True)
        data = self.projector.project_stack(batch.reshape(-1, *batch.shape[2:]), False)
        return data.reshape(len(data), len(batch), -1, data.shape[2]).swapaxes(0, 1)
