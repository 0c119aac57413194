"""Detect views that were taken without the beam or without the object."""

import math

import numpy as np
from scipy.ndimage import label

from tomo_scmd.array_types import Array, Doubles, Indices, Mask
from tomo_scmd.preprocess.array_statistics import (
    bin_array,
    compute_running_median,
)

# The increase of the line integrals that indicates beam loss: a tenfold drop in intensity.
_BEAM_LOSS_THRESHOLD = math.log(10)


def find_blank_views(
    data: Array, is_invalid: Mask, angles_deg: Doubles, is_from_counts: bool
) -> Indices:
    """Find views acquired without beam, or that do not resemble their adjacent views.

    Args:
        data: Line integrals, shape (views, rows, columns).
        is_invalid: True where a ray has zero weight; same shape as `data`.
        angles_deg: View angles, shape (views,).
        is_from_counts: Whether `data` was computed from counts, which enables beam loss detection.

    Returns:
        The indices of the blank views, in ascending order.
    """
    view_count = len(data)
    is_blank = np.asarray(is_invalid.all(axis=(1, 2)))
    if view_count < 12:
        return np.flatnonzero(is_blank)
    order = np.argsort(angles_deg, kind="stable")
    if is_from_counts:
        sample = np.where(is_invalid, 1e3, data)[order, :, :: data.shape[2] // 256 + 1]
        baselines = np.quantile(sample, 0.05, axis=(1, 2))
        is_blank[order] |= _select_abrupt_runs(
            baselines,
            baselines - np.quantile(baselines, 0.25) > _BEAM_LOSS_THRESHOLD,
            _BEAM_LOSS_THRESHOLD / 2,
        )
    order = order[~is_blank[order]]
    if len(order) >= 12:
        is_blank[order] = _find_outlier_views(
            bin_array(data, max(data.shape[2] // 48, 1))[order].astype(float)
        )
    return np.flatnonzero(is_blank)


def _select_abrupt_runs(values: Doubles, is_outlier: Mask, min_step: float) -> Mask:
    """Select the runs of outliers at whose start or end `values` changes by over `min_step`.

    This excludes a plate rotating through edge-on, whose views change gradually.
    """
    labels = label(is_outlier)[0]
    step_indices = np.flatnonzero(
        (np.abs(np.diff(values)) > min_step) & (is_outlier[1:] != is_outlier[:-1])
    )
    return is_outlier & np.isin(labels, [labels[step_indices], labels[step_indices + 1]])


def _find_outlier_views(coarse: Doubles) -> Mask:
    """Flag views that are uncorrelated with the running median or abruptly lose contrast."""
    profiles = (coarse - coarse.mean(axis=2, keepdims=True)).reshape(len(coarse), -1)
    expected = compute_running_median(profiles.T, 9).T
    norms, expected_norms, residual_norms = (
        np.linalg.norm(x, axis=1) for x in (profiles, expected, profiles - expected)
    )
    similarity = np.sum(profiles * expected, axis=1) / (expected_norms**2 + 1e-300)
    is_uncorrelated = (
        (similarity < 0.3)
        & (residual_norms > 5 * compute_running_median(residual_norms, 11))
        & (residual_norms > 0.5 * np.median(norms))
    )
    log_contrast = np.log(norms + 1e-3 * np.median(norms) + 1e-300)
    return np.asarray(
        is_uncorrelated
        | _select_abrupt_runs(log_contrast, norms < 0.25 * np.median(norms), math.log(3.5))
    )
