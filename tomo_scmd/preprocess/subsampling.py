"""Subsample and chunk (views, rows, columns) data for statistics that need few rays."""

import numpy as np

from tomo_scmd.array_types import Array, Doubles

_TARGET_SAMPLE_SIZE = 100_000
_MIN_SAMPLE_VIEWS = 64
_MIN_CONSECUTIVE_VIEWS = 32


def select_staggered_views(
    data: Array, weights: Array, angles_deg: Doubles
) -> tuple[Array, Array, Doubles]:
    """Select a different range of consecutive views from each row.

    The ranges are staggered so that the subsample still includes all rows and all directions.

    Args:
        data: Line integrals sorted by angle, shape (views, rows, columns).
        weights: Ray weights; same shape as `data`.
        angles_deg: View angles, shape (views,).

    Returns:
        The subsampled data and weights, and uniform angles with the mean step of `angles_deg`.
        The inputs are returned if they are already small or all selected weights are zero.
    """
    view_count, row_count, column_count = data.shape
    range_length = max(
        _TARGET_SAMPLE_SIZE // (row_count * column_count),
        -(-view_count // row_count),
        _MIN_CONSECUTIVE_VIEWS,
    )
    if range_length >= view_count:
        return data, weights, angles_deg
    indices = (
        np.arange(range_length)[:, None]
        + np.linspace(0, view_count - range_length, row_count).astype(int),
        np.arange(row_count),
    )
    if not weights[indices].any():
        return data, weights, angles_deg
    return (
        data[indices],
        weights[indices],
        np.arange(range_length) * np.ptp(angles_deg) / (view_count - 1),
    )


def compute_view_stride(data: Array) -> int:
    """Return the largest view stride that leaves enough views and values to represent each row."""
    return max(min(len(data) // _MIN_SAMPLE_VIEWS, data.size // _TARGET_SAMPLE_SIZE), 1)


def split_into_view_chunks(data: Array) -> list[Array]:
    """Split `data` into chunks of a few views, to limit the size of temporary arrays.

    The estimators may run on a worker thread, whose freed memory the solver's thread cannot reuse.
    """
    return np.array_split(data, min(-(-data.size // _TARGET_SAMPLE_SIZE), len(data)))
