"""The step that detects jitter and drift of the views, and estimates `shifts` with the image."""

import math

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.geometry import Geometry, create_cone_from_fan
from tomo_scmd.geometry.directions import covers_all_directions
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.estimators.motion import motion_detection, motion_fit
from tomo_scmd.scan.index_ranges import parse_indices

_MIN_VIEWS, _MIN_COLUMNS = 12, 24
# In pixels. A smaller error costs less than the interpolation that corrects it.
_MIN_RMS_SHIFT = 0.06
# Aliasing gives false shifts of up to this many pixels, and beam hardening or truncation of up to
# four times that or this fraction of the width. Shifts so small need more evidence.
_MAX_ALIASING_SHIFT, _MAX_MODEL_ERROR_FRACTION = 0.075, 0.004
_ROW_TEST_VIEWS, _MAX_ROW_TEST_ROWS = 20, 256
_MAX_FIT_COLUMNS = 512
_MAX_FIT_VALUES = 8_000_000
_MIN_PLANAR_FIT_ROWS, _MAX_PLANAR_FIT_ROWS = 24, 64


class Motion(PreparationStep):
    """It needs the center, so it follows `RotationAxis`. `Alignment` applies the shifts."""

    def resolve_defaults(self, context: EstimationContext) -> None:
        if context.is_simulated or context.reader.parameters.shifts:
            context.resolve(align=context.is_tilt_series)

    def estimate(self, context: EstimationContext) -> None:
        reader = context.reader
        is_large_enough = (
            len(_get_exposed_views(reader)) >= _MIN_VIEWS and len(reader.columns) >= _MIN_COLUMNS
        )
        if is_large_enough and _is_prealigned(context):
            _fit_shifts(context, 0)
        elif is_large_enough and (detected_shift := _detect_motion(context)) > _MIN_RMS_SHIFT:
            _fit_shifts(context, detected_shift)
        context.resolve(align=False)


def _get_exposed_views(reader: FrameReader) -> Indices:
    views, blank_views = np.arange(reader.view_count), reader.parameters.blank_views
    return np.delete(views, parse_indices(blank_views, len(views))) if blank_views else views


def _is_prealigned(context: EstimationContext) -> bool:
    """Return whether `Alignment` made a first estimate for a scan that is not a tilt series."""
    has_estimate = any(diagnostic.code == "alignment" for diagnostic in context.diagnostics)
    return has_estimate and covers_all_directions(context.reader.angles_deg)


def _detect_motion(context: EstimationContext) -> float:
    """Return a quick estimate of the RMS shift, in pixels; 0 if the scan is not tested."""
    if not context.is_unresolved("align"):
        return 0
    reader = context.reader
    data, weights, geometry = context.sort_by_angle(context.read_planar_block())
    is_exposed = weights.any(axis=(1, 2))
    if is_exposed.sum() < _MIN_VIEWS:
        return 0
    if not is_exposed.all():
        data, geometry = data[is_exposed], geometry[is_exposed]
    if (shift := motion_detection.detect_column_motion(data, geometry)) > _MIN_RMS_SHIFT:
        return shift
    return detect_row_motion(reader)


