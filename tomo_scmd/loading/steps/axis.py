"""The step that estimates the rotation axis's column and tilt, and the direction of rotation."""

import contextlib
import math

import numpy as np

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import create_cone_from_fan
from tomo_scmd.geometry.directions import covers_all_directions
from tomo_scmd.loading.coarse_views import read_coarse_views
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.preprocess.estimators import rotation_center, rotation_direction
from tomo_scmd.preprocess.geometry_checks.center_hypotheses import verify_center
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.coordinates import to_file_column, to_scan_column
from tomo_scmd.scan.diagnostics import Diagnostic, merge_diagnostics
from tomo_scmd.scan.model import Scan

# In columns. Many scans are centered already, and the estimate's own error is about this large.
_MAX_MIDDLE_DISTANCE = 0.045
# A tilt is corrected if it moves the axis by at least this many columns over the sample rows.
_MIN_TILT_SHIFT = 0.4
_MAX_TILT_DEG = 15
_DIRECTION_TEST_VIEWS = 90
# One direction of rotation is accepted if the other's misfit is at least this many times larger.
DECISIVE_MISFIT_RATIO = 1.08


class RotationAxis(PreparationStep):
    stage = Stage.FINAL

    def resolve_defaults(self, context: EstimationContext) -> None:
        stored = context.reader.source.geometry
        if stored and stored.roll_deg:
            context.resolve(tilt_deg=stored.roll_deg)
        if context.is_simulated:
            context.resolve(tilt_deg=0.0, reverse=False)

    def estimate(self, context: EstimationContext) -> None:
        is_complete = covers_all_directions(context.reader.angles_deg)
        if context.is_unresolved("center") and not is_complete:
            _assume_center(context)
        estimates_center = context.is_unresolved("center")
        warning = _estimate_center(context) if estimates_center else None
        is_divergent = context.reader.geometry.divergence
        if context.is_unresolved("reverse") and is_divergent and _is_reversed(context):
            context.resolve(reverse=True)
            message = "The views fit better with the angles negated, so the angles are negated."
            context.report("reversed_rotation", message)
            warning = _estimate_center(context) if estimates_center else None
        context.resolve(reverse=False)
        reader, may_move_center = context.reader, not context.has_explicit_center
        # The tilt's pivot is in the middle row, and an explicit center may be for other rows.
        contains_pivot = reader.is_cone or reader.rows[0] <= reader.middle_row <= reader.rows[-1]
        estimates_tilt = context.is_unresolved("tilt_deg") and (may_move_center or contains_pivot)
        if estimates_tilt and (tilt := _estimate_tilt(context, may_move_center)):
            context.report("axis_tilt", f"The axis is tilted by {tilt:.2f}°, which is corrected.")
            if may_move_center and covers_all_directions(reader.angles_deg):
                warning = _estimate_center(context)
        context.resolve(tilt_deg=0.0)
        if warning:
            context.warn("uncertain_center", warning)

    def update_scan(self, scan: Scan, recipe: Recipe) -> tuple[Scan, Recipe]:
        file_column, diagnostics = recipe.center, []
        if not scan.geometry.is_circular:
            if file_column == "auto":
                raise InputError("For this trajectory, only load and prepare estimate center.")
            geometry = scan.geometry.with_center(to_scan_column(recipe, file_column))
            return scan.replace(geometry=geometry), recipe
        if file_column == "auto":
            data, weights, geometry = scan.select_sample(is_central=True)
            estimate = rotation_center.estimate_center(data, geometry)
            column, warning, _ = verify_center(data, weights, geometry, estimate)
            file_column = to_file_column(recipe, column)
            diagnostics += [Diagnostic("uncertain_center", warning, "warning")] if warning else []
        column, columns = to_scan_column(recipe, file_column), scan.geometry.columns
        if not -1 <= column <= columns:
            raise InputError(
                f"center is {file_column:g}, off a detector of {columns} columns, so no ray passes "
                "the axis. Give its column, counted from 0 before any crop or binning; the middle "
                f"is {to_file_column(recipe, (columns - 1) / 2):g}."
            )
        scan = scan.replace(geometry=scan.geometry.with_center(column))
        if not scan.is_prepared and scan.truth is None and _appears_reversed(scan):
            message = "The views fit poorly, and far better with the angles negated. Negate them."
            diagnostics.append(Diagnostic("suspected_reversal", message, "warning"))
        scan = scan.replace(diagnostics=merge_diagnostics(scan.diagnostics, diagnostics))
        return scan, recipe.resolve(center=file_column)


def update_center(context: EstimationContext) -> None:
    """Estimate `center` again after the central row or the tilt has changed, unless it is fixed."""
    if not context.has_explicit_center and covers_all_directions(context.reader.angles_deg):
        _estimate_center(context)


def _assume_center(context: EstimationContext) -> None:
    """Use the center that the format implies: a limited arc determines it poorly."""
    if context.is_tilt_series and rotation_center.is_object_truncated(context.get_sample()[0]):
        context.resolve(center=(context.reader.width - 1) / 2)
        message = "A slab that fills the frames does not show its axis, so the middle is used."
        context.report("assumed_center", message)
    elif context.reader.source.center is not None:
        context.resolve(center=context.reader.source.center)


