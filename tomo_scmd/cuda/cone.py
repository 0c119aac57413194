"""The native projector on the GPU, for cone beam.

As in `operators.cpu.cone_beam`, the kernels accumulate prefix sums along z, sampled at the edges of
the rows or slices; a second kernel takes their differences. Each thread computes the in-plane
weights of a ray or voxel once for several edges (its items), which are one warp apart, and keeps
their partial sums in shared memory.
"""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.cuda.jit import (
    WARP_SIZE,
    get_thread_index_2d,
    get_thread_index_3d,
    launch_2d,
    launch_kernel,
)
from tomo_scmd.cuda.tracing import (
    ENTRIES_PER_VIEW,
    SUM_CHUNK_SIZE,
    approximate_reciprocal,
    build_view_table,
    compute_crossing,
    compute_ray_weight,
    compute_voxel_footprint,
    get_padded_ray_index,
    pad_views,
    trace_ray,
)
from tomo_scmd.operators.cone import back_project_cone_beam, project_cone_beam
from tomo_scmd.operators.cpu.cone_beam import AxialMaps

_MAX_ITEMS_PER_THREAD = 9
_THREADS_PER_BLOCK = 256
# Warps per block along the columns, or along x. The other warps lie along the views, or along y.
_RAY_TILE_WIDTH, _VOXEL_TILE_WIDTH = 2, 2


@project_cone_beam.register(cupy.ndarray)
def _project_cone_beam_on_gpu(
    volume: Any, ray_coefficients: Doubles, column_count: int, row_count: int, maps: AxialMaps,
    support: Mask,
) -> Array:  # fmt: skip
    edge_sums, sums = (
        cupy.zeros((len(ray_coefficients), column_count, row_count + 1), np.float64),
        _compute_prefix_sums(_apply_support(volume, support)),
    )
    table, _ = build_view_table(ray_coefficients, column_count)
    _launch_tiled(
        _project_rays, _RAY_TILE_WIDTH, edge_sums, sums, table, len(volume), _upload_maps(maps)
    )
    data = cupy.zeros((len(ray_coefficients), column_count, row_count), np.float32)
    launch_2d(_add_differences, len(data), column_count * row_count, edge_sums, data)
    return data


@back_project_cone_beam.register(cupy.ndarray)
def _back_project_cone_beam_on_gpu(
    data: Any, ray_coefficients: Doubles, maps: AxialMaps, volume: Any, support: Mask, *,
    adjoint: bool,
) -> None:  # fmt: skip
    (size, _, slice_count), (view_count, column_count, _) = volume.shape, data.shape
    table, _ = build_view_table(ray_coefficients, column_count, adjoint)
    sums = _compute_prefix_sums(pad_views(data, table, adjoint))
    edge_sums = cupy.zeros((size, size, slice_count + 1), np.float32)
    _launch_tiled(
        _back_project_voxels, _VOXEL_TILE_WIDTH, edge_sums, sums,
        table, view_count, column_count, adjoint, _upload_maps(maps),
    )  # fmt: skip
    launch_2d(
        _add_differences, size, size * slice_count, _apply_support(edge_sums, support), volume
    )


def _apply_support(volume: Any, support: Mask) -> Any:
    return volume if support.all() else volume * cupy.asarray(support.astype(np.float32))[..., None]


def _upload_maps(maps: AxialMaps) -> Any:
    return cupy.asarray(maps.astype(np.float32).ravel())


