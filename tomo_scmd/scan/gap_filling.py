"""Interpolation of invalid values, for the methods that do not support weights."""

import numpy as np

from tomo_scmd.array_types import Array, Mask, as_stack


def fill_invalid_values(data: Array, is_invalid: Mask) -> None:
    """Interpolate `data` where `is_invalid`, and clear those flags; both in place.

    Interpolation is linear along the last axis. Entirely invalid lines use the preceding axes.
    """
    data[is_invalid] = 0
    for axis in reversed(range(data.ndim)):
        lines, gaps = np.moveaxis(data, axis, -1), np.moveaxis(is_invalid, axis, -1)
        for plane, plane_gaps in zip(as_stack(lines), as_stack(gaps), strict=True):
            is_fillable = plane_gaps.any(axis=1) & ~plane_gaps.all(axis=1)
            if is_fillable.any():
                plane[is_fillable] = _interpolate_lines(plane[is_fillable], plane_gaps[is_fillable])
                plane_gaps[is_fillable] = False
        if not is_invalid.any():
            return


def _interpolate_lines(lines: Array, gaps: Mask) -> Array:
    # One np.interp call handles all lines: at 1e9 apart, their mutual influence is negligible.
    coordinates = np.arange(lines.shape[1]) + 1e9 * np.arange(len(lines))[:, None]
    lines[gaps] = np.interp(coordinates[gaps], coordinates[~gaps], lines[~gaps])
    return lines
