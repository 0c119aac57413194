"""Measure drift and flicker of the beam intensity in the columns that the object never covers."""

import math

import numpy as np
from scipy.ndimage import uniform_filter1d

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.preprocess.array_statistics import bin_array, compute_robust_std
from tomo_scmd.preprocess.estimators.slab import fit_slab

# A drift is rejected if its subtraction multiplies the variance of the totals by more than this.
_MAX_VARIANCE_RATIO = 2


def find_open_columns(data: Array, may_be_offset_scan: bool) -> Indices:
    """Find the open-beam columns: those at either detector edge that measure air in every view.

    Args:
        data: Line integrals, shape (views, rows, columns).
        may_be_offset_scan: Whether the object may extend past one edge, as in an offset scan.

    Returns:
        Column indices in ascending order; empty if there are none.
    """
    if data.shape[2] < 32 or len(data) < 8:
        return np.arange(0)
    sinogram = data.mean(axis=1, dtype=float)
    contrast = float(
        np.ptp(np.quantile(data[:: len(data) // 8], [0.01, 0.99], axis=2), axis=0).max()
    )
    columns = np.arange(data.shape[2])
    sides = [
        side[: _count_open_columns(sinogram[:, side], contrast)]
        for side in (columns, columns[::-1])
    ]
    levels = [sinogram[:, side].mean(axis=1) for side in sides if len(side)]
    sides = [side for side in sides if len(side)]
    if not sides:
        return np.arange(0)
    noise_std = (
        float(
            compute_robust_std(np.diff(sinogram[:, sides[0][0]] - sinogram[:, sides[0][-1]])).item()
        )
        / 2
    )
    if len(sides) == 2 and np.std(levels[0] - levels[1]) > noise_std + 0.3 * np.std(sum(levels)):
        del sides[int(levels[0].std() < levels[1].std())]
    open_columns = np.sort(np.concatenate(sides))
    corrected = sinogram - sinogram[:, open_columns].mean(axis=1, keepdims=True)
    # Except in an offset scan, all views must have the same sum. This rejects a truncated plate.
    is_offset_scan = (
        may_be_offset_scan and np.median(corrected[:, [0, -1]], axis=0).max() > 0.15 * contrast
    )
    view_means = corrected.mean(axis=1)
    return (
        open_columns
        if is_offset_scan or view_means.std() < 0.15 * abs(view_means.mean()) + noise_std / 2
        else open_columns[:0]
    )


def _count_open_columns(sinogram: Doubles, contrast: float) -> int:
    """Count the leading columns that have the same mean and the same variation over the views."""
    band_width = max(sinogram.shape[1] // 64, 2)
    bands = bin_array(sinogram[:, : sinogram.shape[1] // 4], band_width)
    if abs(np.quantile(bands[:, 0], 0.1)) > max(contrast / 2, 0.05):
        return 0
    differences = bands - bands[:, :1]
    noise_std = float(compute_robust_std(np.diff(differences[:, 1])).item()) / math.sqrt(2)
    band_means = differences.mean(axis=0)
    is_open = np.abs(np.diff(band_means, prepend=0)) <= 0.005 * contrast + noise_std
    for bin_factor in 1, max(len(sinogram) // 12, 1):
        amplitudes = np.abs(bin_array(differences - band_means, bin_factor, 0)).max(axis=0)
        is_open &= (
            amplitudes
            <= (5.5 if bin_factor == 1 else 4) * noise_std / math.sqrt(bin_factor)
            + 0.002 * contrast
        )
    # Drop the innermost band, which may overlap the object's boundary.
    return max(int(np.argmin([*is_open, False])) - 1, 0) * band_width


def estimate_drift(
    data: Array, open_columns: Indices, skip_significance_test: bool
) -> Doubles | None:
    """Estimate each view's offset due to beam drift and flicker.

    Args:
        data: Line integrals in acquisition order, shape (views, rows, columns).
        open_columns: Indices of the columns that measure only air.
        skip_significance_test: Return the measured offsets without testing or shrinking them.

    Returns:
        The offsets from the median view, shape (views,), or None if noise explains them.
    """
    half_means = [
        data[..., half].mean(axis=(1, 2), dtype=float)
        for half in np.array_split(open_columns, 2)
        if len(half)
    ]
    drift = np.mean(half_means, axis=0)
    drift -= np.median(drift)
    if skip_significance_test:
        return drift
    width = max(len(drift) // 16, 1)
    noise = (half_means[0] - half_means[-1]) / 2
    filtered = np.zeros_like(drift)
    # Test low and high frequencies separately: drift is detectable at a far lower amplitude than
    # flicker is.
    lowpass = uniform_filter1d(np.pad(drift, width, "reflect", reflect_type="odd"), width | 1)[
        width:-width
    ]
    lowpass_noise = uniform_filter1d(noise, width | 1)
    for band, band_noise, min_variance_ratio in (
        (lowpass, lowpass_noise, 6),
        (drift - lowpass, noise - lowpass_noise, 2.5),
    ):
        if band.var() > min_variance_ratio * max(band_noise.var(), noise.var() / width) + 1e-8:
            filtered += band * (1 - band_noise.var() / band.var())
    return filtered if filtered.any() else None


def select_verified_drift(
    data: Array, open_columns: Indices, angles_deg: Doubles
) -> tuple[Indices, Doubles | None]:
    """Estimate the drift from those of `open_columns` whose changes the other columns share.

    The alternatives are both edges, either edge alone, and no drift. The true drift makes the
    views' totals more consistent; that of a vibrating slit or of a plate does not.

    Args:
        data: Line integrals in acquisition order, shape (views, rows, columns).
        open_columns: The result of `find_open_columns`; not empty.
        angles_deg: View angles, shape (views,).

    Returns:
        The verified open columns, and the result of `estimate_drift` for them.
    """
    drift = estimate_drift(data, open_columns, False)
    if drift is None:
        return open_columns, None
    if fit_slab(data[..., open_columns].mean(axis=(1, 2), dtype=float), angles_deg):
        return open_columns[:0], None
    totals = np.delete(data.mean(axis=1), open_columns, axis=1).mean(axis=1, dtype=float)
    # Beam hardening changes the totals mostly with twice the angle.
    phases = 2 * np.deg2rad(angles_deg)
    basis = np.linalg.qr(np.stack([np.ones(len(data)), np.cos(phases), np.sin(phases)], 1))[0]

    def compute_variance(offsets: Doubles | None) -> float:
        corrected = totals if offsets is None else totals - offsets
        return float(np.var(corrected - basis @ (basis.T @ corrected)))

    alternatives = [(open_columns[:0], None), (open_columns, drift)]
    is_left = open_columns < data.shape[2] // 2
    if is_left.any() and not is_left.all():
        sides = open_columns[is_left], open_columns[~is_left]
        alternatives += [(side, estimate_drift(data, side, False)) for side in sides]
    # The noise of the measured drift is no evidence against it.
    halves = [data[..., open_columns[k::2]].mean(axis=(1, 2), dtype=float) for k in (0, 1)]
    noise_variance = np.var(halves[0] - halves[1]) / 4
    variances = [compute_variance(offsets) + noise_variance for _, offsets in alternatives]
    is_rejected = variances[1] > _MAX_VARIANCE_RATIO * min(variances)
    return alternatives[int(np.argmin(variances)) if is_rejected else 1]
