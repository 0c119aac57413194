"""The steps that refine the geometry by the fit of a coarse volume. See docs/trajectories.md."""

import itertools
import math

from tomo_scmd.geometry import VectorGeometry
from tomo_scmd.loading.coarse_views import read_coarse_views
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.step import PreparationStep
from tomo_scmd.loading.steps.axis import DECISIVE_MISFIT_RATIO, update_center
from tomo_scmd.loading.steps.motion import detect_row_motion
from tomo_scmd.preprocess.estimators.trajectory import estimate_symmetry_column
from tomo_scmd.preprocess.geometry_checks.calibration import CalibrationFit, Values

# The width of the binned views at each level, and the scan's width from which it is used.
_LEVELS = (20, 0), (32, 48), (80, 512)
# A binning above the first is too coarse to confirm a value, and above the second to set a center.
_MAX_CONFIRMING_FACTOR, _MAX_CENTER_FACTOR = 24, 4
_MIN_COLUMNS, _MIN_ROWS, _MIN_VIEWS = 16, 8, 16
# For each voxel, per binned column.
_VIEWS_PER_COLUMN = 2.0
# A stated value is replaced if its error alone raises the squared residual by this fraction.
_MIN_RELATIVE_EXCESS = DECISIVE_MISFIT_RATIO**2 - 1
# From this fraction on, the next level is asked.
_MIN_SUSPECT_EXCESS = 0.02
# The central row is fitted if an error of a tenth of the rows would blur by this many pixels.
_MIN_CENTER_ROW_BLUR = 0.25
_MAX_ROW_MOTION = 0.2  # In pixels, RMS.
_LAMINOGRAPHY_CANDIDATES_DEG = [15.0 * step for step in range(-4, 5)]
_SIGNED_SETTINGS = "helical_pitch", "laminography_deg"
_DESCRIPTIONS = {
    "helical_pitch": "a helical pitch of {:.5g}",
    "laminography_deg": "a laminography angle of {:.4g}°",
    "tilt_deg": "a detector roll of {:.3g}°",
    "center_row": "the central ray at row {:.5g}",
}


class TrajectoryFit(PreparationStep):
    """For a scan that is not circular, it takes the place of `RotationAxis`."""

    def estimate(self, context: EstimationContext) -> None:
        reader, requested = context.reader, context.requested
        is_angle_unknown = requested.is_auto("laminography_deg") and not reader.source.vectors
        is_angle_unknown &= not reader.parameters.laminography_deg
        if not (reader.has_trajectory or is_angle_unknown):
            return
        if is_angle_unknown:
            context.detected_settings.add("laminography_deg")
        values = _get_values(reader)
        if context.is_unresolved("center") and reader.source.center is not None:
            values["center"] = reader.source.center
        if _can_fit(context):
            values = _fit_trajectory(context, values)
        context.override(**{name: values[name] for name in _SIGNED_SETTINGS})
        if context.reader.has_trajectory:
            context.override(**_to_settings(values))
            context.invalidate_sample()
            # Their estimates treat each row as a plane through the object.
            context.resolve(align=False, beam_hardening=None, metal=False, air_profile=None)
            context.resolve(ring_spectrum=None, ring_change_spectrum=None)


class ConeFit(PreparationStep):
    """Refine the central row and the roll of a circular cone beam. It follows `RotationAxis`."""

    def estimate(self, context: EstimationContext) -> None:
        reader = context.reader
        if not reader.is_cone or reader.has_trajectory or not _can_fit(context):
            return
        names = _list_free_settings(context)
        names = [name for name in names if name not in _SIGNED_SETTINGS]
        if not (_is_wide_cone(reader) and {"center_row", "tilt_deg"}.intersection(names)):
            return
        if context.is_unresolved("align") and detect_row_motion(reader) > _MAX_ROW_MOTION:
            return  # The fit would explain part of that motion by a wrong central row.
        start = _get_values(reader)
        values = _refine_over_levels(context, start, names)
        if values != start:
            context.override(**{name: values[name] for name in names})
            context.invalidate_sample()
            update_center(context)


def _can_fit(context: EstimationContext) -> bool:
    reader, vectors = context.reader, context.reader.source.vectors
    is_large = len(reader.columns) >= _MIN_COLUMNS and reader.height >= _MIN_ROWS
    is_exact = context.is_simulated or (vectors is not None and not vectors.is_axis_upright)
    # The coarse views are read without their shifts.
    is_shifted = bool(reader.parameters.shifts) or context.is_tilt_series
    return is_large and reader.view_count >= _MIN_VIEWS and not (is_exact or is_shifted)


