"""Joseph's method in 3D on the CPU, for rays in any direction.

A ray is sampled where it crosses each voxel plane along its dominant axis, by bilinear
interpolation. The volume is processed in blocks that fit in the cache. Each block is copied into a
buffer with a border of zeros, so that the inner loops need no bounds checks, and the blocks'
projections add up to that of the volume. Both directions share `_clip_ray`, so they are matched.

All coordinates are array indices of the (y, x, slices) volume.
"""

import math
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel
from tomo_scmd.runtime.simd import to_fixed_point

_MAX_BLOCK_SIZE = 72
# One voxel for the interpolation, and one for the rounding of a ray's ends.
_BORDER = 2
_FRACTION_SCALE = np.float32(2.0**-32)


def partition_volume(shape: tuple[int, ...]) -> Indices:
    """Return (blocks, 2, 3) starts and stops. There are at least two, for two threads."""
    counts = [-(-length // _MAX_BLOCK_SIZE) for length in shape]
    counts[0] = max(counts[0], min(shape[0], 2) if math.prod(counts) == 1 else 1)
    indices = np.indices(counts).reshape(3, -1).T
    return np.ascontiguousarray(np.stack([indices, indices + 1], axis=1) * shape // counts)


@inline_function
def find_footprint(
    matrix: Doubles, lower: Any, upper: Any, column_count: int, row_count: int
) -> tuple[int, int, int, int]:
    """Return the start and stop of the columns, then of the rows, in the shadow of a box."""
    min_column = min_row = np.inf
    max_column = max_row = -np.inf
    for corner in range(8):
        a = upper[0] if corner & 1 else lower[0]
        b = upper[1] if corner & 2 else lower[1]
        c = upper[2] if corner & 4 else lower[2]
        depth = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3]
        if depth < 1e-9:
            return 0, column_count, 0, row_count
        column = (matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3]) / depth
        row = (matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3]) / depth
        min_column, max_column = min(min_column, column), max(max_column, column)
        min_row, max_row = min(min_row, row), max(max_row, row)
    return (
        int(min(max(min_column + 1, 0.0), column_count)),
        int(min(max(max_column + 1, 0.0), column_count)),
        int(min(max(min_row + 1, 0.0), row_count)),
        int(min(max(max_row + 1, 0.0), row_count)),
    )


@inline_function
def evaluate_basis(basis: Doubles, column: float, row: float) -> tuple[float, float, float]:
    """Return (column, row, 1) @ basis."""
    return (
        column * basis[0, 0] + row * basis[1, 0] + basis[2, 0],
        column * basis[0, 1] + row * basis[1, 1] + basis[2, 1],
        column * basis[0, 2] + row * basis[1, 2] + basis[2, 2],
    )


@inline_function
def _clip_interval(
    first: float, last: float, intercept: float, slope: float, length: int
) -> tuple[float, float]:
    """Restrict the planes k to those with -1 ≤ intercept + slope · k ≤ length."""
    inverse = 1 / (slope if abs(slope) > 1e-12 else 1e-12)
    entry, leave = (-1 - intercept) * inverse, (length - intercept) * inverse
    return max(first, min(entry, leave)), min(last, max(entry, leave))


@inline_function
def _clip_ray(main: Any, first: Any, second: Any) -> Any:
    """Return the samples of a ray in a block.

    Each argument is (start, direction, block length, buffer stride) along one axis, with the start
    relative to the block. `main` is the dominant axis.

    Returns:
        The sample count, the first plane's buffer index and the stride between planes; then the
        fixed-point position, its increment and the stride of each other axis.
    """
    inverse = 1 / main[1]
    first_slope, second_slope = first[1] * inverse, second[1] * inverse
    first_at_0, second_at_0 = first[0] - main[0] * first_slope, second[0] - main[0] * second_slope
    low, high = _clip_interval(0.0, main[2] - 1.0, first_at_0, first_slope, first[2])
    low, high = _clip_interval(low, high, second_at_0, second_slope, second[2])
    start = math.ceil(min(low, main[2] + 0.0))
    count = math.floor(max(high, -1.0)) + 1 - start
    first_start = min(max(first_at_0 + first_slope * start, -1.5), first[2] + 0.5)
    second_start = min(max(second_at_0 + second_slope * start, -1.5), second[2] + 0.5)
    return (
        (count, (start + _BORDER) * main[3], main[3]),
        (to_fixed_point(first_start + _BORDER), to_fixed_point(first_slope), first[3]),
        (to_fixed_point(second_start + _BORDER), to_fixed_point(second_slope), second[3]),
    )


