"""The rows and the voxels with which a box of `volume_shape` and `volume_center` is solved."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, Grid, VoxelBox, region
from tomo_scmd.geometry.grid import get_offset_scan_size
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.coordinates import get_slice_spacing, has_adjacent_slices
from tomo_scmd.recipe.resolved import SolverParameters
from tomo_scmd.reconstruction.methods import METHODS

_DEFAULT_HALO = 4
# The widest object that the estimate can return, in detector widths.
_MAX_OBJECT_WIDTH = 4.5
# The solved voxels around a box, in detector pitches at the axis, or in voxels if those are larger.
_MARGIN = 8
# In radii of the field of view.
_MAX_FOOTPRINT_RADIUS = 2.5
# With this fraction of the whole object's voxels, a region saves too little to repay its exterior.
_MAX_VOXEL_FRACTION = 0.5


def has_region(recipe: Recipe, geometry: Geometry) -> bool:
    """Return whether the image is a box, rather than one slice for each row."""
    is_requested = recipe.volume_shape is not None or recipe.volume_center is not None
    return is_requested or not geometry.is_circular


def get_halo(recipe: Recipe) -> int:
    """Return the number of slices that are solved on either side of a slab, and then discarded."""
    if (halo := SolverParameters.from_recipe(recipe).halo) is not None:
        return halo
    is_entrywise = recipe.regularizer in (None, "l1", "l2", "entropy")
    is_coupled = METHODS[recipe.method].is_regularized and not is_entrywise
    return _DEFAULT_HALO if is_coupled and has_adjacent_slices(recipe) else 0


def get_object_width(recipe: Recipe, geometry: Geometry) -> float:
    """Return `object_width` or, while it is "auto", its upper limit."""
    width = SolverParameters.from_recipe(recipe).object_width
    max_width = _MAX_OBJECT_WIDTH * geometry.columns * geometry.axis_pixel_size
    return max_width if width is None else width


def create_field_grid(geometry: Geometry, voxel_size: float) -> Grid:
    """Return the grid of the field of view, whose voxels are no finer than the detector's pitch."""
    zoom = min(geometry.axis_pixel_size / voxel_size, 1)
    size = math.ceil((get_offset_scan_size(geometry) or geometry.columns) * zoom)
    voxel_size = geometry.axis_pixel_size / zoom
    size = max(min(size, Grid.compute_max_size(geometry, voxel_size)), 2)
    return Grid.from_geometry(geometry, size, voxel_size)


def _get_row_box(recipe: Recipe, geometry: Geometry, grid: Grid, row_count: int) -> VoxelBox:
    box = grid.get_box(geometry, row_count)
    spacing = box.slice_spacing * (get_slice_spacing(recipe) or 1)
    return dataclasses.replace(box, slice_spacing=spacing)


def resolve_box(recipe: Recipe, geometry: Geometry, row_count: int, output_rows: range) -> VoxelBox:
    """Return the requested box of a scan whose default image has the slices of `output_rows`.

    Raises:
        InputError: If the box is invalid, or lies outside the field of view.
    """
    grid = Grid.from_geometry(
        geometry, 2 if recipe.volume_shape else recipe.size, recipe.voxel_size
    )
    default = _get_row_box(recipe, geometry, grid, row_count)
    if len(output_rows) != row_count:
        default = default.select_slices(geometry.locate_row_slices(output_rows))
    box = region.create_box(geometry, default, recipe.volume_shape, recipe.volume_center)
    nearest_point = np.clip(0, *region.compute_bounds(box)[:, :2])
    if np.abs(nearest_point).max() > 2 * geometry.field_radius:
        raise _create_outside_error(box, geometry)
    return box


def record_box(recipe: Recipe, box: VoxelBox) -> Recipe:
    """Return the recipe whose settings select exactly `box`."""
    values = {"volume_shape": box.shape, "volume_center": box.center, "voxel_size": box.voxel_size}
    return recipe.model_copy(update=values | {"size": None})


def _create_outside_error(box: VoxelBox, geometry: Geometry) -> InputError:
    center = ", ".join(f"{coordinate:g}" for coordinate in box.center)
    return InputError(
        f"The volume at ({center}) lies outside the field of view, whose radius is "
        f"{geometry.field_radius:g}. Pass volume_center as (x, y, z) in the unit of pixel_size, "
        "relative to the rotation axis and the central row."
    )


