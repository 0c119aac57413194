"""The sparse back end: the weights of the native back end, stored as a SciPy CSR matrix."""

import functools
import itertools
import math
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, eye_array, kron, vstack

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.geometry import ConeBeam, Geometry, Grid, VectorGeometry, projective
from tomo_scmd.operators.cone import compute_axial_maps
from tomo_scmd.operators.rays import Rays, compute_linear_weight, trace_rays
from tomo_scmd.operators.rolled import build_upright_detector
from tomo_scmd.operators.vector import compute_index_bases, supports_cone_kernels
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.jit import kernel

# Smaller weights are rounding errors, from rays that pass exactly through voxel centers.
_MIN_WEIGHT = 1e-9
_REMEDY = "Set backend to native, which is matrix-free."


@functools.singledispatch
def build_system_matrix(geometry: Geometry, grid: Grid) -> csr_array:
    """Build the system matrix A, after checking that it fits in the available memory.

    This implementation is for planar beams. Other geometry classes register their own.

    Returns:
        A float32 matrix with lengths in voxels. It has one row per (view, column) and one column
        per (y, x); for cone beam, one row per (view, column, row) and one column per (y, x, slice).
    """
    ray_count = geometry.views * geometry.columns
    max_entries = 2 * grid.size * ray_count
    memory.check_available(2 * max_entries, "The system matrix", _REMEDY)
    index_type = np.int32 if max(max_entries, grid.size**2) < 2**31 else np.int64
    indptr, indices = np.zeros(ray_count + 1, index_type), np.empty(max_entries, index_type)
    values = np.empty(max_entries, np.float32)
    rays = trace_rays(grid.compute_ray_coefficients(geometry), geometry.columns, grid.size)
    _fill_csr_arrays(rays, grid.size, indptr, indices, values)
    entries = values[: indptr[-1]], indices[: indptr[-1]], indptr
    return csr_array(entries, shape=(ray_count, grid.size**2))


@build_system_matrix.register
def _build_cone_matrix(geometry: ConeBeam, grid: Grid) -> csr_array:
    if geometry.roll_deg:
        upright_geometry, upright_grid, rotation = build_upright_detector(geometry, grid)
        return csr_array(
            kron(eye_array(geometry.views, dtype=np.float32), rotation)
            @ _build_upright_matrix(upright_geometry, upright_grid)
        )
    return _build_upright_matrix(geometry, grid)


@build_system_matrix.register
def _build_vector_matrix(geometry: VectorGeometry, grid: Grid) -> csr_array:
    ray_count = geometry.views * geometry.columns * geometry.rows
    if supports_cone_kernels(geometry, grid):
        if geometry.vectors[0, 11] > 0:
            return _build_upright_matrix(geometry, grid)
        rays = np.arange(ray_count).reshape(-1, geometry.rows)[:, ::-1].ravel()
        return _build_upright_matrix(geometry.reverse_rows(), grid)[rays]
    box = grid.get_box(geometry, geometry.rows)
    memory.check_available(24 * ray_count * grid.size, "The system matrix", _REMEDY)
    columns, rows = np.indices((geometry.columns, geometry.rows), float).reshape(2, -1)
    shape, matrices = (*box.shape[1:], box.shape[0]), []
    for bases in compute_index_bases(geometry, box):
        (starts,), (directions,) = projective.evaluate_rays(bases[None], columns, rows)
        lengths = np.linalg.norm(directions * [1, 1, box.slice_spacing / box.voxel_size], axis=1)
        matrices.append(_build_ray_matrix(starts, directions / lengths[:, None], shape))
    return csr_array(vstack(matrices))


def _build_ray_matrix(starts: Doubles, directions: Doubles, shape: tuple[int, ...]) -> csr_array:
    """Return Joseph's weights of (rays, 3) lines in voxel indices, with unit `directions`."""
    main_axes = np.abs(directions).argmax(axis=1)
    matrix = csr_array((len(starts), math.prod(shape)))
    for axis, first, second in itertools.product(range(3), (0, 1), (0, 1)):
        rays = np.flatnonzero(main_axes == axis)[:, None]
        distances = (np.arange(shape[axis]) - starts[rays, axis]) / directions[rays, axis]
        points = starts[rays] + distances[..., None] * directions[rays]
        voxels = np.floor(points) + np.roll([0, first, second], axis)
        voxels[..., axis] = np.arange(shape[axis])
        weights = (1 - np.abs(points - voxels)).prod(axis=2) / np.abs(directions[rays, axis])
        mask = ((voxels >= 0) & (voxels < shape)).all(axis=2) & (weights > _MIN_WEIGHT)
        columns = np.ravel_multi_index(tuple(voxels[mask].astype(np.intp).T), shape)
        entries = weights[mask], (np.broadcast_to(rays, mask.shape)[mask], columns)
        matrix += csr_array(entries, shape=matrix.shape)
    return matrix.astype(np.float32)


