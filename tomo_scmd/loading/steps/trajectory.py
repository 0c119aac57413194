"""The step that determines whether a scan is helical or inclined, and by roughly how much."""

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.loading.coarse_views import read_coarse_views
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.step import PreparationStep
from tomo_scmd.preprocess.estimators.trajectory import estimate_helical_pitch
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.index_ranges import parse_row_step
from tomo_scmd.units import get_conversion_factor

# A scan over more than this is tested for a helical travel without being asked.
_MIN_HELICAL_ARC_DEG = 450
_MIN_HELICAL_ROWS = 8
_PITCH_TEST_VIEWS, _PITCH_TEST_ROWS = 96, 32
# In pixels. A stage that deviates more from a constant speed does not follow a helix.
_MAX_TRAVEL_ERROR = 0.5


class Trajectory(PreparationStep):
    """It sets the `helical_pitch` and `laminography_deg` that `TrajectoryFit` starts from.

    It precedes the steps that assume a circular orbit.
    """

    def resolve_defaults(self, context: EstimationContext) -> None:
        recipe, source = context.recipe, context.reader.source
        is_stated = source.vectors or source.helical_pitch_pixels or source.laminography_deg
        if is_stated or recipe.helical_pitch or recipe.laminography_deg:
            context.resolve(axis="vertical", angle_scale=1.0)

    def estimate(self, context: EstimationContext) -> None:
        reader, source = context.reader, context.reader.source
        if source.vectors:
            _validate_vector_settings(reader.parameters)
        if reader.parameters.helical_pitch is None:
            pitch = _get_stated_pitch(context)
            if not pitch and _may_be_helical(context):
                pitch = _detect_pitch(context)
            context.override(helical_pitch=pitch)
        if reader.parameters.laminography_deg is None:
            angle = source.vectors.laminography_deg if source.vectors else source.laminography_deg
            context.override(laminography_deg=angle)
        if context.reader.has_trajectory:
            _validate_trajectory_settings(context.reader.parameters)
            context.resolve(angle_scale=1.0)

    def describe(self, parameters: ScanParameters) -> list[str]:
        pitch, angle = parameters.helical_pitch, parameters.laminography_deg
        return [f"helical pitch {pitch or 0:.5g}"] * bool(pitch) + [
            f"laminography at {angle or 0:.4g}°"
        ] * bool(angle)


def _validate_vector_settings(parameters: ScanParameters) -> None:
    for name in "source_to_axis", "source_to_detector":
        if getattr(parameters, name):
            raise InputError(f"The scan has vectors for each view, so omit {name}.")
    if parameters.axis == "horizontal":
        raise InputError("The scan has vectors for each view, which orient it. Omit axis.")


def _validate_trajectory_settings(parameters: ScanParameters) -> None:
    subject = "A helical scan, laminography or a scan with vectors"
    if parameters.beam == "fan":
        raise InputError(f"{subject} has rays that cross slices, so beam cannot be fan. Omit it.")
    if parse_row_step(parameters.rows) != 1:
        raise InputError(
            f"{subject} needs adjacent rows; got {parameters.rows}. Give rows as first:last, and "
            "select slices with volume_shape and volume_center."
        )
    if parameters.metal:
        raise InputError(f"{subject} cannot be corrected for metal. Omit metal.")


def _get_stated_pitch(context: EstimationContext) -> float | None:
    """Return the file's pitch in the recipe's unit. Its sign is confirmed later."""
    reader, source = context.reader, context.reader.source
    pixel_size = reader.geometry.axis_pixel_size
    if source.vectors:
        pitch = source.vectors.helical_pitch * pixel_size / source.vectors.axis_pixel_size
        return -pitch if reader.parameters.reverse else pitch
    if source.helical_pitch_pixels:
        return source.helical_pitch_pixels * pixel_size
    if (pitch := _fit_stage_travel(reader)) and context.is_unresolved("align"):
        context.resolve(align=False)
        return pitch * pixel_size
    return None


def _fit_stage_travel(reader: FrameReader) -> float:
    """Return the rows per turn of a stage that moves steadily by more than shifts can undo."""
    stored, unit = reader.source.shifts, reader.parameters.unit
    if stored is None or not (stored.is_in_mm and unit) or reader.parameters.shifts:
        return 0.0
    shifts = stored.values / (reader.geometry.axis_pixel_size * get_conversion_factor(unit, "mm"))
    if np.abs(shifts[:, 0]).max() <= reader.height / 2:
        return 0.0
    turns = (reader.angles_deg - reader.angles_deg.mean()) / 360
    slope = float(turns @ shifts[:, 0] / (turns @ turns or 1))
    shifts[:, 0] -= slope * turns
    return -slope if np.ptp(shifts, axis=0).max() <= 2 * _MAX_TRAVEL_ERROR else 0.0


def _may_be_helical(context: EstimationContext) -> bool:
    reader, source = context.reader, context.reader.source
    if context.is_simulated or source.vectors or reader.height < _MIN_HELICAL_ROWS:
        return False
    is_long = np.ptp(reader.angles_deg) > _MIN_HELICAL_ARC_DEG and reader.parameters.beam != "fan"
    is_known = source.is_tilt_series or source.shifts or reader.parameters.shifts
    return context.is_unresolved("helical_pitch") or bool(is_long and not is_known)


def _detect_pitch(context: EstimationContext) -> float:
    reader = context.reader
    factor = max(min(reader.height // _PITCH_TEST_ROWS, len(reader.columns)), 1)
    data, views = read_coarse_views(reader, factor, _PITCH_TEST_VIEWS)
    rows_per_turn = factor * estimate_helical_pitch(data, reader.angles_deg[views])
    if rows_per_turn:
        context.detected_settings.add("helical_pitch")
    return rows_per_turn * reader.geometry.axis_pixel_size
