"""The dual iteration of TV and directional TV on the GPU, with one thread per voxel.

The array layout and the formulas are those of the CPU kernels in `objective`. Index `k` addresses a
voxel within an image row. The dual field has a leading margin of one x position, so `field_k`
addresses the same voxel in the field, and `k` its left neighbor there.
"""

from typing import Any

import cupy
import numpy as np

from tomo_scmd.cuda.jit import get_thread_index_2d, launch_2d
from tomo_scmd.objective import directional_kernels, tv_kernels
from tomo_scmd.objective.directional_kernels import (
    FIELD_SCALE,
    FILTER_RADIUS,
    clip_to_bounds,
    compute_corner_divergence,
    compute_corner_gradient,
    compute_guide_vector,
    compute_squared_gradient,
    compute_tap_weight,
    update_dual_vector,
)
from tomo_scmd.objective.tv_kernels import project_onto_unit_ball


@tv_kernels.run_dual_iterations.register(cupy.ndarray)
def _run_iterations_on_gpu(
    point: Any, gradient: Any, result: Any, field: Any, parameters: Any,
    low: Any, high: Any, z_mask: Any, iterations: int, guide: Any,
) -> None:  # fmt: skip
    step, weight, dual_step, decay = parameters
    kernel = _compute_primal if guide is None else _compute_directional_primal
    for remaining in range(iterations, -1, -1):
        launch_2d(kernel, *point.shape, point, gradient, step, field, weight, low, high, result)
        if remaining and guide is None:
            tv_kernels.update_dual_rows(result, dual_step, decay, z_mask, field)
        elif remaining:
            launch_2d(
                _update_directional_dual, *point.shape, result, dual_step, guide, z_mask, field
            )


@tv_kernels.update_dual_rows.register(cupy.ndarray)
def _update_dual_on_gpu(rows: Any, dual_step: float, decay: float, z_mask: Any, field: Any) -> None:
    launch_2d(_update_dual, *rows.shape, rows, dual_step, decay, z_mask, field)


def _get_bound(bounds: Any, y: int, k: int) -> Any:
    """Return bounds[y, k], broadcasting `bounds` if it has a single row."""
    return bounds[y if bounds.shape[0] > 1 else 0, k]


def _compute_primal(
    point: Any, gradient: Any, step: float, field: Any, weight: float, low: Any, high: Any, out: Any
) -> None:
    """Set out = point - step · gradient + weight · div(field), clipped to [low, high]."""
    y, k = get_thread_index_2d()
    if k >= point.shape[1]:
        return
    field_k = k + np.int32(field.shape[2] - point.shape[1])
    divergence = field[y, 0, field_k] - (field[y - 1, 0, field_k] if y > 0 else 0.0)
    divergence = divergence + field[y, 1, field_k] - field[y, 1, k]
    if field.shape[1] == 3:
        divergence += field[y, 2, field_k] - field[y, 2, field_k - 1]
    value = point[y, k] - step * gradient[y, k] + weight * divergence
    out[y, k] = clip_to_bounds(value, _get_bound(low, y, k), _get_bound(high, y, k))


def _update_dual(rows: Any, dual_step: float, decay: float, z_mask: Any, field: Any) -> None:
    """Set field = decay · field + dual_step · grad(rows), projected onto the unit ball."""
    y, k = get_thread_index_2d()
    width = np.int32(rows.shape[1])
    if k >= width:
        return
    field_k, value = k + np.int32(field.shape[2]) - width, rows[y, k]
    below = rows[y + 1, k] if y + 1 < rows.shape[0] else value
    dual_y = decay * field[y, 0, field_k] + dual_step * (below - value)
    dual_x = decay * field[y, 1, field_k] + dual_step * (
        rows[y, field_k if field_k < width else k] - value
    )
    dual_z = 0.0
    if field.shape[1] == 3:
        dual_z = (
            decay * field[y, 2, field_k]
            + dual_step * (rows[y, min(k + 1, width - 1)] - value) * z_mask[k]
        )
    field[y, 0, field_k], field[y, 1, field_k], dual_z = project_onto_unit_ball(
        dual_y, dual_x, dual_z
    )
    if field.shape[1] == 3:
        field[y, 2, field_k] = dual_z


def _get_corner_values(
    field: Any, component: int, y: int, k: int, field_k: int
) -> tuple[Any, Any, Any, Any]:
    """Return `component` at a voxel's lower right, lower left, upper right, upper left corner."""
    upper_right, upper_left = np.int32(0), np.int32(0)
    if y > 0:
        upper_right, upper_left = (
            np.int32(field[y - 1, component, field_k]),
            np.int32(field[y - 1, component, k]),
        )
    return (
        np.int32(field[y, component, field_k]), np.int32(field[y, component, k]),
        upper_right, upper_left,
    )  # fmt: skip