def _estimate_center(context: EstimationContext) -> str | None:
    """Set `center`, and return a warning if the estimate is unreliable."""
    block = context.read_planar_block()
    data, weights, geometry = context.sort_by_angle(block)
    fits = []
    if np.any(block.defect_counts.get("striped", 0)):
        striped = context.sort_by_angle(context.read_planar_block(rings=False))[0]
        # What was removed as a stripe may have been the object: a wire on the axis.
        if np.diff(striped).var(dtype=float) > 1.2 * np.diff(data).var(dtype=float):
            context.invalidate_sample()
            with contextlib.suppress(InputError):
                fits.append((rotation_center.estimate_center(striped, geometry), striped))
    with contextlib.suppress(*[InputError] * len(fits)):
        fits.append((rotation_center.estimate_center(data, geometry), data))
    estimate, data = max(fits, key=lambda fit: round(fit[0].score, 2))
    best_fit = verify_center(data, weights, geometry, estimate)
    if abs(best_fit.center - estimate.center) > 2:
        first, second = (fit.center + context.reader.columns.start for fit in (estimate, best_fit))
        message = f"The views are most symmetric about column {first:g}, but fit center {second:g}."
        context.report("replaced_center", message)
    center, middle = best_fit.center + context.reader.columns.start, (context.reader.width - 1) / 2
    context.override(center=middle if abs(center - middle) < _MAX_MIDDLE_DISTANCE else center)
    return best_fit.warning


def _estimate_tilt(context: EstimationContext, may_move_center: bool) -> float:
    """Set and return the `tilt_deg` under which the rows' own centers no longer have a slope.

    Their slope equals the tilt only for a tall object; for a flat one it has the opposite sign. So
    the response to a first correction is measured, and the secant method continues from there.
    """
    reader, initial_center = context.reader, context.recipe.center
    heights, first_column = context.rows.astype(float) - reader.middle_row, reader.columns.start

    def fit_centers(tilt: float) -> tuple[float, float, float] | None:
        """Return the middle row's center, and the slope and its standard error in degrees."""
        if tilt:
            context.override(tilt_deg=round(tilt, 4))
            context.invalidate_sample()
        data, _, geometry = context.get_sample()
        fit = rotation_center.fit_axis_line(data, geometry, heights)
        return fit and (fit[0], math.degrees(math.atan(fit[1])), math.degrees(fit[2]))

    fit = fit_centers(0) if len(heights) >= 4 else None
    shift_per_degree = math.radians(np.ptp(heights))
    if fit is None or abs(fit[1]) * shift_per_degree < _MIN_TILT_SHIFT or abs(fit[1]) < 5 * fit[2]:
        return 0.0
    initial_slope = tilt = fit[1]
    for attempt in range(4):
        if may_move_center:
            context.override(center=round(fit[0] + first_column, 2))
        if abs(tilt) > _MAX_TILT_DEG or (fit := fit_centers(tilt)) is None:
            break
        column, slope, error = fit
        target_slope = abs(initial_slope) / 4
        tolerance = max(_MIN_TILT_SHIFT / 4 / shift_per_degree, min(2 * error, target_slope))
        if abs(slope) < tolerance or (attempt == 3 and abs(slope) < target_slope):
            final_center = round(column + first_column, 2) if may_move_center else initial_center
            context.override(center=final_center)
            return tilt
        response = (initial_slope - slope) / tilt
        if abs(response) < 0.2:
            break
        tilt += slope / response
    context.override(tilt_deg=0.0, center=initial_center)
    context.invalidate_sample()
    return 0.0


def _is_reversed(context: EstimationContext) -> bool:
    """Return whether a fan or cone beam fits its views better with the angles negated."""
    reader = context.reader
    if not reader.is_cone:
        return rotation_direction.is_rotation_reversed(
            *context.sort_by_angle(context.read_planar_block())[::2]
        )
    # Only rows near the midplane are fans, and there the object may be symmetric or absent.
    data, views, factor = read_coarse_cone_views(reader, rotation_direction.COARSE_COLUMN_COUNT)
    geometry = create_cone_from_fan(reader.geometry[views], reader.height, reader.middle_row)
    ratio = rotation_direction.compute_reversal_residual_ratio(data, geometry.bin_pixels(factor))
    if 1 / DECISIVE_MISFIT_RATIO < ratio < DECISIVE_MISFIT_RATIO:
        context.warn(
            "uncertain_rotation",
            "The views do not show the direction of rotation, so the angles are used as they are. "
            "If edges look doubled, set reverse to true.",
        )
    return ratio >= DECISIVE_MISFIT_RATIO


def read_coarse_cone_views(reader: FrameReader, column_count: int) -> tuple[Array, Indices, int]:
    """Return spread-out views binned to about `column_count`, their indices and the binning."""
    factor = max(min(len(reader.columns) // column_count, reader.height), 1)
    return *read_coarse_views(reader, factor, _DIRECTION_TEST_VIEWS), factor


def _appears_reversed(scan: Scan) -> bool:
    """A cheaper form of `_is_reversed`, which tests only the central row of a cone beam."""
    if (midplane_row := scan.geometry.midplane_row) is not None:
        row = round(midplane_row)
        return 0 <= row < scan.rows and _appears_reversed(scan.select_rows(np.array([row])))
    return bool(scan.geometry.divergence) and rotation_direction.is_rotation_reversed(
        *scan.select_sample()[::2]
    )
