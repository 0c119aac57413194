"""Estimate an uneven air level: a parabola along the detector that changes linearly over the scan.

It is measured on the outer columns and interpolated across the object. A level that is highest in
the middle of the detector is never corrected, because a wide, faint object gives the same data.
"""

import math
from collections.abc import Sequence

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.preprocess.stripe_bands import ViewGroups

_EDGE_FRACTION, _MIN_EDGE_COLUMNS = 0.12, 6
# The profile's range must exceed this multiple of the fit's RMS residual, and lie between these
# fractions of the object's largest line integral.
_MIN_RANGE_TO_RESIDUAL = 4
_MIN_RELATIVE_RANGE, _MAX_RELATIVE_RANGE = 0.003, 0.4


def estimate_air_profile(groups: ViewGroups, positions: Doubles) -> tuple[float, ...] | None:
    """Fit the air level of a sample.

    Args:
        groups: The sample's mean line integrals in groups of views.
        positions: The columns' coordinates, from -1 to 1 over the uncropped detector.

    Returns:
        The coefficients for `evaluate_air_profile`; None if the level is even or cannot be told
        from the object.
    """
    width = max(round(_EDGE_FRACTION * len(positions)), _MIN_EDGE_COLUMNS)
    edges = np.r_[:width, -width:0]
    profiles, design = np.median(groups.means, axis=1), np.vander(positions, 3, increasing=True)
    inverse = np.linalg.pinv(design[edges])
    fits = profiles[:, edges] @ inverse.T
    residual = float(np.std(profiles[:, edges] - fits @ design[edges].T))
    tilts, curvatures = fits[:, 1], fits[:, 2]
    curvature_error = residual * np.linalg.norm(inverse[2])
    # A truncated object has a negative curvature in some views, or a tilt that turns with it.
    if not (curvatures.min() > curvature_error and curvatures.mean() > 4 * curvature_error):
        if abs(curvatures.mean()) > 3 * curvature_error or np.ptp(tilts) > abs(tilts.mean()) / 2:
            return None
        fits = np.pad(profiles[:, edges] @ np.linalg.pinv(design[edges, :2]).T, [(0, 0), (0, 1)])
    change, mean = np.polyfit(groups.phases, fits, 1)
    levels = (mean + groups.phases[:, None] * change) @ design.T
    level_range = float(np.ptp(design @ mean))
    attenuations = profiles - levels
    contrast = float(attenuations.max())
    min_range = max(_MIN_RANGE_TO_RESIDUAL * residual, _MIN_RELATIVE_RANGE * contrast)
    if not min_range < level_range < _MAX_RELATIVE_RANGE * contrast:
        return None
    # Air follows the model up to the noise in each outer band, and is the lowest part of the data.
    bands = attenuations[:, edges].reshape(len(profiles), 2, width)
    noise = np.std(np.diff(bands, 2)) / math.sqrt(6)
    misfit = np.std(bands - bands.mean(axis=2, keepdims=True))
    if (
        misfit > 1.2 * noise + 0.02 * level_range
        or np.quantile(attenuations, 0.05) < -level_range / 2
    ):
        return None
    return tuple(float(f"{value:.3g}") for value in (*mean[1:], *change))


def evaluate_air_profile(
    coefficients: Sequence[float], phases: Doubles, positions: Doubles
) -> Doubles:
    """Return the (views, columns) level a x + b x² + t (c + d x + e x²), for phases t.

    A constant is added that makes it zero at the lower edge, where `air_offset` is measured.
    """
    tilt, curvature = coefficients[:2]
    mean, change = np.reshape([abs(tilt) - curvature, *coefficients], (2, 3))
    return np.asarray((mean + phases[:, None] * change) @ np.vander(positions, 3, True).T)
