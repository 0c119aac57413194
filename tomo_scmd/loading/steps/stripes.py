"""The steps that remove per-pixel offsets: stripes, which cause rings, and an uneven air level."""

from typing import ClassVar

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Mask, get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry.directions import find_widest_gap
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.loading.steps.defects import can_detect_defects, get_row_centers
from tomo_scmd.preprocess.corrections.fixed_pattern import FixedPatternEstimator, OffsetSpectra
from tomo_scmd.preprocess.corrections.stripes import estimate_isolated_stripes
from tomo_scmd.preprocess.estimators.air_profile import estimate_air_profile, evaluate_air_profile
from tomo_scmd.preprocess.estimators.rotation_center import estimate_center
from tomo_scmd.preprocess.stripe_bands import (
    VIEW_GROUP_COUNT,
    average_view_groups,
    compute_offset_std,
    compute_view_phases,
)
from tomo_scmd.recipe.resolved import ScanParameters

_MIN_VIEWS, _MIN_COLUMNS = 2 * VIEW_GROUP_COUNT, 32
_MAX_SPECTRUM_ROWS = 4
# Over a shorter arc, the object's own features move too little to be told from wide stripes.
_MAX_MISSING_ARC_DEG = 60
_MAX_CENTER_ERROR = 1.0  # In columns.


class Stripes(PreparationStep):
    """Subtract isolated stripes, and the fixed pattern that has the recipe's spectra."""

    stage = Stage.CORRECTED
    defect_messages: ClassVar = {"striped": "Rows from which stripes were removed: {:,}."}

    def resolve_defaults(self, context: EstimationContext) -> None:
        parameters = context.reader.parameters
        has_spectrum = bool(parameters.ring_spectrum or parameters.ring_change_spectrum)
        context.resolve(rings=has_spectrum or can_detect_defects(context))
        if not context.recipe.rings:
            context.override(ring_spectrum=None, ring_change_spectrum=None)
            context.resolve(air_profile=None)

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        parameters = reader.parameters
        if not (parameters.rings and _is_large_enough(reader)):
            return
        estimator, is_striped = _remove_isolated_stripes(reader, block)
        spectra = OffsetSpectra(parameters.ring_spectrum, parameters.ring_change_spectrum)
        if reader.recipe.is_auto("ring_spectrum"):  # This is a sample, for an earlier estimate.
            spectra = estimator.estimate_fine_spectra()
        offsets, slopes = (part.astype(np.float32) for part in estimator.estimate_offsets(spectra))
        if offsets.any():
            block.data -= offsets
        if spectra.change:
            phases = compute_view_phases(reader.geometry.angles_deg).tolist()
            for view, phase in zip(block.data, phases, strict=True):
                view -= phase * slopes
        is_striped |= offsets.any(axis=1) | slopes.any(axis=1)
        block.defect_counts["striped"] = is_striped.astype(np.intp)

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["rings"] * parameters.rings


class StripeSpectra(PreparationStep):
    """Measure the spectra that `Stripes` and the solver use. It needs the rotation axis."""

    def estimate(self, context: EstimationContext) -> None:
        if not context.is_unresolved("ring_spectrum", "ring_change_spectrum"):
            return
        spectra = OffsetSpectra(None, None)
        missing_arc_deg = find_widest_gap(context.reader.angles_deg)[1]
        if _is_large_enough(context.reader) and missing_arc_deg <= _MAX_MISSING_ARC_DEG:
            # The estimate is robust to zingers, but not to a wide run of dead pixels.
            reader = context.reader.with_settings(rings=False, zingers=None)
            rows = context.rows[get_spaced_indices(len(context.rows), _MAX_SPECTRUM_ROWS)]
            block = read_block(context.steps, reader, rows, Stage.CORRECTED)
            spectra = _remove_isolated_stripes(reader, block)[0].estimate_spectra()
        if any(spectra) and _is_center_contradicted(context):
            spectra = OffsetSpectra(None, None)
        context.resolve(ring_spectrum=spectra.constant, ring_change_spectrum=spectra.change)
        parameters = context.reader.parameters
        if spectrum := parameters.ring_spectrum:
            size = compute_offset_std(spectrum)
            message = f"The pixels have offsets of {size:.2g} RMS, which are corrected."
            context.report("ring_offsets", message)
            # The air level is measured on a few edge pixels, so their offsets can explain it. It
            # is the lower of the two edges' levels, and therefore more often too low.
            if -6 * size < parameters.air_offset < 4 * size and not _has_explicit_air_level(
                context
            ):
                context.override(air_offset=0.0)
        if spectrum := parameters.ring_change_spectrum:
            size = 2 * compute_offset_std(spectrum)
            message = f"The pixels' offsets change by {size:.2g} RMS, which is corrected."
            context.report("changing_ring_offsets", message)


