"""The native projector on the GPU, for parallel and fan beam.

As on the CPU, forward projection is ray-driven and back projection is voxel-driven, so no atomics
are needed. The threads of a warp process adjacent slices, which are contiguous in memory, and each
thread computes its weights once for four slices.
"""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.cuda.jit import WARP_SIZE, get_thread_index_3d, launch_kernel
from tomo_scmd.cuda.tracing import (
    SUM_CHUNK_SIZE,
    build_view_table,
    compute_crossing,
    compute_ray_weight,
    compute_voxel_footprint,
    get_padded_ray_index,
    pad_views,
    trace_ray,
)
from tomo_scmd.operators.cpu.back_projection import back_project
from tomo_scmd.operators.cpu.forward_projection import forward_project

_SLICES_PER_WARP = 4 * WARP_SIZE
# Warps per block, along (columns, views) or (x, y). The warps of a block share cached data.
_RAY_TILE, _VOXEL_TILE = (2, 4), (2, 4)


@forward_project.register(cupy.ndarray)
def _forward_project_on_gpu(volume: Any, ray_coefficients: Doubles, column_count: int) -> Array:
    data = cupy.empty((len(ray_coefficients), column_count, volume.shape[2]), np.float32)
    table, _ = build_view_table(ray_coefficients, column_count)
    _launch_tiled(_project_rays, _RAY_TILE, data, volume.ravel(), table, len(volume))
    return data


@back_project.register(cupy.ndarray)
def _back_project_on_gpu(
    data: Any, ray_coefficients: Doubles, volume: Any, *, adjoint: bool
) -> None:
    view_count, column_count, _ = data.shape
    table, is_wide = build_view_table(ray_coefficients, column_count, adjoint)
    is_divergent = bool(ray_coefficients[:, 1, :2].any())
    kernel, padded = (
        _create_back_projection_kernel(is_divergent, is_divergent or is_wide),
        pad_views(data, table, adjoint),
    )
    _launch_tiled(
        kernel, _VOXEL_TILE, volume, padded.ravel(), table, view_count, column_count, adjoint
    )


def _launch_tiled(
    kernel: Callable[..., None], tile: tuple[int, int], target: Any, *arguments: object
) -> None:
    """Launch over `target`. With few slices, a warp processes several rays or voxels."""
    height, width, slice_count = target.shape
    lane_count = min(slice_count, WARP_SIZE)
    tile_width, tile_height = tile[0] * (WARP_SIZE // lane_count), tile[1]
    blocks = -(-width // tile_width), -(-height // tile_height), -(-slice_count // _SLICES_PER_WARP)
    launch_kernel(kernel, blocks, (lane_count, tile_width, tile_height), target, *arguments)


def _accumulate_slices(
    source: Any, index: int, remaining_slices: int, weight: Any, a: Any, b: Any, c: Any, d: Any
) -> tuple[Any, Any, Any, Any]:
    """Add `weight` times four slices, one warp apart from `index` on, to the sums a, b, c and d."""
    a += weight * source[index]
    if remaining_slices > WARP_SIZE:
        b += weight * source[index + WARP_SIZE]
    if remaining_slices > 2 * WARP_SIZE:
        c += weight * source[index + 2 * WARP_SIZE]
    if remaining_slices > 3 * WARP_SIZE:
        d += weight * source[index + 3 * WARP_SIZE]
    return a, b, c, d


def _store_slices(
    target: Any, accumulate: bool, i: int, j: int, k: int, a: Any, b: Any, c: Any, d: Any
) -> None:
    for item in range(4):
        z = k + item * WARP_SIZE
        if z < target.shape[2]:
            value = a if item == 0 else b if item == 1 else c if item == 2 else d
            if accumulate:
                value += target[i, j, z]
            target[i, j, z] = value


def _project_rays(data: Any, volume: Any, table: Any, size: int) -> None:
    is_in_bounds, view, column, k = get_thread_index_3d(data, _SLICES_PER_WARP)
    if not is_in_bounds:
        return
    is_horizontal, intercept, slope, path_length, start, stop = trace_ray(table, view, column, size)
    slice_count = np.int32(data.shape[2])
    line_stride = slice_count if is_horizontal else size * slice_count
    cell_stride = size * slice_count if is_horizontal else slice_count
    sum0, sum1, sum2, sum3 = np.float64(0), np.float64(0), np.float64(0), np.float64(0)
    for chunk_start in range(start, stop, SUM_CHUNK_SIZE):
        a, b, c, d = 0.0, 0.0, 0.0, 0.0
        for line in range(chunk_start, min(chunk_start + SUM_CHUNK_SIZE, stop)):
            cell, lower_weight, upper_weight = compute_crossing(intercept, slope, line, size)
            index = line * line_stride + cell * cell_stride + k
            a, b, c, d = _accumulate_slices(
                volume, index, slice_count - k, lower_weight, a, b, c, d
            )
            a, b, c, d = _accumulate_slices(
                volume, index + cell_stride, slice_count - k, upper_weight, a, b, c, d
            )
        sum0, sum1, sum2, sum3 = sum0 + a, sum1 + b, sum2 + c, sum3 + d
    _store_slices(
        data, False, view, column, k,
        path_length * sum0, path_length * sum1, path_length * sum2, path_length * sum3,
    )  # fmt: skip


@functools.cache
def _create_back_projection_kernel(is_divergent: bool, is_wide: bool) -> Callable[..., None]:
    """Specialize the kernel. Unless `is_wide`, at most two rays per view intersect a voxel."""

    def back_project_voxels(
        volume: Any, data: Any, table: Any, view_count: int, column_count: int, adjoint: bool
    ) -> None:
        is_in_bounds, i, j, k = get_thread_index_3d(volume, _SLICES_PER_WARP)
        if not is_in_bounds:
            return
        grid_center, slice_count = np.float32(volume.shape[0] - 1) * 0.5, np.int32(volume.shape[2])
        x, y = np.float32(j) - grid_center, grid_center - np.float32(i)
        sum0, sum1, sum2, sum3 = np.float64(0), np.float64(0), np.float64(0), np.float64(0)
        for chunk_start in range(0, view_count, SUM_CHUNK_SIZE):
            a, b, c, d = 0.0, 0.0, 0.0, 0.0
            for view in range(chunk_start, min(chunk_start + SUM_CHUNK_SIZE, view_count)):
                center, column, stop_column, depth, magnification = compute_voxel_footprint(
                    table, view, column_count, x, y, is_divergent, is_wide, adjoint
                )
                gain = 1.0 if adjoint else magnification * magnification
                while True:
                    index = get_padded_ray_index(view, column_count, column) * slice_count + k
                    for _ in range(2):
                        weight = compute_ray_weight(
                            table, view, column, center, depth, is_divergent, adjoint
                        )
                        a, b, c, d = _accumulate_slices(
                            data, index, slice_count - k, gain * weight, a, b, c, d
                        )
                        column, index = column + 1.0, index + slice_count
                    if not is_wide:
                        break
                    if column >= stop_column:
                        break
            sum0, sum1, sum2, sum3 = sum0 + a, sum1 + b, sum2 + c, sum3 + d
        _store_slices(volume, True, i, j, k, sum0, sum1, sum2, sum3)

    return back_project_voxels
