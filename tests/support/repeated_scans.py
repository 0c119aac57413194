"""Repeated scans of one object, and how often their images show added balls."""

import numpy as np

import tomo_scmd as tomo
from tests.support import ground_truth
from tomo_scmd.simulation.simulate import DetectorModel

_CYLINDER_RADIUS = 0.45  # In detector widths.


def add_noise(clean, seed, rows=None, **detector):
    model = DetectorModel.from_values(seed=seed, **detector)
    return model.create_scan(clean.data.astype(float), clean.geometry, clean.truth)


def simulate_cylinder(geometry, rows=None):
    """Return the exact scan of a uniform cylinder whose line integrals reach 2."""
    radius = _CYLINDER_RADIUS * geometry.columns * geometry.axis_pixel_size
    data = ground_truth.project_ellipses([(1 / radius, 0, 0, radius, radius)], geometry)
    return tomo.Scan(data if rows is None else np.repeat(data[:, None], rows, axis=1), geometry)


def measure_found_fraction(clean, recipe, radius, contrast, scan_count, **detector):
    """Return the fraction of balls in the cylinder `clean` that keep half of their contrast.

    They are alternately bright and dark, lie off the voxel centers, and have exact projections.
    """
    geometry, size = clean.geometry, clean.geometry.columns
    voxel_size, middle = geometry.axis_pixel_size, clean.rows // 2
    y, x = (size - 1) / 2 - np.indices((size, size))
    found = []
    for seed in range(100, 100 + scan_count):
        rng, spacing = np.random.default_rng(seed), 2 * radius + 14
        grid = np.arange(-size / 2, size / 2, spacing) + rng.uniform(0, spacing, (2, 1))
        balls = [
            (contrast * (-1) ** (i + j), ball_x, ball_y)
            for i, ball_x in enumerate(grid[0])
            for j, ball_y in enumerate(grid[1])
            if np.hypot(ball_x, ball_y) < _CYLINDER_RADIUS * size - radius - 6
        ]
        data = clean.stack.astype(float)
        for row in range(clean.rows):
            if (squared := radius**2 - (row - middle) ** 2) > 0:
                disks = [
                    (c, *voxel_size * np.array([bx, by, squared**0.5, squared**0.5]))
                    for c, bx, by in balls
                ]
                data[:, row] += ground_truth.project_ellipses(disks, geometry)
        scan = add_noise(tomo.Scan(data.reshape(clean.data.shape), geometry), seed, **detector)
        image = tomo.reconstruct(scan, recipe=recipe).image.reshape(-1, size, size)[middle]
        for value, ball_x, ball_y in balls:
            distances = np.hypot(-x - ball_x, y - ball_y)
            ring = (distances > radius + 1.5) & (distances < radius + 3.5)
            found.append(
                (image[distances < 0.7 * radius].mean() - image[ring].mean()) / value > 0.5
            )
    return np.mean(found)
