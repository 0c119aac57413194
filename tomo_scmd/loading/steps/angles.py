"""The step that checks the stated angles against the views, or estimates the missing ones."""

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.loading.acquisition import has_literal_angles
from tomo_scmd.loading.estimation import EstimationContext, select_sample_rows
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.preprocess.geometry_checks.angle_hypotheses import (
    AngleScorer,
    compare_arcs,
    estimate_angle_scale,
    fit_whole_turn,
)
from tomo_scmd.preprocess.geometry_checks.angular_range import (
    estimate_last_angle,
    is_seam_continuous,
)
from tomo_scmd.preprocess.geometry_checks.geometry_fit import CoarseSample
from tomo_scmd.recipe.resolved import ScanParameters

ASSUMED_ARC = "assumed_arc"
_REMEDY = "Pass angles_deg, as a file or as first:last, such as --angles-deg=0:180."


class ScanArc(PreparationStep):
    """It resolves `angle_scale`, and `angles_deg` for a file that has no angles.

    It precedes the steps that compare views by their angles, and releases `view_sample`.
    """

    def resolve_defaults(self, context: EstimationContext) -> None:
        if context.is_simulated or context.is_tilt_series:  # Unaligned views fit no angles.
            context.resolve(angle_scale=1.0)

    def estimate(self, context: EstimationContext) -> None:
        block, context.view_sample = context.view_sample, None
        reader = context.reader
        if reader.source.angles_deg is None:
            if block and len(reader.rows) < reader.height and not reader.is_cone:
                # The requested rows may be empty or symmetric, and the arc must not depend on them.
                block = _read_sample(context, is_whole_detector=True)
            if block:
                _estimate_arc(context, block)
        elif context.is_unresolved("angle_scale"):
            _check_angles(context, block or _read_sample(context, is_whole_detector=False))
        context.resolve(angle_scale=1.0)

    def describe(self, parameters: ScanParameters) -> list[str]:
        is_scaled = parameters.angle_scale != 1 and not has_literal_angles(parameters)
        return [f"angles × {parameters.angle_scale:.4g}"] * is_scaled


def _read_sample(context: EstimationContext, is_whole_detector: bool) -> RowBlock:
    reader = context.reader.with_settings(rings=False)
    rows = (
        select_sample_rows(reader, np.arange(reader.height)) if is_whole_detector else context.rows
    )
    return read_block(context.steps, reader, rows, Stage.CORRECTED)


def _create_scorer(context: EstimationContext, block: RowBlock) -> AngleScorer:
    reader = context.reader
    # Only the rows of a cone beam that are near its midplane are fans.
    nearest = np.argsort(np.abs(block.rows - reader.middle_row))[:2]
    rows = nearest if reader.is_cone else slice(None)
    sample = CoarseSample(block.data[:, rows], block.get_weights()[:, rows])
    if sample.is_truncated and context.output_crop:
        # A truncated object constrains the angles weakly, and the full frames may contain it.
        uncropped = reader.with_settings(crop=None, rings=False)
        block = read_block(context.steps, uncropped, np.sort(block.rows[rows]), Stage.CORRECTED)
        if not (full_sample := CoarseSample(block.data, block.get_weights())).is_truncated:
            sample, reader = full_sample, uncropped
    return AngleScorer(sample, reader.geometry, context.is_unresolved("reverse"))


def _check_angles(context: EstimationContext, block: RowBlock) -> None:
    """Set `angle_scale` if the views clearly fit scaled angles; warn if those were explicit."""
    reader = context.reader
    scorer = _create_scorer(context, block)
    if not (estimate := estimate_angle_scale(scorer)):
        return
    scale, span = estimate.scale, float(np.ptp(reader.angles_deg))
    is_unit_change = not 0.5 <= scale <= 2
    if is_unit_change:
        finding = f"as {'radians' if scale > 1 else 'degrees that were taken for radians'}"
    else:
        # Angles that end on exactly 180° or 360° may also be wrong to include that end point.
        last_angle = estimate_last_angle(block.data)
        if last_angle and 0.5 < (1 - last_angle / (scale * span)) * reader.view_count < 1.5:
            scales = round(last_angle / span, 7), scale
            scale = min(scales, key=lambda k: scorer.compute_misfit(k * reader.angles_deg))
        finding = f"spanning {scale * span:.5g}° instead of {span:.5g}°"
    finding = f"The views fit {estimate.improvement:.1f} times better with the angles {finding}"
    # The user who names a file of angles has not chosen their unit.
    is_named_file = reader.parameters.angles_deg is not None and not is_unit_change
    if reader.source.geometry or has_literal_angles(reader.parameters) or is_named_file:
        context.warn("suspected_angles", f"{finding}. They are used as given; check angles_deg.")
        return
    context.resolve(angle_scale=scale)
    context.warn("scaled_angles", f"{finding}, so angle_scale is {scale:.5g}.")


def _estimate_arc(context: EstimationContext, block: RowBlock) -> None:
    conventional = context.reader.source.default_arc_deg
    last_angle = None if context.is_tilt_series else _find_last_angle(context, block)
    if last_angle is None and conventional is None:
        raise InputError(
            f"there are no angles, and the {len(block.data)} views show neither a half turn "
            f"nor a whole one. {_REMEDY}"
        )
    report = context.warn if last_angle is None else context.report
    basis = "as the views suggest"
    if last_angle is None or (conventional and last_angle <= conventional):
        basis = "as is usual" + ", though the views do not confirm it" * (last_angle is None)
        last_angle = conventional
    context.override(angles_deg=f"0:{last_angle:.7g}")
    report(ASSUMED_ARC, f"The file has no angles: 0° to {last_angle:.5g}° is assumed, {basis}.")


def _find_last_angle(context: EstimationContext, block: RowBlock) -> float | None:
    """Return the last angle if the views confirm one.

    Raises:
        InputError: If the fit contradicts the guess, or several arcs explain the views.
    """
    guess, scorer = estimate_last_angle(block.data), _create_scorer(context, block)
    if not scorer.is_informative:
        return guess
    # The fit alone cannot confirm a half turn: it measures no line twice.
    is_periodic = guess is not None and (guess > 180 or is_seam_continuous(block.data))
    if guess and is_periodic and scorer.is_confirmed(np.linspace(0, guess, len(block.data))):
        return guess
    if guess and guess > 180 and (whole_turn := fit_whole_turn(scorer)):
        return whole_turn
    last_angle, plausible_range, is_default_refuted = compare_arcs(scorer)
    if last_angle:  # The first and last views show best whether the end point is included.
        return guess if guess and abs(guess / last_angle - 1) < 0.1 else last_angle
    if plausible_range is None:  # The misfit has another cause.
        return guess if is_periodic else None
    low, high = plausible_range
    if guess and is_periodic and low <= 1.1 * guess and guess <= 1.1 * high:
        return guess
    if context.reader.source.default_arc_deg and not is_default_refuted:
        return None
    arcs = f"about {low:.0f}°" if low == high else f"anything from {low:.0f}° to {high:.0f}°"
    raise InputError(
        f"there are no angles, and the {len(block.data)} views do not confirm a half turn or a "
        f"whole one: they fit an arc of {arcs}. {_REMEDY}"
    )
