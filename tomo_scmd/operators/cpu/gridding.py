"""Kernels of the Fourier projector, in three stages, each followed by its transpose.

1. The FFT along x, from the volume to a half-transformed array.
2. The FFT along y, and the interpolation of the radial lines. Only a ring buffer of the 2D
   spectrum exists, with one row for each of the last few x frequencies.
3. The inverse FFT of each radial line, which gives a view.

A cell holds len(lanes) slices, each pair of them as one complex value. With fewer than LANE_COUNT
lanes, a group of adjacent rows or views shares one FFT, and `start` and `stop` count such groups.
The first two stages read contiguous rows and write transposed, in whole cache lines. The
interpolation loads len(window_taps) adjacent cells as one vector of len(window) lanes.
"""

import cmath
import math
from typing import Any, NamedTuple

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.operators.cpu.vector_fft import (
    LANE_COUNT,
    LANES,
    FftPlan,
    allocate_aligned,
    fill_zeros,
    multiply_complex,
    transform,
)
from tomo_scmd.runtime import simd
from tomo_scmd.runtime.jit import inline_function, inner_kernel, kernel
from tomo_scmd.runtime.simd import Lanes

TAP_COUNT = 6
HALO = TAP_COUNT - 1
TABLE_RESOLUTION = 4096
"""Rows of the weight table for each cell of the spectrum."""

_X1 = simd.make_lanes(1)
_PREFETCH_SAMPLES = 8


class SampleTable(NamedTuple):
    """The samples of all radial lines, sorted by the first x frequency that they touch.

    Attributes:
        starts: The first sample of each x frequency, and the total count.
        cells: Each sample's index in the flattened (views, harmonics) array, times 2¹⁶, plus the
            first y frequency that it touches.
        taps: Each sample's offsets in the weight table, for x and for y; flattened.
    """

    starts: Indices
    cells: Indices
    taps: Any


@inline_function
def _wrap_index(index: int, grid_size: int) -> int:
    return index + grid_size * ((index < 0) - (index >= grid_size))


@inline_function
def _locate_taps(position: float, grid_size: int) -> tuple[int, int]:
    """Return the first cell that a sample at `position` touches, and its offset in the table."""
    position -= TAP_COUNT // 2 - 1
    position = abs(position - grid_size * math.floor(position * (1 / grid_size)))
    cell = int(position)
    return _wrap_index(cell, grid_size), int((position - cell) * TABLE_RESOLUTION + 0.5) * TAP_COUNT


@kernel
def sort_samples(
    start: int, stop: int, cursors: Indices, steps: Doubles, max_harmonic: int, cells: Indices,
    taps: Any,
) -> None:  # fmt: skip
    """Run one pass of a counting sort on the views from `start` to `stop`.

    Harmonic k of a view lies at k · steps[view] cells along (y, x). Each sample increments the
    cursor of its x frequency and, unless `cells` is empty, is stored at that cursor.
    """
    for view in range(start, stop):
        for harmonic in range(-max_harmonic, max_harmonic + 1):
            row, x_taps = _locate_taps(harmonic * steps[view, 1], len(cursors))
            sample = cursors[row]
            cursors[row] += 1
            if len(cells):
                column, y_taps = _locate_taps(harmonic * steps[view, 0], len(cursors))
                index = view * (2 * max_harmonic + 1) + harmonic + max_harmonic
                cells[sample] = index << 16 | column
                taps[2 * sample], taps[2 * sample + 1] = x_taps, y_taps


@inner_kernel
def _copy_cells(
    source: Array, source_start: int, target: Array, target_start: int, count: int, lanes: Lanes
) -> None:
    """Copy `count` adjacent cells of `source` to one cell of each FFT element of `target`."""
    for k in range(count):
        value = simd.load(source, source_start + k * len(lanes), lanes)
        simd.store(target, target_start + k * LANE_COUNT, value)


@inner_kernel
def _store_transposed(scratch: Array, offsets: Indices, half: Array, group: int) -> None:
    """Write the FFT element at offsets[k] to cache line `group` of row k of `half`."""
    for k in range(len(offsets)):
        simd.store_streaming(half[k], group * LANE_COUNT, simd.load(scratch, offsets[k], LANES))


