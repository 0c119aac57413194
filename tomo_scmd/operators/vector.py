"""The native, matrix-free back end for `VectorGeometry`."""

from typing import Self

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.geometry import Grid, VectorGeometry, projective
from tomo_scmd.geometry.grid import VoxelBox
from tomo_scmd.operators.cone import ConeOperator
from tomo_scmd.operators.cpu import ray_tracing
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import as_contiguous, is_gpu_array, to_host
from tomo_scmd.runtime.threads import run_parallel_for


def create_vector_operator(geometry: VectorGeometry, grid: Grid) -> Operator:
    """Return the fastest operator that the detector's orientation allows."""
    if not supports_cone_kernels(geometry, grid):
        return VectorOperator(geometry, grid)
    if geometry.vectors[0, 11] > 0:
        return ConeOperator(geometry, grid)
    return ReversedRowsOperator(geometry, ConeOperator(geometry.reverse_rows(), grid))


def supports_cone_kernels(geometry: VectorGeometry, grid: Grid) -> bool:
    """Return whether the detector is upright, and the grid is in front of every source."""
    if not geometry.has_upright_detector() or np.ptp(np.sign(geometry.vectors[:, 11])):
        return False
    steps = grid.compute_ray_coefficients(geometry)[:, 1]
    return bool((steps[:, 2] > np.abs(steps[:, :2]).sum(axis=1) * (grid.size / 2 + 1)).all())


def compute_index_bases(geometry: VectorGeometry, box: VoxelBox) -> Doubles:
    """Return the geometry's ray bases in the array indices of a (y, x, slices) volume."""
    axes = np.diag(np.reciprocal(box.steps))[:, [1, 0, 2]]
    bases = projective.change_frame(geometry.compute_ray_bases(), np.array(box.origin), axes)
    return np.ascontiguousarray(bases)


class VectorOperator:
    """Matrix-free `Operator` for any trajectory. It computes on the CPU."""

    def __init__(self, geometry: VectorGeometry, grid: Grid) -> None:
        self.geometry, self.grid = geometry, grid
        box = grid.get_box(geometry, geometry.rows)
        bases = compute_index_bases(geometry, box)
        self._blocks = ray_tracing.partition_volume((*box.shape[1:], box.shape[0]))
        matrices = projective.compute_projection_matrices(bases)
        self._rays = bases, matrices, box.slice_spacing / box.voxel_size
        self._work = 4.0 * geometry.views * geometry.rows * geometry.columns * grid.size

    def forward(self, volume: Array) -> Array:
        geometry = self.geometry
        data = memory.allocate_zeros((geometry.views, geometry.columns, geometry.rows))
        arguments = to_host(volume), self._blocks, *self._rays, data
        run_parallel_for(ray_tracing.project_views, geometry.views, *arguments, work=self._work)
        return np.asarray(data, like=volume)

    def add_adjoint(self, data: Array, volume: Array) -> None:
        target = memory.allocate_zeros(volume.shape) if is_gpu_array(volume) else volume
        arguments = target, self._blocks, *self._rays, np.ascontiguousarray(to_host(data))
        run_parallel_for(
            ray_tracing.back_project_blocks, len(self._blocks), *arguments, work=self._work
        )
        if target is not volume:
            volume += np.asarray(target, like=volume)

    def subset(self, views: Indices) -> Self:
        return type(self)(self.geometry[views], self.grid)


class ReversedRowsOperator:
    """`Operator` for rows that run downward. `upright` is the one for the reversed rows."""

    def __init__(self, geometry: VectorGeometry, upright: Operator) -> None:
        self.geometry, self.grid, self._upright = geometry, upright.grid, upright

    def forward(self, volume: Array) -> Array:
        return as_contiguous(self._upright.forward(volume)[..., ::-1])

    def add_adjoint(self, data: Array, volume: Array) -> None:
        self._upright.add_adjoint(as_contiguous(data[..., ::-1]), volume)

    def subset(self, views: Indices) -> Self:
        return type(self)(self.geometry[views], self._upright.subset(views))
