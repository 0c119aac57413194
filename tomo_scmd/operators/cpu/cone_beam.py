"""Cone-beam projection on the CPU, one z column of voxels at a time.

On a circular orbit, all voxels at one (x, y) have the same in-plane Joseph weights and the same
magnification. Along z, a detector row is the mean of the slices that it overlaps. That mean is the
difference of the voxels' prefix sum at the row's two edges, and its transpose is the same operation
with rows and slices swapped. Both directions therefore sample the prefix sums of a source line at
uniform intervals and add the differences to a target line. A line is one such z column or one
detector column, and its cells are slices or rows.

Every line has `PADDING` values after its cells, and every view ends with one line of zeros. Prefix
sums start with `_LEADING_ZEROS` extra zeros, and end by repeating their total.
"""

from typing import Any

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.operators.rays import (
    compute_linear_weight,
    compute_max_norm,
    compute_path_length,
    compute_ray_equation,
    project_point,
)
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel
from tomo_scmd.runtime.simd import (
    MAX_LANE_COUNT,
    load,
    make_lanes,
    shuffle_neighbors,
    store,
    to_fixed_point,
    zeros,
)

# Shape (views, 3). For each view: the source's height in rows and in slices, from the outer edge
# of the first row or slice; and the height of a row in slices, at the center of the grid.
AxialMaps = Doubles
# The x and y of a tile's first voxel.
_Tile = tuple[float, float]

PADDING = 3 * MAX_LANE_COUNT
TILE_SIZE = 8

_LEADING_ZEROS = MAX_LANE_COUNT
_TILE_VOXELS = TILE_SIZE * TILE_SIZE
_LANES = make_lanes(MAX_LANE_COUNT)
_LANE_INDICES = np.arange(MAX_LANE_COUNT, dtype=np.float32)

# The footprints of a tile's voxels in one view. One record needs one register for all its fields.
_FOOTPRINTS_DTYPE = np.dtype(
    [
        (name, dtype, _TILE_VOXELS)
        for dtype, names in (
            # The voxel's fractional column, and its depth from the source relative to the center's.
            (np.float64, ["center", "depth"]),
            # 1 if the voxel is in the tile and in the support, or else 0.
            (np.int32, ["is_inside"]),
            # The range of columns whose rays intersect the voxel.
            (np.int32, ["start_column", "stop_column"]),
            # The target cells that overlap the source line.
            (np.int32, ["first_cell", "cell_count"]),
            # Their edges are at `first_edge` + k · `edge_step` in the source line.
            (np.float64, ["first_edge", "edge_step"]),
            # The number of those edges that one SIMD vector can sample.
            (np.int32, ["lane_count"]),
            # The weights of the current pair of columns.
            (np.float32, ["lower_weight", "upper_weight"]),
        )
        for name in names
    ],
    align=True,
)


@inline_function
def _clamp_to_index(value: float, max_index: int) -> np.int32:
    return np.int32(min(max(value, 0.0), np.float64(max_index)))


@inner_kernel
def _read_support(footprints: Any, tile_support: Mask) -> bool:
    """Fill `is_inside`, and return whether it is 1 for any voxel."""
    count = 0
    for voxel in range(_TILE_VOXELS):
        i, j = divmod(voxel, TILE_SIZE)
        is_inside = i < tile_support.shape[0] and j < tile_support.shape[1] and tile_support[i, j]
        footprints.is_inside[voxel] = is_inside
        count += is_inside
    return count > 0