@dataclass(frozen=True)
class RegionPlan:
    """How one box is solved.

    Attributes:
        rows: The detector rows that are used.
        output_rows: The rows whose slices lie in the box, counted from the first of `rows`.
        grid: The voxels that are solved for: the box and a margin, or else the whole object.
        object_grid: The voxels that hold the object in the rays of `rows`.
            None if nothing outside `grid` has to be subtracted from the data.
        views: The views that are used; None for all.
        flat_grid: In laminography, the voxels for an object that is no thicker than the box.
    """

    rows: range
    output_rows: range
    grid: Grid
    object_grid: Grid | None
    views: Indices | None
    flat_grid: Grid | None = None

    @classmethod
    def from_box(
        cls, box: VoxelBox, recipe: Recipe, geometry: Geometry, row_count: int, readable_rows: range
    ) -> Self:
        """Plan `box` for a scan of `row_count` rows. A cone beam may have more `readable_rows`."""
        field_grid, halo = create_field_grid(geometry, box.voxel_size), get_halo(recipe)
        row_box = _get_row_box(recipe, geometry, field_grid, row_count)
        is_iterative = METHODS[recipe.method].is_iterative
        cell_size = max(box.voxel_size, geometry.axis_pixel_size)
        margins = np.array([_MARGIN, _MARGIN, max(halo, _DEFAULT_HALO)]) * cell_size * is_iterative
        bounds = region.compute_bounds(box)
        padded_bounds = bounds + np.outer([-1, 1], margins)
        padded, views = region.resize_box(box, padded_bounds), None
        if geometry.couples_rows:
            views = region.find_crossing_views(padded, geometry)
            is_seen = views is None or len(views) > 0
            if not (is_seen and region.find_crossing_rows(box, geometry, readable_rows)):
                raise _create_outside_error(box, geometry)
            rows = region.find_crossing_rows(padded, geometry, readable_rows)
            slices = region.locate_slices(region.resize_box(row_box, bounds), row_box)
        else:
            slices = region.locate_slices(box, row_box)
            rows = range(max(slices.start - halo, 0), min(slices.stop + halo, row_count))
        slices = slices if geometry.is_circular else rows
        first = min(max(slices.start - rows.start, 0), len(rows) - 1)
        output_rows = range(first, min(max(slices.stop - rows.start, first + 1), len(rows)))
        if not is_iterative:
            return cls(rows, output_rows, region.enclose_box(box, geometry), None, views)

        geometry = geometry.select_rows(rows.start, len(rows))
        geometry = geometry if views is None else geometry[views]
        object_grid = field_grid.pad_to_object(get_object_width(recipe, geometry), geometry)
        object_bounds = region.compute_bounds(object_grid.get_box(geometry, len(rows)))
        union = np.array(
            [np.minimum(bounds, object_bounds)[0], np.maximum(bounds, object_bounds)[1]]
        )
        # Unless the orbit is a circle, the views of the box leave its exterior along z ambiguous.
        if geometry.is_inclined:
            flat_grid = _enclose_flat_object(box, union, recipe, geometry)
            return cls(
                rows,
                output_rows,
                _enclose_within_orbit(box, union, geometry),
                None,
                views,
                flat_grid,
            )
        if not geometry.is_circular:
            padded_bounds[:, 2] = union[:, 2]
        whole, part = (
            _enclose_within_orbit(box, limits, geometry)
            for limits in (union, np.clip(padded_bounds, *union))
        )
        whole_count, part_count = (g.size**2 * g.count_slices(len(rows)) for g in (whole, part))
        if part_count > _MAX_VOXEL_FRACTION * whole_count:
            return cls(rows, output_rows, whole, None, views)
        return cls(rows, output_rows, part, object_grid, views)


def _enclose_flat_object(
    box: VoxelBox, bounds: Doubles, recipe: Recipe, geometry: Geometry
) -> Grid:
    """Return the slices of `box`, as wide as `bounds` or as the rays through a truncated object."""
    limits = np.c_[bounds[:, :2], region.compute_bounds(box)[:, 2]]
    if (SolverParameters.from_recipe(recipe).object_width or 0) > 2.2 * geometry.field_radius:
        radius = region.compute_footprint_radius(box, geometry)
        radius = min(radius, _MAX_FOOTPRINT_RADIUS * geometry.field_radius)
        limits[:, :2] = np.minimum(limits[0, :2], -radius), np.maximum(limits[1, :2], radius)
    return _enclose_within_orbit(box, limits, geometry)


def _enclose_within_orbit(box: VoxelBox, bounds: Doubles, geometry: Geometry) -> Grid:
    """Return the grid on the lattice of `box` that covers `bounds`, short of the source orbit."""
    inner = region.compute_bounds(box)
    for fraction in np.linspace(1, 0, 65):
        limits = inner + (bounds - inner) * [fraction, fraction, 1]
        grid = region.enclose_box(region.resize_box(box, limits), geometry)
        if region.is_inside_orbit(grid, geometry):
            break
    return grid
