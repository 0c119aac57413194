"""Redundancy weights for FBP, which give every line through the object the same total weight.

One formula covers nonuniform angles, multiple rotations, fan-beam short scans and offset detectors.
Each view is weighted by the arc around it. A line that is measured in both directions is divided
smoothly between its two conjugate rays, by the distance of each from the edge of the measured data.
"""

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.geometry import Geometry

_TAPER_DEG = 15.0


class AngularCoverage:
    """The arcs of the circle that a scan's views cover. `arcs_deg` has the length for each view."""

    def __init__(self, angles_deg: Doubles) -> None:
        # Views at the same angle modulo 360°, as in a second rotation, divide its arc equally.
        self._angles, unique_indices, repeat_counts = np.unique(
            np.round(angles_deg, 4) % 360, return_inverse=True, return_counts=True
        )
        spacings = np.diff(self._angles, append=self._angles[0] + 360)
        median_spacing = np.quantile(spacings, 0.5, method="lower")
        is_gap = spacings > max(2.5 * np.quantile(spacings, 0.85, method="lower"), 10)
        half_arcs = np.where(is_gap, median_spacing, spacings) / 2
        self.arcs_deg: Doubles = ((half_arcs + np.roll(half_arcs, 1)) / repeat_counts)[
            unique_indices
        ]
        self._gap_starts = (self._angles + half_arcs)[is_gap]
        self._gap_widths = (spacings - 2 * half_arcs)[is_gap]

    def compute_taper(self, angles_deg: Doubles) -> Doubles:
        """Return 1 inside a covered arc, decreasing smoothly to 0 over its last `_TAPER_DEG`."""
        distance = np.full_like(angles_deg, np.inf)
        for start, width in zip(self._gap_starts, self._gap_widths, strict=True):
            center_distance = np.abs((angles_deg - start - width / 2 + 180) % 360 - 180)
            distance = np.minimum(distance, center_distance - width / 2)
        return _compute_smooth_step(distance / _TAPER_DEG)


def _compute_smooth_step(values: Doubles) -> Doubles:
    return np.sin(np.pi / 2 * np.clip(values, 0, 1)) ** 2


def compute_redundancy_weights(geometry: Geometry) -> Doubles:
    """Return (views, columns) weights in radians. Those of the central ray sum to π."""
    coverage = AngularCoverage(geometry.angles_deg)
    overlap = min(geometry.center + 0.5, geometry.columns - 0.5 - geometry.center)
    taper_width = np.clip(2 * overlap, 1, max(geometry.columns / 8, 12))

    def compute_window(angles_deg: Doubles, columns: Doubles) -> Doubles:
        edge_distance = np.minimum(columns + 0.5, geometry.columns - 0.5 - columns)
        return coverage.compute_taper(angles_deg) * _compute_smooth_step(
            edge_distance / taper_width
        )

    def compute_weights(columns: Doubles) -> Doubles:
        angles_deg = geometry.angles_deg[:, None]
        fan_angles = geometry.compute_fan_angles(columns) if geometry.divergence else 0
        conjugate_deg = angles_deg + 180 - 2 * np.rad2deg(fan_angles)
        window = compute_window(angles_deg, columns) + 1e-12
        fractions = window / (window + compute_window(conjugate_deg, 2 * geometry.center - columns))
        return fractions * coverage.arcs_deg[:, None]

    # This normalization preserves the mean of the image if an angular range is missing.
    scale = np.pi / compute_weights(np.array([geometry.center])).sum()
    return compute_weights(np.arange(geometry.columns, dtype=float)) * float(scale)