@inner_kernel
def _compute_column_footprints(
    footprints: Any, view_coefficients: Doubles, tile: _Tile, column_count: int, is_joseph: bool
) -> int:
    """Fill the in-plane fields of `footprints`, and return the maximum width in columns."""
    coefficients = (
        (view_coefficients[0, 0], view_coefficients[0, 1], view_coefficients[0, 2]),
        (view_coefficients[1, 0], view_coefficients[1, 1], view_coefficients[1, 2]),
    )
    left, top = tile
    divergence, max_width = (
        compute_max_norm(view_coefficients[1, 0], view_coefficients[1, 1]),
        np.int32(0),
    )
    for voxel in range(_TILE_VOXELS):
        i, j = np.int32(voxel // TILE_SIZE), np.int32(voxel % TILE_SIZE)
        is_inside = footprints.is_inside[voxel]
        center, spacing = project_point(coefficients, left + j * is_inside, top - i * is_inside)
        a, b, _ = compute_ray_equation(coefficients, center)
        radius = compute_max_norm(a, b) / (spacing - divergence) if is_joseph else 1.0
        start = _clamp_to_index(center - radius + 1, column_count)
        stop = _clamp_to_index(center + radius + 1, column_count) if is_inside else start
        footprints.center[voxel], footprints.depth[voxel] = center, spacing / coefficients[1][2]
        footprints.start_column[voxel], footprints.stop_column[voxel] = start, stop
        max_width = max(max_width, np.int32(stop - start))
    return int(max_width)


@inner_kernel
def _compute_axial_footprints(
    footprints: Any, is_forward: bool, axial_map: Doubles, row_count: int, slice_count: int
) -> None:
    """Fill the fields of `footprints` that map target cells to the source line along z."""
    plane, row_height = (axial_map[0], axial_map[1]), axial_map[2]
    (target_plane, source_plane), target_length, source_length = plane, row_count, slice_count
    if not is_forward:
        (source_plane, target_plane), target_length, source_length = plane, slice_count, row_count
    for voxel in range(_TILE_VOXELS):
        height = footprints.depth[voxel] * row_height
        step, inverse_step = (height, 1 / height) if is_forward else (1 / height, height)
        origin = source_plane - target_plane * step
        start, stop = (
            _clamp_to_index(-origin * inverse_step, target_length),
            _clamp_to_index((source_length - origin) * inverse_step + 1, target_length),
        )
        footprints.first_cell[voxel], footprints.cell_count[voxel] = start, stop - start
        footprints.first_edge[voxel], footprints.edge_step[voxel] = (
            _LEADING_ZEROS + origin + start * step,
            step,
        )
        footprints.lane_count[voxel] = _clamp_to_index(
            (MAX_LANE_COUNT - 1.01) * inverse_step + 1, MAX_LANE_COUNT
        )


@inner_kernel
def _compute_pair_weights(
    footprints: Any, view_coefficients: Doubles, tap: int, is_joseph: bool, is_magnified: bool,
    row_height: float,
) -> None:  # fmt: skip
    """Fill the weights of columns `tap` and `tap` + 1 of each footprint."""
    f32 = np.float32
    coefficients = (
        (f32(view_coefficients[0, 0]), f32(view_coefficients[0, 1]), f32(0)),
        (f32(view_coefficients[1, 0]), f32(view_coefficients[1, 1]), f32(view_coefficients[1, 2])),
    )
    for voxel in range(_TILE_VOXELS):
        column, depth = np.int32(footprints.start_column[voxel] + tap), f32(footprints.depth[voxel])
        distance, gain = (
            f32(footprints.center[voxel] - column),
            f32(1) / (depth * f32(row_height)) if is_magnified else f32(1),
        )
        lower = gain * _compute_ray_weight(coefficients, f32(column), distance, depth, is_joseph)
        upper = gain * _compute_ray_weight(
            coefficients, f32(column) + f32(1), distance - f32(1), depth, is_joseph
        )
        footprints.lower_weight[voxel] = lower
        footprints.upper_weight[voxel] = upper * f32(column + 1 < footprints.stop_column[voxel])
        # A multiplication, because a branch would prevent vectorization.
        footprints.cell_count[voxel] *= column < footprints.stop_column[voxel]


@inline_function
def _compute_ray_weight(
    coefficients: Any, column: Any, distance: Any, depth: Any, is_joseph: bool
) -> Any:
    """Return Joseph's weight if `is_joseph`, else that of linear interpolation on the detector."""
    a, b, _ = compute_ray_equation(coefficients, column)
    joseph_weight = compute_linear_weight(
        distance * depth * coefficients[1][2] / compute_max_norm(a, b)
    ) * compute_path_length(a, b)
    return joseph_weight if is_joseph else compute_linear_weight(distance)


@inline_function
def _sample_prefix_sums(
    footprints: Any, voxel: Any, sums: Array, line: int, is_pair: bool, out: Array
) -> None:
    """Sample `line` at the target cell edges; if `is_pair`, its weighted sum with the next line."""
    lane_count, step, pitch = (
        footprints.lane_count[voxel],
        footprints.edge_step[voxel],
        sums.shape[1],
    )
    offsets = np.minimum(load(_LANE_INDICES, 0, _LANES), np.int32(lane_count - 1)) * step
    position, increment = (
        to_fixed_point(footprints.first_edge[voxel]),
        to_fixed_point(lane_count * step),
    )
    lower_weight, upper_weight, cell_count = (
        footprints.lower_weight[voxel],
        footprints.upper_weight[voxel],
        footprints.cell_count[voxel],
    )
    k, max_position = 0, (pitch - PADDING + _LEADING_ZEROS) << 32
    while k <= cell_count:
        clamped = min(max(position, 0), max_position)
        index = line * pitch + (clamped >> 32)
        before, after = load(sums, index, _LANES), load(sums, index + 1, _LANES)
        if is_pair:
            before = before * lower_weight + load(sums, index + pitch, _LANES) * upper_weight
            after = after * lower_weight + load(sums, index + pitch + 1, _LANES) * upper_weight
        before, after, fraction = shuffle_neighbors(before, after, clamped, offsets)
        store(out, k, before + fraction * (after - before))
        position, k = position + increment, k + lane_count
    store(out, k, zeros(out, _LANES) + out[np.uintp(k - 1)])


@inline_function
def _accumulate_column_pair(
    footprints: Any, tap: int, is_forward: bool, tile: Array, view: Array, edge_sums: Array
) -> None:
    """Project `tile` onto two columns of each footprint in `view`, or back-project from them."""
    source, target = (tile, view) if is_forward else (view, tile)
    pitch = target.shape[1]
    for row_start in range(0, _TILE_VOXELS, TILE_SIZE):
        # One row of voxels at a time: loading just-stored values at an offset stalls the CPU.
        for j in range(TILE_SIZE):
            voxel = np.uintp(row_start + j)
            if footprints.cell_count[voxel] > 0:
                line = row_start + j if is_forward else footprints.start_column[voxel] + tap
                _sample_prefix_sums(footprints, voxel, source, line, not is_forward, edge_sums[j])
        for j in range(TILE_SIZE):
            voxel = np.uintp(row_start + j)
            line = footprints.start_column[voxel] + tap if is_forward else row_start + j
            index, cell_count = (
                line * pitch + footprints.first_cell[voxel],
                footprints.cell_count[voxel],
            )
            lower_weight, upper_weight, samples = (
                footprints.lower_weight[voxel],
                footprints.upper_weight[voxel],
                edge_sums[j],
            )
            for k in range(0, cell_count, MAX_LANE_COUNT):
                differences = load(samples, k + 1, _LANES) - load(samples, k, _LANES)
                if is_forward:
                    _add_vector(target, index + k, differences * lower_weight)
                    _add_vector(target, index + k + pitch, differences * upper_weight)
                else:
                    _add_vector(target, index + k, differences)


@inline_function
def _add_vector(target: Array, index: int, vector: Any) -> None:
    store(target, index, load(target, index, _LANES) + vector)


@inner_kernel
def _project_tile(footprints: Any, tap: int, tile: Array, view: Array, edge_sums: Array) -> None:
    _accumulate_column_pair(footprints, tap, True, tile, view, edge_sums)


@inner_kernel
def _back_project_tile(
    footprints: Any, tap: int, tile: Array, view: Array, edge_sums: Array
) -> None:
    _accumulate_column_pair(footprints, tap, False, tile, view, edge_sums)


@inner_kernel
def _compute_prefix_sums(values: Array, sums: Array) -> None:
    """Sum (lines, cells) `values` along axis 1. Four lines at a time hide the addition latency."""
    line_count, cell_count = values.shape
    for a in range(0, line_count, 4):
        b, c, d = min(a + 1, line_count - 1), min(a + 2, line_count - 1), min(a + 3, line_count - 1)
        sum_a = sum_b = sum_c = sum_d = np.float32(0)
        for cell in range(cell_count):
            sum_a, sum_b = sum_a + values[a, cell], sum_b + values[b, cell]
            sum_c, sum_d = sum_c + values[c, cell], sum_d + values[d, cell]
            k = cell + _LEADING_ZEROS + 1
            sums[a, k], sums[b, k], sums[c, k], sums[d, k] = sum_a, sum_b, sum_c, sum_d
        for line, total in (a, sum_a), (b, sum_b), (c, sum_c), (d, sum_d):
            for k in cell_count + _LEADING_ZEROS, cell_count + _LEADING_ZEROS + MAX_LANE_COUNT:
                store(sums[line], k, zeros(sums, _LANES) + total)


@kernel
def project_views(
    start_view: int, stop_view: int, volume: Array, support: Mask, coefficients: Doubles,
    maps: AxialMaps, data: Array,
) -> None:  # fmt: skip
    """Add the projection of `volume` to (views, columns + 1, rows + PADDING) `data`."""
    size, _, slice_count = volume.shape
    _, line_count, pitch = data.shape
    sums, footprints = (
        np.zeros((_TILE_VOXELS, slice_count + PADDING), np.float32),
        np.empty(1, _FOOTPRINTS_DTYPE),
    )
    edge_sums, grid_center = np.zeros((TILE_SIZE, pitch), np.float32), (size - 1) / 2
    for top in range(0, size, TILE_SIZE):
        for left in range(0, size, TILE_SIZE):
            height, width = min(TILE_SIZE, size - top), min(TILE_SIZE, size - left)
            tile = left - grid_center, grid_center - top
            if not _read_support(footprints[0], support[top : top + height, left : left + width]):
                continue
            for i in range(height):
                _compute_prefix_sums(volume[top + i, left : left + width], sums[i * TILE_SIZE :])
            for view in range(start_view, stop_view):
                tap_count = _compute_column_footprints(
                    footprints[0], coefficients[view], tile, line_count - 1, True
                )
                _compute_axial_footprints(
                    footprints[0], True, maps[view], pitch - PADDING, slice_count
                )
                for tap in range(0, tap_count, 2):
                    _compute_pair_weights(
                        footprints[0], coefficients[view], tap, True, True, maps[view, 2]
                    )
                    _project_tile(footprints[0], tap, sums, data[view], edge_sums)


@kernel
def compute_view_prefix_sums(start_view: int, stop_view: int, data: Array, sums: Array) -> None:
    """Fill `sums` with the prefix sums of (views, columns, rows) `data` along the row axis."""
    for view in range(start_view, stop_view):
        _compute_prefix_sums(data[view], sums[view])


@kernel
def back_project_bands(
    start_band: int, stop_band: int, volume: Array, support: Mask, coefficients: Doubles,
    maps: AxialMaps, sums: Array, adjoint: bool,
) -> None:  # fmt: skip
    """Back-project prefix `sums`, (views, columns + 1, rows + PADDING), onto bands of `volume`.

    A band is `TILE_SIZE` image rows. The weights are those of `project_views` if `adjoint`, and
    otherwise those of FDK.
    """
    size, _, slice_count = volume.shape
    view_count, line_count, pitch = sums.shape
    tile_sums, footprints = (
        np.zeros((_TILE_VOXELS, slice_count + PADDING), np.float32),
        np.empty(1, _FOOTPRINTS_DTYPE),
    )
    edge_sums, grid_center = (
        np.zeros((TILE_SIZE, slice_count + PADDING), np.float32),
        (size - 1) / 2,
    )
    for top in range(start_band * TILE_SIZE, min(stop_band * TILE_SIZE, size), TILE_SIZE):
        for left in range(0, size, TILE_SIZE):
            height, width = min(TILE_SIZE, size - top), min(TILE_SIZE, size - left)
            tile = left - grid_center, grid_center - top
            if not _read_support(footprints[0], support[top : top + height, left : left + width]):
                continue
            tile_sums.fill(0)
            for view in range(view_count):
                tap_count = _compute_column_footprints(
                    footprints[0], coefficients[view], tile, line_count - 1, adjoint
                )
                _compute_axial_footprints(
                    footprints[0], False, maps[view], pitch - PADDING, slice_count
                )
                for tap in range(0, tap_count, 2):
                    _compute_pair_weights(
                        footprints[0], coefficients[view], tap, adjoint, not adjoint, maps[view, 2]
                    )
                    _back_project_tile(footprints[0], tap, tile_sums, sums[view], edge_sums)
            for i in range(height):
                for j in range(width):
                    voxels, increments = volume[top + i, left + j], tile_sums[i * TILE_SIZE + j]
                    for k in range(slice_count):
                        voxels[k] += increments[k]