def detect_row_motion(reader: FrameReader) -> float:
    """Return a quick estimate of the RMS shift along the axis, in pixels; 0 for too few rows."""
    rows = np.arange(reader.height) if reader.is_cone else reader.rows
    if len(rows) < motion_fit.MIN_ROWS_FOR_ROW_SHIFTS or np.ptp(rows) >= len(rows):
        return 0
    rows = rows[max(len(rows) - _MAX_ROW_TEST_ROWS, 0) // 2 :][:_MAX_ROW_TEST_ROWS]
    views = slice(0, None, max(reader.view_count // _ROW_TEST_VIEWS, 1))
    frames = reader.read_line_integrals(rows, views, slice(1))[0]
    profiles = np.where(np.isfinite(frames), frames, 0).mean(axis=2, dtype=float)
    is_exposed = np.isin(np.arange(reader.view_count)[views], _get_exposed_views(reader))
    return motion_detection.detect_row_motion(
        profiles[is_exposed], reader.angles_deg[views][is_exposed], not reader.geometry.divergence
    )


def _fit_shifts(context: EstimationContext, detected_shift: float) -> None:
    """Add the fitted shifts to the recipe, if they are large enough and explain the views."""
    reader, views = context.reader, _get_exposed_views(context.reader)
    factor = -(-len(reader.columns) // _MAX_FIT_COLUMNS)
    data, weights, geometry = _read_adjacent_rows(context, factor)
    if not (weights.any() and np.ptp(data) > 0):
        return
    estimate = motion_fit.estimate_motion(data[views], weights[views], geometry[views])
    fitted = factor * estimate.shifts
    fitted *= fitted.std(axis=0) > _MIN_RMS_SHIFT / 2
    if not _is_significant(estimate, fitted.std(axis=0).max(), detected_shift, len(reader.columns)):
        return
    if context.has_explicit_center:
        fitted[:, 1] += factor * estimate.center_offset
    else:
        center = reader.columns.start + reader.geometry.center + factor * estimate.center_offset
        context.override(center=round(center, 2))
    shifts = np.zeros((reader.view_count, 2))
    shifts[views] = _rotate_shifts(fitted, reader.parameters.tilt_deg)
    shifts += np.reshape(reader.parameters.shifts or (0, 0), (-1, 2))
    context.override(align=True, shifts=tuple(shifts.round(2).ravel().tolist()))
    context.invalidate_sample()
    outdated_codes = "alignment", "uncertain_center"
    context.diagnostics = [each for each in context.diagnostics if each.code not in outdated_codes]
    row_rms, column_rms = np.sqrt(np.mean(shifts[views] ** 2, axis=0))
    context.report(
        "motion",
        f"The views moved by {column_rms:.2f} columns and {row_rms:.2f} rows RMS, and by up to "
        f"{np.abs(shifts).max():.1f} pixels, which is corrected.",
    )


def _is_significant(
    estimate: motion_fit.MotionEstimate, rms_shift: float, detected_shift: float, width: int
) -> bool:
    max_false_shift = max(4 * _MAX_ALIASING_SHIFT, _MAX_MODEL_ERROR_FRACTION * width)
    max_ratio = 0.7 if rms_shift < _MAX_ALIASING_SHIFT else 0.8
    # If the fit finds far less than the quick test did, the inconsistency has another cause.
    has_model_error = estimate.has_model_error or detected_shift > 3 * rms_shift
    if has_model_error and rms_shift < max_false_shift:
        max_ratio = 0.5
    return rms_shift >= _MIN_RMS_SHIFT and estimate.misfit_ratio < max_ratio


def _read_adjacent_rows(context: EstimationContext, factor: int) -> tuple[Array, Array, Geometry]:
    """Return the data, weights and geometry of the rows for the fit, binned by `factor`."""
    reader = context.reader
    row_factor = min(factor, reader.height)
    max_rows = max(_MAX_FIT_VALUES * factor // (reader.view_count * len(reader.columns)), 16)
    if not reader.is_cone:
        max_rows = min(max_rows, max(len(reader.rows), _MIN_PLANAR_FIT_ROWS), _MAX_PLANAR_FIT_ROWS)
    count = min(reader.height // row_factor, max_rows) * row_factor
    geometry = reader.geometry
    if reader.is_cone:
        # The rows are nearest to the midplane, among those that show the object.
        middle = np.clip(reader.middle_row, context.rows[0], context.rows[-1])
        first = int(np.clip(round(middle - (count - 1) / 2), 0, reader.height - count))
        geometry = create_cone_from_fan(geometry, count, reader.middle_row - first)
    else:
        start, stop = max(context.rows[0] - count // 2, 0), context.rows[-1] + count // 2 + 1
        start = min(start, reader.height - count)
        rows = np.arange(start, min(max(stop, start + count), reader.height))
        first = start + motion_fit.select_structured_rows(reader.read_sample_views(rows)[0], count)
    chunks = []
    for start in range(first, first + count, 16 * row_factor):
        rows = np.arange(start, min(start + 16 * row_factor, first + count))
        block = read_block(context.steps, reader, rows, Stage.ALIGNED)
        arrays = block.data - np.float32(reader.parameters.air_offset), block.get_weights()
        chunks.append([bin_array(bin_array(each, row_factor, 1), factor) for each in arrays])
    data, weights = (np.concatenate(each, axis=1) for each in zip(*chunks, strict=True))
    return data, weights, geometry.bin_pixels(factor)


def _rotate_shifts(shifts: Doubles, tilt_deg: float) -> Doubles:
    """Convert (views, 2) shifts from the upright frames to those of the detector."""
    cos, sin = math.cos(math.radians(tilt_deg)), math.sin(math.radians(tilt_deg))
    return shifts @ np.array([[cos, sin], [-sin, cos]])
