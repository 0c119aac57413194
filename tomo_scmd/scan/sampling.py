"""Selection of the few detector rows on which estimates are based."""

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices, Mask, get_spaced_indices
from tomo_scmd.scan.flat_field import compute_row_illumination

MAX_SAMPLE_ROWS = 12
_MAX_SAMPLE_VALUES = 6_000_000


def count_sample_rows(views: int, columns: int, min_count: int = 6) -> int:
    """Return the number of rows to sample, from `min_count` to `MAX_SAMPLE_ROWS`."""
    return int(np.clip(_MAX_SAMPLE_VALUES // (views * columns), min_count, MAX_SAMPLE_ROWS))


def compute_row_contrast(views: Array, beam: Array | None) -> Doubles:
    """Return each row's largest standard deviation in `views`, (views, rows, columns).

    Rows that are dim in the open `beam` are scaled down, because more of their variation is noise.
    """
    contrast: Doubles = views.std(axis=2, dtype=float).max(axis=0)
    illumination = (
        np.zeros(1) if beam is None else np.nan_to_num(compute_row_illumination(beam), posinf=0)
    )
    if not illumination.any():
        return contrast
    return contrast * np.minimum(2 * illumination / illumination.max(), 1)


def select_representative_rows(
    contrast: Doubles, max_count: int, is_usable: Mask | None = None, near_row: float | None = None
) -> Indices:
    """Return the ascending indices of rows with at least 30% of the maximum contrast.

    Args:
        contrast: The result of `compute_row_contrast`, shape (rows,).
        max_count: The maximum number of rows. They are evenly spaced among the candidates.
        is_usable: Whether each row has any valid value. Default: all have.
        near_row: If given, select up to four candidates nearest to this row instead.
    """
    if is_usable is not None:
        contrast = np.where(is_usable, contrast, -1)
    rows = np.flatnonzero(contrast >= 0.3 * contrast.max())
    if near_row is not None:
        return np.sort(
            rows[np.argsort(np.abs(rows - near_row), kind="stable")[: min(max_count, 4)]]
        )
    return rows[get_spaced_indices(len(rows), max_count)]
