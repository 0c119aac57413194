"""Detect zingers and other outliers: narrow spikes that occur in a single view."""

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices, Mask, get_spaced_indices
from tomo_scmd.preprocess.array_statistics import compute_robust_std
from tomo_scmd.runtime.jit import inline_function, kernel
from tomo_scmd.runtime.threads import run_parallel_for

_MAX_ZINGER_WIDTH = 3


def find_zingers(data: Array, angles_deg: Doubles, threshold: float, is_from_counts: bool) -> Mask:
    """Find narrow spikes that are absent from the adjacent views.

    Args:
        data: Line integrals, shape (views, rows, columns). Rows are processed independently.
        angles_deg: View angles, shape (views,).
        threshold: Minimum spike amplitude, in standard deviations of the noise.
        is_from_counts: Whether `data` was computed from counts, so that its noise increases with
            the attenuation.

    Returns:
        A mask with the shape of `data`. It is all false for fewer than 5 views or 16 columns.
    """
    view_count, row_count, column_count = data.shape
    is_zinger = np.zeros(data.shape, bool)
    if view_count < 5 or column_count < 16:
        return is_zinger
    order = np.argsort(angles_deg, kind="stable")
    sample_indices = get_spaced_indices(view_count - 2, 16)
    previous, current, following = (data[order[sample_indices + k]] for k in range(3))
    # For Poisson counts, the noise of a line integral p is proportional to exp(p / 2).
    noise_exponent = 0.5 * is_from_counts
    differences = np.diff(previous - 2 * current + following, axis=2) / np.sqrt(12)
    differences *= np.exp(-noise_exponent * np.clip(current[..., 1:], -20, 20))
    noise_stds = compute_robust_std(differences.swapaxes(0, 1).reshape(row_count, -1))[:, 0]
    air_levels, peak_levels = np.quantile(current, [0.01, 0.99], axis=(0, 2)).astype(np.float32)
    displacements = np.minimum(
        np.deg2rad(np.diff(angles_deg[order])) * column_count * 0.7 + 2, column_count
    )
    criteria = (
        (threshold * noise_stds).astype(np.float32),
        air_levels,
        0.02 * (peak_levels - air_levels),
        np.float32(noise_exponent),
    )
    arguments = (
        np.ascontiguousarray(data),
        order,
        displacements.astype(np.intp),
        *criteria,
        is_zinger,
    )
    run_parallel_for(_mark_zingers, view_count, *arguments, work=data.size)
    return is_zinger


@kernel
def _mark_zingers(
    start: int, stop: int, data: Array, order: Indices, displacements: Indices, thresholds: Array,
    air_levels: Array, min_amplitudes: Array, noise_exponent: float, is_zinger: Mask,
) -> None:  # fmt: skip
    """Set `is_zinger` for the views `order[start:stop]`.

    `displacements` bounds the columns by which a feature moves between adjacent views.
    `thresholds`, `air_levels` and `min_amplitudes` have one value per row.
    """
    view_count, row_count, column_count = data.shape
    for k in range(start, stop):
        # For the first and last views, both reference views are on the same side.
        previous_k, following_k = k - 1 if k > 0 else 2, k + 1 if k < view_count - 1 else k - 2
        radius = (
            2 * displacements[min(k, view_count - 2)]
            if k == 0 or k == view_count - 1
            else max(displacements[k - 1], displacements[k])
        )
        for row in range(row_count):
            current, previous, following = (
                data[order[k], row],
                data[order[previous_k], row],
                data[order[following_k], row],
            )
            for c in range(column_count):
                # A cheap test that rejects nearly all values: `amplitude` below is at most
                # `max_change`, and `threshold` is at least this linearized one.
                max_change = max(abs(current[c] - previous[c]), abs(current[c] - following[c]))
                if max_change <= thresholds[row] * (
                    1 + noise_exponent * min(current[c] - max_change, 20)
                ):
                    continue
                sign = np.float32(1 if 2 * current[c] > previous[c] + following[c] else -1)
                if sign * (2 * current[c] - previous[c] - following[c]) <= min_amplitudes[row]:
                    continue
                upper, lower = _compute_neighbor_range(previous, following, c, sign)
                amplitude = sign * current[c] - upper
                # A dark spike is often an object feature; one brighter than air almost never is.
                margin = (
                    6 if sign > 0 else 0.7 if current[c] < air_levels[row] - amplitude / 2 else 2
                )
                if amplitude <= margin * max(upper - lower, min_amplitudes[row] / 2):
                    continue
                threshold = thresholds[row] * np.exp(noise_exponent * np.minimum(sign * upper, 20))
                if amplitude > threshold and _is_narrow(current, c, sign, amplitude):
                    is_zinger[order[k], row, c] = not _is_object_feature(
                        current, previous, following, c, radius, sign, amplitude
                    )


