"""Ray-voxel intersections and weights for the GPU projection kernels.

The device functions read a flat view table with `ENTRIES_PER_VIEW` values per view:

    0-2  the ray equation (a, b, c) of column 0, scaled so that c increases by 1 per column
    3-4  the increments of a and b per column
    5-6  the largest max(|a|, |b|) over the view's rays, and its reciprocal; both are 1 for linear
         interpolation

A depth is a distance from the source along the central ray, relative to that of the rotation axis.
Its reciprocal is the magnification.
"""

from typing import Any

import cupy
import numpy as np
from cupyx import rsqrt

from tomo_scmd.array_types import Doubles
from tomo_scmd.cuda.jit import get_thread_index_2d, launch_2d
from tomo_scmd.operators.rays import (
    compute_linear_weight,
    compute_max_norm,
    compute_path_length,
    parameterize_ray,
)

ENTRIES_PER_VIEW = 7
# Number of terms summed in float32 before the partial sum is added to the total.
SUM_CHUNK_SIZE = 64
# Zero columns on each side of a view. Rays that miss the detector read from them.
_PADDING = 2


def build_view_table(
    coefficients: Doubles, column_count: int, is_joseph: bool = True
) -> tuple[Any, bool]:
    """Return the view table, and whether more than two parallel rays can intersect one voxel."""
    first, step = (coefficients / coefficients[:, 1:, 2:]).swapaxes(0, 1)
    radii = np.maximum(np.abs(first), np.abs(first + (column_count - 1) * step))[:, :2].max(axis=1)
    radii = (radii if is_joseph else np.ones_like(radii)).astype(np.float32)
    entries = np.column_stack([first, step[:, :2], radii, 1 / radii]).astype(np.float32)
    return cupy.asarray(entries.ravel()), bool(radii.max() > 1)


def pad_views(data: Any, table: Any, scale_by_length: bool) -> Any:
    """Return `data` with `_PADDING` columns, optionally multiplied by each ray's path length."""
    view_count, column_count, row_count = data.shape
    out = cupy.zeros((view_count, column_count + 2 * _PADDING, row_count), np.float32)
    launch_2d(
        _copy_to_padded, view_count, column_count * row_count,
        cupy.ascontiguousarray(data), table, scale_by_length, out,
    )  # fmt: skip
    return out


def _copy_to_padded(data: Any, table: Any, scale_by_length: bool, out: Any) -> None:
    view, pixel = get_thread_index_2d()
    row_count = np.int32(data.shape[2])
    column = pixel // row_count
    if column < data.shape[1]:
        a, b, _ = _compute_ray_equation(table, view, column)
        row, factor = (
            pixel - column * row_count,
            compute_path_length(a, b) if scale_by_length else 1.0,
        )
        out[view, column + _PADDING, row] = factor * data[view, column, row]


def _compute_ray_equation(table: Any, view: int, column: int) -> tuple[Any, Any, Any]:
    offset, position = view * ENTRIES_PER_VIEW, np.float32(column)
    return (
        table[offset] + position * table[offset + 3],
        table[offset + 1] + position * table[offset + 4],
        table[offset + 2] + position,
    )


def approximate_reciprocal(value: Any) -> Any:
    """Return 1 / `value` for `value` > 0, to a few ulps; several times faster than a division."""
    inverse_root = rsqrt(value)
    return inverse_root * inverse_root


def trace_ray(table: Any, view: int, column: int, size: int) -> tuple[Any, ...]:
    """Return a ray's four `operators.rays.Rays` values, and the range of voxel lines it crosses."""
    a, b, c = _compute_ray_equation(table, view, column)
    is_horizontal, intercept, slope = parameterize_ray(a, b, c, np.float32(size - 1) * 0.5)
    nonzero_slope, extent = slope if abs(slope) > 1e-9 else 1e-9, np.float32(size)
    # The voxel lines at which the ray crosses the two borders of the grid.
    line_a, line_b = (-1.0 - intercept) / nonzero_slope, (extent - intercept) / nonzero_slope
    start, stop = (
        min(max(min(line_a, line_b), 0.0), extent),
        min(max(max(line_a, line_b) + 1.0, 0.0), extent),
    )
    return (
        is_horizontal, intercept, slope, compute_path_length(a, b), np.int32(start), np.int32(stop)
    )  # fmt: skip


def compute_crossing(intercept: Any, slope: Any, line: int, size: int) -> tuple[Any, Any, Any]:
    """Return the lower of the two voxels between which a ray crosses `line`, and both weights."""
    crossing = intercept + slope * np.float32(line)
    cell = min(max(np.int32(crossing), 0), size - 2)
    fraction = crossing - np.float32(cell)
    return cell, compute_linear_weight(fraction), compute_linear_weight(fraction - 1.0)


def compute_voxel_footprint(
    table: Any, view: int, column_count: int, x: Any, y: Any,
    is_divergent: bool, is_wide: bool, adjoint: bool,
) -> tuple[Any, ...]:  # fmt: skip
    """Return a voxel's fractional column, start and stop column, depth and magnification."""
    offset = view * ENTRIES_PER_VIEW
    a, b, radius = table[offset], table[offset + 1], table[offset + 5] if is_wide else 1.0
    center, depth, magnification = a * x + b * y - table[offset + 2], 1.0, 1.0
    if is_divergent:
        a_step, b_step = table[offset + 3], table[offset + 4]
        depth = 1.0 - a_step * x - b_step * y
        magnification = approximate_reciprocal(depth)
        # One Newton step gives full float32 precision.
        magnification += magnification * (1.0 - magnification * depth)
        center *= magnification
        if adjoint:
            radius = (
                min(compute_max_norm(a + center * a_step, b + center * b_step), radius)
                * magnification
            )
            radius += 2.0 * radius * compute_max_norm(a_step, b_step) * magnification
    detector_width = np.float32(column_count)
    start = min(max(np.floor(center + (1.0 - radius)), -_PADDING), detector_width)
    return center, start, min(center + radius, detector_width), depth, magnification


def get_padded_ray_index(view: int, column_count: int, column: Any) -> Any:
    """Return a ray's index in the flattened (view, column) axes of the output of `pad_views`."""
    return view * (column_count + 2 * _PADDING) + _PADDING + np.int32(column)


def compute_ray_weight(
    table: Any, view: int, column: Any, center: Any, depth: Any, is_divergent: bool, adjoint: bool
) -> Any:
    """Return a ray's weight, without its path length, for the voxel that projects to `center`."""
    offset = view * ENTRIES_PER_VIEW
    if not is_divergent:
        return compute_linear_weight((center - column) * table[offset + 6])
    max_norm = compute_max_norm(
        table[offset] + column * table[offset + 3], table[offset + 1] + column * table[offset + 4]
    )
    return compute_linear_weight(
        (center - column) * (depth * approximate_reciprocal(max_norm) if adjoint else 1.0)
    )
