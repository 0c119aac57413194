"""Tests for per-view shifts that need no reconstruction. They gate the fit of the shifts.

Each test returns an RMS shift in pixels, or 0 if another error of the data explains as much.
"""

import math

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Geometry
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.estimators.rotation_center import is_object_truncated
from tomo_scmd.preprocess.fan_rebinning import (
    ViewInterpolator,
    interpolate_columns,
    rebin_to_parallel,
)

_MAX_TEST_COLUMNS = 128
# Two independent estimates of the same shifts must have at least this correlation.
_MIN_CORRELATION = 0.5
_MIN_EXPLAINED_FRACTION = 0.35


def build_harmonic_basis(angles_deg: Doubles, max_order: int) -> Doubles:
    """Return the columns 1, cos θ, sin θ, ..., cos(max_order θ), sin(max_order θ)."""
    phases = np.deg2rad(angles_deg)[:, None] * np.arange(1, max_order + 1)
    sinusoids = np.stack([np.cos(phases), np.sin(phases)], axis=2).reshape(len(phases), -1)
    return np.concatenate([np.ones((len(phases), 1)), sinusoids], axis=1)


def remove_harmonics(values: Doubles, angles_deg: Doubles, max_order: int) -> Doubles:
    """Subtract from (views, ...) `values` their least-squares harmonics up to `max_order`."""
    basis = build_harmonic_basis(angles_deg, max_order)
    return values - basis @ np.linalg.lstsq(basis, values)[0]


