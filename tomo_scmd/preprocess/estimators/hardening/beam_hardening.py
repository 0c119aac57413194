"""Estimate the beam-hardening curve and the metal model from a (views, rows, columns) sample."""

import enum
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.geometry import Geometry
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.corrections import metal
from tomo_scmd.preprocess.corrections.beam_hardening import linearize
from tomo_scmd.preprocess.estimators.hardening.gap_inpainting import inpaint_gaps
from tomo_scmd.preprocess.estimators.hardening.metal_segmentation import find_metal, round_values
from tomo_scmd.preprocess.estimators.hardening.term_fit import CostRatios, TermFit

MIN_COLUMN_COUNT, MIN_VIEW_COUNT = 64, 24
_MAX_COLUMN_COUNT, _MAX_VIEW_COUNT = 512, 180
# The coefficients of u², u³ and u⁴ of the curves whose second derivatives are the Bernstein
# polynomials of degree 2. Any sum of them with positive weights is convex for u from 0 to 1.
_CONVEX_BASIS = np.array([[6, -4, 1], [0, 4, -2], [0, 0, 1]]) / 12
# A curve that raises the largest line integral by less than the first fraction is negligible. One
# that raises it by more than the second is not physical.
_MIN_CORRECTION, _MAX_CORRECTION = 0.03, 1.5
# The tails of faint edges imitate a smaller curve to flatness, so that needs consistency too.
_MIN_UNCONFIRMED_CORRECTION = 0.1
# No detector measures a larger line integral, so for such data both criteria must agree.
_MAX_LINE_INTEGRAL = 15
# For smaller data, the curve's coefficient of p⁴ would overflow float32.
_MIN_LINE_INTEGRAL = 1e-12
# With more noise on a typical ray, some have no counts, and saturate as hardened ones do.
# Those through metal do so at less noise.
_MAX_NOISE_STD, _MAX_METAL_NOISE_STD = 0.35, 0.2
# Above this relative noise, averaging adjacent views gains more than its blur costs.
_MIN_AVERAGED_NOISE = 0.02
# In columns. The inconsistency of a narrower object, such as a wire in air, is aliasing.
_MIN_OBJECT_WIDTH = 12
_MIN_ABSORBER_CONTRAST = 5
_MIN_INTERIOR_METAL_FRACTION = 0.1
# Metal terms that change the data by more than this fraction replace it instead of correcting it.
_MAX_METAL_CORRECTION = 0.3
# Of q², q³, q p, q² p and q p². Hardening lowers the contrast behind metal, so the correction must
# rise with p. One that fell would replace the noisy rays by q, and so make any image look flatter.
_IS_SIGNED_METAL_TERM = True, True, False, False, False


class Spectrum(enum.Enum):
    """What is known about the source."""

    TUBE = enum.auto()
    MONOCHROMATIC = enum.auto()
    UNKNOWN = enum.auto()


class Curve(NamedTuple):
    """The arguments of `linearize`."""

    coefficients: tuple[float, ...]
    limit: float

    @property
    def relative_correction(self) -> float:
        """The fraction by which the line integral `limit` is raised."""
        return sum(c * self.limit ** (k + 1) for k, c in enumerate(self.coefficients))


class HardeningEstimate(NamedTuple):
    curve: Curve | None = None
    is_ambiguous: bool = False
    """Whether only flatness supports `curve`, so that an object with a gradient fits as well."""
    metal_model: metal.MetalModel | None = None
    absorber_attenuation: float = 0.0
    """That of a strong absorber whose rays show no need for a correction; 0 if there is none."""


