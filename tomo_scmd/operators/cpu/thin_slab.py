"""Parallel-beam projection on the CPU, for slabs with too few slices to fill a SIMD vector.

Parallel rays cross a voxel line at uniform intervals, and a row of voxels projects onto the
detector at uniform intervals. Both directions therefore resample one line and add it to another,
eight values at a time, without a tap table. Up to four slices are processed together, in
zero-padded scratch lines.
"""

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.operators.rays import (
    Rays,
    compute_max_norm,
    compute_path_length,
    compute_ray_equation,
    project_point,
    trace_rays,
)
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel
from tomo_scmd.runtime.simd import (
    interpolate,
    load,
    load_neighbors,
    make_lanes,
    store,
    to_fixed_point,
)
from tomo_scmd.runtime.threads import run_parallel_for

_MAX_SLICES = 7
# In the `work` units of `threads`: copying a voxel in or out, and its update for one view.
_WORK_PER_VOXEL, _WORK_PER_UPDATE = 0.25, 0.2
# Less work than this runs on one thread, so it needs no strips.
_MIN_WORK_FOR_STRIPS = 120_000
# Limited because each strip has its own partial sums to clear, store and reduce.
_MAX_STRIPS = 16
_SLICE_CHUNK_SIZE = 4
_BAND_HEIGHT, _VIEW_CHUNK_SIZE = 16, 24
_PADDING = 16
_LANES = make_lanes(8)
_LANE_INDICES = np.arange(8, dtype=np.float32)


def is_supported(ray_coefficients: Doubles, slice_count: int) -> bool:
    """Rays must be parallel and at least a voxel apart, so that at most two intersect a voxel."""
    a_step, b_step, spacing = ray_coefficients[0, 1].tolist()
    return slice_count <= _MAX_SLICES and a_step == b_step == 0 and 1 - 1e-9 < spacing < 4


def forward_project(
    volume: Array, coefficients: Doubles, column_count: int, block_count: int, strip_count: int
) -> Array:
    """Project in `block_count` blocks of views and at most `strip_count` strips of voxel lines."""
    work = _estimate_work(volume, coefficients)
    strip_count = min(strip_count, _MAX_STRIPS) if work >= _MIN_WORK_FOR_STRIPS else 1
    sums = np.empty((strip_count, len(coefficients), column_count, volume.shape[2]), np.float32)
    run_parallel_for(
        _run_projection_tasks, block_count * strip_count, volume, coefficients, sums, block_count,
        work=work,
    )  # fmt: skip
    return sums[0] if strip_count == 1 else sums.sum(axis=0)


def back_project(data: Array, coefficients: Doubles, volume: Array, adjoint: bool) -> None:
    """Implement `back_projection.back_project` for thin slabs."""
    # Read-only data would trigger the compilation of a second kernel signature.
    arguments = volume, np.require(data, requirements=["C", "W"]), coefficients, adjoint
    run_parallel_for(
        _back_project_rows, len(volume), *arguments, work=_estimate_work(volume, coefficients)
    )


def _estimate_work(volume: Array, coefficients: Doubles) -> float:
    return volume.size * (_WORK_PER_VOXEL + len(coefficients) * _WORK_PER_UPDATE)


@inline_function
def _count_scratch_lines(slice_count: int) -> int:
    return slice_count if slice_count <= 2 else _SLICE_CHUNK_SIZE


@inline_function
def _add_resampled_vectors(
    target: Array, source: Array, vectors: range, start: float, step: float, lane_count: int,
    scale: float, line_count: int, is_linear: bool,
) -> None:  # fmt: skip
    sums, values = target[0], source[0]
    min_offset = min(step, 0.0) * (lane_count - 1)
    # An offset that rounds to a negative value would select the last lane.
    offsets = np.maximum(
        np.minimum(load(_LANE_INDICES, 0, _LANES), lane_count - 1) * step - min_offset, 0
    )
    position, increment = (
        to_fixed_point(start + vectors.start * lane_count * step + min_offset),
        to_fixed_point(lane_count * step),
    )
    for vector in vectors:
        for line in range(line_count):
            origin, target_index = line * len(values) + _PADDING, line * len(sums) + 8 * vector
            total = load(sums, target_index, _LANES)
            if is_linear:
                total = total + interpolate(values, origin, position, offsets)
            else:
                lower, upper, fraction = load_neighbors(values, origin, position, offsets)
                total = total + lower * np.maximum(0, 1 - fraction * scale)
                total = total + upper * np.maximum(0, fraction * scale + (1 - scale))
            store(sums, target_index, total)
        position += increment


