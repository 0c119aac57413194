"""The public projector, which takes arrays of several libraries in the user's layout and units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from array_api_compat import is_jax_array, is_torch_array
from scipy.sparse import csr_array

from tomo_scmd.backends import gpu
from tomo_scmd.backends.batch_projection import BatchProjection, StackProjector
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, Grid, VoxelBox, region
from tomo_scmd.operators.sparse import build_system_matrix
from tomo_scmd.recipe import Recipe
from tomo_scmd.runtime.array_dispatch import is_gpu_array
from tomo_scmd.scan.model import validate_data_shape
from tomo_scmd.validation import validate_real_array, validate_real_type


class Projector:
    """The linear map from an image, in attenuation per unit of length, to its line integrals.

    `forward` and `adjoint` take NumPy, CuPy, PyTorch and JAX arrays, and return the same kind on
    the same device. They compute in float32. For PyTorch and JAX, they are differentiable, keep a
    floating-point type, and propagate values that are not finite.

    Attributes:
        geometry: The geometry of the data.
        box: The shape, spacing and position of the voxels. A planar beam takes any slice count.
        size: The number of voxels along the longer side of a slice.
        voxel_size: The width of a voxel, in the geometry's unit of length.
    """

    def __init__(self, geometry: Geometry, box: VoxelBox, recipe: Recipe) -> None:
        self.geometry, self.box = geometry, box
        self.size, self.voxel_size = max(box.shape[1:]), box.voxel_size
        self._projector = StackProjector(geometry, box, recipe)

    def forward(self, image: Any) -> Any:
        """Project an image, or a batch of them.

        Args:
            image: (y, x), (z, y, x) or (batch..., z, y, x) attenuation.

        Returns:
            (views, columns), (views, rows, columns) or (batch..., views, rows, columns) line
            integrals. One slice of a beam with several rows gives all of those rows.

        Raises:
            InputError: If `image` has the wrong shape, or values that are not finite.
            DeviceError: If the arrays do not fit in memory.
        """
        values = _validate_values(image, "image")
        shape = tuple(values.shape)
        stack_shape = (1, 1, 1, *shape)[-3:]
        expected, data_shape = self._projector.get_shapes(stack_shape[0])
        if len(shape) < 2 or stack_shape != expected:
            _, height, width = expected
            allowed = f"({height}, {width}) or (slices, {height}, {width})"
            if self.geometry.couples_rows:
                allowed = f"{expected}; by default, a cone has a slice for each row"
            raise InputError(
                f"The image has the shape {shape}, but this projector needs {allowed}. Pass the "
                "image's size or volume_shape to projector."
            )
        if len(shape) > 2:
            return self._apply_projection(values, False)
        # JAX differentiates a reshape much faster than an index.
        data = self._apply_projection(values.reshape(stack_shape), False)
        return data.reshape(data_shape[::2]) if data_shape[1] == 1 else data

    def adjoint(self, data: Any) -> Any:
        """Apply the transpose of `forward`, which is exact except with ASTRA on a GPU.

        Args:
            data: (views, columns), (views, rows, columns) or (batch..., views, rows, columns).

        Returns:
            A (y, x), (z, y, x) or (batch..., z, y, x) image.

        Raises:
            InputError: If `data` has the wrong shape, or values that are not finite.
            DeviceError: If the arrays do not fit in memory.
        """
        values = _validate_values(data, "data")
        validate_data_shape(tuple(values.shape[-3:]), "data", self.geometry)
        if values.ndim > 2:
            return self._apply_projection(values, True)
        image = self._apply_projection(values.reshape(values.shape[0], 1, -1), True)
        return image.reshape(image.shape[1:]) if image.shape[0] == 1 else image

    def _apply_projection(self, values: Any, is_adjoint: bool) -> Any:
        projection = BatchProjection(self._projector, is_adjoint)
        if is_torch_array(values):
            from tomo_scmd.backends.adapters import torch_adapter

            return torch_adapter.apply_projection(values, projection)
        if is_jax_array(values):
            from tomo_scmd.backends.adapters import jax_adapter

            return jax_adapter.apply_projection(values, projection)
        return projection(values)

    def matrix(self) -> csr_array:
        """Return the system matrix of one slice or, if the beam couples rows, of the whole volume.

        `matrix() @ image.ravel()` equals `forward(image).ravel()`.
        """
        grid = self._projector.grid
        matrix = build_system_matrix(self.geometry, grid)
        image_shape, (view_count, row_count, _) = self._projector.get_shapes(1)
        if row_count > 1 or image_shape != (1, grid.size, grid.size):
            rays = np.arange(matrix.shape[0]).reshape(view_count, -1, row_count)
            voxels = np.arange(matrix.shape[1]).reshape(grid.size, grid.size, -1)
            voxels = voxels[region.locate_in_plane(self.box, grid)].transpose(2, 0, 1)
            matrix = matrix[rays.swapaxes(1, 2).ravel()][:, voxels.ravel()]
        matrix.data *= self.voxel_size
        matrix.sort_indices()
        return matrix

    def as_linear_operator(self) -> Any:
        """Return a matrix-free SciPy `LinearOperator` that acts as `matrix()` does."""
        from scipy.sparse.linalg import LinearOperator  # Slow to import, and rarely needed.

        image_shape, data_shape = self._projector.get_shapes(1)
        return LinearOperator(
            (math.prod(data_shape), math.prod(image_shape)),
            matvec=lambda image: self.forward(image.reshape(image_shape)).ravel(),
            rmatvec=lambda data: self.adjoint(data.reshape(data_shape)).ravel(),
            dtype=np.float32,
        )


def _validate_values(values: Any, name: str) -> Any:
    if is_torch_array(values) or is_jax_array(values):  # They may be traced, and have no values.
        if not math.prod(values.shape):
            raise InputError(f"{name} is empty: its shape is {tuple(values.shape)}.")
        return values
    values = values if is_gpu_array(values) else validate_real_array(values, name)
    validate_real_type(values, name)
    with gpu.use_array_device(values):
        is_finite = bool(np.isfinite(values).all())
    if not is_finite:
        raise InputError(f"The {name} holds NaN or infinite values. Replace them first.")
    return values


def projector(
    geometry: Geometry,
    *,
    size: int | None = None,
    volume_shape: Sequence[int] | None = None,
    volume_center: Sequence[float] | None = None,
    voxel_size: float | None = None,
    backend: str = "auto",
    device: str = "auto",
) -> Projector:
    """Create the projector between a geometry's data and a box of voxels.

    Args:
        geometry: The geometry of the data.
        size: Voxels along each side of a slice. Default: the detector's columns.
        volume_shape: (z, y, x) or (y, x) voxel counts, in place of `size`. If the beam couples
            rows, the voxels are then cubes. A planar beam ignores z.
        volume_center: The (x, y, z) or (x, y) of the volume's center. Default: on the axis.
        voxel_size: In the geometry's unit of length. Default: the detector's pitch at the axis.
        backend: "native", "fourier", "sparse", "astra" or "auto".
        device: "cpu", "cuda", or "auto", which projects an array on a GPU there.

    Raises:
        InputError: If an argument is invalid, or the source lies inside the image.
        DeviceError: If the back end or the device is not available.
    """
    recipe = Recipe.from_values(
        backend=backend, device=device, volume_shape=volume_shape, volume_center=volume_center
    )
    shape, center = recipe.volume_shape, recipe.volume_center
    grid = Grid.from_geometry(geometry, 2 if shape else size, voxel_size)
    box = grid.get_box(geometry, geometry.fixed_row_count or 1)
    if not geometry.couples_rows:
        shape, center = shape and shape[-2:], center and center[:2]
    if shape or center:
        box = region.create_box(geometry, box, shape, center)
    region.require_sources_outside(box, geometry)
    return Projector(geometry, box, recipe)
