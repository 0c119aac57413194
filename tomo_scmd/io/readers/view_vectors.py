"""Turn a scanner's per-view vectors into a source's geometry.

A view is 12 numbers in mm: the source, the detector's center, and the steps to the next column and
the next row. The rotation axis is z. A circular orbit is preferred, with per-view shifts if needed,
because its center, tilt and direction can then be checked against the frames.
"""

import math

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.io.records import LEFT_HANDED_AXES
from tomo_scmd.io.source import Source, StoredShifts

_MAX_NEGLECTED_PIXELS = 0.5
_MAX_NEGLECTED_WIDTH_FRACTION = 5e-4
_MIN_ROLL_PIXELS = 0.25
_MAX_SHIFT_FRACTION = 0.1


def rotate_about_axis(vectors: Doubles, angles_deg: Doubles) -> Doubles:
    """Rotate one view, or each view, counterclockwise about z. Returns shape (views, 12)."""
    x, y, z = np.moveaxis(vectors.reshape(-1, 4, 3), 2, 0)
    cos, sin = (function(np.deg2rad(angles_deg))[:, None] for function in (np.cos, np.sin))
    components = np.broadcast_arrays(cos * x - sin * y, sin * x + cos * y, z)
    return np.stack(components, axis=2).reshape(-1, 12)


def apply_view_vectors(vectors: Doubles, source: Source, context: ReadContext) -> None:
    """Set the geometry of `source` from `vectors`, which are in right-handed coordinates.

    If the recipe gives the distances, they apply to the nearest circular orbit.
    """
    _, rows, columns = source.projections.shape
    with np.errstate(all="ignore"):
        vectors = _align_axes(vectors, source)
        source_azimuths = np.unwrap(np.arctan2(vectors[:, 0], -vectors[:, 1]))
        stationary = rotate_about_axis(vectors, -np.rad2deg(source_azimuths))
        position, center, column_step, row_step = np.median(stationary, axis=0).reshape(4, 3)
        to_axis, normal = -position[1], np.cross(row_step, column_step)
        to_detector = (center - position) @ normal / normal[1]
        width, height = np.linalg.norm([column_step, row_step], axis=1).tolist()
        if not (0 < to_axis <= to_detector < 1e12 and min(width, height) > 1e-12):
            raise InputError(
                f"the geometry in {source.angles_origin} is invalid: the source must face the axis "
                "and a detector of nonzero size behind it. Copy the file from the scanner again."
            )
        # The upright detector that the central ray hits in the same pixel, with the same roll.
        ray_point = position + np.array([0, to_detector, 0])
        view = np.concatenate([position, center, column_step, row_step])
        ray_row, ray_column = _project_points(view[None], ray_point[None])[0, 0]
        roll = math.atan2(column_step[2], column_step[0])
        cos, sin = math.cos(roll), math.sin(roll)
        steps = np.array([[width * cos, 0, width * sin], [-height * sin, 0, height * cos]])
        model = np.array([position, ray_point - [ray_column, ray_row] @ steps, *steps])
        points = _make_test_points(model, rows * height, columns * width)
        errors = _project_points(stationary, points) - _project_points(model.reshape(1, 12), points)
        shifts = errors.mean(axis=1)
        error = np.abs(errors - shifts[:, None]).max()
    is_circular = error <= _MAX_NEGLECTED_PIXELS + _MAX_NEGLECTED_WIDTH_FRACTION * columns
    is_circular &= (np.abs(shifts) < _MAX_SHIFT_FRACTION * np.array([rows, columns])).all()
    kept = slice(None) if source.projection_mask is None else source.projection_mask
    if not is_circular and "distances" in context.requested:
        vectors[:, [2, 5]] -= (vectors[:, 2].min() + vectors[:, 2].max()) / 2
        source.set_vectors(vectors[kept])
        if source.missing_files:  # With an angle for every file, they are not skipped unasked.
            source.angles_deg = np.rad2deg(source_azimuths)
        return
    source.source_distances_mm = _round_length(to_axis), _round_length(to_detector)
    source.distance_mm = _round_length(to_detector - to_axis)
    source.pixel_size_mm = _round_length(width)
    source.check_pixel_aspect(width, height)
    source.center = round((columns - 1) / 2 + float(ray_column), 6)
    source.center_row = round((rows - 1) / 2 + float(ray_row), 6)
    if abs(roll) * max(rows, columns) / 2 > _MIN_ROLL_PIXELS:
        source.axis_angle_deg = round(-math.degrees(roll), 6)
    if "angle" in context.requested:
        # The scanner measures its angles from the detector's normal, not from the axis.
        yaw = math.atan2(-normal[0], normal[1])
        source.angles_deg = np.rad2deg(source_azimuths + yaw).round(9) + 0.0
    if is_circular and np.abs(shifts).max() > 0.01:
        source.shifts = StoredShifts(shifts[kept], source.angles_origin)


def _align_axes(vectors: Doubles, source: Source) -> Doubles:
    """Mirror x and z as needed, so that columns and rows run as in the standard orbit."""
    position, _, column_step, row_step = vectors[0].reshape(4, 3)
    signs = np.array([np.cross(position, column_step)[2], 1, row_step[2]])
    signs = np.where(signs < 0, -1, 1)
    if signs.prod() < 0:
        add_handedness_note(source)
    return vectors * np.tile(signs, 4)


def add_handedness_note(source: Source) -> None:
    """Mark a scan whose frames, as stored, give a mirror image in right-handed (x, y, z)."""
    source.add_note(
        LEFT_HANDED_AXES,
        "The order of the frames' pixels makes the volume's (x, y, z) left-handed. DICOM, NIfTI, "
        "MRC and raw outputs negate y to compensate.",
    )


def _make_test_points(view: Doubles, height: float, width: float) -> Doubles:
    """Return eight points on the edges of the cylinder that the (4, 3) `view` covers."""
    position, center = view[:2]
    scale = -position[1] / (center[1] - position[1])
    radius = min(scale * width / 2, -position[1] / 2)
    middle = position[2] + scale * (center[2] - position[2])
    return np.array(
        [
            (radius * x, radius * y, middle + side * scale * height / 2)
            for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
            for side in (-1, 1)
        ]
    )


def _project_points(vectors: Doubles, points: Doubles) -> Doubles:
    """Return each view's (row, column) of each point, relative to the detector's center."""
    position, center, column_step, row_step = vectors.reshape(-1, 4, 1, 3).swapaxes(0, 1)
    rays, to_center = points - position, center - position
    # Cramer's rule, which gives NaN for a degenerate view where a solver would raise.
    determinants = np.vecdot(rays, np.cross(column_step, row_step))
    numerators = (np.cross(to_center, column_step), np.cross(row_step, to_center))
    return np.stack([np.vecdot(rays, normal) / determinants for normal in numerators], axis=2)


def _round_length(length: float) -> float:
    return float(f"{length:.10g}")
