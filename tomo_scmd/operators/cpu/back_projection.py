"""Voxel-driven back projection on the CPU, for parallel and fan beam."""

import functools
import math

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.operators.cpu import thin_slab
from tomo_scmd.operators.cpu.taps import (
    MAX_TERMS,
    MAX_TILE_LENGTH,
    Taps,
    accumulate_taps,
    allocate_taps,
    choose_tile_length,
)
from tomo_scmd.operators.rays import (
    compute_linear_weight,
    compute_max_norm,
    compute_path_length,
    compute_ray_equation,
    project_point,
)
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.jit import inline_function, kernel
from tomo_scmd.runtime.threads import run_parallel_for

_BAND_HEIGHT = 16
_CHUNK_SIZE = 100_000  # In data values.
# Zero columns on each side of a view. Rays that miss the detector read from them.
_PADDING = 2
_TILE_OFFSETS = np.arange(MAX_TILE_LENGTH, dtype=np.float32)


@functools.singledispatch
def back_project(data: Array, ray_coefficients: Doubles, volume: Array, *, adjoint: bool) -> None:
    """Add the back projection of `data` to `volume`.

    Args:
        data: Projections, (views, columns, slices) float32.
        ray_coefficients: Ray equations, (views, 2, 3), with lengths in voxels.
        volume: (y, x, slices) float32, updated in place.
        adjoint: If True, use the weights of the forward projection. Otherwise use those of FBP:
            linear interpolation on the detector, divided by the squared distance from the source.
    """
    if thin_slab.is_supported(ray_coefficients, data.shape[2]):
        thin_slab.back_project(data, ray_coefficients, volume, adjoint)
        return

    def back_project_bands(start: int, stop: int, padded: Array, coefficients: Doubles) -> None:
        taps = allocate_taps()
        for block_start in range(0, len(padded), MAX_TERMS):
            block = slice(block_start, block_start + MAX_TERMS)
            _back_project_bands(
                start, stop, volume, padded[block], coefficients[block], adjoint, taps
            )

    band_count = -(-len(volume) // _BAND_HEIGHT)
    # Small views are processed in large chunks, since waking the threads costs as much as a few.
    views_per_chunk = MAX_TERMS * max(_CHUNK_SIZE // (MAX_TERMS * data[0].size), 1)
    for first_view in range(0, len(data), views_per_chunk):
        views = slice(first_view, first_view + views_per_chunk)
        view_count, column_count, slice_count = data[views].shape
        padded = memory.allocate_zeros((view_count, column_count + 2 * _PADDING, slice_count))
        _pad_views(data[views], ray_coefficients[views], adjoint, padded)
        run_parallel_for(
            back_project_bands, band_count, padded, ray_coefficients[views],
            work=volume.size * view_count,
        )  # fmt: skip


@kernel
def _pad_views(data: Array, coefficients: Doubles, scale_by_length: bool, padded: Array) -> None:
    """Copy `data` to the interior of `padded`, optionally multiplied by each ray's path length."""
    view_count, column_count, slice_count = data.shape
    for view in range(view_count):
        view_coefficients = coefficients[view]
        for column in range(column_count):
            a, b, _ = compute_ray_equation(view_coefficients, column)
            factor = np.float32(compute_path_length(a, b) if scale_by_length else 1)
            for z in range(slice_count):
                padded[view, column + _PADDING, z] = factor * data[view, column, z]


@kernel
def _back_project_bands(
    start_band: int, stop_band: int, volume: Array, padded: Array, coefficients: Doubles,
    adjoint: bool, taps: Taps,
) -> None:  # fmt: skip
    """Back-project onto a range of bands, each `_BAND_HEIGHT` image rows high."""
    size, _, slice_count = volume.shape
    view_count, column_count = len(padded), padded.shape[1] - 2 * _PADDING
    voxels, rays = volume.reshape(-1), padded.reshape(-1)
    grid_center, tile_length, stride = (size - 1) / 2, choose_tile_length(slice_count), np.intp(1)
    pair_counts = np.empty(view_count, np.intp)
    for top in range(start_band * _BAND_HEIGHT, stop_band * _BAND_HEIGHT, _BAND_HEIGHT):
        height = min(_BAND_HEIGHT, size - top)
        for left in range(0, size, tile_length):
            width, x = min(tile_length, size - left), left - grid_center
            for view in range(view_count):
                pair_count = _count_column_pairs(
                    coefficients[view], x, grid_center - top, width, height, column_count
                )
                pair_counts[view] = pair_count if adjoint else min(pair_count, 1)
            for row in range(top, top + height):
                first_voxel, term_count = row * size + left, np.intp(0)
                for view in range(view_count):
                    for shift in range(1 - pair_counts[view], pair_counts[view], 2):
                        if term_count == MAX_TERMS:
                            accumulate_taps(
                                voxels, first_voxel, width, rays, stride, slice_count, taps,
                                term_count,
                            )  # fmt: skip
                            term_count = np.intp(0)
                        tile = x, grid_center - row, width
                        _fill_term(
                            taps, term_count, coefficients, view, column_count, tile, shift, adjoint
                        )
                        term_count += 1
                accumulate_taps(
                    voxels, first_voxel, width, rays, stride, slice_count, taps, term_count
                )


@inline_function
def _count_column_pairs(
    view_coefficients: Doubles, x: float, y: float, width: int, height: int, column_count: int
) -> int:
    """Return the most column pairs in any voxel's footprint, for the block with top left (x, y)."""
    min_column, max_column, min_spacing = np.inf, -np.inf, np.inf
    for corner in range(4):
        x_offset, y_offset = corner % 2 * (width - 1), corner // 2 * (height - 1)
        column, spacing = project_point(view_coefficients, x + x_offset, y - y_offset)
        min_column, max_column, min_spacing = (
            min(min_column, column),
            max(max_column, column),
            min(min_spacing, spacing),
        )
    a, b, _ = compute_ray_equation(view_coefficients, min(max(min_column, 0.0), column_count))
    c, d, _ = compute_ray_equation(view_coefficients, min(max(max_column, 0.0), column_count))
    footprint_radius = max(compute_max_norm(a, b), compute_max_norm(c, d)) / (
        min_spacing - compute_max_norm(view_coefficients[1, 0], view_coefficients[1, 1])
    )
    pair_count = max(math.ceil(footprint_radius - 1e-6), 1)
    return 0 if max_column < -pair_count or min_column > column_count + pair_count else pair_count


@inline_function
def _fill_term(
    taps: Taps, term: int, coefficients: Doubles, view: int, column_count: int,
    tile: tuple[float, float, int], shift: int, adjoint: bool,
) -> None:  # fmt: skip
    """Fill one term with the two columns that bracket each voxel's projection, plus `shift`."""
    indices, lower_weights, upper_weights = taps
    view_coefficients = coefficients[view]
    x, y, width = tile
    # Columns are relative to one near the tile, so that float32 is precise on any detector.
    column, exact_spacing = project_point(view_coefficients, x, y)
    # A voxel's column must round identically for every shift, or a ray is omitted or counted twice.
    reference_column = np.floor(column)
    base_column = reference_column + shift
    exact_a, exact_b, _ = compute_ray_equation(view_coefficients, reference_column)
    a, b, spacing = np.float32(exact_a), np.float32(exact_b), np.float32(exact_spacing)
    a_step, b_step = np.float32(view_coefficients[1, 0]), np.float32(view_coefficients[1, 1])
    start, offset, one = np.float32(column - reference_column), np.float32(shift), np.float32(1)
    min_cell, max_cell = np.float32(-_PADDING - base_column), np.float32(column_count - base_column)
    origin = np.uint32(view * (column_count + 2 * _PADDING) + _PADDING + np.int64(base_column))
    if a_step == 0 and b_step == 0:
        step, scale = a / spacing, spacing / compute_max_norm(a, b) if adjoint else one
        for k in range(width):
            tap, position = np.uintp(term * MAX_TILE_LENGTH + k), start + step * _TILE_OFFSETS[k]
            cell = np.floor(position)
            distance = (position - cell) * scale - offset * scale
            lower_weights[tap], upper_weights[tap] = (
                compute_linear_weight(distance),
                compute_linear_weight(distance - scale),
            )
            indices[tap] = origin + np.uint32(np.int32(min(max(cell, min_cell), max_cell)))
        return
    axis_spacing = np.float32(view_coefficients[1, 2])
    for k in range(width):
        tap, ray_spacing = np.uintp(term * MAX_TILE_LENGTH + k), spacing - a_step * _TILE_OFFSETS[k]
        position = (start * spacing + a * _TILE_OFFSETS[k]) / ray_spacing
        cell = np.floor(position)
        distance = position - cell - offset
        if adjoint:
            ray_a, ray_b = a + a_step * (cell + offset), b + b_step * (cell + offset)
            lower_weights[tap] = compute_linear_weight(
                distance * ray_spacing / compute_max_norm(ray_a, ray_b)
            )
            upper_weights[tap] = compute_linear_weight(
                (distance - one) * ray_spacing / compute_max_norm(ray_a + a_step, ray_b + b_step)
            )
        else:
            weight = (axis_spacing / ray_spacing) ** 2
            lower_weights[tap], upper_weights[tap] = weight * (one - distance), weight * distance
        indices[tap] = origin + np.uint32(np.int32(min(max(cell, min_cell), max_cell)))