class AirProfile(PreparationStep):
    """Subtract an uneven air level: the offsets that are too wide to appear as stripes."""

    stage = Stage.CORRECTED

    def estimate(self, context: EstimationContext) -> None:
        # An explicit air level was measured on the data as it is.
        is_measurable = _is_large_enough(context.reader) and not _has_explicit_air_level(context)
        if context.is_unresolved("air_profile") and is_measurable:
            data, _, geometry = context.get_sample()
            groups = average_view_groups(data, geometry.angles_deg)
            if profile := estimate_air_profile(groups, _get_positions(context.reader)):
                context.resolve(air_profile=profile)
                context.invalidate_sample()
        context.resolve(air_profile=None)
        if (levels := _compute_air_levels(context.reader)) is not None:
            message = f"The air level is uneven by {np.ptp(levels):.2g}, which is corrected."
            context.report("uneven_air_level", message)

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if (levels := _compute_air_levels(reader)) is not None:
            block.data -= levels[:, None]

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["air profile"] if parameters.air_profile else []


def _is_center_contradicted(context: EstimationContext) -> bool:
    """About a wrong explicit center, the object itself is antisymmetric, like the offsets."""
    if not context.has_explicit_center:
        return False
    data, _, geometry = context.sort_by_angle(context.read_planar_block())
    try:
        estimate = estimate_center(data, geometry)
    except InputError:
        return False
    return not estimate.warning and abs(estimate.center - geometry.center) > _MAX_CENTER_ERROR


def _get_positions(reader: FrameReader) -> Doubles:
    """Return the columns' coordinates, from -1 to 1 over the uncropped detector."""
    return np.linspace(-1, 1, reader.width)[reader.columns.start : reader.columns.stop]


def _compute_air_levels(reader: FrameReader) -> Array | None:
    """Return the (views, columns) air level of the recipe; None if it is even."""
    if not (profile := reader.parameters.air_profile):
        return None
    phases = compute_view_phases(reader.geometry.angles_deg)
    return evaluate_air_profile(profile, phases, _get_positions(reader)).astype(np.float32)


def _has_explicit_air_level(context: EstimationContext) -> bool:
    return context.has_explicit_open_columns or context.has_explicit_air_offset


def _is_large_enough(reader: FrameReader) -> bool:
    return reader.view_count >= _MIN_VIEWS and len(reader.columns) >= _MIN_COLUMNS


def _remove_isolated_stripes(
    reader: FrameReader, block: RowBlock
) -> tuple[FixedPatternEstimator, Mask]:
    """Correct `block`; return the estimator of its other offsets, and the rows that changed."""
    geometry, centers = reader.geometry, get_row_centers(reader, block.rows)
    groups = average_view_groups(block.data, geometry.angles_deg)
    stripes = estimate_isolated_stripes(groups.means, centers)
    if stripes.any():
        block.data -= stripes.astype(np.float32)
        groups = groups._replace(means=groups.means - stripes)
    is_still = not reader.parameters.shifts
    estimator = FixedPatternEstimator(block.data, geometry, groups, centers, is_still)
    return estimator, np.asarray(stripes.any(axis=1))