def _build_upright_matrix(geometry: ConeBeam | VectorGeometry, grid: Grid) -> csr_array:
    """Multiply the in-plane fan-beam weights by the overlap of each row with each slice."""
    fan_matrix = build_system_matrix.dispatch(Geometry)(geometry, grid).tocoo()
    rows = np.arange(geometry.rows)
    memory.check_available(30 * fan_matrix.nnz * geometry.rows, "The system matrix", _REMEDY)
    rays, voxels = (
        fan_matrix.row.astype(np.int64)[:, None],
        fan_matrix.col.astype(np.int64)[:, None],
    )
    x, y = voxels % grid.size - (grid.size - 1) / 2, (grid.size - 1) / 2 - voxels // grid.size
    views, slice_count = rays // geometry.columns, grid.count_slices(geometry.rows)
    a, b, c = grid.compute_ray_coefficients(geometry)[:, 1].T[:, views]
    plane_rows, plane_slices, center_heights = compute_axial_maps(geometry, grid).T[:, views]
    heights = (1 - (a * x + b * y) / c) * center_heights  # Of a row, in slices.
    lower_edges = plane_slices + (rows - plane_rows) * heights
    weights = (
        fan_matrix.data[:, None]
        / heights
        * geometry.compute_secants()[rays[:, 0] % geometry.columns]
    )
    shape = fan_matrix.shape[0] * geometry.rows, grid.size**2 * slice_count
    matrix = csr_array(shape, dtype=np.float32)
    for offset in range(math.ceil(heights.max(initial=0)) + 1):
        slices = np.floor(lower_edges).astype(np.int64) + offset
        overlaps = np.minimum(slices + 1, lower_edges + heights) - np.maximum(slices, lower_edges)
        mask = (overlaps > _MIN_WEIGHT) & (slices >= 0) & (slices < slice_count)
        indices = (rays * geometry.rows + rows)[mask], (voxels * slice_count + slices)[mask]
        matrix += csr_array(((weights * overlaps)[mask].astype(np.float32), indices), shape=shape)
    return matrix


@kernel
def _fill_csr_arrays(rays: Rays, size: int, indptr: Any, indices: Any, values: Array) -> None:
    is_horizontal, intercepts, slopes, path_lengths = rays
    entry = 0
    for ray in range(len(intercepts)):
        line_stride, cell_stride = (1, size) if is_horizontal[ray] else (size, 1)
        for line in range(size):
            crossing = intercepts[ray] + slopes[ray] * line
            lower_cell = math.floor(crossing)
            for cell in (lower_cell, lower_cell + 1):
                weight = compute_linear_weight(crossing - cell)
                if 0 <= cell < size and weight > _MIN_WEIGHT:
                    indices[entry], values[entry] = (
                        line * line_stride + cell * cell_stride,
                        weight * path_lengths[ray],
                    )
                    entry += 1
        indptr[ray + 1] = entry


class SparseOperator:
    """`Operator` that builds the system matrix on first use and multiplies by it on the CPU."""

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry = geometry
        self.grid = grid

    @functools.cached_property
    def _matrix(self) -> csr_array:
        return build_system_matrix(self.geometry, self.grid)

    def forward(self, volume: Array) -> Array:
        data: Array = self._matrix @ volume.reshape(self._matrix.shape[1], -1)
        return data.reshape(self.geometry.views, self.geometry.columns, -1)

    def add_adjoint(self, data: Array, volume: Array) -> None:
        volume += (self._matrix.T @ data.reshape(self._matrix.shape[0], -1)).reshape(volume.shape)

    def subset(self, views: Indices) -> Self:
        return type(self)(self.geometry[views], self.grid)