def _get_values(reader: FrameReader) -> dict[str, float]:
    parameters = reader.parameters
    values = {
        "center": reader.geometry.center + reader.columns.start,
        "tilt_deg": parameters.tilt_deg,
        "reverse": parameters.reverse,
        "helical_pitch": parameters.helical_pitch or 0.0,
        "laminography_deg": parameters.laminography_deg or 0.0,
    }
    return values | ({"center_row": reader.middle_row} if reader.is_cone else {})


def _to_settings(values: Values) -> dict[str, float | bool]:
    return {**values, "reverse": bool(values["reverse"])}


def _is_wide_cone(reader: FrameReader) -> bool:
    """An error in the central row acts as a tilt of the axis, in proportion to the cone angle."""
    geometry = reader.geometry
    tilt_rad = 0.1 * reader.height * geometry.axis_pixel_size * geometry.divergence
    return tilt_rad * geometry.columns / 2 >= _MIN_CENTER_ROW_BLUR


def _list_free_settings(context: EstimationContext) -> list[str]:
    """Return the settings that the user left open, and that can affect the image."""
    reader, requested = context.reader, context.requested
    geometry = reader.geometry
    names = ["center"] * (not context.has_explicit_center)
    stored_roll = reader.source.axis_angle_deg or (reader.source.geometry or geometry).roll_deg
    names += ["tilt_deg"] * (requested.is_auto("tilt_deg") and not stored_roll)
    names += ["center_row"] * (requested.is_auto("center_row") and _is_wide_cone(reader))
    for name in _SIGNED_SETTINGS:
        is_stated = getattr(requested, name) is None and getattr(reader.parameters, name)
        names += [name] * bool(requested.is_auto(name) or is_stated)
    return names


def _compute_scales(reader: FrameReader, names: list[str], factor: int) -> dict[str, float]:
    """Return the change of each setting that moves a part of the object by one binned pixel."""
    geometry = reader.geometry
    angle_rad, pixel_size = 2 * factor / geometry.columns, geometry.axis_pixel_size
    scales = {
        "center": factor,
        "tilt_deg": math.degrees(angle_rad),
        "center_row": angle_rad / (pixel_size * geometry.divergence or 1),
        "helical_pitch": factor * pixel_size,
        "laminography_deg": math.degrees(angle_rad),
    }
    return {name: scales[name] for name in names}


def _build_geometry(reader: FrameReader, values: Values) -> VectorGeometry:
    """Return the geometry of the frames as they are stored, before any tilt correction."""
    geometry = reader.with_settings(**_to_settings(values)).trajectory
    return geometry.rotate_detector(values["tilt_deg"]) if values["tilt_deg"] else geometry


