"""The `Geometry` base class, and the planar geometries: parallel beam and fan beam."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.errors import InputError, ViewIndexError
from tomo_scmd.validation import (
    validate_finite_number,
    validate_integer,
    validate_positive_number,
    validate_real_array,
)

if TYPE_CHECKING:
    from tomo_scmd.geometry.vectors import VectorGeometry

MAX_COLUMNS = 65_536
MAX_VIEWS = 1_000_000


def is_likely_radians(angles: Doubles) -> bool:
    """Return whether `angles` span at most about 2π, which no scan in degrees does."""
    return bool(np.ptp(angles) <= 2 * math.pi * 1.02)


def _validate_angles(angles_deg: ArrayLike) -> Doubles:
    """Return `angles_deg` as a read-only float64 copy of shape (views,)."""
    angles = np.atleast_1d(validate_real_array(angles_deg, "angles_deg")).astype(np.float64)
    remedy = "Pass angles_deg with one angle in degrees for each view."
    if angles.ndim != 1 or angles.size > MAX_VIEWS:
        raise InputError(
            f"angles_deg must be a list of at most {MAX_VIEWS:,} numbers; got the shape "
            f"{angles.shape}. {remedy}"
        )
    if not np.isfinite(angles).all():
        view = np.flatnonzero(~np.isfinite(angles))[0]
        raise InputError(f"The angle of view {view} is {angles[view]}. {remedy}")
    span = np.ptp(angles)
    if angles.size > 1 and span == 0:
        raise InputError(f"All {angles.size} angles are {angles[0]:g}. {remedy}")
    # Up to three closely spaced views are valid input, for example to test a projector.
    if angles.size > 3 and is_likely_radians(angles):
        cause = "converted to radians twice" if span < 0.11 else "in radians"
        raise InputError(
            f"The {angles.size} angles span only {span:.3g}°, so they are probably {cause}. "
            "Pass angles_deg in degrees (numpy.rad2deg converts)."
        )
    step = span / max(angles.size - 1, 1)
    turn_ratios = np.deg2rad([span, span + step])[:, None] / [180, 360]
    # Golden-angle steps of 137.5° can match one of these spans by coincidence.
    if angles.size > 3 and (np.abs(turn_ratios - 1) < 1e-5).any() and abs(step - 137.5) > 0.05:
        raise InputError(
            f"The {angles.size} angles span {span:,.0f}°, so degrees were probably taken for "
            "radians. Pass the unconverted values as angles_deg."
        )
    angles.flags.writeable = False
    return angles


@dataclass(frozen=True, eq=False, init=False)
class Geometry(ABC):
    """The immutable base class of all scan geometries.

    `geometry[views]` is the geometry of those views, for an index, a slice or an index array.
    The default methods describe a planar beam, in which each detector row measures one slice.

    Attributes:
        angles_deg: The rotation angle of each view in degrees, shape (views,).
        columns: The number of detector columns.
        pixel_size: The detector pitch. All lengths have the same unit.
        center: The column onto which the rotation axis projects.
    """

    angles_deg: Doubles
    columns: int
    _: KW_ONLY
    pixel_size: float
    center: float

    beam: ClassVar[str]
    """The value of the setting `beam` that selects this class."""
    couples_rows: ClassVar[bool] = False
    """Whether rays cross several slices. If not, all rows have the same rays, each in its slice."""
    is_circular: ClassVar[bool] = True
    """Whether the source moves on a circle, so that `to_planar` is exact in the plane of it."""
    roll_deg = 0.0
    """The rotation of the detector about the central ray."""

    def __init__(
        self,
        angles_deg: ArrayLike,
        columns: int,
        *,
        pixel_size: float = 1.0,
        center: float | None = None,
    ) -> None:
        columns = validate_integer(columns, "columns", 2, MAX_COLUMNS)
        vars(self).update(
            angles_deg=_validate_angles(angles_deg),
            columns=columns,
            pixel_size=validate_positive_number(pixel_size, "pixel_size"),
            center=(columns - 1) / 2
            if center is None
            else validate_finite_number(center, "center"),
        )

    @property
    def views(self) -> int:
        """The number of views."""
        return len(self.angles_deg)

    @property
    @abstractmethod
    def magnification(self) -> float:
        """The ratio of a length on the detector to the same length at the rotation axis."""

    @property
    @abstractmethod
    def divergence(self) -> float:
        """The reciprocal of the source-to-axis distance; zero for a parallel beam."""

    @property
    def axis_pixel_size(self) -> float:
        """The detector pitch divided by the magnification: the default voxel size."""
        return self.pixel_size / self.magnification

    def compute_column_offsets(self, columns: ArrayLike) -> Doubles:
        """Return the signed positions of `columns` on a virtual detector at the rotation axis."""
        return (np.asarray(columns, np.float64) - self.center) * self.axis_pixel_size

    def compute_fan_angles(self, columns: ArrayLike) -> Doubles:
        """Return the angles in radians between the central ray and the rays of `columns`."""
        return np.arctan(self.compute_column_offsets(columns) * self.divergence)

    @property
    def field_radius(self) -> float:
        """The radius of the field of view: the distance from the axis to the outermost ray."""
        return float(np.abs(self.compute_ray_distances([-0.5, self.columns - 0.5])).max())

    def compute_ray_distances(self, columns: ArrayLike) -> Doubles:
        """Return the signed perpendicular distances from the axis to the rays of `columns`."""
        return self.compute_column_offsets(columns) * np.cos(self.compute_fan_angles(columns))

    def compute_ray_coefficients(self, unit: float = 1.0) -> Doubles:
        """Return the line equations of the rays in the orbit plane.

        Args:
            unit: The length unit of the result, usually the voxel size.

        Returns:
            Coefficients of shape (views, 2, 3). The ray of column j is the line a x + b y = c,
            with (a, b, c) = coefficients[view, 0] + j * coefficients[view, 1].
        """
        angles = np.deg2rad(self.angles_deg)
        cos, sin = np.cos(angles), np.sin(angles)
        coefficients = np.zeros((len(angles), 2, 3))
        first, step = coefficients[:, 0], coefficients[:, 1]
        first[:, 0], first[:, 1] = cos, sin
        step[:, 0], step[:, 1], step[:, 2] = sin * self.divergence, -cos * self.divergence, 1 / unit
        step *= self.axis_pixel_size
        first -= self.center * step
        return coefficients

    def compute_view_vectors(self, unit: float = 1.0) -> tuple[Doubles, Doubles, Doubles, Doubles]:
        """Return the vectors that define each view, in ASTRA's convention.

        Args:
            unit: The length unit of the result, usually the voxel size.

        Returns:
            Four arrays of shape (views, 3), as (x, y, z): the source position (for parallel beam,
            the ray direction), the center of a virtual detector at the rotation axis, the column
            step and the row step. The rows of a planar beam are 1 apart.
        """
        source, u_axis, v_axis = self._compute_view_axes(unit)
        pitch = self.axis_pixel_size / unit
        detector_center = ((self.columns - 1) / 2 - self.center) * u_axis
        return source, pitch * detector_center, pitch * u_axis, v_axis

    def _compute_view_axes(self, unit: float) -> tuple[Doubles, Doubles, Doubles]:
        """Return the source vectors and the unit vectors of the detector without roll."""
        angles = np.deg2rad(self.angles_deg)
        cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
        source = np.stack([sin, -cos, zero], 1) / (self.divergence * unit or 1)
        return source, np.stack([cos, sin, zero], 1), np.stack([zero, zero, zero + 1], 1)

    def compute_z_range(self, slices: range, unit: float = 1.0) -> Doubles:
        """Return the lower and upper z of `slices`, in the frame of `compute_view_vectors`."""
        return np.array([-len(slices), len(slices)]) / 2

    def compute_secants(self) -> Doubles:
        """Return the secant of each ray's angle to the orbit plane.

        The result broadcasts to (columns, rows). It is 1 for a planar beam.
        """
        return np.ones((1, 1))

    def locate_level_rays(self) -> tuple[Doubles, Doubles]:
        """Return, for each view of a beam that couples rows, the row and z of its level rays."""
        return np.full(self.views, self.midplane_row), np.zeros(self.views)

    def compute_view_directions(self) -> Doubles:
        """Return the view angles modulo 180°, since opposite views measure similar lines."""
        return np.round(self.angles_deg, 6) % 180

    @property
    def is_inclined(self) -> bool:
        """Whether all rays cross the slices, so that no slab can be solved without the others."""
        return False

    @property
    def views_per_voxel(self) -> float:
        """The number of views that see a voxel on the axis; on a helix, only a part of all."""
        return self.views

    def to_vectors(self, rows: int | None = None) -> "VectorGeometry":
        """Return the same rays as a `VectorGeometry`, with the detector at its true position.

        Args:
            rows: For a parallel beam, the number of detector rows. Default: 1.

        Raises:
            InputError: If `rows` contradicts the geometry. A fan beam has one row.
        """
        from tomo_scmd.geometry.vectors import VectorGeometry  # It subclasses this class.

        fixed_rows = self.fixed_row_count or (1 if self.divergence else None)
        if fixed_rows and rows not in (None, fixed_rows):
            raise InputError(f"rows is {rows}, but this geometry has {fixed_rows}. Omit rows.")
        source, center, column_step, row_step = self.compute_view_vectors()
        if not self.couples_rows:
            row_step = row_step * self.axis_pixel_size
        detector = np.hstack([center, column_step, row_step]) * self.magnification
        detector[:, :3] -= source * (self.magnification - 1)
        geometry = VectorGeometry(
            np.hstack([source, detector]),
            rows=fixed_rows or (1 if rows is None else rows),
            columns=self.columns,
            beam="cone" if self.divergence else "parallel",
        )
        return geometry._replace_attributes(angles_deg=self.angles_deg, rotation_axis=np.eye(3)[2])

    def simplify(self) -> "Geometry":
        """Return the parallel or cone beam that has the same rays, if there is one; else self."""
        return self

    def to_planar(self) -> "Geometry":
        """Return the planar geometry of the orbit plane; a planar beam returns itself."""
        return self

    @property
    def source_distances(self) -> tuple[float, float] | None:
        """(source_to_axis, source_to_detector); None for a parallel beam."""
        return None

    @property
    def fixed_row_count(self) -> int | None:
        """The number of detector rows; None if the geometry applies to any number."""
        return None

    @property
    def fixed_slice_count(self) -> int | None:
        """The number of slices of the default volume; None if each row has its own slice."""
        return None

    @property
    def midplane_row(self) -> float | None:
        """The row in the plane of the source's orbit; None if each row has its own plane."""
        return None

    def select_rows(self, first: int, count: int) -> Self:
        """Return the geometry of `count` rows from `first`, which may lie off the detector."""
        return self

    def select_midplane_rows(self, count: int) -> Self:
        """Return the geometry of `count` rows centered on the orbit plane, without roll."""
        return self

    def select_central_row(self, candidates: Indices, count: int = 1) -> int:
        """Return the candidate at which the most central block of `count` rows starts."""
        return int(candidates[len(candidates) // 2])

    def get_required_rows(self, slices: range, readable_rows: range) -> range:
        """Return the readable rows that belong to `slices`, or whose rays cross them."""
        return range(max(slices.start, readable_rows.start), min(slices.stop, readable_rows.stop))

    def locate_row_slices(self, rows: range) -> range:
        """Return the slices of the default volume that these `rows` select."""
        return rows

    def count_extra_slices(self, radius: float) -> tuple[int, int]:
        """Return the slices before the first row's, and after the last row's, that rays cross.

        Only the cylinder of this `radius` around the axis counts.
        """
        return 0, 0

    def find_truncated_slices(self, slices: range) -> Indices:
        """Return the indices into `slices` of those that some views cover only partly."""
        return np.arange(0)

    def with_center(self, center: float) -> Self:
        return self._replace_attributes(center=validate_finite_number(center, "center"))

    def with_angles(self, angles_deg: ArrayLike) -> Self:
        return self._replace_attributes(angles_deg=_validate_angles(angles_deg))

    def pad_columns(self, left: int, right: int) -> Self:
        return self._replace_attributes(
            columns=left + self.columns + right, center=self.center + left
        )

    def remove_roll(self, column_margin: int = 0) -> Self:
        """Return a copy without detector roll, and with `column_margin` more columns per side."""
        return self.pad_columns(column_margin, column_margin)._replace_attributes(roll_deg=0.0)

    def bin_pixels(self, factor: int) -> Self:
        """Return the geometry after binning by `factor`. An incomplete last bin is dropped."""
        return self._replace_attributes(
            columns=self.columns // factor,
            pixel_size=self.pixel_size * factor,
            center=(self.center + 0.5) / factor - 0.5,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments as Python numbers and lists."""
        return {field.name: np.asarray(vars(self)[field.name]).tolist() for field in fields(self)}

    def _replace_attributes(self, **changes: object) -> Self:
        geometry = copy.copy(self)
        vars(geometry).update(changes)
        return geometry

    def __getitem__(self, views: int | slice | ArrayLike) -> Self:
        # Skips validation, which would reject a few adjacent views as angles in radians.
        try:
            angles = np.atleast_1d(self.angles_deg[views])  # type: ignore[index]
        except IndexError as error:
            raise ViewIndexError(f"Invalid index for {self.views} views: {error}") from None
        if angles.ndim != 1 or angles.size == 0:
            raise InputError(f"{views!r} must select at least one of the {self.views} views.")
        angles.flags.writeable = False
        return self._replace_attributes(angles_deg=angles)

    def __len__(self) -> int:
        return self.views

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.views, self.columns, self.pixel_size, self.center))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{k}={v:g}" for k, v in self.to_dict().items() if k != "angles_deg")
        angle_range = f"{self.angles_deg.min():g}° to {self.angles_deg.max():g}°"
        return f"{type(self).__name__}({self.views} views from {angle_range}, {arguments})"


class ParallelBeam(Geometry):
    """Parallel-beam geometry: at angle θ, the point (x, y) projects to x cos θ + y sin θ.

    Args:
        angles_deg: The rotation angle of each view in degrees, shape (views,).
        columns: The number of detector columns.
        pixel_size: The detector pitch. All lengths have the same unit.
        center: The column onto which the rotation axis projects. Default: (columns - 1) / 2.

    Raises:
        InputError: If an argument is out of range, or the angles appear not to be in degrees.
    """

    beam = "parallel"

    @property
    def magnification(self) -> float:
        return 1.0

    @property
    def divergence(self) -> float:
        return 0.0


@dataclass(frozen=True, eq=False, init=False, repr=False, kw_only=True)
class FanBeam(Geometry):
    """Fan-beam geometry: a point source at `source_to_axis` · (sin θ, -cos θ) and a flat detector.

    Args:
        angles_deg: The rotation angle of each view in degrees, shape (views,).
        columns: The number of detector columns.
        source_to_axis: The distance from the source to the rotation axis.
        source_to_detector: The distance from the source to the detector; at least `source_to_axis`.
        pixel_size: The detector pitch. All lengths have the same unit.
        center: The column onto which the rotation axis projects. Default: (columns - 1) / 2.

    Raises:
        InputError: If an argument is out of range, or the angles appear not to be in degrees.
    """

    source_to_axis: float
    source_to_detector: float

    beam: ClassVar[str] = "fan"

    def __init__(
        self,
        angles_deg: ArrayLike,
        columns: int,
        *,
        source_to_axis: float,
        source_to_detector: float,
        pixel_size: float = 1.0,
        center: float | None = None,
    ) -> None:
        super().__init__(angles_deg, columns, pixel_size=pixel_size, center=center)
        vars(self).update(
            source_to_axis=validate_positive_number(source_to_axis, "source_to_axis"),
            source_to_detector=validate_positive_number(source_to_detector, "source_to_detector"),
        )
        if self.magnification < 1:
            raise InputError(
                f"source_to_detector ({source_to_detector:g}) is less than source_to_axis "
                f"({source_to_axis:g}). Measure both from the source."
            )

    @property
    def magnification(self) -> float:
        return self.source_to_detector / self.source_to_axis

    @property
    def divergence(self) -> float:
        return 1 / self.source_to_axis

    @property
    def source_distances(self) -> tuple[float, float]:
        return self.source_to_axis, self.source_to_detector


def validate_geometry(value: object) -> None:
    if not isinstance(value, Geometry):
        raise InputError(
            "geometry must be a ParallelBeam, FanBeam, ConeBeam or VectorGeometry; got "
            f"{value!r:.40}."
        )