def estimate_hardening(
    data: Array, is_invalid: Mask, geometry: Geometry, spectrum: Spectrum, fits_curve: bool,
    has_metal: bool | None,
) -> HardeningEstimate:  # fmt: skip
    """Return the corrections for which the sample has evidence.

    Args:
        data: Line integrals sorted by angle, less the air offset, shape (views, rows, columns).
        is_invalid: Where `data` is interpolated instead of measured.
        geometry: The parallel or fan beam of `data`.
        spectrum: A monochromatic source needs stronger evidence.
        fits_curve: False if `data` is linearized already, or is not to be.
        has_metal: Whether to fit a metal model; None to decide by the evidence.
    """
    factor = -(-geometry.columns // _MAX_COLUMN_COUNT)
    data, geometry = bin_array(data, factor), geometry.bin_pixels(factor)
    is_invalid = bin_array(is_invalid.astype(np.float32), factor) > 0
    sample = data[:: max(round(geometry.views / _MAX_VIEW_COUNT), 1)]
    limit, estimate = float(np.quantile(sample, 0.999)), HardeningEstimate()
    if not limit > 3 * max(-float(np.quantile(sample, 0.001)), _MIN_LINE_INTEGRAL):
        return estimate  # Noise, or a signed quantity.
    widths = sample.sum(axis=2) ** 2 / ((sample**2).sum(axis=2) + 1e-30)
    if np.median(widths, axis=0).max() < _MIN_OBJECT_WIDTH and not has_metal:
        return estimate
    noise_std, line_integral = _measure_noise(sample)
    is_starved = noise_std > _MAX_NOISE_STD and limit < _MAX_LINE_INTEGRAL
    if has_metal is None and noise_std > _MAX_METAL_NOISE_STD and limit < _MAX_LINE_INTEGRAL:
        has_metal = False
    is_noisy = noise_std > _MIN_AVERAGED_NOISE * line_integral
    sample, sample_geometry = _reduce_views(data, is_invalid, geometry, _MAX_VIEW_COUNT, is_noisy)
    fit = TermFit(_compute_curve_terms(sample, limit), sample_geometry)
    coefficients = fit.solve()
    ratios = fit.compare_costs(coefficients, fit.identity)
    is_confirmed = _is_confirmed(ratios, spectrum, fit.is_noise_limited(coefficients))
    # Truncation causes cupping of its own, so only the complete views can show a curve.
    fits_curve &= not (is_starved or (fit.is_truncated and not is_confirmed))
    is_cupped = ratios.flatness < 0.65 and ratios.consistency < 1.15
    is_plausible = limit < _MAX_LINE_INTEGRAL or (is_confirmed and is_cupped)
    if fits_curve and is_plausible and (is_confirmed or is_cupped):
        curve = _build_curve(coefficients, limit)
        if curve and (is_confirmed or curve.relative_correction >= _MIN_UNCONFIRMED_CORRECTION):
            estimate = HardeningEstimate(curve, not is_confirmed)
    is_linear = not (fit.is_truncated or any(abs(ratio - 1) > 0.08 for ratio in ratios))
    level, peak = fit.measure_attenuations()
    if has_metal is None and peak > _MIN_ABSORBER_CONTRAST * level:
        estimate = estimate._replace(absorber_attenuation=peak * limit)
    if has_metal or (has_metal is None and not is_linear):
        sample, geometry = _reduce_views(data, is_invalid, geometry, 2 * _MAX_VIEW_COUNT, is_noisy)
        if found := find_metal(sample, geometry):
            with_metal = _fit_with_metal(
                sample, geometry, found, spectrum, fits_curve, has_metal, is_confirmed
            )
            estimate = with_metal or estimate
    return estimate


def _reduce_views(
    data: Array, is_invalid: Mask, geometry: Geometry, view_count: int, is_noisy: bool
) -> tuple[Array, Geometry]:
    """Return about `view_count` views without gaps. Noisy ones are averaged with those skipped."""
    step = max(round(geometry.views / view_count), 1)
    radius = step // 2 if is_noisy else 0
    if radius:
        data = ndimage.uniform_filter1d(data, 2 * radius + 1, axis=0)
    views = slice(radius, geometry.views - radius, step)
    return inpaint_gaps(data[views], is_invalid[views], geometry[views]), geometry[views]


def _measure_noise(data: Array) -> tuple[float, float]:
    """Return the noise's standard deviation and the line integral of a typical ray."""
    differences = np.abs(np.diff(np.diff(data, 2, axis=0), 2, axis=2)) / 6
    attenuations = np.maximum(ndimage.uniform_filter(data, 3, axes=(0, 2))[1:-1, :, 1:-1], 0)
    weights = attenuations.astype(float) + 1e-300
    noise_std = 1.25 * np.average(differences, weights=weights)
    return float(noise_std), float(np.average(attenuations, weights=weights))


def _is_confirmed(ratios: CostRatios, spectrum: Spectrum, is_noise_limited: bool) -> bool:
    """Return whether a correction restores consistency, and flatness does not contradict it."""
    consistency, flatness = ratios
    is_monochromatic = spectrum is Spectrum.MONOCHROMATIC
    if np.isnan(flatness):
        return consistency < (0.25 if is_monochromatic else 0.45)
    if is_noise_limited and not is_monochromatic and consistency < 0.75 and flatness < 1:
        return True  # Noise is in both costs, so no correction could reach the ratios below.
    max_flatness = 0.85 if is_monochromatic else 1.05
    return (consistency < 0.6 and flatness < max_flatness) or (consistency < 0.8 and flatness < 0.5)


def _is_metal_confirmed(ratios: CostRatios, spectrum: Spectrum, trusts_flatness: bool) -> bool:
    """Like `_is_confirmed`, but stricter: more terms fit more of the cost by chance."""
    consistency, flatness = ratios
    if np.isnan(flatness):
        return consistency < 0.1
    if np.isnan(consistency):
        return trusts_flatness and flatness < 0.56
    max_consistency = 0.7 if flatness < 0.55 else 0.45
    return (
        consistency < max_consistency and flatness < 0.9 and _is_confirmed(ratios, spectrum, False)
    )


def _compute_curve_terms(data: Array, limit: float) -> list[Array]:
    """Return the data and the convex basis, continued by its tangents, in units of `limit`."""
    relative = data / np.float32(limit)
    u, excess = np.clip(relative, 0, 1), np.maximum(relative - 1, 0) / 3
    squares = u * u
    return [relative] + [
        squares * (a + u * (b + c * u)) + excess for a, b, c in _CONVEX_BASIS.tolist()
    ]


def _build_curve(coefficients: Doubles, limit: float) -> Curve | None:
    """Return the curve for the coefficients of `_compute_curve_terms`; None if out of range."""
    polynomial = coefficients[1:4] @ _CONVEX_BASIS / limit ** np.arange(1, 4)
    curve = Curve(round_values(*polynomial), round_values(limit)[0])
    return curve if _MIN_CORRECTION <= curve.relative_correction <= _MAX_CORRECTION else None


def _fit_with_metal(
    data: Array, geometry: Geometry, found: tuple[metal.MetalModel, Array], spectrum: Spectrum,
    fits_curve: bool, has_metal: bool | None, is_hardened: bool,
) -> HardeningEstimate | None:  # fmt: skip
    """Return the curve and the metal model; None if the curve alone suffices.

    The curve is fitted together with the metal terms. By itself, it would bend to fit the rays
    through the metal, and distort the other materials.
    """
    model, metal_integrals = found
    is_clear = ndimage.maximum_filter1d(metal_integrals, 3) < 0.01 * model.max_metal_integral
    limit = float(np.quantile(data[is_clear], 0.999)) if is_clear.any() else 0
    limit = max(limit, 0.1 * model.max_line_integral)
    curve_terms = _compute_curve_terms(data, limit)[: 4 if fits_curve else 1]
    metal_terms = _compute_metal_terms(data, model, metal_integrals, limit)[0]
    if fits_curve:  # Free the slope above `limit`, so that the metal's rays do not set the curve.
        excess = np.maximum(curve_terms[0] - 1, 0)
        metal_terms.append(excess - metal_integrals * (excess.sum() / metal_integrals.sum()))
    is_signed = (*_IS_SIGNED_METAL_TERM, True)[: len(metal_terms)]
    fit = TermFit(curve_terms, geometry, metal_terms, is_signed, is_clear)
    is_curve_term = np.arange(len(fit.identity)) < len(curve_terms)
    coefficients = fit.solve()
    if not has_metal:
        ratios = fit.compare_costs(coefficients, fit.identity)
        # Once hardening is established, a strong absorber needs no evidence of its own.
        if not (is_hardened and model.min_weight < 0.05 and ratios.flatness < 0.9):
            # Only flatness can judge an interior scan, and it also sees the streaks of few views.
            is_thick = model.max_metal_integral > _MIN_INTERIOR_METAL_FRACTION * limit
            if not _is_metal_confirmed(ratios, spectrum, fit.is_truncated and is_thick):
                return None
            gains = fit.compare_costs(coefficients, fit.solve(is_curve_term))
            if np.nanprod(gains) > 0.6:
                return None
    curve = _build_curve(coefficients, limit) if fits_curve else None
    if curve:  # It must not buy consistency on the metal's rays at the cost of flatness elsewhere.
        without_curve = fit.solve(~is_curve_term | (fit.identity > 0))
        if fit.compare_costs(coefficients, without_curve).flatness > 1:
            curve = None
    if curve:  # The metal model is applied to the linearized data.
        data = linearize(data, *curve)
        model, metal_integrals = find_metal(data, geometry) or found
    metal_terms, totals = _compute_metal_terms(data, model, metal_integrals, limit)
    fit = TermFit([data / np.float32(limit)], geometry, metal_terms, _IS_SIGNED_METAL_TERM)
    weights = fit.solve()[1:]
    correction = limit * np.tensordot(weights.astype(np.float32), metal_terms, 1)
    if np.linalg.norm(correction) > _MAX_METAL_CORRECTION * np.linalg.norm(data):
        return None
    values = model.max_line_integral * np.array([-weights @ totals, *weights])
    return HardeningEstimate(curve, False, model._replace(coefficients=round_values(*values)))


def _compute_metal_terms(
    data: Array, model: metal.MetalModel, metal_integrals: Array, unit: float
) -> tuple[list[Array], Doubles]:
    """Return the nonlinear terms in this `unit`, less the multiples of q that make their sums zero.

    The multiples are returned too. q itself changes only the metal's level, which neither criterion
    determines, so that level is kept.
    """
    q, *terms = model.compute_terms(data, metal_integrals)
    totals = [float(term.sum(dtype=float) / q.sum(dtype=float)) for term in terms]
    scale = model.max_line_integral / unit
    for term, total in zip(terms, totals, strict=True):
        term -= total * q
        term *= scale
    return terms, np.array(totals)
