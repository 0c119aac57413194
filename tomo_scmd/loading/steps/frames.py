"""Steps that determine what the frames hold and how their axes are arranged."""

import contextlib
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array, Indices, get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.step import PreparationStep
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.estimators import axis_orientation, signal_type
from tomo_scmd.preprocess.estimators.logarithm_fit import compute_logarithm_gain
from tomo_scmd.preprocess.estimators.rotation_center import estimate_center, is_within_field_of_view
from tomo_scmd.preprocess.geometry_checks.angular_range import estimate_last_angle
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.recipe.scan_settings import ANGLE_RANGE_PATTERN
from tomo_scmd.scan.axis_order import has_swapped_axes
from tomo_scmd.scan.index_ranges import format_rows

_MAX_TEST_PIXELS = 2**25
_MIN_FRAME_SIZE = 16
_MIN_RELATIVE_ILLUMINATION = 0.2
_MAX_OPPOSITE_ERROR_DEG = 6


class SignalType(PreparationStep):
    """Intensities or line integrals and, without flats, the levels of air and of no signal."""

    def estimate(self, context: EstimationContext) -> None:
        reader, source = context.reader, context.reader.source
        if source.contains_intensities:
            context.resolve(logarithm=True)
        if source.flats or source.contains_line_integrals or source.geometry:
            context.resolve(logarithm=bool(source.flats))
        if (
            source.flats
            and not source.darks
            and reader.recipe.flats == reader.recipe.darks == "auto"
        ):
            context.report("no_darks", "The file has no darks, so none are subtracted.")
        if source.flats or context.recipe.logarithm is False:
            return
        views = get_spaced_indices(reader.view_count, 32)
        stored = _read_stored_sample(reader, views)
        values = np.nan_to_num(stored.astype(np.float32), posinf=0, neginf=0)
        if context.is_tilt_series:
            if context.is_unresolved("logarithm"):
                is_bright_field = signal_type.is_bright_field(values, reader.angles_deg[views])
                context.resolve(logarithm=is_bright_field)
        else:
            values = _classify_signal(context, values, views)
        description = "line integrals"
        if context.recipe.logarithm:
            low, high = (float(f"{level:.7g}") for level in np.quantile(values, [0.01, 0.99]))
            context.override(flats=high)
            description = f"intensities, with air at {high:g}"
            if low < 0 and not source.darks and context.is_tilt_series:
                # The true zero is unknown. With a distant one, the logarithm is nearly linear.
                is_offset_int16 = stored.dtype == np.int16 and high < 0
                dark = -32_768.0 if is_offset_int16 else low - 4 * (high - low)
                context.override(darks=dark)
                description += f" and no signal at {dark:g}"
            elif high <= 0 and not source.darks:
                raise InputError(
                    f"The values are not above zero (99% are at most {high:g}), so they have no "
                    "logarithm. Pass darks."
                )
        context.report("no_flats", f"The file has no flats. Its values are taken as {description}.")

    def describe(self, parameters: ScanParameters) -> list[str]:
        crop = [f"crop to {parameters.crop}"] if parameters.crop else []
        return crop + ["logarithm"] * parameters.logarithm


def _read_stored_sample(reader: FrameReader, views: Indices) -> NDArray[Any]:
    """Read rows from all over the frames: the orientation, and so `rows`, is not resolved yet."""
    reader, rows = reader.with_settings(crop=None), get_spaced_indices(reader.height, 64)
    frames = reader.source.projections
    return np.array([reader.read_stored(frames, rows, slice(v, v + 1))[0] for v in views])


