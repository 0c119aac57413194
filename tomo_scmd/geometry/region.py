"""The box of `volume_shape` and `volume_center`, its detector rows, and the grids around it."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import projective
from tomo_scmd.geometry.beams import Geometry
from tomo_scmd.geometry.grid import Grid, SliceAxis, VoxelBox

# Positions that differ by less than this fraction of a voxel are equal.
_TOLERANCE = 1e-6


def create_box(
    geometry: Geometry,
    default: VoxelBox,
    shape: Sequence[int] | None,
    center: Sequence[float] | None,
) -> VoxelBox:
    """Return the box of the settings `volume_shape` and `volume_center`.

    Its voxels are cubes if the beam couples rows. Otherwise its slices are some of `default`'s.

    Args:
        geometry: The scan geometry.
        default: The box without these settings, which supplies the omitted values.
        shape: (z, y, x) or (y, x) voxel counts.
        center: (x, y, z) or (x, y).

    Raises:
        InputError: If the box reaches the source, or has slices that a planar beam lacks.
    """
    spacing = default.voxel_size if geometry.couples_rows else default.slice_spacing
    default_count = max(round(default.shape[0] * default.slice_spacing / spacing), 1)
    slice_count, height, width = (default_count, *(shape or default.shape[1:]))[-3:]
    x, y, z = (*(center or default.center), default.center[2])[:3]
    box = VoxelBox((slice_count, height, width), default.voxel_size, spacing, (x, y, z))
    if not geometry.couples_rows:
        slices = locate_slices(box, default)
        if slices.start < 0 or slices.stop > default.shape[0]:
            raise InputError(
                f"volume_shape and volume_center select the slices {slices.start}:{slices.stop}, "
                f"but this {geometry.beam} beam has one for each of its rows, 0:{default.shape[0]}."
                " Pass volume_shape as (z, y, x), and volume_center as (x, y, z) with z = 0 at "
                "the middle row."
            )
        box = dataclasses.replace(box, center=(x, y, default.select_slices(slices).center[2]))
    if not is_inside_orbit(enclose_box(box, geometry), geometry):
        raise InputError(
            f"The source, {1 / geometry.divergence:g} from the axis, passes through the square "
            f"around the volume, which is {max(height, width) * box.voxel_size:g} wide at "
            f"({x:g}, {y:g}). Reduce volume_shape, or pass volume_center in the unit of pixel_size."
        )
    require_sources_outside(box, geometry)
    return box


def require_sources_outside(box: VoxelBox, geometry: Geometry) -> None:
    """Raise `InputError` if the source of any view lies in `box`, whatever the trajectory."""
    sources, (lower, upper) = geometry.compute_view_vectors()[0], compute_bounds(box)
    is_inside = ((lower <= sources) & (sources <= upper)).all(axis=1)
    if geometry.divergence and is_inside.any():
        raise InputError(
            f"In view {is_inside.argmax()} of vectors, the source is inside the volume. Pass the "
            "vectors and voxel_size in one unit, or reduce the volume."
        )


def locate_slices(box: VoxelBox, outer: VoxelBox) -> range:
    """Return the slices of `outer` that are nearest to those of `box`, which has their spacing."""
    first = math.floor((box.origin[2] - outer.origin[2]) / outer.slice_spacing + 0.5 + _TOLERANCE)
    return range(first, first + box.shape[0])


def locate_in_plane(box: VoxelBox, grid: Grid) -> tuple[slice, slice]:
    """Return the (y, x) indices of the voxels of `box` in a `grid` that encloses it."""
    x, y = np.subtract(box.center[:2], grid.center) / grid.voxel_size
    _, height, width = box.shape
    top, left = round((grid.size - height) / 2 - y), round((grid.size - width) / 2 + x)
    return slice(top, top + height), slice(left, left + width)


def enclose_box(box: VoxelBox, geometry: Geometry) -> Grid:
    """Return the smallest square grid with the voxels of `box`, as near to the axis as it can be.

    For a planar beam, its slices are those of the data's rows.
    """
    size, center = max(*box.shape[1:], 2), []
    for coordinate, count in zip(box.center, box.shape[:0:-1], strict=False):
        slack = size - count
        voxels_below = min(max(round(coordinate / box.voxel_size + slack / 2), 0), slack)
        center.append(coordinate + (slack / 2 - voxels_below) * box.voxel_size)
    axis = SliceAxis(box.shape[0], box.slice_spacing, box.center[2])
    return Grid(
        size,
        box.voxel_size,
        center=(center[0], center[1]),
        slice_axis=axis if geometry.couples_rows else None,
    )


def is_inside_orbit(grid: Grid, geometry: Geometry) -> bool:
    """Return whether the corners of `grid` stay two voxels clear of the source."""
    return (grid.outer_radius + 2 * grid.voxel_size) * geometry.divergence <= 1


def compute_bounds(box: VoxelBox) -> Doubles:
    """Return the lowest and the highest (x, y, z) of the faces of `box`, as two rows."""
    half_extent = np.abs(box.steps) * box.shape[::-1] / 2
    return np.array([box.center - half_extent, box.center + half_extent])


def resize_box(box: VoxelBox, bounds: Doubles) -> VoxelBox:
    """Return the smallest box that covers `bounds` with the voxel lattice of `box`."""
    steps, corner = np.abs(box.steps), compute_bounds(box)[0]
    first = np.floor((bounds[0] - corner) / steps + _TOLERANCE)
    stop = np.maximum(np.ceil((bounds[1] - corner) / steps - _TOLERANCE), first + 1)
    width, height, slice_count = (stop - first).astype(int).tolist()
    x, y, z = (corner + (first + stop) / 2 * steps).tolist()
    return dataclasses.replace(box, shape=(slice_count, height, width), center=(x, y, z))


def project_corners(box: VoxelBox, geometry: Geometry) -> Doubles:
    """Return the (views, 8, 2) columns and rows of the corners of `box`, if the beam couples rows.

    A corner behind the source projects to NaN.
    """
    corners = np.array(list(itertools.product(*compute_bounds(box).T)))
    source, center, column_step, row_step = geometry.compute_view_vectors()
    origin, axis = (source, center - source) if geometry.divergence else (center, source)
    basis = np.stack([column_step, row_step, axis], axis=2)
    coordinates = (corners - origin[:, None]) @ np.linalg.inv(basis).swapaxes(1, 2)
    depths = coordinates[..., 2:] if geometry.divergence else 1
    middle = (np.array([geometry.columns, geometry.fixed_row_count or 1]) - 1) / 2
    return np.asarray(coordinates[..., :2] / np.where(depths > 0, depths, np.nan) + middle)


def find_crossing_rows(box: VoxelBox, geometry: Geometry, readable_rows: range) -> range:
    """Return the `readable_rows` whose rays cross `box`, for a beam that couples rows."""
    rows = project_corners(box, geometry)[..., 1] + 0.5
    if np.isnan(rows).any():
        return readable_rows
    return range(
        max(math.floor(rows.min() + _TOLERANCE), readable_rows.start),
        min(math.ceil(rows.max() - _TOLERANCE), readable_rows.stop),
    )


def find_crossing_views(box: VoxelBox, geometry: Geometry) -> Indices | None:
    """Return the views whose rows cross `box`, as on a part of a helix; None if all do."""
    if geometry.is_circular:
        return None
    rows = project_corners(box, geometry)[..., 1] + 0.5
    is_missed = (rows < 0).all(axis=1) | (rows > (geometry.fixed_row_count or 1)).all(axis=1)
    return np.flatnonzero(~is_missed) if is_missed.any() else None


def compute_footprint_radius(box: VoxelBox, geometry: Geometry) -> float:
    """Return the largest distance from the z axis at which a ray crosses the top or the bottom."""
    vectors = geometry.to_vectors()
    pixels = [[0], [vectors.columns - 1]], [0, vectors.rows - 1]
    starts, directions = projective.evaluate_rays(vectors.compute_ray_bases(), *pixels)
    heights = compute_bounds(box)[:, 2].reshape(2, 1, 1, 1, 1)
    slopes = directions[..., :2] / np.where(directions[..., 2:], directions[..., 2:], 1e-30)
    points = starts[..., :2] + (heights - starts[..., 2:]) * slopes
    return float(np.linalg.norm(points, axis=-1).max())