def detect_column_motion(data: Array, geometry: Geometry) -> float:
    """Return the largest RMS column shift that a test for jitter or for drift finds.

    Args:
        data: Line integrals less the air offset, sorted by angle, shape (views, rows, columns).
        geometry: The planar geometry of `data`.
    """
    factor = -(-geometry.columns // _MAX_TEST_COLUMNS)
    # Unlike plain binning, a triangular kernel preserves the centroids of thin features.
    smoothed = ndimage.uniform_filter1d(
        data.mean(axis=1, keepdims=True), factor | 1, mode="nearest"
    )
    sinogram, geometry = bin_array(smoothed, factor), geometry.bin_pixels(factor)
    if not np.ptp(sinogram) > 0:
        return 0.0
    sinogram = sinogram / np.abs(sinogram).max()
    views, angles_deg = rebin_to_parallel(sinogram, geometry)
    return factor * max(
        _measure_jitter(sinogram[:, 0], geometry.angles_deg),
        _measure_centroid_drift(views, angles_deg),
        _measure_opposite_view_drift(views, angles_deg, geometry.center),
    )


def detect_row_motion(profiles: Doubles, angles_deg: Doubles, is_parallel: bool) -> float:
    """Return the RMS row shift between the views' (views, rows) sums over the columns.

    In a parallel beam, the sums of an untruncated object are the same in all views. Otherwise they
    also vary with the angle, mostly in the lowest harmonics.
    """
    smoothed = ndimage.gaussian_filter1d(profiles, 1.5, mode="nearest")[:, 2:-2]
    gradients = np.broadcast_to(np.gradient(smoothed.mean(axis=0)), smoothed.shape)
    return max(
        _measure_common_shift(remove_harmonics(smoothed, angles_deg, max_order), gradients)
        for max_order in ((0, 2) if is_parallel else (2,))
    )


def _measure_jitter(sinogram: Array, angles_deg: Doubles) -> float:
    """Compare each view with the interpolation of its neighbors in angle."""
    steps = np.diff(angles_deg) + 1e-6
    displacement = sinogram.shape[1] / 2 * math.radians(np.median(steps))
    smoothed = ndimage.gaussian_filter1d(sinogram, max(displacement, 1.5), mode="nearest")
    fractions = (steps[:-1] / (steps[:-1] + steps[1:]))[:, None]
    expected = (1 - fractions) * smoothed[:-2] + fractions * smoothed[2:]
    is_dense = np.maximum(steps[:-1], steps[1:]) <= 4 * np.quantile(steps, 0.8)
    residuals, gradients = smoothed[1:-1] - expected, np.gradient(expected + smoothed[1:-1], axis=1)
    # The curvature of the features' sinusoids resembles a shift of low harmonic order.
    shift = _measure_common_shift(
        residuals[is_dense], gradients[is_dense] / 2, angles_deg[1:-1][is_dense], 3
    )
    return shift / math.sqrt(1.5)


def _measure_centroid_drift(views: Array, angles_deg: Doubles) -> float:
    """Measure how far the centroids of an untruncated object depart from a sinusoid."""
    sinogram = views[:, 0].astype(float)
    masses, coordinates = sinogram.sum(axis=1), np.arange(sinogram.shape[1])
    if len(views) < 8 or is_object_truncated(views) or masses.min() <= 0:
        return 0.0
    centroids = sinogram @ coordinates / masses
    variances = np.sum(sinogram * (coordinates - centroids[:, None]) ** 2, axis=1) / masses
    drift = float(remove_harmonics(centroids, angles_deg, 1).std())
    # Noise, beam hardening and truncation move the centroid too, but they also change the mass.
    model_error = math.sqrt(abs(variances.mean())) * masses.std()
    mass_noise = math.sqrt(np.mean(np.diff(masses, 2) ** 2) / 6)
    noise_error = (1.2 + 4 / math.sqrt(len(views))) * coordinates.std() * mass_noise
    return drift if drift > max(model_error, noise_error) / masses.mean() else 0.0


def _measure_opposite_view_drift(views: Array, angles_deg: Doubles, center: float) -> float:
    """Compare each view with the mirror image of its opposite, where they overlap."""
    columns = np.arange(views.shape[2])
    columns = columns[np.abs(columns - center) <= min(center, columns[-1] - center)]
    if len(columns) < 8 or np.ptp(angles_deg) < 200:
        return 0.0
    opposite, is_measured = ViewInterpolator(angles_deg).interpolate(
        interpolate_columns(views, 2 * center - columns.astype(np.float64)),
        angles_deg[:, None] + 180,
    )
    has_opposite = is_measured[:, 0]
    first, second = (
        ndimage.gaussian_filter1d(each[has_opposite, 0], 1.5, mode="nearest")
        for each in (views[..., columns], opposite)
    )
    gradients = np.gradient(first + second, axis=1) / 2
    shift = _measure_common_shift(first - second, gradients, angles_deg[has_opposite])
    if not shift:
        return 0.0
    # Scatter and afterglow also make opposite views differ, but a shift explains little of that.
    noise_variance = np.var(np.diff(first - second, axis=0), axis=1).mean() / 2
    excess_variance = np.var(first - second, axis=1).mean() - noise_variance
    is_explained = shift**2 * np.mean(gradients**2) > _MIN_EXPLAINED_FRACTION * excess_variance
    return shift / 2 if is_explained else 0.0


def _measure_common_shift(
    residuals: Doubles | Array, gradients: Doubles | Array, angles_deg: Doubles | None = None,
    max_order: int = 0,
) -> float:  # fmt: skip
    """Return the RMS of the shift on which the two halves of the (views, pixels) arrays agree.

    Each half has half of the gradients' energy. Noise is independent between the halves, and a
    change of the object's width or level has opposite signs in them. With `angles_deg`, the
    shifts' harmonics up to `max_order` do not count.
    """
    degrees_of_freedom = len(residuals) - 2 * max_order - 1
    if degrees_of_freedom < 5:
        return 0.0
    energies = np.cumsum(np.square(gradients, dtype=float), axis=1)
    is_first_half = energies <= energies[:, -1:] / 2
    estimates = []
    for mask in is_first_half, ~is_first_half:
        means = np.sum(gradients * mask, axis=1) / np.maximum(mask.sum(axis=1), 1)
        # The zero mean cancels a change of the beam's intensity.
        centered = (gradients - means[:, None]) * mask
        norms = np.sum(centered**2, axis=1) + 0.005 * energies[:, -1].mean() + 1e-30
        estimates.append(np.sum(centered * residuals, axis=1) / norms)
    shifts = np.stack(estimates, axis=1)
    if angles_deg is not None:
        shifts = remove_harmonics(shifts, angles_deg, max_order)
    (first_variance, covariance), (_, second_variance) = shifts.T @ shifts / degrees_of_freedom
    min_correlation = max(_MIN_CORRELATION, math.tanh(3 / math.sqrt(degrees_of_freedom)))
    is_common = covariance > min_correlation * math.sqrt(first_variance * second_variance)
    return math.sqrt(covariance) if is_common else 0.0