@inline_function
def _add_resampled_lines(
    target: Array, source: Array, vector_count: int, start: float, step: float, lane_count: int,
    scale: float, is_linear: bool,
) -> None:  # fmt: skip
    """Add each line of `source`, sampled at start + k · step, to the same line of `target`.

    `target` holds `lane_count` samples in each vector of eight. A source value at distance d from a
    sample has the weight compute_linear_weight(d · scale); if `is_linear`, `scale` is taken as 1.
    """
    vectors_per_cell = 1 / (lane_count * step)
    first_edge, last_edge = (
        (-1 - start) * vectors_per_cell,
        (source.shape[1] - 2 * _PADDING - start) * vectors_per_cell,
    )
    low, high = min(first_edge, last_edge) + 1 / lane_count, max(first_edge, last_edge) + 1
    overlapping = range(int(min(max(low, 0), vector_count)), int(min(max(high, 0), vector_count)))
    arguments = target, source, overlapping, start, step, lane_count, np.float32(scale)
    # A compile-time line count lets all lines reuse the same shuffle indices.
    if len(source) == 1:
        _add_resampled_vectors(*arguments, 1, is_linear)
    elif len(source) == 2:
        _add_resampled_vectors(*arguments, 2, is_linear)
    else:
        _add_resampled_vectors(*arguments, _SLICE_CHUNK_SIZE, is_linear)


