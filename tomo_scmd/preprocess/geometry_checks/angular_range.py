"""Estimate the angular range of a scan without angles by comparing its first and last views."""

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.preprocess.array_statistics import bin_array


def estimate_last_angle(data: Array) -> float | None:
    """Estimate the last angle, assuming uniform steps from 0° over 180° or 360°.

    Args:
        data: Line integrals in acquisition order, shape (views, rows, columns).

    Returns:
        180 or 360 if the scan includes its endpoint, one step less if it does not, or None if
        the data matches neither range.
    """
    view_count, _, column_count = data.shape
    if view_count < 12 or column_count < 16:
        return None
    coarse = bin_array(data, max(column_count // 256, 1)).astype(float)
    coarse -= coarse.mean(axis=2, keepdims=True)
    step_norms = np.linalg.norm(np.diff(coarse, axis=0).reshape(view_count - 1, -1), axis=1)
    distances = np.linalg.norm((coarse - coarse[0]).reshape(view_count, -1), axis=1)
    tolerance = 1.6 * np.quantile(step_norms, 0.9)
    mirrored = _mirror_and_register(coarse[:2], coarse[-1])
    matches_half_turn = np.linalg.norm(
        mirrored[0] - coarse[-1]
    ) <= tolerance + 0.02 * np.linalg.norm(coarse[0])
    if distances[-1] <= tolerance and distances[-1] < 0.5 * distances.max():
        repeats_at_midpoint = (
            distances[view_count // 2 - 1 : view_count // 2 + 2].min() <= tolerance
        )
        midpoint_residual = (
            _mirror_and_register(coarse[:1], coarse[view_count // 2])[0] - coarse[view_count // 2]
        )
        is_mirrored_at_midpoint = np.linalg.norm(midpoint_residual) <= 1.5 * tolerance
        if repeats_at_midpoint and not is_mirrored_at_midpoint:
            return None  # The scan covers 720°.
        if is_mirrored_at_midpoint or not matches_half_turn:
            return 360 * _estimate_range_fraction(coarse[:2], coarse[-2:], view_count)
    return (
        180 * _estimate_range_fraction(mirrored, coarse[-2:], view_count)
        if matches_half_turn
        else None
    )


def is_seam_continuous(data: Array) -> bool:
    """Return whether the mirrored first views continue the last ones, as after a half turn.

    The mirrored views are held out: their second differences with the last views must be no larger
    than those within the scan. Each row is registered by itself, which tolerates a tilted axis.

    Args:
        data: Line integrals in acquisition order, shape (views, rows, columns).
    """
    coarse = bin_array(data, max(data.shape[2] // 256, 1))
    gradients = gaussian_filter1d(coarse, 2, order=1, mode="nearest", output=float)
    column_count = gradients.shape[2]
    curvatures = np.square(np.diff(gradients, 2, axis=0)).mean(axis=(1, 2))
    last, mirrored = gradients[-2:], -gradients[:3, :, ::-1]
    # All shifts of up to half the width, in steps of 1/8 column.
    upsampled = 8 * fft.irfft(fft.rfft(mirrored, 2 * column_count), 16 * column_count)
    shifts = np.arange(-4 * column_count, 4 * column_count)
    spectra = fft.rfft([last[1], mirrored[0]], 2 * column_count)
    correlations = fft.irfft(spectra[0] * spectra[1].conj(), 16 * column_count)
    best_shifts = shifts[np.argmax(correlations[:, shifts], axis=1)]
    mismatches = np.zeros(2)  # With and without the end point of the half turn.
    for row, best_shift in enumerate(best_shifts):
        indices = 8 * np.arange(column_count) - (best_shift + np.arange(-24, 25))[:, None]
        shifted = upsampled[:, row][:, indices]
        overlap = (indices >= 0) & (indices <= 8 * (column_count - 1))
        for first in 0, 1:
            squares = (last[0, row] - 2 * last[1, row] + shifted[first]) ** 2
            squares += (last[1, row] - 2 * shifted[first] + shifted[first + 1]) ** 2
            mismatches[first] += np.min((squares * overlap).sum(axis=1) / (2 * overlap.sum(axis=1)))
    tolerance = 1.6**2 * np.quantile(curvatures, 0.9) + 0.08**2 * np.square(gradients[0]).mean()
    return bool(mismatches.min() / len(best_shifts) <= tolerance)


def _mirror_and_register(views: Doubles, target: Doubles) -> Doubles:
    """Mirror `views` about the column at which `views[0]` best matches the frame `target`."""
    flipped, column_count = views[..., ::-1], target.shape[1]
    gradients = np.gradient(target, axis=1), np.gradient(flipped[0], axis=1)
    correlation = sum(np.correlate(a, b, "same") for a, b in zip(*gradients, strict=True))
    columns = np.arange(column_count, dtype=float)

    def shift_flipped_views(shift: float) -> Doubles:
        shifted = np.apply_along_axis(
            lambda profile: np.interp(columns - shift, columns, profile), 2, flipped
        )
        return shifted - shifted.mean(axis=2, keepdims=True)

    shifts = np.argmax(correlation) - column_count // 2 + np.linspace(-1, 1, 9)
    return min(
        map(shift_flipped_views, shifts), key=lambda shifted: np.linalg.norm(shifted[0] - target)
    )


def _estimate_range_fraction(first_views: Doubles, last_views: Doubles, view_count: int) -> float:
    """Return 1 if the last view repeats the first, otherwise (view_count - 1) / view_count."""
    span = first_views[1] - last_views[0]
    # `span` covers two angular steps if the endpoint is included, and three if it is not. The
    # difference between the last and first views is then 0 or about a third of `span`.
    gap_fraction = np.sum((first_views[0] - last_views[1]) * span) / (np.sum(span**2) + 1e-300)
    return 1.0 if gap_fraction < 0.13 else (view_count - 1) / view_count