@inline_function
def _trace_view(
    buffer: Array, strides: Any, block: Indices, bases: Doubles, matrix: Doubles, aspect: float,
    view: Array, is_forward: bool,
) -> None:  # fmt: skip
    """Add the flattened `buffer` of `block` to the (columns, rows) `view`, or the reverse."""
    lower = block[0, 0] - 1.0, block[0, 1] - 1.0, block[0, 2] - 1.0
    upper = block[1, 0] + 0.0, block[1, 1] + 0.0, block[1, 2] + 0.0
    footprint = find_footprint(matrix, lower, upper, view.shape[0], view.shape[1])
    starts, directions = bases[0], bases[1]
    for column in range(footprint[0], footprint[1]):
        for row in range(footprint[2], footprint[3]):
            if not is_forward and view[column, row] == 0:
                continue
            start, d = evaluate_basis(starts, column, row), evaluate_basis(directions, column, row)
            a = start[0] - block[0, 0], d[0], block[1, 0] - block[0, 0], strides[0]
            b = start[1] - block[0, 1], d[1], block[1, 1] - block[0, 1], strides[1]
            c = start[2] - block[0, 2], d[2], block[1, 2] - block[0, 2], 1
            if abs(b[1]) > abs(a[1]):
                a, b = b, a
            if abs(c[1]) > abs(a[1]):
                a, c = c, a
            planes, first, second = _clip_ray(a, b, c)
            count, index, stride = planes
            if count <= 0:
                continue
            length = np.float32(math.sqrt(d[0] ** 2 + d[1] ** 2 + (aspect * d[2]) ** 2) / abs(a[1]))
            p, q, total = first[0], second[0], np.float32(0)
            value = np.float32(0) if is_forward else view[column, row] * length
            for _ in range(count):
                corner = index + (p >> 32) * first[2] + (q >> 32) * second[2]
                i00, i01 = np.uintp(corner), np.uintp(corner + second[2])
                i10, i11 = np.uintp(corner + first[2]), np.uintp(corner + first[2] + second[2])
                s = np.float32(p & 0xFFFFFFFF) * _FRACTION_SCALE
                t = np.float32(q & 0xFFFFFFFF) * _FRACTION_SCALE
                if is_forward:
                    near = buffer[i00] + t * (buffer[i01] - buffer[i00])
                    far = buffer[i10] + t * (buffer[i11] - buffer[i10])
                    total += near + s * (far - near)
                else:
                    far = value * s
                    near = value - far
                    buffer[i00] += near - near * t
                    buffer[i01] += near * t
                    buffer[i10] += far - far * t
                    buffer[i11] += far * t
                index, p, q = index + stride, p + first[1], q + second[1]
            if is_forward:
                view[column, row] += total * length


@inner_kernel
def _project_block(
    buffer: Array, strides: Any, block: Indices, bases: Doubles, matrix: Doubles, aspect: float,
    view: Array,
) -> None:  # fmt: skip
    _trace_view(buffer, strides, block, bases, matrix, aspect, view, True)


@inner_kernel
def _back_project_block(
    buffer: Array, strides: Any, block: Indices, bases: Doubles, matrix: Doubles, aspect: float,
    view: Array,
) -> None:  # fmt: skip
    _trace_view(buffer, strides, block, bases, matrix, aspect, view, False)


@inline_function
def _get_buffer_layout(block: Indices) -> tuple[int, tuple[int, int]]:
    """Return the size and the two outer strides, which are odd to avoid cache conflicts."""
    line_stride = (block[1, 2] - block[0, 2] + 2 * _BORDER) | 1
    plane_stride = line_stride * (block[1, 1] - block[0, 1] + 2 * _BORDER) | 1
    return plane_stride * (block[1, 0] - block[0, 0] + 2 * _BORDER), (plane_stride, line_stride)


@inner_kernel
def _transfer_block(
    volume: Array, block: Indices, buffer: Array, strides: Any, is_to_buffer: bool
) -> None:
    """Copy the block into `buffer`, or add `buffer` to the block."""
    for i in range(block[1, 0] - block[0, 0]):
        for j in range(block[1, 1] - block[0, 1]):
            voxels = volume[block[0, 0] + i, block[0, 1] + j, block[0, 2] : block[1, 2]]
            line = buffer[(i + _BORDER) * strides[0] + (j + _BORDER) * strides[1] + _BORDER :]
            if is_to_buffer:
                for k in range(len(voxels)):
                    line[k] = voxels[k]
            else:
                for k in range(len(voxels)):
                    voxels[k] += line[k]


@kernel
def project_views(
    start_view: int, stop_view: int, volume: Array, blocks: Indices, bases: Doubles,
    matrices: Doubles, aspect: float, data: Array,
) -> None:  # fmt: skip
    """Add the projection of `volume` to (views, columns, rows) `data`.

    `aspect` is the voxels' height over their width, which is the unit of length.
    """
    for index in range(len(blocks)):
        block = blocks[index]
        size, strides = _get_buffer_layout(block)
        buffer = np.zeros(size, np.float32)
        _transfer_block(volume, block, buffer, strides, True)
        for view in range(start_view, stop_view):
            _project_block(buffer, strides, block, bases[view], matrices[view], aspect, data[view])


