"""The native, matrix-free back end for cone beam."""

import functools
import math
from typing import Self

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices, Mask
from tomo_scmd.geometry import ConeBeam, Geometry, Grid
from tomo_scmd.operators.cpu import cone_beam as kernels
from tomo_scmd.operators.cpu.cone_beam import AxialMaps
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import choose_view_chunk_size
from tomo_scmd.runtime.threads import run_parallel_for

_CPU_VIEWS_PER_CHUNK = 24


class ConeOperator:
    """Matrix-free `Operator` for a circular or helical scan with an upright detector."""

    def __init__(self, geometry: Geometry, grid: Grid, parent: Self | None = None) -> None:
        self.geometry, self.grid = geometry, grid
        self._coefficients = grid.compute_ray_coefficients(geometry)
        self._maps = compute_axial_maps(geometry, grid)
        self._secants: Array = parent._secants if parent else compute_secants(geometry)
        self._support: Mask = parent._support if parent else grid.compute_support_mask()

    def forward(self, volume: Array) -> Array:
        column_count, row_count = self._secants.shape
        data = project_cone_beam(
            volume, self._coefficients, column_count, row_count, self._maps, self._support
        )
        return data * np.asarray(self._secants, like=data)

    def add_adjoint(self, data: Array, volume: Array) -> None:
        secants = np.asarray(self._secants, like=data)
        views_per_chunk = choose_view_chunk_size(data, secants.size, _CPU_VIEWS_PER_CHUNK)
        for first_view in range(0, len(data), views_per_chunk):
            views = slice(first_view, first_view + views_per_chunk)
            back_project_cone_beam(
                data[views] * secants,
                self._coefficients[views],
                self._maps[views],
                volume,
                self._support,
                adjoint=True,
            )

    def subset(self, views: Indices) -> Self:
        return type(self)(self.geometry[views], self.grid, self)


def compute_secants(geometry: Geometry) -> Array:
    """Return the secant of each ray's angle to the orbit plane, as (columns, rows) float32."""
    return geometry.compute_secants().astype(np.float32)


def back_project_fdk(
    data: Array, ray_coefficients: Doubles, geometry: ConeBeam, grid: Grid, volume: Array
) -> None:
    """Add the FDK back projection of filtered views to `volume`.

    The first and last detector rows are replicated outward, which is exact for an object that is
    uniform along the rotation axis.

    Args:
        data: Filtered projections, (views, columns, rows) float32.
        ray_coefficients: In-plane ray equations of those views, (views, 2, 3), in voxels.
        geometry: The cone beam of those views, with `roll_deg` = 0.
        grid: Grid of `volume`.
        volume: (y, x, slices) float32; updated in place.
    """
    box = grid.get_box(geometry, geometry.rows)
    height = box.shape[0] * box.slice_spacing / geometry.axis_pixel_size
    bottom = geometry.center_row + 0.5 + box.center[2] / geometry.axis_pixel_size - height / 2
    slices = range(math.floor(bottom + 1e-6), math.ceil(bottom + height - 1e-6))
    required_rows = geometry.find_rows_through_slices(slices, grid.outer_radius)
    rows_before, rows_after = (
        min(max(row_count, 0), 4 * len(slices) + 64)
        for row_count in (-required_rows.start, required_rows.stop - geometry.rows)
    )
    maps = compute_axial_maps(geometry, grid)
    maps[:, 0] += rows_before
    padded = np.pad(data, [(0, 0), (0, 0), (rows_before, rows_after)], "edge")
    # The kernel sums the rows of a slice and divides by a row's height. FDK needs their mean.
    padded *= np.asarray((maps[:, 2, None, None] ** 2).astype(np.float32), like=padded)
    back_project_cone_beam(
        padded, ray_coefficients, maps, volume, grid.compute_support_mask(), adjoint=False
    )


def compute_axial_maps(geometry: Geometry, grid: Grid) -> AxialMaps:
    """Return each view's linear map between the detector's rows and the grid's slices."""
    box, maps = grid.get_box(geometry, geometry.fixed_row_count or 1), np.empty((geometry.views, 3))
    rows, heights = geometry.locate_level_rays()
    maps[:, 0] = rows + 0.5
    maps[:, 1] = 0.5 + (heights - box.origin[2]) / box.slice_spacing
    maps[:, 2] = grid.compute_center_depths(geometry) * geometry.axis_pixel_size / box.slice_spacing
    return maps


@functools.singledispatch
def project_cone_beam(
    volume: Array, ray_coefficients: Doubles, column_count: int, row_count: int, maps: AxialMaps,
    support: Mask,
) -> Array:  # fmt: skip
    """Return (views, columns, rows) line integrals, not yet multiplied by the rays' secants.

    Only the voxels in `support`, of shape (y, x), contribute.
    """
    data = memory.allocate_zeros(
        (len(ray_coefficients), column_count + 1, row_count + kernels.PADDING)
    )
    arguments = volume, support, ray_coefficients, maps, data
    run_parallel_for(
        kernels.project_views, len(ray_coefficients), *arguments,
        work=volume.size * len(ray_coefficients),
    )  # fmt: skip
    return data[:, :column_count, :row_count]


@functools.singledispatch
def back_project_cone_beam(
    data: Array, ray_coefficients: Doubles, maps: AxialMaps, volume: Array, support: Mask, *,
    adjoint: bool,
) -> None:  # fmt: skip
    """Add to `volume` with the weights of `project_cone_beam` if `adjoint`, else those of FDK."""
    view_count, column_count, row_count = data.shape
    prefix_sums = memory.allocate_zeros((view_count, column_count + 1, row_count + kernels.PADDING))
    run_parallel_for(kernels.compute_view_prefix_sums, len(data), data, prefix_sums, work=data.size)
    band_count = -(-len(volume) // kernels.TILE_SIZE)
    arguments = volume, support, ray_coefficients, maps, prefix_sums, adjoint
    run_parallel_for(
        kernels.back_project_bands, band_count, *arguments, work=volume.size * len(data)
    )
