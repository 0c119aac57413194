"""The rotation axis of per-view vectors, and positions and angles relative to it."""

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.geometry.projective import dot_rows, normalize_rows

_Z_AXIS = np.array([0.0, 0.0, 1.0])


def rotate_views(vectors: Doubles, rotations: Doubles) -> Doubles:
    """Rotate the four vectors of each view by its rotation vector, in radians."""
    from scipy.spatial.transform import Rotation  # Slow to import.

    matrices = Rotation.from_rotvec(rotations).as_matrix()
    return np.asarray(vectors.reshape(-1, 4, 3) @ matrices.swapaxes(1, 2)).reshape(-1, 12)


def fit_rotation_axis(directions: Doubles) -> Doubles:
    """Return z, unless the unit `directions` lie on a circle around a clearly different axis."""
    variances, axes = np.linalg.eigh(np.cov(directions.T, bias=True) + np.zeros((3, 3)))
    is_circle = variances[1] > max(10 * variances[0], 1e-9)
    if not is_circle or abs(axes[2, 0]) > 0.7:
        return _Z_AXIS
    return np.asarray(axes[:, 0] * np.sign(axes[np.abs(axes[:, 0]).argmax(), 0]))


def compute_azimuths_deg(axis: Doubles, directions: Doubles) -> Doubles:
    """Return the rotation angle about `axis` at which the central ray has these `directions`."""
    first = normalize_rows(np.cross([0, 1, 0], axis) + 1e-12 * np.eye(3)[0])
    first = normalize_rows(first - axis * (first @ axis))
    second = np.cross(axis, first)
    return np.asarray(np.rad2deg(np.arctan2(-directions @ first, directions @ second)))


def intersect_axis(axis: Doubles, starts: Doubles, directions: Doubles) -> Doubles:
    """Return the position along `axis` that is nearest to each ray; 0 for a ray along it."""
    directions = normalize_rows(directions)
    cosines = dot_rows(directions, axis)
    numerators = dot_rows(starts, axis) - cosines * dot_rows(starts, directions)
    return np.where(cosines**2 < 0.99, numerators / np.maximum(1 - cosines**2, 0.01), 0)


def find_height_range(starts: Doubles, directions: Doubles, radius: float) -> Doubles:
    """Return the lowest and the highest z of (..., 3) rays within `radius` of the z axis."""
    level_lengths = np.linalg.norm(directions[..., :2], axis=-1)
    level_lengths = np.maximum(level_lengths, 1e-9 * np.abs(directions[..., 2]))
    distances = -dot_rows(starts[..., :2], directions[..., :2]) / level_lengths
    squared_offsets = dot_rows(starts[..., :2], starts[..., :2]) - distances**2
    half_chords = np.sqrt(np.maximum(radius**2 - squared_offsets, 0))
    ends = distances + np.multiply.outer([-1, 1], half_chords)
    heights = starts[..., 2] + ends * directions[..., 2] / level_lengths
    return np.array([heights.min(), heights.max()])