def _compute_directional_primal(
    point: Any, gradient: Any, step: float, field: Any, weight: float, low: Any, high: Any, out: Any
) -> None:
    """Like `_compute_primal`, for the fixed-point field at voxel corners."""
    row, k = get_thread_index_2d()
    if k >= point.shape[1]:
        return
    field_k = k + np.int32(field.shape[2] - point.shape[1])
    y, y_left, y_up, y_up_left = _get_corner_values(field, 0, row, k, field_k)
    x, x_left, x_up, x_up_left = _get_corner_values(field, 1, row, k, field_k)
    xy, xy_left, xy_up, xy_up_left = _get_corner_values(field, 2, row, k, field_k)
    divergence = compute_corner_divergence(
        y, y_left, y_up, y_up_left, x, x_left, x_up, x_up_left, xy, xy_left, xy_up, xy_up_left
    )
    if field.shape[1] == 4:
        divergence += np.float32(np.int32(field[row, 3, field_k]) - field[row, 3, field_k - 1])
    value = point[row, k] - step * gradient[row, k] + weight * (1 / FIELD_SCALE) * divergence
    out[row, k] = clip_to_bounds(value, _get_bound(low, row, k), _get_bound(high, row, k))


def _update_directional_dual(
    rows: Any, dual_step: float, guide: Any, z_mask: Any, field: Any
) -> None:
    y, k = get_thread_index_2d()
    field_k = k + np.int32(field.shape[2] - rows.shape[1])
    if field_k >= rows.shape[1] or y + 1 >= rows.shape[0]:
        return
    value, guide_row, dual_z = rows[y, k], y if guide.shape[0] > 1 else 0, 0.0
    dy, dx, dxy = compute_corner_gradient(
        value, rows[y, field_k], rows[y + 1, k], rows[y + 1, field_k]
    )
    if field.shape[1] == 4:
        dual_z = (1 / FIELD_SCALE) * np.float32(field[y, 3, field_k])
        dual_z += dual_step * (rows[y, k + 1] - value) * z_mask[k]
    slice_count = field_k - k
    is_on_border = (
        y == 0
        or y + 2 == rows.shape[0]
        or k < slice_count
        or field_k + slice_count >= rows.shape[1]
    )
    field[y, 0, field_k], field[y, 1, field_k], field[y, 2, field_k], field_z = update_dual_vector(
        field[y, 0, field_k], field[y, 1, field_k], field[y, 2, field_k], dual_z, dy, dx, dxy,
        dual_step, guide[guide_row, 0, k], guide[guide_row, 1, k], is_on_border,
    )  # fmt: skip
    if field.shape[1] == 4:
        field[y, 3, field_k] = field_z


@directional_kernels.fill_guide.register(cupy.ndarray)
def _compute_guide_on_gpu(
    rows: Any, slice_count: int, gain: float, saturation: float, guide: Any
) -> None:
    """Smooth the complex-squared gradient along y and then along x, and take its square root."""
    smoothed = cupy.empty(guide.shape, np.float32)
    launch_2d(_smooth_along_y, *rows.shape, rows, slice_count, gain, smoothed)
    launch_2d(_smooth_along_x, *rows.shape, smoothed, slice_count, saturation, guide)


def _smooth_along_y(rows: Any, slice_count: int, gain: float, smoothed: Any) -> None:
    row, k = get_thread_index_2d()
    if k >= rows.shape[1]:
        return
    real, imaginary, right = 0.0, 0.0, k + slice_count
    if right < rows.shape[1]:
        for y in range(
            max(row - FILTER_RADIUS, 0), min(row + FILTER_RADIUS + 1, np.int32(rows.shape[0]) - 1)
        ):
            real_term, imaginary_term = compute_squared_gradient(
                rows[y, k], rows[y, right], rows[y + 1, k], rows[y + 1, right], gain
            )
            real, imaginary = (
                real + compute_tap_weight(y - row) * real_term,
                imaginary + compute_tap_weight(y - row) * imaginary_term,
            )
    smoothed[row, 0, k], smoothed[row, 1, k] = real, imaginary


def _smooth_along_x(smoothed: Any, slice_count: int, saturation: float, guide: Any) -> None:
    y, k = get_thread_index_2d()
    if k >= smoothed.shape[2]:
        return
    real, imaginary = 0.0, 0.0
    for offset in range(-FILTER_RADIUS, FILTER_RADIUS + 1):
        neighbor = k + offset * slice_count
        if neighbor >= 0 and neighbor < smoothed.shape[2]:
            real += compute_tap_weight(offset) * smoothed[y, 0, neighbor]
            imaginary += compute_tap_weight(offset) * smoothed[y, 1, neighbor]
    guide[y, 0, k], guide[y, 1, k] = compute_guide_vector(real, imaginary, saturation)