def _launch_tiled(
    kernel: Callable[..., None], tile_width: int, edge_sums: Any, sums: Any, *arguments: object
) -> None:
    height, width, edge_count = edge_sums.shape
    z_block_count, tile_height = (
        -(-edge_count // (_MAX_ITEMS_PER_THREAD * WARP_SIZE)),
        _THREADS_PER_BLOCK // (WARP_SIZE * tile_width),
    )
    blocks, item_count = (
        (-(-width // tile_width), -(-height // tile_height), z_block_count),
        -(-edge_count // (z_block_count * WARP_SIZE)),
    )
    launch_kernel(
        kernel, blocks, (WARP_SIZE, tile_width, tile_height),
        edge_sums, item_count, sums.ravel(), sums.shape[2], *arguments,
    )  # fmt: skip


def _get_thread_items(edge_sums: Any, k: int, item_count: int) -> tuple[Any, Any]:
    """Return this thread's index in its block, and the number of its items that are in bounds."""
    thread = (jit.threadIdx.z * jit.blockDim.y + jit.threadIdx.y) * WARP_SIZE + jit.threadIdx.x
    return np.int32(thread), min(
        item_count, (np.int32(edge_sums.shape[2]) - k + WARP_SIZE - 1) // WARP_SIZE
    )


def _clear_partial_sums(partial_sums: Any, thread: int, item_count: int) -> None:
    for item in range(item_count):
        partial_sums[thread + item * _THREADS_PER_BLOCK] = 0.0


def _flush_partial_sums(
    partial_sums: Any, thread: int, item_count: int, factor: Any, out: Any, i: int, j: int, k: int
) -> None:
    for item in range(item_count):
        out[i, j, k + item * WARP_SIZE] += factor * partial_sums[thread + item * _THREADS_PER_BLOCK]


def _sample_prefix_sum(sums: Any, start: int, pitch: int, position: Any) -> Any:
    position = min(max(position, 0.0), np.float32(pitch - 2))
    cell = np.int32(position)
    lower = sums[start + cell]
    return lower + (position - np.float32(cell)) * (sums[start + cell + 1] - lower)


def _accumulate_line_pair(
    partial_sums: Any, thread: int, item_count: int, sums: Any, pitch: int, height: Any, plane: Any,
    line_a: int, weight_a: Any, step_a: Any, line_b: int, weight_b: Any, step_b: Any,
) -> None:  # fmt: skip
    """Add two weighted lines of prefix sums, each sampled at `plane` + `height` · its step."""
    for item in range(item_count):
        total = partial_sums[thread + item * _THREADS_PER_BLOCK]
        total += weight_a * _sample_prefix_sum(sums, line_a * pitch, pitch, plane + height * step_a)
        total += weight_b * _sample_prefix_sum(sums, line_b * pitch, pitch, plane + height * step_b)
        partial_sums[thread + item * _THREADS_PER_BLOCK] = total
        height += WARP_SIZE


def _project_rays(
    edge_sums: Any, item_count: int, sums: Any, pitch: int, table: Any, size: int, maps: Any,
) -> None:  # fmt: skip
    partial_sums = jit.shared_memory(np.float32, _MAX_ITEMS_PER_THREAD * _THREADS_PER_BLOCK)
    is_in_bounds, view, column, k = get_thread_index_3d(edge_sums, item_count * WARP_SIZE)
    if not is_in_bounds:
        return
    thread, item_count = _get_thread_items(edge_sums, k, item_count)
    is_horizontal, intercept, slope, path_length, start, stop = trace_ray(table, view, column, size)
    line_stride, cell_stride = 1 if is_horizontal else size, size if is_horizontal else 1
    grid_center, height = np.float32(size - 1) * 0.5, np.float32(k) - maps[3 * view]
    plane_slice, row_height = maps[3 * view + 1], maps[3 * view + 2]
    # The depth, times `row_height`, is linear in the voxel indices. y decreases with the row index.
    depth_per_x, depth_per_row = (
        -table[view * ENTRIES_PER_VIEW + 3] * row_height,
        table[view * ENTRIES_PER_VIEW + 4] * row_height,
    )
    corner_depth = row_height - (depth_per_x + depth_per_row) * grid_center
    depth_per_line, depth_per_cell = (
        depth_per_x if is_horizontal else depth_per_row,
        depth_per_row if is_horizontal else depth_per_x,
    )
    for chunk_start in range(start, stop, SUM_CHUNK_SIZE):
        _clear_partial_sums(partial_sums, thread, item_count)
        for line in range(chunk_start, min(chunk_start + SUM_CHUNK_SIZE, stop)):
            cell, lower_weight, upper_weight = compute_crossing(intercept, slope, line, size)
            depth = (
                corner_depth + depth_per_line * np.float32(line) + depth_per_cell * np.float32(cell)
            )
            voxel, next_depth = line * line_stride + cell * cell_stride, depth + depth_per_cell
            _accumulate_line_pair(
                partial_sums, thread, item_count, sums, pitch, height, plane_slice,
                voxel, lower_weight * approximate_reciprocal(depth), depth,
                voxel + cell_stride, upper_weight * approximate_reciprocal(next_depth), next_depth,
            )  # fmt: skip
        _flush_partial_sums(
            partial_sums, thread, item_count, path_length, edge_sums, view, column, k
        )


def _back_project_voxels(
    edge_sums: Any, item_count: int, sums: Any, pitch: int, table: Any, view_count: int,
    column_count: int, adjoint: bool, maps: Any,
) -> None:  # fmt: skip
    partial_sums = jit.shared_memory(np.float32, _MAX_ITEMS_PER_THREAD * _THREADS_PER_BLOCK)
    is_in_bounds, i, j, k = get_thread_index_3d(edge_sums, item_count * WARP_SIZE)
    if not is_in_bounds:
        return
    thread, item_count = _get_thread_items(edge_sums, k, item_count)
    grid_center = np.float32(edge_sums.shape[0] - 1) * 0.5
    x, y = np.float32(j) - grid_center, grid_center - np.float32(i)
    for chunk_start in range(0, view_count, SUM_CHUNK_SIZE):
        _clear_partial_sums(partial_sums, thread, item_count)
        for view in range(chunk_start, min(chunk_start + SUM_CHUNK_SIZE, view_count)):
            center, column, stop_column, depth, magnification = compute_voxel_footprint(
                table, view, column_count, x, y, True, True, adjoint
            )
            plane_row, height = maps[3 * view], np.float32(k) - maps[3 * view + 1]
            magnification /= maps[3 * view + 2]
            # FDK's weight is magnification², and the sum over rows already contains one factor.
            gain = 1.0 if adjoint else magnification
            while column < stop_column:
                ray = get_padded_ray_index(view, column_count, column)
                lower_weight = gain * compute_ray_weight(
                    table, view, column, center, depth, True, adjoint
                )
                upper_weight = gain * compute_ray_weight(
                    table, view, column + 1.0, center, depth, True, adjoint
                )
                _accumulate_line_pair(
                    partial_sums, thread, item_count, sums, pitch, height, plane_row,
                    ray, lower_weight, magnification, ray + 1, upper_weight, magnification,
                )  # fmt: skip
                column += 2.0
        _flush_partial_sums(partial_sums, thread, item_count, 1.0, edge_sums, i, j, k)


def _compute_prefix_sums(values: Any) -> Any:
    """Return prefix sums along the last axis that start with 0 and end with the total twice."""
    height, width, cell_count = values.shape
    sums = cupy.empty((height, width, cell_count + 2), np.float32)
    line_count = height * width
    threads = WARP_SIZE, 8
    launch_kernel(
        _fill_prefix_sums, (-(-line_count // threads[1]),), threads,
        values.ravel(), sums.ravel(), line_count, cell_count,
    )  # fmt: skip
    return sums


def _fill_prefix_sums(values: Any, sums: Any, line_count: int, cell_count: int) -> None:
    """Each warp processes one line, `WARP_SIZE` values at a time."""
    line, lane = (
        np.int32(jit.blockIdx.x * jit.blockDim.y + jit.threadIdx.y),
        np.int32(jit.threadIdx.x),
    )
    if line >= line_count:
        return
    carry = 0.0
    for start in range(0, cell_count + 2, WARP_SIZE):
        k = start + lane
        total = _compute_warp_prefix_sum(
            values[line * cell_count + k - 1] if k > 0 and k <= cell_count else 0.0, lane
        )
        if k < cell_count + 2:
            sums[line * (cell_count + 2) + k] = carry + total
        carry += jit.shfl_sync(0xFFFFFFFF, total, WARP_SIZE - 1, width=WARP_SIZE)


def _compute_warp_prefix_sum(value: Any, lane: int) -> Any:
    """Return the sum of `value` over lanes 0 to `lane`, inclusive."""
    for power in range(5):
        preceding = jit.shfl_up_sync(0xFFFFFFFF, value, np.uint32(1 << power), width=WARP_SIZE)
        if lane >= 1 << power:
            value += preceding
    return value


def _add_differences(edge_sums: Any, target: Any) -> None:
    i, flat_index = get_thread_index_2d()
    cell_count = np.int32(target.shape[2])
    j = flat_index // cell_count
    if j < target.shape[1]:
        k = flat_index - j * cell_count
        target[i, j, k] += np.float32(edge_sums[i, j, k + 1] - edge_sums[i, j, k])
