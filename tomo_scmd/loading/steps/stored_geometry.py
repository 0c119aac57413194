"""Steps that turn a file's axis direction, shifts and central row into settings."""

import contextlib

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.geometry import create_cone_from_fan
from tomo_scmd.io.source import StoredShifts
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.step import PreparationStep
from tomo_scmd.loading.steps.axis import DECISIVE_MISFIT_RATIO, read_coarse_cone_views
from tomo_scmd.preprocess.estimators import rotation_center, rotation_direction
from tomo_scmd.preprocess.estimators.motion.shift_signs import estimate_shift_sign
from tomo_scmd.units import get_conversion_factor

_MIN_SHIFT_RANGE_PIXELS = 0.2
_MIN_SHIFT_RANGE_MM = 1e-6
_CENTER_ROW_TEST_COLUMNS = 40
_MAX_CENTER_ROW_BLUR_PIXELS = 0.5


class StoredAxisAngle(PreparationStep):
    """Resolve `axis`, `tilt_deg` and `reverse` from the axis direction in the metadata."""

    def resolve_defaults(self, context: EstimationContext) -> None:
        if (angle := context.reader.source.axis_angle_deg) is None:
            return
        quarter_turns = round(angle / 90)
        axis = "horizontal" if quarter_turns % 2 else "vertical"
        context.resolve(axis=axis)
        if context.recipe.axis != axis:
            return
        if context.is_unresolved("tilt_deg"):
            # A horizontal axis is read transposed, which negates the remaining angle.
            remainder = angle - 90 * quarter_turns
            context.resolve(tilt_deg=round(remainder if quarter_turns % 2 else 0 - remainder, 4))
            context.report("stored_axis_angle", f"The file's tilt axis angle, {angle:g}°, is used.")
        if quarter_turns % 4 in (1, 2) and context.is_unresolved("reverse"):
            # The row index then opposes the axis direction, which alone would mirror the volume.
            context.resolve(reverse=True)
            context.report("reversed_rotation", "The angles are negated to keep the handedness.")


class StoredMotion(PreparationStep):
    """Resolve `shifts` from the metadata, unless `shifts` or `align` is explicit."""

    def estimate(self, context: EstimationContext) -> None:
        reader, stored = context.reader, context.reader.source.shifts
        if stored is None or reader.parameters.shifts or not context.is_unresolved("align"):
            return
        if stored.is_in_mm and np.ptp(stored.values, axis=0).max() < _MIN_SHIFT_RANGE_MM:
            return
        shifts = stored.values / _get_pixel_size(reader, stored)
        shifts = shifts[:, :: -1 if reader.parameters.axis == "horizontal" else 1].copy()
        ranges = np.ptp(shifts, axis=0)
        if ranges.max() < _MIN_SHIFT_RANGE_PIXELS:
            return
        if (np.abs(shifts).max(axis=0) > np.array([reader.height, reader.width]) / 2).any():
            raise InputError(
                f"{stored.origin} moves the sample by up to {ranges.max():.0f} pixels, but not at "
                "the constant speed of a helical scan. If the values are wrong, set align to false."
            )
        uncropped = reader.with_settings(crop=None)
        for axis, direction in enumerate(("along", "across")):
            if ranges[axis] < _MIN_SHIFT_RANGE_PIXELS:
                continue
            sign = estimate_shift_sign(uncropped.read_view, shifts, reader.angles_deg, axis)
            subject = f"The shifts {direction} the axis in {stored.origin}"
            if sign == 0:
                context.warn("unused_shifts", f"{subject} are not in the frames, so are not used.")
            elif sign is None and ranges[axis] > 1:
                message = f"{subject} have an assumed sign. If edges look doubled, negate shifts."
                context.warn("uncertain_shifts", message)
            shifts[:, axis] *= 1 if sign is None else sign
        if shifts.any():
            context.override(shifts=tuple(shifts.round(2).ravel().tolist()), align=False)
            message = f"{stored.origin} gives shifts of up to {np.abs(shifts).max():.1f} pixels."
            context.report("stored_shifts", message)


def _get_pixel_size(reader: FrameReader, stored: StoredShifts) -> float:
    """Return the size of a pixel at the axis, in the unit of `stored`."""
    if not stored.is_in_mm:
        return 1
    if reader.parameters.unit is None:
        raise InputError(
            f"{stored.origin} moves the sample during the scan, and the pixel size is unknown. "
            "Pass pixel_size and unit, or set align to false to ignore the motion."
        )
    return reader.geometry.axis_pixel_size * get_conversion_factor(reader.parameters.unit, "mm")


class AmbiguousCenterRow(PreparationStep):
    """Select the reading of the file's central row under which a coarse reconstruction fits."""

    def estimate(self, context: EstimationContext) -> None:
        reader, alternative = context.reader, context.reader.source.alternative_center_row
        if alternative is None or not reader.is_cone or context.has_explicit_center_row:
            return
        if reader.has_trajectory:
            return
        row, fan = reader.middle_row, reader.geometry
        assert fan.source_distances
        # An error in the row acts as a tilt of the axis toward the source.
        tilt_rad = abs(alternative - row) * fan.pixel_size / fan.source_distances[1]
        if tilt_rad * fan.columns / 2 <= _MAX_CENTER_ROW_BLUR_PIXELS:
            return
        if not context.has_explicit_center:
            with contextlib.suppress(InputError):
                data, _, geometry = context.sort_by_angle(context.read_planar_block())
                fan = fan.with_center(rotation_center.estimate_center(data, geometry).center)
        data, views, factor = read_coarse_cone_views(reader, _CENTER_ROW_TEST_COLUMNS)
        cones = (create_cone_from_fan(fan[views], reader.height, r) for r in (row, alternative))
        misfit, alternative_misfit = (
            min(rotation_direction.compute_direction_residuals(data, cone.bin_pixels(factor)))
            for cone in cones
        )
        if misfit > DECISIVE_MISFIT_RATIO * alternative_misfit:
            context.override(center_row=float(alternative))
            context.invalidate_sample()
            message = f"The views fit better with the central ray at row {alternative:g}"
            context.report("center_row", f"{message}, counting the file's value from the last row.")
        elif alternative_misfit < DECISIVE_MISFIT_RATIO * misfit:
            context.warn(
                "uncertain_center_row",
                f"The central ray is assumed at row {row:g}, but the file may count from the last "
                f"row. If edges look blurred, set center_row to {alternative:g}.",
            )
