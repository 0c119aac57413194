"""Ray-driven forward projection on the CPU, for parallel and fan beam."""

import functools

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices, Mask
from tomo_scmd.operators.cpu import thin_slab
from tomo_scmd.operators.cpu.taps import (
    MAX_TERMS,
    MAX_TILE_LENGTH,
    Taps,
    accumulate_taps,
    allocate_taps,
    choose_tile_length,
)
from tomo_scmd.operators.rays import Rays, compute_linear_weight, trace_rays
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.jit import inline_function, kernel
from tomo_scmd.runtime.threads import run_parallel_for

_SEGMENT_COUNT = 16
# With this many views or more, a transposed copy of a thin volume is faster for horizontal rays:
# the two voxels at each crossing are then adjacent in memory and are read with one load.
_MIN_VIEWS_FOR_TRANSPOSE = 64


@functools.singledispatch
def forward_project(volume: Array, ray_coefficients: Doubles, column_count: int) -> Array:
    """Compute the line integrals through `volume`.

    Args:
        volume: (y, x, slices) float32.
        ray_coefficients: Ray equations, (views, 2, 3), with lengths in voxels.
        column_count: Number of detector columns.

    Returns:
        Line integrals with lengths in voxels, (views, columns, slices) float32.
    """
    size, _, slice_count = volume.shape
    view_count = len(ray_coefficients)
    block_count = -(-view_count // MAX_TERMS)
    # Few views give too few parallel tasks, so the voxel lines are also partitioned into strips.
    # The partition depends only on the problem size, so rounding is the same for any thread count.
    strip_count = max(1, min(32 // block_count, 2 * -(-size // 128)))
    if thin_slab.is_supported(ray_coefficients, slice_count):
        return thin_slab.forward_project(
            volume, ray_coefficients, column_count, block_count, strip_count
        )
    sums = memory.allocate_zeros((strip_count, view_count, column_count, slice_count))
    use_transpose = slice_count <= 2 and view_count >= _MIN_VIEWS_FOR_TRANSPOSE
    transposed = volume.swapaxes(0, 1).copy() if use_transpose else volume[:0]

    def run_tasks(start: int, stop: int) -> None:
        _run_projection_tasks(
            start, stop, volume, transposed, ray_coefficients, sums, block_count,
            allocate_taps(), allocate_taps(),
        )  # fmt: skip

    run_parallel_for(run_tasks, block_count * strip_count, work=volume.size * view_count)
    return sums[0] if strip_count == 1 else sums.sum(axis=0)


@kernel
def _run_projection_tasks(
    start: int, stop: int, volume: Array, transposed: Array, coefficients: Doubles, sums: Array,
    block_count: int, taps: Taps, scratch: Taps,
) -> None:  # fmt: skip
    """Fill `sums` for tasks `start` to `stop`. A task is one strip for one block of views.

    A strip is processed in bands of a few voxel lines, and a band in segments. A segment stays in
    cache while all tiles of rays that enter it are processed.
    """
    size, _, slice_count = volume.shape
    strip_count, view_count, column_count, _ = sums.shape
    flat_sums = sums.reshape(-1)
    band_height = 16 if slice_count < 32 else 8
    for block in range(start // strip_count, (stop - 1) // strip_count + 1):
        first_view = view_count * block // block_count
        rays = trace_rays(
            coefficients[first_view : view_count * (block + 1) // block_count], column_count, size
        )
        edges = _find_tile_edges(rays[0], column_count, choose_tile_length(slice_count))
        segments = np.empty(len(edges) - 1, np.intp)
        for strip in range(
            max(start - block * strip_count, 0), min(stop - block * strip_count, strip_count)
        ):
            first_row, bottom = (
                (strip * view_count + first_view) * column_count,
                size * (strip + 1) // strip_count,
            )
            for top in range(size * strip // strip_count, bottom, band_height):
                line_count = min(band_height, bottom - top)
                for tile in range(len(segments)):
                    segments[tile] = _find_entry_segment(
                        rays, edges[tile], edges[tile + 1], top, line_count, size
                    )
                for segment in range(2 * _SEGMENT_COUNT):
                    is_horizontal, has_transpose = segment >= _SEGMENT_COUNT, len(transposed) > 0
                    voxels = (transposed if is_horizontal and has_transpose else volume).reshape(-1)
                    strides = (1, size) if is_horizontal and not has_transpose else (size, 1)
                    for tile in range(len(segments)):
                        if segments[tile] == segment:
                            ray, ray_count = edges[tile], edges[tile + 1] - edges[tile]
                            _fill_taps(
                                taps, scratch, rays, ray, ray_count, top, line_count, size, strides
                            )
                            target_row, stride = first_row + ray, strides[1]
                            accumulate_taps(
                                flat_sums, target_row, ray_count, voxels, stride, slice_count,
                                taps, line_count,
                            )  # fmt: skip


@kernel
def _find_tile_edges(is_horizontal: Mask, column_count: int, max_length: int) -> Indices:
    """Return the boundaries of the tiles: runs of rays in one view with equal `is_horizontal`."""
    edges = np.empty(len(is_horizontal) + 1, np.intp)
    edges[0] = tile_count = 0
    for view_stop in range(column_count, len(is_horizontal) + 1, column_count):
        for ray in range(view_stop - column_count + 1, view_stop + 1):
            is_full = ray == view_stop or ray == edges[tile_count] + max_length
            if is_full or is_horizontal[ray] != is_horizontal[ray - 1]:
                tile_count += 1
                edges[tile_count] = ray
    return edges[: tile_count + 1]


@inline_function
def _compute_crossing_range(rays: Rays, start: int, stop: int, line: int) -> tuple[float, float]:
    """Return the minimum and maximum coordinate at which rays `start` to `stop` cross `line`."""
    _, intercepts, slopes, _ = rays
    first, last = (
        intercepts[start] + slopes[start] * line,
        intercepts[stop - 1] + slopes[stop - 1] * line,
    )
    return min(first, last), max(first, last)


@inline_function
def _find_entry_segment(
    rays: Rays, start: int, stop: int, top: int, line_count: int, size: int
) -> int:
    """Return the segment in which rays `start` to `stop` enter a band, or -1 if they miss it."""
    low, high = _compute_crossing_range(rays, start, stop, top)
    if high < -line_count or low > size + line_count:
        return -1
    segment = min(max(int((low + high) * _SEGMENT_COUNT / (2 * size)), 0), _SEGMENT_COUNT - 1)
    return segment + _SEGMENT_COUNT * int(rays[0][start])


@inline_function
def _fill_taps(
    taps: Taps, scratch: Taps, rays: Rays, first_ray: int, ray_count: int, top: int,
    line_count: int, size: int, strides: tuple[int, int],
) -> None:  # fmt: skip
    """Fill one term per voxel line of a band. `strides` are between lines and within a line."""
    indices, lower_weights, upper_weights = taps
    _, ray_intercepts, ray_slopes, path_lengths = rays
    line_stride, cell_stride = strides
    # Each ray's coordinates are relative to a nearby voxel, so that float32 is precise at any size.
    origins, crossings, min_cells = scratch
    slopes, lengths = crossings[MAX_TILE_LENGTH:], min_cells[MAX_TILE_LENGTH:]
    for k in range(ray_count):
        ray = np.uintp(first_ray + k)
        crossing = min(
            max(ray_intercepts[ray] + ray_slopes[ray] * top, -2.0 * MAX_TERMS),
            size + 2.0 * MAX_TERMS,
        )
        reference_cell = np.floor(crossing)
        origins[k] = np.uint32(np.int32(reference_cell)) * np.uint32(cell_stride)
        crossings[k], min_cells[k] = crossing - reference_cell, -reference_cell
        slopes[k], lengths[k] = ray_slopes[ray], path_lengths[ray]
    for line in range(line_count):
        origin = np.uint32((top + line) * line_stride)
        low, high = _compute_crossing_range(rays, first_ray, first_ray + ray_count, top + line)
        is_inside = low > 0.01 and high < size - 1.01
        for k in range(ray_count):
            tap = np.uintp(line * MAX_TILE_LENGTH + k)
            crossing = crossings[k] + slopes[k] * np.float32(line)
            cell = np.floor(crossing)
            if is_inside:
                upper_weights[tap] = upper_weight = lengths[k] * (crossing - cell)
                lower_weights[tap] = lengths[k] - upper_weight
            else:
                cell = min(max(cell, min_cells[k]), min_cells[k] + np.float32(size - 2))
                lower_weights[tap] = lengths[k] * compute_linear_weight(crossing - cell)
                upper_weights[tap] = lengths[k] * compute_linear_weight(
                    crossing - cell - np.float32(1)
                )
            indices[tap] = origin + origins[k] + np.uint32(np.int32(cell * np.float32(cell_stride)))