def _classify_signal(context: EstimationContext, values: Array, views: Indices) -> Array:
    """Resolve `logarithm`, and return the part of `values` that gives the level of air."""
    reader, columns = context.reader, range(values.shape[2])
    with contextlib.suppress(InputError):  # `crop` may refer to the other orientation.
        columns = reader.columns
    cropped = values[..., columns.start : columns.stop]
    if context.is_unresolved("logarithm") and (lit := signal_type.find_slit(cropped)):
        raise InputError(
            "the scan has no flats, and looks like intensities behind a slit. Pass "
            f"crop={lit.start + columns.start}:{lit.stop + columns.start}, or set logarithm."
        )
    regions = [cropped]
    is_transposable = context.is_unresolved("axis") and min(values.shape[1:]) >= _MIN_FRAME_SIZE
    if is_transposable and axis_orientation.compute_vertical_axis_score(values[::4]) < 1:
        regions.append(values.swapaxes(1, 2))
    candidates = [(signal_type.classify_by_air(region), region) for region in regions]
    if candidates[0][0] is None and cropped.shape != values.shape:
        lit = signal_type.find_slit(values) or range(values.shape[2])
        uncropped = values[..., lit.start : lit.stop]
        air_contrast = signal_type.classify_by_air(uncropped)
        # A dark border outside the crop may be a slit, unless the values are too low for counts.
        if air_contrast is not None and (air_contrast > 0 or cropped.max() <= 20):
            candidates.append((air_contrast, uncropped))
    if with_air := [(contrast, region) for contrast, region in candidates if contrast is not None]:
        air_contrast, region = max(with_air, key=lambda candidate: abs(candidate[0]))
        context.resolve(logarithm=air_contrast > 0)
        return region
    if context.is_unresolved("logarithm"):
        angles_deg = None if reader.source.angles_deg is None else reader.angles_deg[views]
        compute_gain = functools.partial(_compute_logarithm_gain, reader, columns)
        context.resolve(
            logarithm=signal_type.classify_without_air(cropped, angles_deg, compute_gain)
        )
    return cropped


