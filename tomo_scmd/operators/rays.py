"""Ray weights of Joseph's method, shared by the CPU kernels, the GPU kernels and the sparse matrix.

A ray is the line a x + b y = c, in voxels. It crosses each image row once or, if it is closer to
horizontal, each image column; the kernels call that row or column a voxel line. The path length
between consecutive voxel lines is split linearly between the two voxels nearest to the crossing.
The voxel at (x, y) therefore has the weight

    compute_linear_weight((a x + b y - c) / compute_max_norm(a, b)) * compute_path_length(a, b)

Ray coefficients are a (views, 2, 3) array: in each view, detector column j has
(a, b, c) = view_coefficients[0] + j * view_coefficients[1].
"""

import math
from typing import Any

import numpy as np

from tomo_scmd.array_types import Doubles, Mask
from tomo_scmd.runtime.jit import inline_function, kernel

# `is_horizontal`, `intercepts`, `slopes` and `path_lengths`, with one entry per ray of a flattened
# sinogram. A ray crosses voxel line k at the fractional voxel index intercept + slope * k.
Rays = tuple[Mask, Doubles, Doubles, Doubles]


@inline_function
def compute_max_norm(a: Any, b: Any) -> Any:
    return max(abs(a), abs(b))


@inline_function
def compute_path_length(a: Any, b: Any) -> Any:
    """Return the length of a ray between consecutive voxel lines, in voxels."""
    return math.sqrt(a * a + b * b) / compute_max_norm(a, b)


@inline_function
def compute_linear_weight(distance: Any) -> Any:
    """Return the linear interpolation weight of a sample at the signed `distance`."""
    return max(np.float32(1) - abs(distance), np.float32(0))


@inline_function
def compute_ray_equation(view_coefficients: Any, column: float) -> tuple[float, float, float]:
    """Return (a, b, c) of the ray that reaches detector `column`."""
    return (
        view_coefficients[0][0] + column * view_coefficients[1][0],
        view_coefficients[0][1] + column * view_coefficients[1][1],
        view_coefficients[0][2] + column * view_coefficients[1][2],
    )


@inline_function
def parameterize_ray(a: Any, b: Any, c: Any, grid_center: Any) -> tuple[Any, Any, Any]:
    """Return `is_horizontal`, the intercept and the slope of a ray, as defined for `Rays`."""
    is_horizontal = abs(b) > abs(a)
    # b is negated because the row index increases with decreasing y.
    dominant, other = -b if is_horizontal else a, a if is_horizontal else -b
    return is_horizontal, grid_center + (c + other * grid_center) / dominant, -other / dominant


@inline_function
def project_point(coefficients: Any, x: float, y: float) -> tuple[float, float]:
    """Return the fractional column of (x, y) in one view, and the ray spacing at that point."""
    spacing = coefficients[1][2] - coefficients[1][0] * x - coefficients[1][1] * y
    return (coefficients[0][0] * x + coefficients[0][1] * y - coefficients[0][2]) / spacing, spacing


@kernel
def trace_rays(ray_coefficients: Doubles, column_count: int, size: int) -> Rays:
    """Return the `Rays` of all views and columns through a `size` × `size` grid."""
    ray_count, grid_center = len(ray_coefficients) * column_count, (size - 1) / 2
    is_horizontal = np.empty(ray_count, np.bool_)
    intercepts, slopes, path_lengths = np.empty(ray_count), np.empty(ray_count), np.empty(ray_count)
    for view in range(len(ray_coefficients)):
        view_coefficients = ray_coefficients[view]
        for column in range(column_count):
            ray = np.uintp(view * column_count + column)
            a, b, c = compute_ray_equation(view_coefficients, column)
            is_horizontal[ray], intercepts[ray], slopes[ray] = parameterize_ray(
                a, b, c, grid_center
            )
            path_lengths[ray] = compute_path_length(a, b)
    return is_horizontal, intercepts, slopes, path_lengths
