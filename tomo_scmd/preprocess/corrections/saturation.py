"""Restore the flats and the rays that a saturated detector clipped."""

import numpy as np

from tomo_scmd.array_types import Array, Mask

# The mean of flats is within this fraction of the saturation level if most of them are clipped.
_MIN_CLIPPED_MEAN = 0.997
# A row's profile is extrapolated if this fraction of its pixels is lit and not clipped.
_MIN_PROFILE_FRACTION = 0.2
MAX_OVEREXPOSURE = 3.0
_SLOPE_WINDOW_DIVISOR, _MIN_SLOPE = 28, 8


def find_clipped_pixels(flats: Array, saturation: float) -> Mask:
    """Return where the mean `flats`, before dark subtraction, are at `saturation`."""
    return flats >= _MIN_CLIPPED_MEAN * saturation


def restore_clipped_beam(beam: Array, is_clipped: Mask, overexposure: float) -> None:
    """Raise the clipped pixels of the dark-subtracted (rows, columns) `beam`, in place.

    Where enough of a row is not clipped, they follow a Gaussian that is fitted to that part.
    Otherwise they are multiplied by `overexposure`.
    """
    coordinates = np.linspace(-1, 1, beam.shape[1])
    for row in np.flatnonzero(is_clipped.any(axis=1)):
        profile, clipped = beam[row], is_clipped[row]
        is_measured = ~clipped & (profile > 0.5 * np.fmax.reduce(profile[clipped]))
        if is_measured.sum() < max(_MIN_PROFILE_FRACTION * len(profile), 6):
            profile[clipped] *= overexposure
            continue
        fit = np.polynomial.Polynomial.fit(
            coordinates[is_measured], np.log(profile[is_measured]), 2
        )
        ratios = np.exp(np.minimum(fit(coordinates[clipped]), 80)) / profile[clipped]
        profile[clipped] *= np.clip(ratios, 1, MAX_OVEREXPOSURE)


def restore_clipped_rays(data: Array, is_clipped: Mask) -> None:
    """Estimate the line integrals of clipped rays, in place.

    Their values in `data`, (..., columns), are upper bounds. The square of an ellipse's line
    integral is a parabola in the column. So each run of measured rays is continued by one, and
    where that reaches zero, the ray is taken for air.
    """
    column_count = data.shape[-1]
    squares = np.square(np.nan_to_num(data, posinf=0, neginf=0)).reshape(-1, column_count)
    is_measured = np.pad(~is_clipped.reshape(-1, column_count), [(0, 0), (1, 1)])
    lines, bounds = np.nonzero(np.diff(is_measured))
    lines, ends = lines[::2], np.array([bounds[::2], bounds[1::2] - 1])
    # The arrays below have the shape (2, runs): the left and the right end of each run.
    directions, lengths = np.array([[-1], [1]]), ends[1] - ends[0] + 1
    window = np.minimum(max(column_count // _SLOPE_WINDOW_DIVISOR, 3), lengths // 2)
    edges, inner = squares[lines, ends], squares[lines, ends - directions * window]
    slopes = (inner - edges) / np.maximum(window, 1) * lengths / (lengths - window)
    sums = np.cumsum(squares, axis=1, dtype=float)
    means = (sums[lines, ends[1]] - sums[lines, ends[0]] + edges[0]) / lengths
    # An inclusion changes the slope at one end, whereas a wall or a coating changes both.
    references = np.array([slopes[::-1], 6 * np.maximum(means - edges, 0) / lengths])
    slopes = np.clip(slopes, 0.85 * references.min(axis=0), 1.15 * references.max(axis=0))
    # The least slope ends a tail that noise would make flat within an eighth of the detector.
    slopes = np.maximum(slopes, _MIN_SLOPE * edges / column_count)
    estimate = np.zeros_like(squares)
    for distance in range(1, column_count // _MIN_SLOPE + 1):
        values = edges - slopes * distance * (1 + distance / lengths)
        columns = ends + directions * distance
        # A lone ray that noise took below the saturation level is no object.
        is_used = (values > 0) & (columns >= 0) & (columns < column_count) & (window > 0)
        indices = np.broadcast_to(lines, ends.shape)[is_used], columns[is_used]
        np.maximum.at(estimate, indices, values[is_used].astype(np.float32))
    restored = np.sqrt(estimate.reshape(data.shape)[is_clipped])
    data[is_clipped] = np.minimum(restored, data[is_clipped])
