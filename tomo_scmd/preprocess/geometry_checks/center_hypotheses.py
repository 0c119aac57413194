"""Compare an estimated center with others across the detector, by the fit of a coarse image."""

import contextlib

import numpy as np
from scipy.ndimage import binary_opening, gaussian_filter1d

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry
from tomo_scmd.geometry.directions import covers_all_directions
from tomo_scmd.geometry.grid import get_offset_scan_size
from tomo_scmd.preprocess.estimators.center_harmonic_fit import HarmonicCenterSearch
from tomo_scmd.preprocess.estimators.rotation_center import (
    CenterEstimate,
    estimate_center,
    is_object_truncated,
)
from tomo_scmd.preprocess.fan_rebinning import rebin_to_parallel
from tomo_scmd.preprocess.geometry_checks.geometry_fit import (
    DECISION_PASSES,
    DECISIVE_RATIO,
    TIE_RATIO,
    CoarseSample,
)

# With the whole object in view, no other column reaches this symmetry score.
_CONCLUSIVE_SCORE = 0.8
_NOISE_MISFIT = 2.0
# The largest misfit of a center that explains the views, as a fraction of the contrast.
_EXPLAINED_FRACTION = 0.1
_CANDIDATE_COUNT = 20
_MIN_GAP_COLUMNS = 4
# The widest 95% confidence interval, in columns, of a center from a concentric object.
_MAX_INTERVAL_COLUMNS = 2.0


def verify_center(
    data: Array, weights: Array, geometry: Geometry, estimate: CenterEstimate
) -> CenterEstimate:
    """Return `estimate`, unless another center explains the views and clearly fits better.

    A locally symmetric feature, such as the wall of a tube, can pass for the axis. The fit
    identifies the right part of the detector, and the symmetry there gives the exact column.

    Args:
        data: Line integrals with the air offset subtracted, shape (views, rows, columns).
        weights: Ray weights; same shape as `data`.
        geometry: Geometry of `data`. Its center is ignored.
        estimate: The result of `estimate_center`.

    Raises:
        InputError: If `estimate` is wrong or unreliable, and distant centers fit equally well.
    """
    if not covers_all_directions(geometry.angles_deg):
        return estimate
    is_truncated = is_object_truncated(data)
    if is_truncated or estimate.score < _CONCLUSIVE_SCORE:
        sample = CoarseSample(data, weights)
        if sample.is_informative:
            estimate = _compare_centers(sample, data, geometry, estimate)
            is_offset = get_offset_scan_size(geometry.with_center(estimate.center))
            if is_offset and is_truncated and sample.angular_contrast < _NOISE_MISFIT:
                return _refine_concentric_center(data, estimate)
    return _refine_across_gaps(data, weights, geometry, estimate)


def _compare_centers(
    sample: CoarseSample, data: Array, geometry: Geometry, estimate: CenterEstimate
) -> CenterEstimate:
    limit = max(_NOISE_MISFIT, _EXPLAINED_FRACTION * sample.contrast)
    # Any center near the edge fits, because few lines are then measured twice.
    is_doubtful = estimate.warning and get_offset_scan_size(geometry.with_center(estimate.center))

    def compute_misfit(center: float) -> float:
        return sample.compute_misfit(geometry.with_center(center), DECISION_PASSES).total

    quick_misfit = sample.compute_misfit(geometry.with_center(estimate.center)).total
    if quick_misfit <= limit and not is_doubtful:
        return estimate
    centers = np.linspace(0.03, 0.97, _CANDIDATE_COUNT) * (geometry.columns - 1)
    misfits = np.array([sample.compute_misfit(geometry.with_center(c)).total for c in centers])
    # The grid can miss a narrow minimum, so the best few are refined before they are compared.
    starts = centers[np.argsort(misfits)[:4]]
    fits = [] if estimate.warning else [estimate]
    for start in starts:
        with contextlib.suppress(InputError):
            fit = estimate_center(data, geometry, start)
            if not fit.warning and all(abs(fit.center - f.center) > sample.factor for f in fits):
                fits.append(fit)
    fit_misfits, start_misfits = (
        np.array([compute_misfit(center) for center in group])
        for group in ([fit.center for fit in fits], starts)
    )
    best_misfit, misfit = min([*fit_misfits, *start_misfits]), compute_misfit(estimate.center)
    is_refuted = misfit >= DECISIVE_RATIO * best_misfit
    tied_starts = starts[start_misfits <= TIE_RATIO * best_misfit]
    if best_misfit > limit or not (is_refuted or (is_doubtful and len(tied_starts) > 1)):
        return estimate
    tied = [fit for fit, m in zip(fits, fit_misfits, strict=True) if m <= TIE_RATIO * best_misfit]
    if len(tied) == 1:
        return tied[0]
    columns = [*tied_starts, *(fit.center for fit in tied)]
    raise InputError(
        f'center="auto" is not determined by the views: they fit best with the axis '
        f"{min(columns) / geometry.columns:.0%} to {max(columns) / geometry.columns:.0%} of the "
        "way across the columns, but are not clearly symmetric about one of those. Pass center."
    )


def _refine_concentric_center(data: Array, estimate: CenterEstimate) -> CenterEstimate:
    """Fit the symmetry of the mean view of an offset scan, whose views are all alike.

    Only the curvature in the overlap locates the axis then, and the stripes limit the precision.
    """
    profile, columns = data.mean(axis=(0, 1), dtype=float), np.arange(data.shape[2])
    overlap = min(estimate.center, columns[-1] - estimate.center)
    if overlap < 4:
        return estimate
    search_radius = min(overlap / 4, max(len(columns) / 32, 4))
    centers = estimate.center + np.linspace(-search_radius, search_radius, 201)
    offsets = np.arange(0.5, overlap - search_radius)

    def compute_costs(values: Array) -> Array:
        left, right = (np.interp(centers[:, None] + k * offsets, columns, values) for k in (-1, 1))
        return np.square(left - right).sum(axis=1)

    costs = compute_costs(gaussian_filter1d(profile, 1.5, mode="nearest"))
    pair_variance = compute_costs(profile)[costs.argmin()] / len(offsets)
    plausible = centers[costs <= costs.min() + 4 * pair_variance]
    if np.ptp(plausible) > _MAX_INTERVAL_COLUMNS:
        raise InputError(
            'center="auto" is not determined by the views: this is an offset scan of a concentric '
            f"object, and centers up to {np.ptp(plausible):.1f} columns apart fit equally well. "
            "Pass center."
        )
    if abs(estimate.center - plausible.mean()) <= max(np.ptp(plausible) / 4, 0.25):
        return estimate
    return estimate._replace(center=round(float(plausible.mean()), 2))


def _refine_across_gaps(
    data: Array, weights: Array, geometry: Geometry, estimate: CenterEstimate
) -> CenterEstimate:
    """Repeat the symmetry fit without the interpolated values of wide runs of unusable columns."""
    is_unused = ~weights[:: max(len(weights) // 16, 1)].any(axis=(0, 1))
    is_gap = binary_opening(is_unused, np.ones(_MIN_GAP_COLUMNS, bool))
    if not is_gap.any() or is_gap.all():
        return estimate
    views, angles_deg = rebin_to_parallel(data, geometry.with_center(estimate.center))
    if not covers_all_directions(angles_deg):
        return estimate
    center, score = HarmonicCenterSearch(views, angles_deg, is_gap).fit_locally(estimate.center)
    is_better = score > max(estimate.score - 0.05, 0.6)
    if is_better and abs(center - estimate.center) < max(is_gap.sum() / 4, 2):
        return CenterEstimate(round(center, 2), None, score)
    return estimate
