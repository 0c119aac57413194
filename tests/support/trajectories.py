"""Per-view vectors and analytic projections of balls, written without the package's geometry."""

import numpy as np

# (value, x, y, z, radius), for a field of view of radius 16.
BALLS = [
    (1.0, 5, 3, 0, 5),
    (0.6, -6, -4, 4, 4),
    (0.8, -3, 7, -5, 3.5),
    (1.0, 4, -8, -6, 3),
    (0.7, 8, -2, 8, 3),
]


def make_vectors(angles_deg, pitch=0, inclination_deg=0, is_cone=True, row_offset=0):
    """Return (views, 12) vectors with a pixel of 1 at the axis, and a magnification of 2 or 1."""
    angles, inclination = np.deg2rad(angles_deg), np.deg2rad(inclination_deg)
    sin, cos, zero = np.sin(angles), np.cos(angles), np.zeros(len(angles))
    level, up = np.stack([-sin, cos, zero], 1), np.array([0, 0, 1.0])
    ray = level * np.cos(inclination) + up * np.sin(inclination)
    across, along = (
        np.stack([cos, sin, zero], 1),
        up * np.cos(inclination) - level * np.sin(inclination),
    )
    target = np.outer((angles - (angles.min() + angles.max()) / 2) * pitch / (2 * np.pi), up)
    if not is_cone:
        return np.hstack([ray, target, across, along])
    center = target + 70 * ray + 2 * row_offset * along
    return np.hstack([target - 70 * ray, center, 2 * across, 2 * along])


def project_balls(balls, vectors, rows, columns, is_cone=True, noise=0):
    """Return (views, rows, columns) chord sums, with Gaussian noise relative to their RMS."""
    first, center, across, along = vectors.reshape(-1, 4, 1, 1, 3).swapaxes(0, 1)
    row_offsets, column_offsets = (np.arange(n)[:, None] - (n - 1) / 2 for n in (rows, columns))
    pixels = center + column_offsets * across + row_offsets[:, None] * along
    rays = pixels - first if is_cone else first
    rays, data = rays / np.linalg.norm(rays, axis=-1, keepdims=True), 0
    for value, *position, radius in balls:
        squared_distances = np.square(np.cross(pixels - position, rays)).sum(axis=-1)
        data = data + 2 * value * np.sqrt(np.maximum(radius**2 - squared_distances, 0))
    return data + np.random.default_rng(0).normal(0, noise * np.sqrt(np.mean(data**2)), data.shape)


def rasterize_balls(balls, shape, center_z=0):
    """Return the (z, y, x) means of unit voxels, from 3³ samples each."""
    z, y, x = np.meshgrid(
        *((np.arange(3 * n) + 0.5) / 3 - n / 2 for n in shape), indexing="ij", sparse=True
    )
    fine = sum(
        value * ((x - a) ** 2 + (y + b) ** 2 + (z + center_z - c) ** 2 < radius**2)
        for value, a, b, c, radius in balls
    )
    return fine.reshape(shape[0], 3, shape[1], 3, shape[2], 3).mean(axis=(1, 3, 5))