@kernel
def _run_projection_tasks(
    start: int, stop: int, volume: Array, coefficients: Doubles, sums: Array, block_count: int
) -> None:
    """Fill `sums` for tasks `start` to `stop`. A task is one strip for one block of views."""
    size, strip_count, view_count = len(volume), len(sums), len(coefficients)
    for task in range(start, stop):
        block, strip = divmod(task, strip_count)
        views = slice(view_count * block // block_count, view_count * (block + 1) // block_count)
        top, bottom = size * strip // strip_count, size * (strip + 1) // strip_count
        _project_strip(volume, top, bottom, coefficients[views], sums[strip][views])


@kernel
def _project_strip(
    volume: Array, top: int, bottom: int, coefficients: Doubles, data: Array
) -> None:
    """Fill (views, columns, slices) `data` with the sums over voxel lines `top` to `bottom`."""
    size, _, slice_count = volume.shape
    view_count, column_count, _ = data.shape
    rays = _, intercepts, _, path_lengths = trace_rays(coefficients, 2, size)
    # Each view uses as many lanes as it has rays within eight consecutive voxels.
    lane_counts, capacity = np.empty(view_count, np.intp), 0
    for view in range(view_count):
        lane_counts[view] = min(
            int(6.99 / abs(intercepts[2 * view + 1] - intercepts[2 * view])) + 1, 8
        )
        capacity = max(capacity, 8 * -(-column_count // lane_counts[view]))
    for z in range(0, slice_count, _SLICE_CHUNK_SIZE):
        chunk_size = min(_SLICE_CHUNK_SIZE, slice_count - z)
        band = np.zeros(
            (_BAND_HEIGHT, _count_scratch_lines(chunk_size), size + 2 * _PADDING), np.float32
        )
        sums = np.zeros((view_count, _count_scratch_lines(chunk_size), capacity), np.float32)
        for first_line in range(top, bottom, _BAND_HEIGHT):
            line_count = min(_BAND_HEIGHT, bottom - first_line)
            _project_band(
                volume, first_line, line_count, z, chunk_size, rays, lane_counts, column_count,
                band, sums,
            )  # fmt: skip
        for view in range(view_count):
            path_length, lane_count = np.float32(path_lengths[2 * view]), lane_counts[view]
            for z_offset in range(chunk_size):
                ray_sums, out, index = sums[view, z_offset], data[view], 0
                for column in range(column_count):
                    out[column, np.uintp(z + z_offset)] = path_length * ray_sums[np.uintp(index)]
                    index += 1 if index % 8 < lane_count - 1 else 9 - lane_count


@inner_kernel
def _project_band(
    volume: Array, first_line: int, line_count: int, z: int, slice_count: int, rays: Rays,
    lane_counts: Indices, column_count: int, band: Array, sums: Array,
) -> None:  # fmt: skip
    is_ray_horizontal, intercepts, slopes, _ = rays
    for is_horizontal in False, True:
        is_copied = False
        for view in range(len(sums)):
            if is_ray_horizontal[2 * view] != is_horizontal:
                continue
            if not is_copied:
                _copy_band(volume, first_line, line_count, z, slice_count, is_horizontal, band)
                is_copied = True
            step, lane_count = intercepts[2 * view + 1] - intercepts[2 * view], lane_counts[view]
            vector_count = -(-column_count // lane_count)
            for line in range(line_count):
                crossing = intercepts[2 * view] + slopes[2 * view] * (first_line + line)
                _add_resampled_lines(
                    sums[view], band[line], vector_count, crossing, step, lane_count, 1.0, True
                )


@inline_function
def _copy_band(
    volume: Array, first_line: int, line_count: int, z: int, slice_count: int, is_horizontal: bool,
    band: Array,
) -> None:  # fmt: skip
    """Copy image rows (image columns if `is_horizontal`) of `volume` to band[line, z_offset]."""
    for z_offset in range(slice_count):
        slice_index = np.uintp(z + z_offset)
        if is_horizontal:
            for y in range(len(volume)):
                row, band_index = volume[y, first_line:], np.uintp(_PADDING + y)
                for line in range(line_count):
                    band[line, z_offset, band_index] = row[line, slice_index]
        else:
            for line in range(line_count):
                row, out = volume[first_line + line], band[line, z_offset, _PADDING:]
                for x in range(len(row)):
                    out[x] = row[x, slice_index]


@kernel
def _back_project_rows(
    top: int, bottom: int, volume: Array, data: Array, coefficients: Doubles, adjoint: bool
) -> None:
    size, _, slice_count = volume.shape
    view_count, column_count, _ = data.shape
    grid_center, vector_count = (size - 1) / 2, -(-size // 8)
    # Per view: the column of the top left voxel, its steps per row and per x, and the weight scale.
    sampling = np.empty((_VIEW_CHUNK_SIZE, 4))
    for z in range(0, slice_count, _SLICE_CHUNK_SIZE):
        chunk_size = min(_SLICE_CHUNK_SIZE, slice_count - z)
        shape = (
            min(view_count, _VIEW_CHUNK_SIZE),
            _count_scratch_lines(chunk_size),
            column_count + 2 * _PADDING,
        )
        padded, sums = (
            np.zeros(shape, np.float32),
            np.empty((shape[1], 8 * vector_count), np.float32),
        )
        for first_view in range(0, view_count, _VIEW_CHUNK_SIZE):
            chunk_view_count = min(_VIEW_CHUNK_SIZE, view_count - first_view)
            for view in range(chunk_view_count):
                view_coefficients, values = coefficients[first_view + view], data[first_view + view]
                a, b, _ = compute_ray_equation(view_coefficients, 0)
                corner_column, spacing = project_point(view_coefficients, -grid_center, grid_center)
                step = a / spacing if abs(a) > 1e-12 else 1e-12
                # Element by element, since Numba takes seconds to compile a row assignment.
                for k, value in enumerate(
                    (corner_column, -b / spacing, step, spacing / compute_max_norm(a, b))
                ):
                    sampling[view, k] = value
                factor = np.float32(compute_path_length(a, b) if adjoint else 1)
                for z_offset in range(chunk_size):
                    out = padded[view, z_offset, _PADDING:]
                    for column in range(column_count):
                        out[column] = factor * values[column, np.uintp(z + z_offset)]
            for row in range(top, bottom):
                _back_project_row(row, padded, chunk_view_count, sampling, adjoint, sums)
                for z_offset in range(chunk_size):
                    voxels, row_sums = volume[row], sums[z_offset]
                    for x in range(size):
                        voxels[x, np.uintp(z + z_offset)] += row_sums[x]


@inner_kernel
def _back_project_row(
    row: int, padded: Array, view_count: int, sampling: Doubles, adjoint: bool, sums: Array
) -> None:  # fmt: skip
    sums.fill(0)
    for view in range(view_count):
        start, step, scale = (
            sampling[view, 0] + sampling[view, 1] * row,
            sampling[view, 2],
            sampling[view, 3],
        )
        arguments = sums, padded[view], sums.shape[1] // 8, start, step, 8, scale
        if adjoint:
            _add_resampled_lines(*arguments, False)
        else:
            _add_resampled_lines(*arguments, True)