def _list_binning_factors(reader: FrameReader) -> list[int]:
    width, max_factor = len(reader.columns), max(reader.height // _MIN_ROWS, 1)
    factors = (
        min(max(round(width / count), 1), max_factor) for count, limit in _LEVELS if width >= limit
    )
    return sorted(set(factors), reverse=True)


def _create_fit(reader: FrameReader, values: Values, factor: int) -> CalibrationFit:
    geometry = _build_geometry(reader, values)
    view_count = _VIEWS_PER_COLUMN * (geometry.columns // factor)
    view_count *= geometry.views / geometry.views_per_voxel
    data, views = read_coarse_views(reader, factor, round(view_count))
    return CalibrationFit(
        data, lambda each: _build_geometry(reader, each)[views].bin_pixels(factor)
    )


def _fit_trajectory(context: EstimationContext, values: dict[str, float]) -> dict[str, float]:
    reader, names = context.reader, _list_free_settings(context)
    tests_signs = context.is_unresolved("reverse")
    if "laminography_deg" in names:  # It explains an error in the central row almost exactly.
        names = [name for name in names if name != "center_row"]
    if not (names or tests_signs):
        return values
    factor = _list_binning_factors(reader)[0]
    fit, start = _create_fit(reader, values, factor), values
    if "center" in names and reader.source.center is None:
        column = estimate_symmetry_column(read_coarse_views(reader, factor, 64)[0])
        values = values | {"center": (column + 0.5) * factor - 0.5 + reader.columns.start}
        values = min(values, start, key=fit.compute_misfit)
    if "laminography_deg" in context.detected_settings:
        candidates = (
            values | {"laminography_deg": angle} for angle in _LAMINOGRAPHY_CANDIDATES_DEG
        )
        values = min(candidates, key=fit.compute_misfit)
    # The direction of rotation shows only once the other errors are small.
    for _ in range(2 if tests_signs else 0):
        values = _select_signs(context, fit, values)
        if names:
            values = fit.refine_values(values, _compute_scales(reader, names, factor)).values
    for name in _SIGNED_SETTINGS:
        if values[name] * start[name] < 0 and name not in context.detected_settings:
            start = start | {name: -start[name]}
            is_reversal = name == "helical_pitch" and values["reverse"] != start["reverse"]
            if name not in names and not is_reversal:
                message = f"The views fit better with {name} negated, so it is {start[name]:g}."
                context.warn("negated_setting", message)
    if values["reverse"] != start["reverse"]:
        message = "The views fit better with the angles negated, so the angles are negated."
        context.report("reversed_rotation", message)
    stated = start | {"reverse": values["reverse"]}
    return _refine_over_levels(context, stated, names, values) if names else values


def _select_signs(
    context: EstimationContext, fit: CalibrationFit, values: dict[str, float]
) -> dict[str, float]:
    """Return `values` with the signs and the direction of rotation that fit decisively best."""
    options = {name: {values[name], -values[name]} for name in _SIGNED_SETTINGS}
    if context.reader.geometry.divergence:  # In a parallel beam, reversing only mirrors the image.
        options["reverse"] = {False, True}
    candidates = [
        values | dict(zip(options, combination, strict=True))
        for combination in itertools.product(*options.values())
    ]
    return min(
        candidates,
        key=lambda each: fit.compute_misfit(each) * (1 + _MIN_RELATIVE_EXCESS * (each != values)),
    )


def _refine_over_levels(
    context: EstimationContext,
    stated: dict[str, float],
    names: list[str],
    start: dict[str, float] | None = None,
) -> dict[str, float]:
    """Return `stated` with the fitted values of those `names` that the views contradict."""
    reader, values = context.reader, start or stated
    is_circular = not (stated["helical_pitch"] or values["laminography_deg"])
    fits_center = "center" in names and not is_circular
    # These have no stated value to return to.
    guessed = {"center"} | context.detected_settings & {"helical_pitch"}
    changed = [name for name in names if name in guessed]
    for level, factor in enumerate(_list_binning_factors(reader)):
        fit = _create_fit(reader, values, factor)
        calibration = fit.refine_values(values, _compute_scales(reader, names, factor))
        values = calibration.values
        is_suspect = calibration.compute_excess(stated, ["center"]) > _MIN_SUSPECT_EXCESS
        is_coarse = level == 0 and factor > _MAX_CONFIRMING_FACTOR
        if not (is_suspect or is_coarse or (fits_center and factor > _MAX_CENTER_FACTOR)):
            break
    for name in filter(names.__contains__, _DESCRIPTIONS):
        excess = calibration.compute_excess(stated, changed)
        if excess - calibration.compute_excess(stated, [*changed, name]) > _MIN_RELATIVE_EXCESS:
            changed.append(name)
    if not changed or (changed == ["center"] and not fits_center):
        return stated
    if set(changed) != set(names) and changed != ["center"]:
        values = stated | {name: values[name] for name in changed}
        values = fit.refine_values(values, _compute_scales(reader, changed, factor)).values
    # The quadratic model exaggerates the effect of a parameter that the object barely reveals.
    fallback = stated | {name: values[name] for name in guessed.intersection(changed)}
    misfit = fit.compute_misfit(stated | {name: values[name] for name in changed})
    if fit.compute_misfit(fallback) < (1 + _MIN_RELATIVE_EXCESS) * misfit:
        if is_circular:
            return stated
        changed = list(guessed.intersection(changed))
    fitted = {name: float(f"{values[name]:.6g}") for name in changed}
    if findings := [text.format(fitted[k]) for k, text in _DESCRIPTIONS.items() if k in fitted]:
        context.report("calibrated_geometry", f"The views fit best with {' and '.join(findings)}.")
    return stated | fitted
