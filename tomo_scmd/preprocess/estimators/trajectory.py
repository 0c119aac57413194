"""First estimates of a helical pitch and of a center, from sums over the views' columns or rows."""

import numpy as np

from tomo_scmd.array_types import Array, Doubles

# The largest pitch that is tested, in detector heights per turn.
_MAX_PITCH = 2.5
# A helix must explain these fractions of the variance that a circle leaves, and of all variance.
_MIN_RELATIVE_DECREASE, _MIN_EXPLAINED_FRACTION = 0.3, 0.25


def estimate_helical_pitch(data: Array, angles_deg: Doubles) -> float:
    """Return the travel per turn, in rows, that best aligns the views' sums along each row.

    Args:
        data: Line integrals, shape (views, rows, columns).
        angles_deg: The angle of each view.

    Returns:
        A pitch that is positive if the detector rises with the angle; 0 if no travel is evident.
    """
    profiles = np.diff(data.sum(axis=2, dtype=float), axis=1)
    turns, row_count = (angles_deg - angles_deg.min()) / 360, profiles.shape[1]
    if row_count < 4 or not turns.any():
        return 0.0

    def compute_variance(pitch: float) -> float:
        """Return the variance among the values that `pitch` puts at the same height."""
        heights = (np.arange(row_count) + pitch * turns[:, None]).ravel()
        bins = np.round(2 * (heights - heights.min())).astype(np.intp)
        counts, sums = np.bincount(bins), np.bincount(bins, profiles.ravel())
        squares = np.square(profiles).sum() - (sums**2 / np.maximum(counts, 1)).sum()
        return float(squares / max(profiles.size - np.count_nonzero(counts), 1))

    count = min(int(2 * _MAX_PITCH * row_count * turns.max()), 1000)
    pitches = np.linspace(-1, 1, 2 * count + 1) * _MAX_PITCH * row_count
    variances = np.array([compute_variance(pitch) for pitch in pitches])
    decrease = compute_variance(0) - variances.min()
    min_decrease = max(
        _MIN_RELATIVE_DECREASE * compute_variance(0), _MIN_EXPLAINED_FRACTION * profiles.var()
    )
    return float(pitches[variances.argmin()]) if decrease > min_decrease else 0.0


def estimate_symmetry_column(data: Array) -> float:
    """Return the column about which the mean of (views, rows, columns) `data` is most symmetric.

    Over whole turns, that is the rotation axis, whatever the travel or the inclination.
    """
    profile, count = data.mean(axis=(0, 1), dtype=float), data.shape[2]
    doubled_centers, errors = range(count // 3, 2 * count - 1 - count // 3), []
    for doubled in doubled_centers:
        overlap = profile[max(doubled - count + 1, 0) : doubled + 1]
        errors.append((np.var(overlap - overlap[::-1]) + 1e-30) / (np.var(overlap) + 1e-30))
    return doubled_centers[int(np.argmin(errors))] / 2