@kernel
def back_project_blocks(
    start_block: int, stop_block: int, volume: Array, blocks: Indices, bases: Doubles,
    matrices: Doubles, aspect: float, data: Array,
) -> None:  # fmt: skip
    """Add the transpose of `project_views` to these blocks of `volume`."""
    for index in range(start_block, stop_block):
        block = blocks[index]
        size, strides = _get_buffer_layout(block)
        buffer = np.zeros(size, np.float32)
        for view in range(len(data)):
            _back_project_block(
                buffer, strides, block, bases[view], matrices[view], aspect, data[view]
            )
        _transfer_block(volume, block, buffer, strides, False)


@kernel
def back_project_normalized(
    start_line: int, stop_line: int, volume: Array, matrices: Doubles, data: Array,
    bins: Array, column_weights: Array, row_weights: Array, bin_count: int,
) -> None:  # fmt: skip
    """Back-project filtered views so that all ray directions through a voxel count equally.

    A voxel sums, over `bin_count` ranges of direction, the weighted mean of the views that see it
    from that range. This divides the redundancy of any trajectory among its views.

    Args:
        start_line: The first y index of `volume` to fill.
        stop_line: The y index after the last.
        volume: The (y, x, slices) output.
        matrices: The (views, 3, 4) projection matrices from voxel indices.
        data: The filtered (views, columns, rows) data, to be divided by a voxel's depth.
        bins: The direction of each (view, column), from 0 to below `bin_count`.
        column_weights: The weight of each (view, column).
        row_weights: The weight at the edges of the rows, shape (rows + 1,).
        bin_count: The number of direction ranges in a half turn.
    """
    f32, (view_count, column_count, row_count) = np.float32, data.shape
    slice_count = volume.shape[2]
    sums = np.empty((slice_count, bin_count + 1, 2), np.float32)
    for i in range(start_line, stop_line):
        for j in range(volume.shape[1]):
            sums.fill(0)
            for view in range(view_count):
                m, values = matrices[view], data[view]
                column_0 = m[0, 0] * i + m[0, 1] * j + m[0, 3]
                row_0 = m[1, 0] * i + m[1, 1] * j + m[1, 3]
                depth_0 = m[2, 0] * i + m[2, 1] * j + m[2, 3]
                low, high = 0.0, slice_count - 1.0
                # The slices for which -0.5 < row < row_count - 0.5.
                for edge, sign in (-0.5, 1.0), (row_count - 0.5, -1.0):
                    offset, slope = (
                        sign * (row_0 - edge * depth_0),
                        sign * (m[1, 2] - edge * m[2, 2]),
                    )
                    if slope > 0:
                        low = max(low, -offset / slope)
                    elif slope < 0:
                        high = min(high, -offset / slope)
                    elif offset < 0:
                        high = -1.0
                for k in range(math.ceil(min(low, slice_count)), math.floor(max(high, -1.0)) + 1):
                    magnification = f32(1) / f32(depth_0 + m[2, 2] * k)
                    column = f32(column_0 + m[0, 2] * k) * magnification
                    row = f32(row_0 + m[1, 2] * k) * magnification
                    if not (magnification > 0 and 0 <= column < column_count - 1):
                        continue
                    edge_position = min(max(row + f32(0.5), f32(0)), f32(row_count - 0.01))
                    row = min(max(row, f32(0)), f32(row_count - 1))
                    c, r, e = np.uint32(column), np.uint32(row), np.uint32(edge_position)
                    next_c, next_r = np.uint32(c + 1), np.uint32(min(r + 1, row_count - 1))
                    s, t = column - f32(c), row - f32(r)
                    near = values[c, r] + t * (values[c, next_r] - values[c, r])
                    far = values[next_c, r] + t * (values[next_c, next_r] - values[next_c, r])
                    value = (near + s * (far - near)) * magnification
                    row_slope = row_weights[np.uint32(e + 1)] - row_weights[e]
                    weight = row_weights[e] + (edge_position - f32(e)) * row_slope
                    weight *= column_weights[view, c] * magnification
                    lower_bin = np.uint32(bins[view, c])
                    upper_weight = weight * (bins[view, c] - f32(lower_bin))
                    voxel, upper_bin = np.uintp(k), np.uint32(lower_bin + 1)
                    sums[voxel, lower_bin, 0] += (weight - upper_weight) * value
                    sums[voxel, lower_bin, 1] += weight - upper_weight
                    sums[voxel, upper_bin, 0] += upper_weight * value
                    sums[voxel, upper_bin, 1] += upper_weight
            for k in range(slice_count):
                sums[k, 0, 0] += sums[k, bin_count, 0]
                sums[k, 0, 1] += sums[k, bin_count, 1]
                total = f32(0)
                for b in range(bin_count):
                    if sums[k, b, 1] > 0:
                        total += sums[k, b, 0] / sums[k, b, 1]
                volume[i, j, k] = total * np.pi / bin_count
