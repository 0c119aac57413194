"""The voxels of an image (`VoxelBox`), and the square grid that the operators work on (`Grid`)."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tomo_scmd.array_types import Doubles, Mask
from tomo_scmd.errors import InputError
from tomo_scmd.geometry.beams import MAX_COLUMNS, Geometry, validate_geometry
from tomo_scmd.geometry.directions import covers_full_turn
from tomo_scmd.validation import validate_integer, validate_positive_number

_MAX_ZOOM = 256
# A 360° scan is an offset scan if its axis is off center by this fraction of the detector width.
_MIN_RELATIVE_OFFSET = 0.12


Point = tuple[float, float, float]
"""(x, y, z) in the geometry's unit of length, in the frame of docs/conventions.md."""


@dataclass(frozen=True)
class VoxelBox:
    """An axis-aligned box of voxels. x and z increase with their index, and y decreases.

    Attributes:
        shape: The voxel counts along (z, y, x).
        voxel_size: The voxel width along x and y.
        slice_spacing: The voxel height along z.
        center: The center of the box.
    """

    shape: tuple[int, int, int]
    voxel_size: float
    slice_spacing: float
    center: Point = (0.0, 0.0, 0.0)

    @property
    def steps(self) -> Point:
        """The signed change of (x, y, z) from one index to the next along that axis."""
        return self.voxel_size, -self.voxel_size, self.slice_spacing

    @property
    def origin(self) -> Point:
        """The center of the voxel at index [0, 0, 0]."""
        x, y, z = (
            center - (count - 1) / 2 * step
            for center, count, step in zip(self.center, self.shape[::-1], self.steps, strict=True)
        )
        return x, y, z

    def select_slices(self, slices: range) -> Self:
        """Return the box of consecutive `slices`, which may extend beyond this box."""
        z = self.origin[2] + (slices.start + slices.stop - 1) / 2 * self.slice_spacing
        return dataclasses.replace(
            self, shape=(len(slices), *self.shape[1:]), center=(*self.center[:2], z)
        )


class SliceAxis(NamedTuple):
    """Slices whose positions do not follow the detector rows. `center` is the z of their middle."""

    slice_count: int
    spacing: float
    center: float


