"""Estimate isolated stripes: strong, constant offsets of a few adjacent pixels.

They are outliers of the fixed pattern's Gaussian model, so they are removed before it is estimated.
"""

import math

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.preprocess.array_statistics import compute_robust_std, compute_running_median

_MAX_STRIPE_WIDTH = 12


def _compute_trimmed_mean(values: Doubles) -> tuple[Doubles, Doubles]:
    """Return the trimmed mean over the view groups (axis 0), and its standard error."""
    trimmed = np.sort(values, axis=0)[2:-2]
    return trimmed.mean(axis=0), 1.9 * trimmed.std(axis=0, ddof=1) / math.sqrt(len(values))


def estimate_isolated_stripes(group_means: Doubles, centers: Doubles | None) -> Doubles:
    """Find pairs of opposite steps, at most `_MAX_STRIPE_WIDTH` apart, that all views share.

    Args:
        group_means: The mean line integrals of groups of views, shape (groups, rows, columns).
        centers: Each row's center of rotation as a column, shape (rows,); None if unknown.
            Features that are symmetric about it are attributed to the object.

    Returns:
        The offsets to subtract, shape (rows, columns). Rows are processed independently.
    """
    min_amplitudes = 1e-3 * np.ptp(group_means, axis=(0, 2))[:, None] + 1e-300
    gradients = np.diff(group_means, axis=2)
    steps, standard_errors = _compute_trimmed_mean(gradients - compute_running_median(gradients, 9))
    median_gradients = np.median(gradients, axis=0)
    step_stds = np.maximum(
        compute_robust_std(steps), 1.48 * compute_running_median(np.abs(steps), 65)
    )
    is_edge = (np.abs(steps) > 3.5 * step_stds + min_amplitudes) & (
        np.abs(steps) > 4 * standard_errors
    )
    stripes = np.zeros(group_means.shape[1:])
    for row, row_steps in enumerate(steps):
        stop = 0
        for start in np.flatnonzero(is_edge[row]).tolist():
            offsets = (
                _integrate_stripe(start, row_steps, median_gradients[row], step_stds[row, start])
                if start >= stop
                else None
            )
            if offsets is None:
                continue
            stop = start + len(offsets) + 1
            # Preserve a wire on the axis or a ring around it, which is symmetric about the center.
            mirrored_index = -9 if centers is None else round(2 * centers[row]) - 1 - start
            mirrored_steps = np.abs(
                row_steps[max(mirrored_index - 1, 0) : max(mirrored_index + 2, 0)]
            )
            is_unverifiable = centers is not None and not len(mirrored_steps)
            if is_unverifiable and not _is_rectangular(
                offsets, median_gradients[row], start, step_stds[row, start]
            ):
                continue
            if mirrored_steps.max(initial=0) < max(
                0.4 * abs(row_steps[start]), 3 * step_stds[row, start]
            ):
                stripes[row, start + 1 : stop] = offsets
    return stripes


def _is_rectangular(offsets: Doubles, gradients: Doubles, start: int, step_std: float) -> bool:
    """Return whether a stripe has sharp sides on a smooth background, unlike a tube wall."""
    peak, stop = np.abs(offsets).max(), start + len(offsets) + 1
    neighbors = np.r_[gradients[max(start - 4, 0) : start], gradients[stop : stop + 4]]
    has_sharp_sides = np.abs(offsets[[0, -1]]).min() > 0.4 * peak
    return bool(has_sharp_sides and np.ptp(neighbors) < 0.1 * peak + 5 * step_std)


def _integrate_stripe(
    start: int, steps: Doubles, gradients: Doubles, step_std: float
) -> Doubles | None:
    """Sum `steps` from `start` until they cancel; return the offsets, or None if not a stripe."""
    offsets = np.cumsum(steps[start : start + _MAX_STRIPE_WIDTH + 1])
    peaks = np.maximum.accumulate(np.abs(offsets))
    is_at_baseline = np.abs(offsets) < np.minimum(0.2 * peaks + 2 * step_std, 0.45 * peaks)
    width = int(np.argmax(is_at_baseline))
    left, right = (
        gradients[max(start - 3, 0) : start],
        gradients[start + width + 1 : start + width + 4],
    )
    if not (width and len(left) and len(right)):
        return None
    # A tube wall is equally sharp, but the gradients on its two sides differ.
    if (
        abs(np.median(left) - np.median(right)) * math.sqrt(width)
        > 0.35 * peaks[width] + 2 * step_std
    ):
        return None
    return offsets[:width] - offsets[width] * np.arange(1, width + 1) / (width + 1)