@kernel
def transform_rows(
    start: int, stop: int, volume: Array, first_slice: int, scales: Array, plan: FftPlan,
    half: Array, lanes: Lanes,
) -> None:  # fmt: skip
    """Stage 1: fill `half`, (x frequencies, y · lanes), from the scaled slices.

    The middle voxel is the origin, so the padding lies in the middle of each transform.
    """
    size, _, slice_count = volume.shape
    grid_size, group_size = len(plan.offsets), LANE_COUNT // len(lanes)
    voxels, scratch = volume.reshape(-1), allocate_aligned(grid_size * LANE_COUNT)
    for group in range(start, stop):
        fill_zeros(scratch[(size - size // 2) * LANE_COUNT : (grid_size - size // 2) * LANE_COUNT])
        for member in range(group_size):
            y = min(group * group_size + member, size - 1)
            for x in range(size):
                voxel = (y * size + x) * slice_count + first_slice
                simd.prefetch(voxels, voxel + _PREFETCH_SAMPLES * slice_count)
                value = simd.load_partial(voxels, voxel, slice_count - first_slice, lanes)
                element = _wrap_index(x - size // 2, grid_size) * LANE_COUNT
                simd.store(scratch, element + member * len(lanes), value * (scales[y] * scales[x]))
        transform(scratch, plan)
        _store_transposed(scratch, plan.offsets, half, group)
    simd.flush_streaming_stores()


@kernel
def add_transformed_rows(
    start: int, stop: int, volume: Array, first_slice: int, scales: Array, plan: FftPlan,
    half: Array, lanes: Lanes,
) -> None:  # fmt: skip
    """Add the transpose of stage 1 to `volume`. Here `half` is (y, x frequencies · lanes)."""
    size, _, slice_count = volume.shape
    grid_size, group_size = len(plan.offsets), LANE_COUNT // len(lanes)
    voxels, scratch = volume.reshape(-1), allocate_aligned(grid_size * LANE_COUNT)
    lane_count = slice_count - first_slice
    for group in range(start, stop):
        first, member_count = group * group_size, min(group_size, size - group * group_size)
        for member in range(member_count):
            _copy_cells(half[first + member], 0, scratch, member * len(lanes), grid_size, lanes)
        transform(scratch, plan)
        for member in range(member_count):
            y = first + member
            for x in range(size):
                element = plan.inverse_offsets[_wrap_index(x - size // 2, grid_size)]
                value = simd.load(scratch, element + member * len(lanes), lanes)
                voxel = (y * size + x) * slice_count + first_slice
                simd.prefetch(voxels, voxel + _PREFETCH_SAMPLES * slice_count)
                total = simd.load_partial(voxels, voxel, lane_count, lanes)
                total = total + value * (scales[y] * scales[x])
                simd.store_partial(voxels, voxel, lane_count, total, lanes)


@inline_function
def _get_ring_rows(top: int, ring_size: int, row_length: int) -> tuple[int, ...]:
    """Return the offsets of the TAP_COUNT rows from `top` on, in a flattened ring buffer."""
    return (
        top % ring_size * row_length, (top + 1) % ring_size * row_length,
        (top + 2) % ring_size * row_length, (top + 3) % ring_size * row_length,
        (top + 4) % ring_size * row_length, (top + 5) % ring_size * row_length,
    )  # fmt: skip


@inline_function
def _load_weights(weights: Array, offset: int) -> tuple[Any, ...]:
    return (
        simd.load(weights, offset, _X1), simd.load(weights, offset + 1, _X1),
        simd.load(weights, offset + 2, _X1), simd.load(weights, offset + 3, _X1),
        simd.load(weights, offset + 4, _X1), simd.load(weights, offset + 5, _X1),
    )  # fmt: skip


@inline_function
def _read_sample(samples: SampleTable, sample: int, lanes: Lanes) -> tuple[int, int, int, int]:
    """Return a sample's offsets in the lines, in a spectrum row, and in the table for x and y."""
    cell, taps = samples.cells[np.uint64(sample)], np.uint64(2 * sample)
    x_taps, y_taps = samples.taps[taps], samples.taps[taps + np.uint64(1)]
    return (cell >> 16) * len(lanes), (cell & 0xFFFF) * len(lanes), x_taps, y_taps


@inline_function
def _prefetch_sample(lines: Array, samples: SampleTable, sample: int, lanes: Lanes) -> None:
    later = min(sample + _PREFETCH_SAMPLES, len(samples.cells) - 1)
    simd.prefetch(lines, (samples.cells[np.uint64(later)] >> 16) * len(lanes))


@kernel
def sample_lines(
    start: int, stop: int, half: Array, size: int, plan: FftPlan, samples: SampleTable,
    weights: Array, lines: Array, lanes: Lanes, window: Lanes, window_taps: Lanes,
) -> None:  # fmt: skip
    """Stage 2: fill the samples of the flattened `lines` that start at these x frequencies."""
    grid_size, group_size = len(plan.offsets), LANE_COUNT // len(lanes)
    ring_size, row_length = group_size + HALO, (grid_size + HALO) * len(lanes)
    ring = allocate_aligned(ring_size * row_length)
    scratch = allocate_aligned(grid_size * LANE_COUNT)
    middle, top = size // 2, start * group_size
    for first in range(top, stop * group_size + HALO, group_size):
        fill_zeros(scratch[(size - middle) * LANE_COUNT : (grid_size - middle) * LANE_COUNT])
        for member in range(group_size):
            row, cell = half[(first + member) % grid_size], member * len(lanes)
            _copy_cells(row, 0, scratch, (grid_size - middle) * LANE_COUNT + cell, middle, lanes)
            _copy_cells(row, middle * len(lanes), scratch, cell, size - middle, lanes)
        transform(scratch, plan)
        for member in range(group_size):
            row_start = (first + member) % ring_size * row_length
            for y in range(grid_size + HALO):
                element = plan.offsets[np.uint64(y if y < grid_size else y - grid_size)]
                value = simd.load(scratch, element + member * len(lanes), lanes)
                simd.store(ring, row_start + y * len(lanes), value)
        while top < min(first + group_size - HALO, stop * group_size):
            rows = _get_ring_rows(top, ring_size, row_length)
            for sample in range(samples.starts[top], samples.starts[top + 1]):
                _prefetch_sample(lines, samples, sample, lanes)
                index, cell, x_taps, y_taps = _read_sample(samples, sample, lanes)
                total, x_weights = simd.zeros(ring, window), _load_weights(weights, x_taps)
                for j in range(0, TAP_COUNT, len(window_taps)):
                    offset, sums = cell + j * len(lanes), simd.zeros(ring, window)
                    for i in range(TAP_COUNT):
                        sums = sums + simd.load(ring, rows[i] + offset, window) * x_weights[i]
                    total = total + sums * simd.load(weights, y_taps + j, window_taps)
                simd.store(lines, index, simd.sum_tiles(total, lanes))
            top += 1


@kernel
def spread_lines(
    start: int, stop: int, half: Array, size: int, plan: FftPlan, samples: SampleTable,
    weights: Array, lines: Array, lanes: Lanes, window: Lanes, window_taps: Lanes,
) -> None:  # fmt: skip
    """Apply the transpose of stage 2, for these x frequencies of `half`."""
    grid_size, group_size = len(plan.offsets), LANE_COUNT // len(lanes)
    row_length = (grid_size + HALO) * len(lanes)
    ring = allocate_aligned(TAP_COUNT * row_length)
    scratch = allocate_aligned(grid_size * LANE_COUNT)
    offsets = np.roll(plan.inverse_offsets, size // 2)[:size]
    for top in range(start * group_size - HALO, stop * group_size):
        rows, wrapped = _get_ring_rows(top, TAP_COUNT, row_length), top % grid_size
        for sample in range(samples.starts[wrapped], samples.starts[wrapped + 1]):
            _prefetch_sample(lines, samples, sample, lanes)
            index, cell, x_taps, y_taps = _read_sample(samples, sample, lanes)
            values = simd.tile(simd.load(lines, index, lanes), window)
            x_weights = _load_weights(weights, x_taps)
            for j in range(0, TAP_COUNT, len(window_taps)):
                weighted = values * simd.load(weights, y_taps + j, window_taps)
                for i in range(TAP_COUNT):
                    offset = rows[i] + cell + j * len(lanes)
                    total = simd.load(ring, offset, window) + weighted * x_weights[i]
                    simd.store(ring, offset, total)
        row = ring[rows[0] : rows[0] + row_length]  # No later sample touches it.
        if top >= start * group_size:
            for k in range(HALO * len(lanes)):
                row[k] += row[grid_size * len(lanes) + k]
            _copy_cells(row, 0, scratch, top % group_size * len(lanes), grid_size, lanes)
            if (top + 1) % group_size == 0:
                transform(scratch, plan)
                _store_transposed(scratch, offsets, half, top // group_size)
        fill_zeros(row)
    simd.flush_streaming_stores()


@inner_kernel
def _compute_factors(phase_step: float, width: float, gain: float, factors: Array) -> None:
    """Set row k of `factors` to gain · exp(i k · phase_step) · (sin(k · width) / (k · width))²."""
    rotation, shadow_rotation = cmath.exp(1j * phase_step), cmath.exp(1j * width)
    phasor, shadow = rotation * (gain / (width * width)), shadow_rotation
    factors[0, 0], factors[0, 1] = gain, 0
    for k in range(1, len(factors)):
        magnitude = (shadow.imag / k) ** 2
        factors[k, 0], factors[k, 1] = phasor.real * magnitude, phasor.imag * magnitude
        phasor, shadow = phasor * rotation, shadow * shadow_rotation


@kernel
def transform_views(
    start: int, stop: int, lines: Array, shapes: Doubles, gain: float, plan: FftPlan, data: Array,
    first_slice: int, lanes: Lanes,
) -> None:  # fmt: skip
    """Stage 3: fill the slices of `data` from `lines`, (views, harmonics · lanes).

    `shapes` holds each view's `phase_step` and `width` of `_compute_factors`.
    """
    view_count, column_count, slice_count = data.shape
    period, group_size = len(plan.offsets), LANE_COUNT // len(lanes)
    max_harmonic = lines.shape[1] // len(lanes) // 2
    rays, scratch = data.reshape(-1), allocate_aligned(period * LANE_COUNT)
    factors = np.empty((max_harmonic + 1, 2), np.float32)
    for group in range(start, stop):
        first = group * group_size
        views = range(first, min(first + group_size, view_count))
        fill_zeros(scratch)
        for view in views:
            _compute_factors(shapes[view, 0], shapes[view, 1], gain, factors)
            line = lines[view]
            for k in range(-max_harmonic, max_harmonic + 1):
                value = simd.load(line, (k + max_harmonic) * len(lanes), lanes)
                real, imaginary = factors[abs(k), 0], factors[abs(k), 1]
                value = multiply_complex(value, real, imaginary if k < 0 else -imaginary)
                cell = _wrap_index(k, period) * LANE_COUNT + (view - first) * len(lanes)
                simd.store(scratch, cell, simd.load(scratch, cell, lanes) + value)
        transform(scratch, plan)
        for view in views:
            for column in range(column_count):
                cell = plan.inverse_offsets[column] + (view - first) * len(lanes)
                ray = (view * column_count + column) * slice_count + first_slice
                value = simd.load(scratch, cell, lanes)
                simd.store_partial(rays, ray, slice_count - first_slice, value, lanes)


@kernel
def transform_views_to_lines(
    start: int, stop: int, lines: Array, shapes: Doubles, gain: float, plan: FftPlan, data: Array,
    first_slice: int, lanes: Lanes,
) -> None:  # fmt: skip
    """Apply the transpose of stage 3."""
    view_count, column_count, slice_count = data.shape
    period, group_size = len(plan.offsets), LANE_COUNT // len(lanes)
    max_harmonic = lines.shape[1] // len(lanes) // 2
    rays, scratch = data.reshape(-1), allocate_aligned(period * LANE_COUNT)
    factors = np.empty((max_harmonic + 1, 2), np.float32)
    for group in range(start, stop):
        first = group * group_size
        views = range(first, min(first + group_size, view_count))
        fill_zeros(scratch)
        for view in views:
            for column in range(column_count):
                ray = (view * column_count + column) * slice_count + first_slice
                value = simd.load_partial(rays, ray, slice_count - first_slice, lanes)
                simd.store(scratch, column * LANE_COUNT + (view - first) * len(lanes), value)
        transform(scratch, plan)
        for view in views:
            _compute_factors(shapes[view, 0], shapes[view, 1], gain, factors)
            line = lines[view]
            for k in range(-max_harmonic, max_harmonic + 1):
                cell = plan.offsets[_wrap_index(k, period)] + (view - first) * len(lanes)
                real, imaginary = factors[abs(k), 0], factors[abs(k), 1]
                value = simd.load(scratch, cell, lanes)
                value = multiply_complex(value, real, -imaginary if k < 0 else imaginary)
                simd.store(line, (k + max_harmonic) * len(lanes), value)