def _compute_logarithm_gain(reader: FrameReader, columns: range) -> float:
    """Fit the middle rows under a preliminary geometry; return 1 if there is none."""
    reader = reader.with_settings(crop=f"{columns.start}:{columns.stop}")
    count = min(reader.height, max(len(columns) // 16, 1), 16)
    rows = np.arange(count) + (reader.height - count) // 2
    values = np.nan_to_num(reader.read_stored(reader.source.projections, rows).astype(np.float32))
    values = np.clip(values, *np.quantile(values[:: len(values) // 32 + 1], [0.001, 0.999]))
    if values.min() <= 0:
        return 1.0
    if reader.source.angles_deg is None:
        if (last_angle := estimate_last_angle(values)) is None:
            return 1.0
        reader = reader.with_settings(angles_deg=f"0:{last_angle:.7g}")
    order = np.argsort(reader.angles_deg, kind="stable")
    values, geometry = values[order], reader.geometry[order]
    if reader.parameters.center is None:
        try:
            center = estimate_center(values.mean(axis=1, keepdims=True), geometry).center
        except InputError:
            return 1.0
        geometry = geometry.with_center(center)
    return compute_logarithm_gain(values, geometry)


class FrameOrientation(PreparationStep):
    """Whether the rotation axis is vertical or horizontal. It also normalizes `rows` and `crop`."""

    def resolve_defaults(self, context: EstimationContext) -> None:
        if context.is_simulated:
            context.resolve(axis="vertical")

    def estimate(self, context: EstimationContext) -> None:
        reader, recipe = context.reader, context.recipe
        is_large = min(reader.height, reader.width) >= _MIN_FRAME_SIZE
        is_testable = is_large and (context.is_tilt_series or not reader.source.geometry)
        if context.is_unresolved("axis") and is_testable and _is_axis_horizontal(context):
            context.resolve(axis="horizontal")
            message = "The axis is horizontal in the frames, so rows count along it."
            context.report("horizontal_axis", message)
        context.resolve(axis="vertical")
        columns = context.reader.columns
        context.output_crop = recipe.crop and f"{columns.start}:{columns.stop}"
        rows = recipe.rows and format_rows(context.reader.rows)
        context.override(rows=rows, crop=context.output_crop)
        if recipe.crop and context.is_tilt_series and _is_object_inside_frames(context.reader):
            context.override(crop=None)  # Before alignment, a needle can move out of a tight crop.


def _is_axis_horizontal(context: EstimationContext) -> bool:
    reader = context.reader.with_settings(crop=None)
    views = get_spaced_indices(reader.view_count, 7).tolist()
    rows = np.arange(reader.height)[:: reader.height * reader.width // _MAX_TEST_PIXELS + 1]
    if context.is_tilt_series:
        return (
            axis_orientation.compute_vertical_axis_score(_read_frames(reader, views, rows), 2) < 0.5
        )
    # A few rows confirm a vertical axis in most scans.
    sample_rows = get_spaced_indices(reader.height, 32)
    lit_rows, lit_columns = _find_lit_area(reader, sample_rows)
    reader = reader.with_settings(crop=f"{lit_columns.start}:{lit_columns.stop}")
    sample = np.array([reader.read_view(view, sample_rows[lit_rows]) for view in views])
    if axis_orientation.is_clearly_vertical(sample):
        return False
    rows = rows[_find_lit_area(reader, rows)[0]]
    pairs = [_read_frames(reader, pair, rows) for pair in _find_opposite_views(reader)]
    return axis_orientation.is_axis_horizontal(_read_frames(reader, views, rows), pairs)


def _read_frames(reader: FrameReader, views: list[int], rows: Indices) -> Array:
    factor = max(min(len(rows), len(reader.columns)) // 512, 1)
    frames = (reader.read_view(view, rows) for view in views)
    return np.array([bin_array(bin_array(frame, factor), factor, 0) for frame in frames])


def _find_lit_area(reader: FrameReader, rows: Indices) -> tuple[slice, slice]:
    """Return the indices into `rows`, and the columns, that are not behind a slit."""
    beam = reader.read_line_integrals(rows, slice(1), slice(1))[1]
    bounds = [slice(0, len(rows)), slice(0, len(reader.columns))]
    if beam is None:
        return bounds[0], bounds[1]
    for axis in 0, 1:
        profile = np.quantile(np.nan_to_num(beam, posinf=0), 0.9, axis=1 - axis)
        lit = np.flatnonzero(profile > _MIN_RELATIVE_ILLUMINATION * np.quantile(profile, 0.9))
        if len(lit) >= 8:
            bounds[axis] = slice(int(lit[0]), int(lit[-1]) + 1)
    return bounds[0], bounds[1]


def _find_opposite_views(reader: FrameReader) -> list[list[int]]:
    """Return a pair of views about 180° apart; without angles, one for each usual arc."""
    if reader.source.angles_deg is None:
        return [[0, reader.view_count - 1], [0, reader.view_count // 2]]
    angles_deg = reader.angles_deg
    first = int(angles_deg.argmin())
    errors = np.abs((angles_deg - angles_deg[first]) % 360 - 180)
    return [[first, int(errors.argmin())]] if errors.min() <= _MAX_OPPOSITE_ERROR_DEG else []


def _is_object_inside_frames(reader: FrameReader) -> bool:
    """Return whether the object stays clear of the left and right edges of the uncropped frames."""
    uncropped, rows = reader.with_settings(crop=None), get_spaced_indices(reader.height, 64)
    views = get_spaced_indices(reader.view_count, 7)
    return is_within_field_of_view(np.array([uncropped.read_view(view, rows) for view in views]))


class AxisOrderCheck(PreparationStep):
    """Refuse data with its first two axes swapped, where the number of angles cannot reveal it."""

    def estimate(self, context: EstimationContext) -> None:
        reader, source, view_count = (
            context.reader,
            context.reader.source,
            context.reader.view_count,
        )
        second_length = reader.width if reader.height == 1 else reader.height
        is_arc = source.angles_deg is None or ANGLE_RANGE_PATTERN.fullmatch(
            str(reader.parameters.angles_deg)
        )
        is_ambiguous = view_count == second_length or is_arc
        is_trusted = source.geometry or context.has_explicit_center or context.is_tilt_series
        count = min(view_count, second_length, 48)
        if is_trusted or not is_ambiguous or len(reader.rows) < reader.height or count < 16:
            return
        views, indices = (
            np.linspace(0, length - 1, count).round().astype(np.intp)
            for length in (view_count, second_length)
        )
        uncropped = reader.with_settings(crop=None)
        if reader.height == 1:
            data = np.array([uncropped.read_view(view)[0, indices] for view in views.tolist()])
        else:
            data = np.array([uncropped.read_view(view, indices) for view in views.tolist()])
        if has_swapped_axes(data - np.quantile(data, 0.1), reader.angles_deg[views]):
            raise InputError(
                "its first two axes look swapped: the object rotates along the second, not the "
                "first. Save it as (views, rows, columns), or a sinogram as (views, columns). If "
                "the order is correct, pass center."
            )
