"""Angular coverage. A direction is an angle modulo 180°: opposite views measure similar lines."""

import numpy as np

from tomo_scmd.array_types import Doubles


def get_unique_directions(angles_deg: Doubles) -> Doubles:
    """Return the sorted unique directions in [0°, 180°), rounded to 0.01°."""
    return np.unique(np.round(angles_deg, 2) % 180)


def _compute_gaps(angles_deg: Doubles) -> tuple[Doubles, Doubles]:
    """Return the unique directions, and the cyclic difference from each to the next."""
    directions = get_unique_directions(angles_deg)
    return directions, np.diff(directions, append=directions[0] + 180)


def find_widest_gap(angles_deg: Doubles) -> tuple[float, float]:
    """Return the start and width, in degrees, of the widest direction range without a view."""
    directions, gaps = _compute_gaps(angles_deg)
    return float(directions[gaps.argmax()]), float(gaps.max())


def covers_all_directions(angles_deg: Doubles) -> bool:
    """Return whether there are at least 16 directions and no missing wedge between them."""
    directions, gaps = _compute_gaps(angles_deg)
    return len(directions) >= 16 and bool(gaps.max() <= max(4 * np.quantile(gaps, 0.8), 6))


def covers_full_turn(angles_deg: Doubles, max_gap_deg: float) -> bool:
    """Return whether all gaps between the angles, modulo 360°, are below `max_gap_deg`."""
    angles = np.unique(angles_deg % 360)
    return bool(np.diff(angles, append=angles[0] + 360).max() < max_gap_deg)
