"""Estimate the center of a 180° scan at its seam, where the last views mirror the first ones.

The fit uses only the views next to the seam. It is therefore more sensitive to noise than a fit to
all views, but is not biased by features of a truncated object entering and leaving the detector.
"""

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.preprocess.estimators.center_harmonic_fit import CenterFit

_MAX_HALF_TURN_DEG = 190


def _compute_relative_angles(angles_deg: Doubles) -> Doubles:
    """Return the angles modulo 360°, relative to the first one after the widest gap."""
    sorted_angles = np.sort(angles_deg % 360)
    start = sorted_angles[
        (np.argmax(np.diff(sorted_angles, append=sorted_angles[0] + 360)) + 1) % len(sorted_angles)
    ]
    return (angles_deg % 360 - start) % 360


def is_half_turn(angles_deg: Doubles) -> bool:
    return bool(_compute_relative_angles(angles_deg).max() <= _MAX_HALF_TURN_DEG)


def fit_center_at_seam(data: Array, angles_deg: Doubles) -> CenterFit:
    """Extrapolate the first and last views to the seam, and register one to the other's mirror.

    Args:
        data: Parallel-beam line integrals over about 180°, shape (views, rows, columns).
        angles_deg: View angles in any order, shape (views,).

    Returns:
        The center and its normalized correlation. If the views at the seam have too little
        contrast, the detector midpoint with a score of 0.
    """
    relative_angles, column_count = _compute_relative_angles(angles_deg), data.shape[2]
    seam_angle = (relative_angles.max() + 180) / 2
    displacement = column_count / 2 * np.pi / len(relative_angles)
    # Features of this width vary slowly enough with the angle to be extrapolated to the seam.
    sigma = max(3 * displacement, 2)
    fit_view_count = min(round(2 * sigma / displacement), len(relative_angles) // 3)

    def extrapolate_gradients(angle: float) -> Doubles:
        nearest = np.argsort(np.abs(relative_angles - angle))[:fit_view_count]
        coefficients = np.linalg.pinv(np.vander(relative_angles[nearest] - angle, 3))[-1]
        view = np.tensordot(coefficients, data[nearest], 1)
        return gaussian_filter1d(np.diff(view), sigma, mode="nearest")

    def correlate_mirrored(a: Doubles, b: Doubles) -> Doubles:
        """Return the inner product of `a` and mirrored `b` for centers in half-column steps."""
        product = fft.rfft(a, 2 * column_count) * fft.rfft(b, 2 * column_count)
        return fft.irfft(np.atleast_2d(product).sum(axis=0))

    last, first = extrapolate_gradients(seam_angle), extrapolate_gradients(seam_angle - 180)
    # Face-on views of a plate have too little contrast to be registered.
    if np.mean(last**2 + first**2) < 0.02 * np.mean(
        extrapolate_gradients(seam_angle - 90) ** 2 + extrapolate_gradients(seam_angle - 60) ** 2
    ):
        return CenterFit((column_count - 1) / 2, 0)
    edge_distances = np.minimum(np.arange(column_count - 1), np.arange(column_count - 1)[::-1])
    window = np.clip((edge_distances - sigma) / (2 * sigma + 2), 0, 1)
    energy = correlate_mirrored(window * last**2, window) + correlate_mirrored(
        window, window * first**2
    )
    scores = (
        -2
        * correlate_mirrored(window * last, window * first)
        / np.maximum(energy, 1e-9 * energy.max() + 1e-300)
    )
    overlaps = correlate_mirrored(window, window)
    significance = np.arctanh(np.clip(scores, 0, 0.995)) * np.sqrt(np.maximum(overlaps, 0))
    candidates = np.clip(
        np.argmax(significance * (overlaps > 0.15 * column_count)) + np.arange(-3, 4),
        1,
        len(scores) - 2,
    )
    peak_index = candidates[np.argmax(scores[candidates])]
    left, peak, right = scores[peak_index - 1 : peak_index + 2]
    subsample_offset = np.clip((left - right) / (2 * (left - 2 * peak + right) or 1), -1, 1)
    return CenterFit(float((peak_index + subsample_offset) / 2 + 0.5), float(peak))
