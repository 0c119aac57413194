"""Detector rows that the beam does not reach, and the slices that are therefore not measured."""

import numpy as np

from tomo_scmd.array_types import Array, Indices, Mask
from tomo_scmd.geometry import Geometry

UNLIT_ROWS_MESSAGE = "Rows that the beam does not reach, and whose slices are not measured: {:,}."
_SEGMENT_WIDTH, _MAX_SEGMENTS = 8, 32
# A row is unlit if it has less than this fraction of the beam, and also a lower signal-to-noise
# ratio in one flat than this. Either alone describes a dim row, or a scan at low dose.
_MAX_RELATIVE_BEAM, _MAX_SIGNAL_TO_NOISE = 0.02, 7


def find_unlit_rows(beam: Array) -> Indices:
    """Return the unlit rows of `beam`, one dark-subtracted flat of the whole detector."""
    segment_count = min(beam.shape[1] // _SEGMENT_WIDTH, _MAX_SEGMENTS)
    if not segment_count or len(beam) < 2:
        return np.arange(0)
    columns = np.linspace(0, beam.shape[1] - 1, segment_count * _SEGMENT_WIDTH).astype(np.intp)
    segments = np.nan_to_num(beam[:, columns], posinf=0, neginf=0).astype(float)
    segments = segments.reshape(len(beam), segment_count, _SEGMENT_WIDTH)
    # The brightest segment, so that a row at the top of a round aperture counts as lit.
    levels = np.median(segments, axis=2).max(axis=1)
    is_unlit = levels < _MAX_RELATIVE_BEAM * levels.max()
    if is_unlit.any():
        values, level = segments[is_unlit], levels[is_unlit, None, None]
        values = np.where(values > 10 * (np.abs(level) + 1), level, values)  # Hot pixels.
        noise = 0.886 * np.median(np.abs(np.diff(values)).mean(axis=2), axis=1)
        is_unlit[is_unlit] = levels[is_unlit] <= _MAX_SIGNAL_TO_NOISE * noise
    return np.flatnonzero(is_unlit)


def find_unmeasured_slices(open_beam: Array, geometry: Geometry) -> Mask:
    """Return, for each row of `open_beam`, whether no ray measures its slice.

    In a cone beam, the slice of an unlit row between lit ones is measured if a lit row crosses it.
    """
    is_lit, rows = (open_beam > 0).any(axis=1), range(len(open_beam))
    is_unmeasured = np.asarray(~is_lit)
    for row in np.flatnonzero(is_unmeasured).tolist():
        crossing = geometry.get_required_rows(range(row, row + 1), rows)
        is_enclosed = is_lit[:row].any() and is_lit[row:].any()
        is_unmeasured[row] = not (is_enclosed and is_lit[crossing.start : crossing.stop].any())
    return is_unmeasured


def get_reflected_rows(open_beam: Array) -> Indices | None:
    """Map each unlit row to its mirror image in the nearest lit ones; None if there is no such row.

    Independent slices that are continued in this way have a free boundary. Slices without data
    would instead add their regularizer's cost to the lit neighbor, and so smooth it.
    """
    is_lit = (open_beam > 0).any(axis=1)
    if is_lit.all() or not is_lit.any():
        return None
    rows, lit_rows = np.arange(len(is_lit)), np.flatnonzero(is_lit)

    def find_nearest_lit(indices: Indices) -> Indices:
        return np.asarray(lit_rows[np.abs(indices[:, None] - lit_rows).argmin(axis=1)])

    nearest = find_nearest_lit(rows)
    return find_nearest_lit(2 * nearest - rows - np.sign(nearest - rows))
