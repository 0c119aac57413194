"""The circular cone-beam geometry, and the mapping between its detector rows and slices."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry.beams import MAX_COLUMNS, FanBeam
from tomo_scmd.validation import validate_finite_number, validate_integer


@dataclass(frozen=True, eq=False, init=False, repr=False, kw_only=True)
class ConeBeam(FanBeam):
    """Cone-beam geometry: a point source on a circular orbit and a flat detector of square pixels.

    Args:
        angles_deg: The rotation angle of each view in degrees, shape (views,).
        columns: The number of detector columns.
        rows: The number of detector rows.
        source_to_axis: The distance from the source to the rotation axis.
        source_to_detector: The distance from the source to the detector; at least `source_to_axis`.
        pixel_size: The detector pitch. All lengths have the same unit.
        center: The column onto which the rotation axis projects. Default: (columns - 1) / 2.
        center_row: The row that the central ray hits. Default: (rows - 1) / 2.
        roll_deg: The rotation of the detector about (`center_row`, `center`), from -45 to 45.
            If positive, the rotation axis projects to higher columns in higher rows.

    Raises:
        InputError: If an argument is out of range, or the angles appear not to be in degrees.
    """

    rows: int
    center_row: float
    roll_deg: float

    beam: ClassVar[str] = "cone"
    couples_rows: ClassVar[bool] = True

    def __init__(
        self,
        angles_deg: ArrayLike,
        columns: int,
        *,
        rows: int,
        source_to_axis: float,
        source_to_detector: float,
        pixel_size: float = 1.0,
        center: float | None = None,
        center_row: float | None = None,
        roll_deg: float = 0.0,
    ) -> None:
        distances = {"source_to_axis": source_to_axis, "source_to_detector": source_to_detector}
        super().__init__(angles_deg, columns, pixel_size=pixel_size, center=center, **distances)
        rows = validate_integer(rows, "rows", 1, MAX_COLUMNS)
        vars(self).update(
            rows=rows,
            center_row=(rows - 1) / 2
            if center_row is None
            else validate_finite_number(center_row, "center_row"),
            roll_deg=validate_finite_number(roll_deg, "roll_deg"),
        )
        if abs(self.roll_deg) > 45:
            raise InputError(
                f"roll_deg must be within ±45°; got {roll_deg:g}. Rotate the frames by 90° first."
            )
        if np.abs(self.compute_row_heights([0, rows - 1])).max() > 2 * self.source_to_axis:
            raise InputError(
                f"With center_row {self.center_row:g}, detector rows lie more than 63° from the "
                "central ray. Pass the distances and pixel_size in one unit, and center_row as a "
                "row index."
            )

    def compute_row_heights(self, rows: ArrayLike) -> Doubles:
        """Return the heights of `rows` above the orbit plane, at the axis: their slices' z."""
        return (np.asarray(rows, np.float64) - self.center_row) * self.axis_pixel_size

    def compute_view_vectors(self, unit: float = 1.0) -> tuple[Doubles, Doubles, Doubles, Doubles]:
        source, u_axis, v_axis = self._compute_view_axes(unit)
        cos, sin = math.cos(math.radians(self.roll_deg)), math.sin(math.radians(self.roll_deg))
        u_axis, v_axis = cos * u_axis + sin * v_axis, cos * v_axis - sin * u_axis
        detector_center = ((self.columns - 1) / 2 - self.center) * u_axis
        detector_center += ((self.rows - 1) / 2 - self.center_row) * v_axis
        pitch = self.axis_pixel_size / unit
        return source, pitch * detector_center, pitch * u_axis, pitch * v_axis

    def compute_z_range(self, slices: range, unit: float = 1.0) -> Doubles:
        return self.compute_row_heights([slices.start - 0.5, slices.stop - 0.5]) / unit

    def compute_secants(self) -> Doubles:
        slopes = self.compute_row_heights(np.arange(self.rows)) * self.divergence
        fan_cosines = np.cos(self.compute_fan_angles(np.arange(self.columns)))
        return np.sqrt(1 + (fan_cosines[:, None] * slopes) ** 2)

    def to_planar(self) -> FanBeam:
        fields = {
            k: v for k, v in vars(self).items() if k not in ("rows", "center_row", "roll_deg")
        }
        fan = object.__new__(FanBeam)
        vars(fan).update(fields)
        return fan

    @property
    def fixed_row_count(self) -> int:
        return self.rows

    @property
    def midplane_row(self) -> float:
        return self.center_row

    def select_rows(self, first: int, count: int) -> Self:
        return self._replace_attributes(rows=count, center_row=self.center_row - first)

    def select_central_row(self, candidates: Indices, count: int = 1) -> int:
        return int(candidates[np.abs(candidates + (count - 1) / 2 - self.center_row).argmin()])

    def get_required_rows(self, slices: range, readable_rows: range) -> range:
        rows = self.find_rows_through_slices(slices, self.field_radius)
        union = range(min(slices.start, rows.start), max(slices.stop, rows.stop))
        return super().get_required_rows(union, readable_rows)

    def count_extra_slices(self, radius: float) -> tuple[int, int]:
        crossed = self._find_crossed_slices(radius)
        return max(-crossed.start, 0), max(crossed.stop - self.rows, 0)

    def find_truncated_slices(self, slices: range) -> Indices:
        spans = (self.find_rows_through_slices(range(k, k + 1), self.field_radius) for k in slices)
        return np.flatnonzero([rows.start < -1 or rows.stop > self.rows + 1 for rows in spans])

    def select_midplane_rows(self, count: int) -> Self:
        return self._replace_attributes(rows=count, center_row=(count - 1) / 2, roll_deg=0.0)

    def bin_pixels(self, factor: int) -> Self:
        row = (self.center_row + 0.5) / factor - 0.5
        return (
            super()
            .bin_pixels(factor)
            ._replace_attributes(rows=max(self.rows // factor, 1), center_row=row)
        )

    def find_rows_through_slices(self, slices: range, radius: float) -> range:
        """Return the rows, on or off the detector, whose rays cross `slices` within `radius`."""
        edges = np.array([slices.start, slices.stop]) - 0.5 - self.center_row
        bounds = np.outer(edges, 1 / self._compute_depth_range(radius)) + self.center_row + 0.5
        return range(math.floor(bounds.min() + 1e-6), math.ceil(bounds.max() - 1e-6))

    def _find_crossed_slices(self, radius: float) -> range:
        """Return the slices that any ray crosses within `radius`. Slice 0 belongs to row 0."""
        edges = np.array([0, self.rows]) - 0.5 - self.center_row
        bounds = np.outer(edges, self._compute_depth_range(radius)) + self.center_row + 0.5
        return range(math.floor(bounds.min() + 1e-6), math.ceil(bounds.max() - 1e-6))

    def _compute_depth_range(self, radius: float) -> Doubles:
        """Return the min and max source distance within `radius`, relative to that of the axis."""
        return 1 + np.array([-1, 1]) * min(radius * self.divergence, 0.9)
