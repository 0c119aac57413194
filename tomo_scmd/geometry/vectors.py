"""`VectorGeometry`: a source and a detector at any position in each view."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import orbit, projective
from tomo_scmd.geometry.beams import MAX_COLUMNS, FanBeam, Geometry, ParallelBeam
from tomo_scmd.geometry.cone import ConeBeam
from tomo_scmd.geometry.projective import dot_rows, normalize_rows, split_vectors
from tomo_scmd.geometry.vector_validation import require_source_outside, validate_vectors
from tomo_scmd.validation import validate_finite_number, validate_integer

# In pixels. Vectors within this distance of a circular orbit are treated as that orbit.
_CIRCULAR_TOLERANCE = 0.01
# Below this inclination, opposite views measure nearly the same lines.
_MAX_LEVEL_INCLINATION_DEG = 5


@dataclass(frozen=True, eq=False, init=False, repr=False)
class VectorGeometry(Geometry):
    """Any trajectory, as the 12 numbers per view of ASTRA's `cone_vec` and `parallel3d_vec`.

    The attributes of `Geometry` describe the nearest circular orbit around an axis through the
    origin. The default volume is centered on that axis, and spans the heights that the detector
    covers there.

    Args:
        vectors: Shape (views, 12): the source (for a parallel beam, the ray direction), the
            detector's center, the step to the next column and the step to the next row, each as
            (x, y, z). z increases with the slice index.
        rows: The number of detector rows.
        columns: The number of detector columns.
        beam: "cone" or "parallel".

    Raises:
        InputError: If an argument is out of range, or a view is degenerate.
    """

    vectors: Doubles
    rows: int
    beam: str  # type: ignore[misc]
    rotation_axis: Doubles
    """The unit vector around which `angles_deg` are measured; z for most scans."""
    _distances: tuple[float, float] | None

    couples_rows: ClassVar[bool] = True
    is_circular: ClassVar[bool] = False

    def __init__(self, vectors: ArrayLike, *, rows: int, columns: int, beam: str = "cone") -> None:
        if not (isinstance(beam, str) and beam in ("cone", "parallel")):
            raise InputError(f'beam must be "cone" or "parallel"; got {beam!r:.40}.')
        vars(self).update(
            vectors=validate_vectors(vectors, beam == "cone"),
            rows=validate_integer(rows, "rows", 1, MAX_COLUMNS),
            columns=validate_integer(columns, "columns", 2, MAX_COLUMNS),
            beam=beam,
        )
        source, _, column_step, _ = split_vectors(self.vectors)
        directions, matrices = self.compute_central_directions(), self.compute_projection_matrices()
        axis = orbit.fit_rotation_axis(directions)
        vars(self).update(rotation_axis=axis, _distances=None)
        # The point of the axis that each view faces.
        heights = np.zeros(len(source))
        if beam == "cone":
            heights = orbit.intersect_axis(self.rotation_axis, source, directions)
            require_source_outside(self.vectors, matrices, heights[:, None] * axis)
        points = np.c_[heights[:, None] * axis, np.ones(len(source))]
        columns_at_axis, _, depths = np.einsum("vij,vj->iv", matrices, points)
        if beam == "cone":
            to_axis = float(np.median(np.linalg.norm(points[:, :3] - source, axis=1)))
            vars(self)["_distances"] = to_axis, to_axis / float(np.median(depths))
            directions = points[:, :3] - source
        angles = np.unwrap(orbit.compute_azimuths_deg(axis, directions), period=360)
        angles.flags.writeable = False
        vars(self).update(
            angles_deg=angles,
            pixel_size=_round_significant_digits(np.median(np.linalg.norm(column_step, axis=1))),
            center=round(float(np.median(columns_at_axis / depths)), 9),
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.vectors, dtype, copy=copy)

    def compute_ray_bases(self) -> Doubles:
        """Return the rays in the form of `projective.compute_ray_bases`."""
        is_cone = self.beam == "cone"
        return projective.compute_ray_bases(self.vectors, self.rows, self.columns, is_cone)

    def compute_projection_matrices(self) -> Doubles:
        """Return the (views, 3, 4) matrices from (x, y, z, 1) to depth · (column, row, 1)."""
        return projective.compute_projection_matrices(self.compute_ray_bases())

    def compute_central_directions(self) -> Doubles:
        """Return each view's unit ray direction; for a cone, the detector's normal."""
        source, center, column_step, row_step = split_vectors(self.vectors)
        normals = normalize_rows(np.cross(row_step, column_step))
        if self.beam == "cone":
            return normals * np.sign(dot_rows(normals, center - source))[:, None]
        # The sign of a parallel beam's direction has no effect, so follow the detector.
        return normalize_rows(source) * np.sign(dot_rows(normals, source))[:, None]

    def compute_view_heights(self) -> Doubles:
        """Return the position along the axis that the middle row of each view faces."""
        pixel = self.center, (self.rows - 1) / 2
        return orbit.intersect_axis(
            self.rotation_axis, *projective.evaluate_rays(self.compute_ray_bases(), *pixel)
        )

    @property
    def is_axis_upright(self) -> bool:
        return bool(self.rotation_axis[2] == 1)

    @property
    def is_inclined(self) -> bool:
        return not self.is_axis_upright or abs(self.laminography_deg) > _MAX_LEVEL_INCLINATION_DEG

    @property
    def magnification(self) -> float:
        return (
            _round_significant_digits(self._distances[1] / self._distances[0])
            if self._distances
            else 1.0
        )

    @property
    def divergence(self) -> float:
        return 1 / self._distances[0] if self._distances else 0.0

    @property
    def source_distances(self) -> tuple[float, float] | None:
        return self._distances

    @property
    def fixed_row_count(self) -> int:
        return self.rows

    @property
    def helical_pitch(self) -> float:
        """The travel along the axis per turn, by a linear fit; positive if it follows the angle."""
        turns = (self.angles_deg - self.angles_deg.mean()) / 360
        pitch = turns @ self.compute_view_heights() / (turns @ turns or 1)
        return _round_significant_digits(pitch) if abs(pitch) > 1e-6 * self.axis_pixel_size else 0.0

    @property
    def laminography_deg(self) -> float:
        """The mean angle by which the central rays rise above the plane of rotation."""
        sines = np.clip(dot_rows(self.compute_central_directions(), self.rotation_axis), -1, 1)
        return round(math.degrees(np.arcsin(sines).mean()), 6) + 0.0

    @property
    def center_row(self) -> float:
        """The row that the central ray hits; for a parallel beam, the mean row of the origin."""
        points = np.zeros((self.views, 3))
        if self.beam == "cone":
            points = self.vectors[:, :3] + self.compute_central_directions() / self.divergence
        _, rows, depths = np.einsum(
            "vij,vj->iv", self.compute_projection_matrices(), np.c_[points, np.ones(self.views)]
        )
        return round(float(np.mean(rows / depths)), 9)

    @property
    def _detector_height(self) -> float:
        """The height of the detector at the axis, in slices."""
        row_pitch = np.median(np.linalg.norm(self.vectors[:, 9:], axis=1))
        return float(self.rows * row_pitch / self.pixel_size)

    def _locate_slices(self) -> tuple[int, float]:
        """Return the default volume's slice count, and the z of its middle."""
        if not self.is_axis_upright:
            return self.columns, 0.0
        heights = self.compute_view_heights()
        count = round(self._detector_height + np.ptp(heights) / self.axis_pixel_size)
        return max(count, 1), float(heights.min() + heights.max()) / 2

    @property
    def fixed_slice_count(self) -> int:
        return self._locate_slices()[0]

    def compute_z_range(self, slices: range, unit: float = 1.0) -> Doubles:
        count, middle = self._locate_slices()
        edges = np.array([slices.start, slices.stop]) - count / 2
        return (middle + edges * self.axis_pixel_size) / unit

    def count_extra_slices(self, radius: float) -> tuple[int, int]:
        if not self.is_axis_upright:
            return 0, 0
        pixels = [[-0.5], [self.center], [self.columns - 0.5]], [-0.5, self.rows - 0.5]
        rays = projective.evaluate_rays(self.compute_ray_bases(), *pixels)
        bounds = self.compute_z_range(range(self.fixed_slice_count))
        overhangs = (orbit.find_height_range(*rays, radius) - bounds) / self.axis_pixel_size
        # Steep rays would cross any number of slices, but a sample that they can pass is flat.
        limit = self._detector_height + radius / self.axis_pixel_size / 2
        before, after = np.clip(overhangs * [-1, 1], 0, limit)
        return math.ceil(before - 1e-6), math.ceil(after - 1e-6)

    def get_required_rows(self, slices: range, readable_rows: range) -> range:
        return readable_rows

    def locate_row_slices(self, rows: range) -> range:
        """Spread the rows over the default volume, so that a row can select a slice to preview."""
        ratio = self.fixed_slice_count / self.rows
        first = int((rows.start + 0.5) * ratio)
        return range(first, int((rows.stop - 0.5) * ratio) + 1)

    def compute_view_vectors(self, unit: float = 1.0) -> tuple[Doubles, Doubles, Doubles, Doubles]:
        source, center, column_step, row_step = split_vectors(self.vectors / unit)
        return (
            source if self.beam == "cone" else normalize_rows(source),
            center,
            column_step,
            row_step,
        )

    def find_undersampled_heights(self, heights: Doubles) -> Indices:
        """Return the indices of the z `heights` that a helix sees over less than a half turn."""
        if self.is_inclined or np.ptp(self.angles_deg) <= 360:
            return np.arange(0)
        view_heights = self.compute_view_heights()
        half_height = self._detector_height * self.axis_pixel_size / 2
        angles = (self.angles_deg[np.abs(view_heights - z) <= half_height] for z in heights)
        return np.flatnonzero([not len(each) or np.ptp(each) < 170 for each in angles])

    def has_upright_detector(self) -> bool:
        """Return whether the rows are level, and each pixel's ray has one slope in all views.

        Only then do `compute_ray_coefficients`, `compute_secants` and `locate_level_rays` apply.
        """
        source, _, column_step, row_step = split_vectors(self.vectors)
        columns, rows = np.array([[0], [self.columns - 1]]), np.array([0, self.rows - 1])
        directions = projective.evaluate_rays(self.compute_ray_bases(), columns, rows)[1]
        errors = [
            normalize_rows(column_step)[:, 2],
            normalize_rows(row_step)[:, :2],
            normalize_rows(source)[:, 2] * (self.beam == "parallel"),
            np.ptp(normalize_rows(directions)[..., 2], axis=0),
        ]
        tolerance = _CIRCULAR_TOLERANCE / max(self.rows, self.columns)
        return all(np.abs(error).max() <= tolerance for error in errors)

    def compute_ray_coefficients(self, unit: float = 1.0) -> Doubles:
        # Scaled so that the rays' spacing at a point is the height of a row there.
        matrices = self.compute_projection_matrices() * np.abs(self.vectors[:, 11, None, None])
        factors = np.array([[1, 1, -1 / unit], [-1, -1, 1 / unit]])
        return np.ascontiguousarray(matrices[:, ::2][..., [0, 1, 3]] * factors)

    def compute_secants(self) -> Doubles:
        pixels = np.arange(self.columns)[:, None], np.arange(self.rows)
        directions = projective.evaluate_rays(self[0].compute_ray_bases(), *pixels)[1][0]
        return np.asarray(1 / np.linalg.norm(normalize_rows(directions)[..., :2], axis=-1))

    def locate_level_rays(self) -> tuple[Doubles, Doubles]:
        heights = self.vectors[:, 2 if self.beam == "cone" else 5]
        return (self.rows - 1) / 2 + (heights - self.vectors[:, 5]) / self.vectors[:, 11], heights

    def reverse_rows(self) -> Self:
        """Return the geometry of frames that are flipped from top to bottom."""
        return self._replace_attributes(vectors=self.vectors * np.repeat([1, 1, 1, -1], 3))

    def compute_view_directions(self) -> Doubles:
        """Return values from 0 to 180 that are close for views that measure similar lines."""
        if self.views_per_voxel < 0.9 * self.views:
            heights = np.round(self.compute_view_heights() / self.axis_pixel_size, 3)
            ranks = np.argsort(np.lexsort((self.angles_deg, heights)))
            return np.asarray(ranks * 180 / self.views)
        if abs(self.laminography_deg) > _MAX_LEVEL_INCLINATION_DEG:
            return np.round(self.angles_deg, 6) % 360 / 2
        return super().compute_view_directions()

    @property
    def views_per_voxel(self) -> float:
        heights = np.sort(self.compute_view_heights()) / self.axis_pixel_size
        stops = np.searchsorted(heights, heights + self._detector_height, "right")
        return float((stops - np.arange(self.views)).max())

    def to_vectors(self, rows: int | None = None) -> "VectorGeometry":
        return self if rows in (None, self.rows) else super().to_vectors(rows)

    def to_planar(self) -> Geometry:
        """Return the nearest planar beam. It suits only estimates that tolerate a wrong model."""
        fields: dict[str, Any] = {
            "angles_deg": self.angles_deg,
            "columns": self.columns,
            "pixel_size": self.pixel_size,
            "center": self.center,
        }
        if self._distances:
            to_axis, to_detector = map(_round_significant_digits, self._distances)
            fields |= {"source_to_axis": to_axis, "source_to_detector": max(to_detector, to_axis)}
            fields["pixel_size"] = self.pixel_size / min(self.magnification, 1)
        planar = object.__new__(FanBeam if self._distances else ParallelBeam)
        vars(planar).update(fields)
        return planar

    def simplify(self) -> Geometry:
        candidate = self.to_planar()
        if not self.is_axis_upright or self.magnification < 1:
            return self
        if self._distances:
            column_step, row_step = split_vectors(self.vectors[:1])[2:]
            roll_deg = round(math.degrees(math.atan2(column_step[0, 2], row_step[0, 2])), 6)
            point = self.compute_projection_matrices()[0, :, 3]
            cone = object.__new__(ConeBeam)
            vars(cone).update(vars(candidate), rows=self.rows, roll_deg=roll_deg + 0.0)
            center, center_row = np.round(point[:2] / (point[2] or 1), 6).tolist()
            candidate = cone._replace_attributes(center=center, center_row=center_row)
        difference = candidate.to_vectors(self.rows).vectors - self.vectors
        if not self._distances:  # Neither the direction's length nor the detector's depth counts.
            directions = self.compute_central_directions()
            difference[:, :3] = candidate.to_vectors().compute_central_directions() - directions
            difference[:, :3] *= self.columns * self.pixel_size
            difference[:, 3:6] -= dot_rows(difference[:, 3:6], directions)[:, None] * directions
        scales = np.repeat([self.magnification, 1, self.columns, self.rows], 3)
        is_equal = np.abs(difference * scales).max() <= _CIRCULAR_TOLERANCE * self.pixel_size
        return candidate if is_equal and abs(candidate.roll_deg) <= 45 else self

    def _replace_attributes(self, **changes: object) -> Self:
        geometry = super()._replace_attributes(**changes)
        geometry.vectors.flags.writeable = False
        return geometry

    def _move_detector(self, right: float, up: float, **changes: object) -> Self:
        """Return a copy whose detector's center has moved by `right` columns and `up` rows."""
        vectors = self.vectors.copy()
        vectors[:, 3:6] += right * vectors[:, 6:9] + up * vectors[:, 9:12]
        return self._replace_attributes(vectors=vectors, **changes)

    def _with_vectors(self, vectors: Doubles) -> Self:
        """Return the geometry of modified `vectors`, whose angles keep their whole turns."""
        geometry = type(self)(vectors, rows=self.rows, columns=self.columns, beam=self.beam)
        turns = np.round((self.angles_deg - geometry.angles_deg) / 360)
        return geometry._replace_attributes(angles_deg=geometry.angles_deg + 360 * turns)

    def with_center(self, center: float) -> Self:
        shift = self.center - validate_finite_number(center, "center")
        return self._move_detector(shift, 0, center=center) if abs(shift) > 1e-8 else self

    def with_center_row(self, center_row: float) -> Self:
        return self._move_detector(0, self.center_row - center_row)

    def with_angles(self, angles_deg: ArrayLike) -> Self:
        angles = super().with_angles(angles_deg).angles_deg
        if angles.shape != self.angles_deg.shape:
            raise InputError(f"The vectors have {self.views} views, but got {len(angles)} angles.")
        rotations = np.deg2rad(angles - self.angles_deg)[:, None] * self.rotation_axis
        return self._replace_attributes(
            vectors=orbit.rotate_views(self.vectors, rotations), angles_deg=angles
        )

    def with_helical_pitch(self, pitch: float) -> Self:
        """Return a copy that travels by `pitch` per turn. The middle of the travel stays."""
        travel = abs(validate_finite_number(pitch, "helical_pitch")) * np.ptp(self.angles_deg) / 360
        if travel > MAX_COLUMNS * self.axis_pixel_size:
            raise InputError(
                f"With helical_pitch {pitch:g}, the scan travels more than {MAX_COLUMNS:,} slices. "
                "Pass it in the unit of pixel_size."
            )
        turns = (self.angles_deg - (self.angles_deg.min() + self.angles_deg.max()) / 2) / 360
        shifts = np.outer(turns * (pitch - self.helical_pitch), self.rotation_axis)
        vectors = self.vectors.copy()
        vectors[:, :3] += shifts * (self.beam == "cone")
        vectors[:, 3:6] += shifts
        return self._replace_attributes(vectors=vectors)

    def with_laminography(self, angle_deg: float) -> Self:
        """Return a copy whose central rays rise by `angle_deg`, about their points on the axis."""
        angle_deg = validate_finite_number(angle_deg, "laminography_deg")
        directions = self.compute_central_directions()
        pivots = np.zeros_like(self.vectors)
        heights = self.compute_view_heights()
        if self.beam == "cone":
            heights = orbit.intersect_axis(self.rotation_axis, self.vectors[:, :3], directions)
            pivots[:, :3] = np.outer(heights, self.rotation_axis)
        pivots[:, 3:6] = np.outer(heights, self.rotation_axis)
        tangents = normalize_rows(np.cross(directions, self.rotation_axis))
        rotations = tangents * math.radians(angle_deg - self.laminography_deg)
        return self._replace_attributes(
            vectors=orbit.rotate_views(self.vectors - pivots, rotations) + pivots
        )

    def rotate_detector(self, angle_deg: float) -> Self:
        """Return a copy with `angle_deg` more roll about (`center_row`, `center`)."""
        cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
        offsets = self.center - (self.columns - 1) / 2, self.center_row - (self.rows - 1) / 2
        vectors = self._move_detector(*offsets).vectors
        column_step, row_step = split_vectors(vectors)[2:]
        steps = cos * column_step + sin * row_step, cos * row_step - sin * column_step
        rotated = self._replace_attributes(vectors=np.hstack([vectors[:, :6], *steps]))
        return rotated._move_detector(-offsets[0], -offsets[1])

    def scale_lengths(self, factor: float) -> Self:
        """Return the geometry in a unit of length that is `factor` times smaller."""
        return self if factor == 1 else self._with_vectors(self.vectors * factor)

    def pad_columns(self, left: int, right: int) -> Self:
        columns = left + self.columns + right
        return self._move_detector(
            (right - left) / 2, 0, columns=columns, center=self.center + left
        )

    def select_rows(self, first: int, count: int) -> Self:
        return self._move_detector(0, first + (count - self.rows) / 2, rows=count)

    def bin_pixels(self, factor: int) -> Self:
        rows = max(self.rows // factor, 1)
        cropped = self.select_rows(0, rows * factor).pad_columns(0, -(self.columns % factor))
        vectors = cropped.vectors * np.repeat([1, 1, factor, factor], 3)
        return super().bin_pixels(factor)._replace_attributes(vectors=vectors, rows=rows)

    def to_dict(self) -> dict[str, Any]:
        vectors = self.vectors.tolist()
        return {"vectors": vectors, "rows": self.rows, "columns": self.columns, "beam": self.beam}

    def __getitem__(self, views: int | slice | ArrayLike) -> Self:
        subset = super().__getitem__(views)
        return subset._replace_attributes(vectors=np.atleast_2d(self.vectors[views]))  # type: ignore[index]

    def __repr__(self) -> str:
        detector = f"rows={self.rows}, columns={self.columns}"
        return f"VectorGeometry({self.views} views, {detector}, beam={self.beam!r})"


def _round_significant_digits(value: Any) -> float:
    """Remove the rounding errors of a length that was derived from the vectors."""
    return float(f"{value:.12g}")