@inline_function
def _compute_neighbor_range(
    previous: Array, following: Array, column: int, sign: float
) -> tuple[np.float32, np.float32]:
    """Return the second largest and the smallest of the six adjacent-view values, times `sign`.

    The largest is skipped because it may be a zinger too.
    """
    largest, second, smallest = np.float32(-np.inf), np.float32(-np.inf), np.float32(np.inf)
    for c in range(max(column - 1, 0), min(column + 2, len(previous))):
        for value in sign * previous[c], sign * following[c]:
            largest, second, smallest = (
                max(largest, value),
                max(second, min(largest, value)),
                min(smallest, value),
            )
    return second, smallest


@inline_function
def _get_neighbor(profile: Array, column: int, offset: int) -> float:
    """Return `profile[column + offset]`, negating `offset` if that index is out of bounds."""
    return profile[column + offset if 0 <= column + offset < len(profile) else column - offset]


@inline_function
def _is_narrow(profile: Array, column: int, sign: float, amplitude: float) -> bool:
    for direction in -1, 1:
        inner, outer = (
            _get_neighbor(profile, column, direction * _MAX_ZINGER_WIDTH),
            _get_neighbor(profile, column, direction * (_MAX_ZINGER_WIDTH + 1)),
        )
        if max(sign * (profile[column] - inner), sign * (profile[column] - outer)) < amplitude / 2:
            return False
    return True


@inline_function
def _is_object_feature(
    current: Array, previous: Array, following: Array, column: int, radius: int, sign: float,
    amplitude: float,
) -> bool:  # fmt: skip
    """Return whether the adjacent views explain the spike at `column`.

    A small feature also appears in both adjacent views, within `radius` columns. An edge-on plate
    has the same local sum as in those views. A zinger has neither property.
    """
    excess = 0.0
    for c in range(
        max(column - radius - _MAX_ZINGER_WIDTH, 0),
        min(column + radius + _MAX_ZINGER_WIDTH + 1, len(current)),
    ):
        excess += current[c] - (previous[c] + following[c]) / 2
    threshold = 0.3 * amplitude
    if abs(excess) < threshold:
        return True
    return _has_spike(previous, column, radius, sign, threshold) and _has_spike(
        following, column, radius, sign, threshold
    )


@inline_function
def _has_spike(profile: Array, column: int, radius: int, sign: float, threshold: float) -> bool:
    for c in range(max(column - radius, 0), min(column + radius + 1, len(profile))):
        left_prominence = sign * (profile[c] - _get_neighbor(profile, c, -_MAX_ZINGER_WIDTH))
        right_prominence = sign * (profile[c] - _get_neighbor(profile, c, _MAX_ZINGER_WIDTH))
        # On a gradient, a spike need not be a local maximum, so also test the summed prominence.
        # Its threshold is higher to exclude the base of an edge, which has half that sum.
        if (
            min(left_prominence, right_prominence) > threshold
            or left_prominence + right_prominence > 5 * threshold
        ):
            return True
    return False
