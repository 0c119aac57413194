"""Exact 2D line integrals and ground truth images, independent of the projectors' weights."""

import math
from collections.abc import Iterable

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.operators.rays import trace_rays
from tomo_scmd.runtime.jit import kernel
from tomo_scmd.runtime.threads import run_parallel_for
from tomo_scmd.simulation.shapes import Shape

_OVERSAMPLING = 4  # Samples per voxel along each axis.


def project_shapes(shapes: Iterable[Shape], geometry: Geometry, radius: float) -> Doubles:
    """Return the (views, columns) sinogram of shapes with coordinates in multiples of `radius`."""
    coefficients = geometry.compute_ray_coefficients(radius)
    lines = coefficients[:, :1] + np.arange(geometry.columns)[:, None] * coefficients[:, 1:]
    # Each ray is the line a x + b y = c, with a² + b² = 1.
    a, b, c = np.ascontiguousarray(
        np.moveaxis(lines, 2, 0) / np.hypot(lines[..., 0], lines[..., 1])
    )
    sinogram = np.zeros_like(c)
    for shape in shapes:
        (x, y), bounding_radius = shape.bounding_circle
        mask = np.abs(a * x + b * y - c) < bounding_radius
        sinogram[mask] += shape.value * shape.compute_chords(a[mask], b[mask], c[mask])
    return sinogram * radius


def rasterize_shapes(shapes: Iterable[Shape], size: int) -> Doubles:
    """Return the (size, size) image of voxel means over the square [-1, 1]², by supersampling."""
    image = np.zeros((size, size))

    def sample_interval(center: float, radius: float) -> tuple[slice, Doubles]:
        """Return the voxels that overlap center ± radius, and their sample coordinates."""
        start, stop = np.clip((np.array([-radius, radius]) + center + 1) * size / 2, 0, size)
        voxels = slice(math.floor(start), math.ceil(stop))
        samples = np.arange(voxels.start * _OVERSAMPLING, voxels.stop * _OVERSAMPLING)
        return voxels, (samples.reshape(-1, _OVERSAMPLING).T + 0.5) * spacing - 1

    spacing = 2 / (size * _OVERSAMPLING)
    for shape in shapes:
        (x, y), radius = shape.bounding_circle
        columns, x_samples = sample_interval(x, radius)
        rows, y_samples = sample_interval(-y, radius)
        inside_counts = sum(
            shape.contains(x_samples[:, None], -ys[:, None]).sum(axis=0) for ys in y_samples
        )
        image[rows, columns] += shape.value * np.divide(inside_counts, _OVERSAMPLING**2)
    return image


def project_pixels(image: Array, geometry: Geometry, grid: Grid) -> Doubles:
    """Return the (views, columns) sinogram of a square, piecewise constant image filling `grid`."""
    pixel_size = 2 * grid.radius / len(image)
    rays = trace_rays(geometry.compute_ray_coefficients(pixel_size), geometry.columns, len(image))
    sums = np.empty(len(rays[0]))
    orientations = np.ascontiguousarray([image, image.T], np.float32)
    run_parallel_for(
        _integrate_rays, len(sums), orientations, *rays, sums, work=len(sums) * len(image)
    )
    return sums.reshape(geometry.views, -1) * pixel_size


@kernel
def _integrate_rays(
    start: int, stop: int, orientations: Array,
    is_horizontal: Doubles, intercepts: Doubles, slopes: Doubles, lengths: Doubles, sums: Doubles,
) -> None:  # fmt: skip
    """Fill sums[start:stop]. `orientations` stacks the image and its transpose."""
    size = orientations.shape[1]
    for ray in range(start, stop):
        image, total = orientations[int(is_horizontal[ray])], 0.0
        # Within one row of `image` the ray spans `width` columns, which is at most 1.
        width = max(abs(slopes[ray]), 1e-9)
        for row in range(size):
            left_edge = intercepts[ray] + slopes[ray] * row + 0.5 - width / 2
            column = math.floor(left_edge)
            fraction = min((column + 1 - left_edge) / width, 1.0)
            if 0 <= column < size:
                total += fraction * image[row, column]
            if -1 <= column < size - 1:
                total += (1 - fraction) * image[row, column + 1]
        sums[ray] = total * lengths[ray]