@dataclass(frozen=True)
class Grid:
    """A stack of square slices. By default, it is on the rotation axis with one slice per row.

    Attributes:
        size: The number of voxels along each side.
        voxel_size: The voxel width, in the unit of the geometry's lengths.
        extra_slices: For cone beam, the slice counts before the first row's slice and after the
            last row's.
        center: The (x, y) of the middle of each slice, in the unit of `voxel_size`.
        slice_axis: For a beam that couples rows, slices in place of those of the rows and of
            `extra_slices`.
        support_radius: The distance from `center` beyond which the voxels are known to be empty.
            A projector may leave them out.
    """

    size: int
    voxel_size: float
    extra_slices: tuple[int, int] = (0, 0)
    center: tuple[float, float] = (0.0, 0.0)
    slice_axis: SliceAxis | None = None
    support_radius: float = math.inf

    @classmethod
    def from_geometry(
        cls, geometry: Geometry, size: int | None = None, voxel_size: float | None = None
    ) -> Self:
        """Return a validated grid for `geometry`.

        Args:
            geometry: The scan geometry.
            size: The number of voxels along each side. Default: the number of detector columns.
            voxel_size: The voxel width. Default: `geometry.axis_pixel_size`.

        Raises:
            InputError: If an argument is out of range, or the source orbit intersects the grid.
        """
        validate_geometry(geometry)
        grid = cls(
            geometry.columns if size is None else validate_integer(size, "size", 2, MAX_COLUMNS),
            geometry.axis_pixel_size
            if voxel_size is None
            else validate_positive_number(voxel_size, "voxel_size"),
        )
        if not 1 / _MAX_ZOOM <= grid.voxel_size / geometry.axis_pixel_size <= _MAX_ZOOM:
            raise InputError(
                f"voxel_size ({grid.voxel_size:g}) must be within a factor of {_MAX_ZOOM} of the "
                f"detector pitch at the axis ({geometry.axis_pixel_size:g}). Pass voxel_size "
                "and pixel_size in one unit."
            )
        if grid.size > cls.compute_max_size(geometry, grid.voxel_size):
            raise InputError(
                f"The source, {1 / geometry.divergence:g} from the axis, passes through the image, "
                f"which is {2 * grid.radius:g} wide. Pass the distances, pixel_size and "
                "voxel_size in one unit, or reduce size."
            )
        return grid.with_default_slices(geometry)

    def with_default_slices(self, geometry: Geometry) -> Self:
        """Return the grid with the slices of `geometry`, if those do not follow its rows."""
        if not (slice_count := geometry.fixed_slice_count):
            return self
        z = float(geometry.compute_z_range(range(slice_count)).mean())
        axis = SliceAxis(slice_count, geometry.axis_pixel_size, z)
        return dataclasses.replace(self, slice_axis=axis)

    @property
    def radius(self) -> float:
        """Half the grid's width, in the unit of `voxel_size`."""
        return self.size * self.voxel_size / 2

    @property
    def outer_radius(self) -> float:
        """The distance from the rotation axis to the farthest corner."""
        return math.hypot(*(abs(coordinate) + self.radius for coordinate in self.center))

    def compute_ray_coefficients(self, geometry: Geometry) -> Doubles:
        """Return `geometry.compute_ray_coefficients` in voxels, with the origin at `center`."""
        coefficients = geometry.compute_ray_coefficients(self.voxel_size)
        coefficients[..., 2] -= coefficients[..., :2] @ self.center / self.voxel_size
        return coefficients

    def compute_center_depths(self, geometry: Geometry) -> Doubles:
        """Return each view's distance from the source to `center`, relative to that of the axis."""
        steps = self.compute_ray_coefficients(geometry)[:, 1, 2]
        return steps * (self.voxel_size / geometry.axis_pixel_size)

    def compute_support_mask(self) -> Mask:
        """Return, with the shape (y, x), which voxels lie within `support_radius`."""
        offsets = (np.arange(self.size) - (self.size - 1) / 2) * self.voxel_size
        return np.hypot(offsets[:, None], offsets) <= self.support_radius

    def to_planar(self) -> Self:
        """Return the grid with one slice for each row."""
        return dataclasses.replace(self, extra_slices=(0, 0), slice_axis=None)

    def pad_to_object(self, width: float, geometry: Geometry) -> Self:
        """Return the grid with the margins and extra slices for an object of this `width`."""
        grid = self._widen_grid(width, geometry)
        extra_slices = geometry.count_extra_slices(grid._compute_object_radius(width))
        if axis := grid.with_default_slices(geometry).slice_axis:
            before, after = extra_slices
            z = axis.center + (after - before) / 2 * axis.spacing
            axis = SliceAxis(axis.slice_count + before + after, axis.spacing, z)
        slice_axis = axis if geometry.fixed_slice_count else None
        return type(self)(grid.size, grid.voxel_size, extra_slices, slice_axis=slice_axis)

    def _compute_object_radius(self, width: float) -> float:
        """Return the circumradius of a square of this `width`, limited to the grid's."""
        return min(width / 2 or self.radius, self.radius) * math.sqrt(2)

    def count_slices(self, rows: int) -> int:
        """Return the number of slices for `rows` detector rows, including `extra_slices`."""
        return self.slice_axis.slice_count if self.slice_axis else rows + sum(self.extra_slices)

    def get_box(self, geometry: Geometry, rows: int) -> VoxelBox:
        """Return the position of all voxels, for data of `geometry` with `rows` detector rows."""
        slice_count, spacing, z = self.count_slices(rows), geometry.axis_pixel_size, 0.0
        if self.slice_axis:
            _, spacing, z = self.slice_axis
        elif geometry.couples_rows:
            slices = range(-self.extra_slices[0], rows + self.extra_slices[1])
            z = float(geometry.compute_z_range(slices).mean())
        shape = slice_count, self.size, self.size
        return VoxelBox(shape, self.voxel_size, spacing, (*self.center, z))

    def _widen_grid(self, width: float, geometry: Geometry) -> Self:
        excess_radius = width / 2 - self.radius
        if excess_radius <= 0:
            return self
        max_margin = (self.compute_max_size(geometry, self.voxel_size) - self.size) // 2
        margin = math.ceil((excess_radius + 0.015 * width) / self.voxel_size)
        return type(self)(self.size + 2 * min(margin, max_margin), self.voxel_size)

    @staticmethod
    def compute_max_size(geometry: Geometry, voxel_size: float | None = None) -> int:
        """Return the largest `size` whose corners lie inside the source orbit."""
        if geometry.divergence == 0:
            return MAX_COLUMNS
        source_distance_voxels = 1 / (
            geometry.divergence * (voxel_size or geometry.axis_pixel_size)
        )
        return min(int((source_distance_voxels - 2) * math.sqrt(2)), MAX_COLUMNS)


def get_offset_scan_size(geometry: Geometry) -> int | None:
    """Return the size of the image that an offset scan covers; None for any other scan."""
    relative_offset = abs((geometry.center + 0.5) / geometry.columns - 0.5)
    if not covers_full_turn(geometry.angles_deg, 45) or relative_offset < _MIN_RELATIVE_OFFSET:
        return None
    width = min(2 * geometry.field_radius, 2 * geometry.columns * geometry.axis_pixel_size)
    size = min(math.ceil(width / geometry.axis_pixel_size), Grid.compute_max_size(geometry))
    return max(size, geometry.columns)
