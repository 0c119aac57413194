"""Recognize a plate that is wider than the detector, from the level of each view.

A plate adds the same path length to every ray of a view, as a change of the beam or of the air
level does. It differs from those by its dependence on the angle: 1 / cos(angle - face-on angle).
"""

from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Doubles, get_spaced_indices

_MAX_FITTED_VIEWS = 180
# Beyond 70° from face-on, the ends of a finite plate come into view.
_MIN_COSINE = 0.34
# Within about 9° of edge-on, the secant law cannot hold for any real plate.
_EDGE_ON_COSINE = 0.15


class SlabFit(NamedTuple):
    """The model `level = offset + thickness / |cos(angle - face-on angle)|`."""

    offset: float
    thickness: float
    has_edge_on_views: bool


def fit_slab(levels: Doubles, angles_deg: Doubles) -> SlabFit | None:
    """Fit the secant law to the views' `levels`; return None unless it explains them.

    Args:
        levels: Line integrals that represent each view, shape (views,).
        angles_deg: View angles in any order, shape (views,).
    """
    if len(levels) < 9:
        return None
    order = np.argsort(angles_deg, kind="stable")[
        get_spaced_indices(len(levels), _MAX_FITTED_VIEWS)
    ]
    levels = levels[order] - (median := np.median(levels))
    noise_variance = (1.4826 * np.median(np.abs(np.diff(levels, 2)))) ** 2 / 6
    if levels.var() <= 2 * noise_variance:
        return None
    tilts = np.deg2rad((angles_deg[order] - np.arange(180)[:, None] + 90) % 180 - 90)
    is_used = np.cos(tilts) >= _MIN_COSINE
    # A single flank is monotonic, as drift usually is.
    has_both_flanks = np.all([(is_used & (sign * tilts > 0.4)).any(axis=1) for sign in (1, -1)], 0)
    is_candidate = has_both_flanks & (is_used.mean(axis=1) >= 0.6)
    if not is_candidate.any():
        return None
    cosines, is_used = np.cos(tilts[is_candidate]), is_used[is_candidate]
    weights = is_used / is_used.sum(axis=1, keepdims=True)
    secants = 1 / np.maximum(cosines, _MIN_COSINE)
    mean_secants, mean_levels = np.vecdot(weights, secants), weights @ levels
    x, y = secants - mean_secants[:, None], levels - mean_levels[:, None]
    thicknesses = np.maximum(np.vecdot(weights, x * y) / np.vecdot(weights, x**2), 0)
    variances = np.vecdot(weights, y**2) + 1e-300
    residuals = np.vecdot(weights, (y - thicknesses[:, None] * x) ** 2)
    best = int(np.argmin(residuals / variances))
    if residuals[best] > min(0.02 * variances[best] + 1.7 * noise_variance, variances[best] / 2):
        return None
    return SlabFit(
        float(median + mean_levels[best] - thicknesses[best] * mean_secants[best]),
        float(thicknesses[best]),
        bool(cosines[best].min() < _EDGE_ON_COSINE),
    )
