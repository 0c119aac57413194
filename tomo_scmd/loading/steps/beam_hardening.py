"""The step that corrects beam hardening with a polynomial."""

from collections.abc import Iterable

import numpy as np

from tomo_scmd.array_types import Array, Indices, Mask, get_spaced_indices
from tomo_scmd.geometry import Geometry
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.preprocess.corrections.beam_hardening import linearize
from tomo_scmd.preprocess.estimators.hardening import beam_hardening
from tomo_scmd.preprocess.estimators.hardening.beam_hardening import HardeningEstimate, Spectrum
from tomo_scmd.recipe.resolved import ScanParameters

# Another row is read if its peak, or the change of its peak, is this many times larger.
_MIN_ROW_ADVANTAGE = 1.25
_VALUES_PER_CHUNK = 50_000


class BeamHardening(PreparationStep):
    """It estimates `metal` too, because the two corrections must be fitted together."""

    stage = Stage.FINAL

    def resolve_defaults(self, context: EstimationContext) -> None:
        # Electrons do not harden, and phase retrieval makes smooth gradients of its own.
        if (
            context.is_simulated
            or context.reader.source.is_tilt_series
            or context.recipe.delta_beta
        ):
            context.resolve(beam_hardening=None, metal=False)

    def estimate(self, context: EstimationContext) -> None:
        fits_curve, requested_metal = context.is_unresolved("beam_hardening"), context.recipe.metal
        fits_metal = requested_metal == "auto" or requested_metal is True
        if not (fits_curve or fits_metal):
            return
        spectrum = _classify_source(context.reader)
        has_metal = None if requested_metal == "auto" else fits_metal
        estimate = _estimate_corrections(context, spectrum, fits_curve, has_metal)
        if fits_curve:
            _resolve_curve(context, estimate, spectrum)
        if fits_metal:
            _resolve_metal(context, estimate)

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if coefficients := reader.parameters.beam_hardening:
            count = min(-(-block.data.size // _VALUES_PER_CHUNK), len(block.data))
            for views in np.array_split(block.data, count):
                views[:] = linearize(views, coefficients, reader.parameters.beam_hardening_limit)

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["beam hardening"] if parameters.beam_hardening else []


def _classify_source(reader: FrameReader) -> Spectrum:
    if reader.parameters.energy_kev or reader.source.energy_kev:
        return Spectrum.MONOCHROMATIC
    if reader.geometry.divergence or reader.source.source_distances_mm:
        return Spectrum.TUBE
    return Spectrum.UNKNOWN  # A synchrotron's beam may be pink or white.


def _estimate_corrections(
    context: EstimationContext, spectrum: Spectrum, fits_curve: bool, has_metal: bool | None
) -> HardeningEstimate:
    """Fit a few of the requested rows. If their metal shows no streaks, another row's may."""
    reader = context.reader
    if len(reader.columns) < beam_hardening.MIN_COLUMN_COUNT:
        return HardeningEstimate()
    block = context.read_planar_block()

    def fit_rows(rows: Iterable[int], has_metal: bool | None) -> HardeningEstimate:
        if sample := _read_sample(context, block, np.unique(list(rows))):
            return beam_hardening.estimate_hardening(*sample, spectrum, fits_curve, has_metal)
        return HardeningEstimate()

    all_rows = np.arange(reader.height)
    rows = _select_rows(*_read_views(reader, block, all_rows if reader.is_cone else reader.rows))
    estimate = fit_rows(rows, has_metal)
    if estimate.absorber_attenuation and reader.height > 1:
        views, candidates, _ = _read_views(reader, block, all_rows)
        row = candidates[_measure_peaks(views)[1].argmax()]
        model = fit_rows([row], None).metal_model
        if model and model.threshold < estimate.absorber_attenuation:
            return fit_rows([*rows, row], True)
    return estimate


def _read_views(reader: FrameReader, block: RowBlock, rows: Indices) -> tuple[Array, Indices, Mask]:
    """Return four views of up to 256 `rows` and of `block`, their rows, and which `block` has."""
    rows = np.union1d(rows[get_spaced_indices(len(rows), 256)], block.rows)
    if len(rows) > len(block.rows):
        views = reader.read_sample_views(rows)[0]
    else:
        views = block.data[get_spaced_indices(reader.view_count, 4)]
    return views - np.float32(reader.parameters.air_offset), rows, np.isin(rows, block.rows)


def _measure_peaks(views: Array) -> tuple[Array, Array, Array]:
    """Return each row's peak that all `views` reach; and its change and contrast, over the mean.

    A round part is consistent with any curve, so the evidence is in the rows where the peak
    changes. Streaks matter most where it has a high contrast.
    """
    peaks = np.minimum(views[..., 1:], views[..., :-1]).max(axis=2)  # It ignores single pixels.
    levels = peaks.min(axis=0)
    changes = np.maximum(np.ptp(peaks, axis=0) - 0.05 * levels.max(), 0)
    factors = (levels > 0.3 * levels.max()) / (np.abs(views).mean(axis=(0, 2)) + 1e-30)
    return levels, factors * changes, factors * levels


def _select_rows(views: Array, rows: Indices, is_sampled: Mask) -> Indices:
    """Return a typical sample row, the most attenuating row, and those that show streaks best."""
    levels, changes, contrasts = _measure_peaks(views)
    sample = np.flatnonzero(is_sampled)[np.argsort(levels[is_sampled], kind="stable")]
    selected = [sample[(len(sample) - 1) // 2], sample[-1]]
    if levels.max() > _MIN_ROW_ADVANTAGE * levels[sample[-1]]:  # Metal may be in a few rows only.
        selected[1] = levels.argmax()
    for scores in changes, contrasts:
        if scores.max() > _MIN_ROW_ADVANTAGE**2 * scores[selected].max():
            selected.append(scores.argmax())
    return rows[selected]


def _read_sample(
    context: EstimationContext, block: RowBlock, rows: Indices
) -> tuple[Array, Mask, Geometry] | None:
    """Return `rows` and their invalid values, from `block` if it has them; None if unusable."""
    reader, sinograms = context.reader, []
    for row in rows:
        source = block
        if row not in block.rows:
            source = read_block(context.steps, reader, np.array([row]), Stage.ALIGNED)
        data, weights, geometry = context.sort_by_angle(source)
        if (weights := weights[:, source.rows == row]).any():
            sinograms.append((data[:, source.rows == row], weights))
    if not sinograms:
        return None
    data, weights = (np.concatenate(each, axis=1) for each in zip(*sinograms, strict=True))
    is_usable = weights.any(axis=2).all(axis=1)
    if is_usable.sum() < beam_hardening.MIN_VIEW_COUNT:
        return None
    data = data[is_usable]
    if coefficients := reader.parameters.beam_hardening:
        data = linearize(data, coefficients, reader.parameters.beam_hardening_limit)
    return data, weights[is_usable] == 0, geometry[is_usable]


def _resolve_curve(
    context: EstimationContext, estimate: HardeningEstimate, spectrum: Spectrum
) -> None:
    curve = estimate.curve
    if curve is None:
        context.resolve(beam_hardening=None)
        return
    if estimate.is_ambiguous and spectrum is not Spectrum.TUBE:
        context.resolve(beam_hardening=None)
        context.report(
            "ambiguous_cupping",
            "The object attenuates less toward its center. That is kept, because the source is not "
            "known to be an X-ray tube. If the object is uniform, set beam_hardening to "
            f"{','.join(f'{value:g}' for value in curve.coefficients)}.",
        )
        return
    context.override(beam_hardening=curve.coefficients, beam_hardening_limit=curve.limit)
    context.report(
        "beam_hardening",
        f"Beam hardening is corrected: a line integral of {curve.limit:.3g} is raised by "
        f"{curve.relative_correction:.0%}.",
    )
    if estimate.is_ambiguous:
        context.report(
            "ambiguous_cupping",
            "The views cannot distinguish beam hardening from an object that attenuates less "
            "toward its center. A fan or cone implies an X-ray tube, so beam hardening is assumed. "
            "If the gradient is real, set beam_hardening to none.",
        )


def _resolve_metal(context: EstimationContext, estimate: HardeningEstimate) -> None:
    if model := estimate.metal_model:
        context.report(
            "metal",
            f"Rays through material that attenuates more than {model.threshold:.3g} per "
            f"{context.recipe.unit or 'unit of length'} are corrected, and get weights down to "
            f"{model.min_weight:.2g}.",
        )
    elif context.recipe.metal is True:
        context.report("no_metal", "metal is true, but no material is much denser than the rest.")
    context.override(metal=model.to_values() if model else False)
