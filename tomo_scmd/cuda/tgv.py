"""The primal-dual iteration of `objective.tgv` on the GPU, with one thread per voxel."""

from typing import Any

import cupy
import numpy as np

from tomo_scmd.cuda.jit import get_thread_index_2d, launch_2d
from tomo_scmd.objective import tgv
from tomo_scmd.objective.tgv import get_packed_index


@tgv.run_primal_dual_iteration.register(cupy.ndarray)
def _run_iteration_on_gpu(
    rows: Any, v: Any, extrapolated_v: Any, p: Any, q: Any, parameters: Any, slice_count: int
) -> None:
    p_step, q_step, q_radius, v_step = parameters
    launch_2d(
        _update_dual_fields, *rows.shape,
        rows[:, None], extrapolated_v, p, q, p_step, q_step, q_radius, slice_count,
    )  # fmt: skip
    launch_2d(_update_vector_field, *rows.shape, v, extrapolated_v, p, q, v_step, slice_count)


def _compute_difference(
    field: Any, y: int, component: int, k: int, axis: int, direction: int, slice_count: int
) -> tuple[Any, Any]:
    """Return a finite difference along `axis`, and whether the neighbor is inside the volume.

    `direction` is 1 for a forward and -1 for a backward difference. An outside neighbor is 0.
    """
    row = y + direction if axis == 0 else y
    column = k + direction * (0 if axis == 0 else slice_count if axis == 1 else 1)
    z = k % slice_count + (direction if axis == 2 else 0)
    is_inside = row >= 0 and row < field.shape[0] and column >= 0 and column < field.shape[2]
    is_inside = is_inside and z >= 0 and z < slice_count
    neighbor = field[row, component, column] if is_inside else 0.0
    return np.float32(direction) * (neighbor - field[y, component, k]), is_inside


def _project_onto_ball(field: Any, y: int, k: int, axis_count: int, radius: float) -> None:
    """Components from `axis_count` on are off-diagonal matrix entries, so they count twice."""
    squared_norm, component_count = 0.0, np.int32(field.shape[1])
    for i in range(component_count):
        squared_norm += field[y, i, k] * field[y, i, k] * (1.0 if i < axis_count else 2.0)
    scale = radius / np.sqrt(max(squared_norm, radius * radius))
    for i in range(component_count):
        field[y, i, k] *= scale


def _update_dual_fields(
    w: Any, v: Any, p: Any, q: Any, p_step: float, q_step: float, q_radius: float, slice_count: int
) -> None:
    y, k = get_thread_index_2d()
    if k >= v.shape[2]:
        return
    axis_count = np.int32(v.shape[1])
    for i in range(axis_count):
        slope, has_neighbor = _compute_difference(w, y, 0, k, i, 1, slice_count)
        p[y, i, k + slice_count] = (
            p[y, i, k + slice_count] + p_step * (slope - v[y, i, k]) if has_neighbor else 0.0
        )
        for j in range(axis_count):
            curvature, has_neighbor = _compute_difference(v, y, i, k, j, -1, slice_count)
            q[y, get_packed_index(i, j, axis_count), k] += (
                (1.0 if i == j else 0.5) * q_step * curvature
            )
    _project_onto_ball(p, y, k + slice_count, 3, 1.0)
    _project_onto_ball(q, y, k, axis_count, q_radius)


def _update_vector_field(
    v: Any, extrapolated_v: Any, p: Any, q: Any, step: float, slice_count: int
) -> None:
    """Add step · (p + div q) to `v`, and the same increment once more for `extrapolated_v`."""
    y, k = get_thread_index_2d()
    if k >= v.shape[2]:
        return
    axis_count = np.int32(v.shape[1])
    for i in range(axis_count):
        increment = step * p[y, i, k + slice_count]
        for j in range(axis_count):
            difference, _ = _compute_difference(
                q, y, get_packed_index(i, j, axis_count), k, j, 1, slice_count
            )
            increment += step * difference
        v[y, i, k] += increment
        extrapolated_v[y, i, k] = v[y, i, k] + increment
