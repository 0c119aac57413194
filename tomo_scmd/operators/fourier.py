"""The Fourier back end for parallel beam, which costs N² log N for a slice instead of N² · views.

By the Fourier slice theorem, a view's spectrum is a radial line through the slice's 2D spectrum.
The lines are interpolated from an oversampled FFT with a Kaiser-Bessel kernel. Two slices share one
complex transform, as its real and imaginary parts. The adjoint is the exact transpose.
"""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy import special

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.operators.cpu import gridding, vector_fft
from tomo_scmd.operators.cpu.gridding import TABLE_RESOLUTION, TAP_COUNT, SampleTable
from tomo_scmd.operators.cpu.vector_fft import LANE_COUNT
from tomo_scmd.operators.native import NativeOperator
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.runtime import memory, simd
from tomo_scmd.runtime.threads import partition_range, run_concurrently, run_parallel_for

_OVERSAMPLING = 1.25
# The Kaiser-Bessel shape with the least aliasing (Beatty, Nishimura and Pauly, 2005).
_BETA = math.pi * math.sqrt((TAP_COUNT * (1 - 0.5 / _OVERSAMPLING)) ** 2 - 0.8)
# For fewer views, the 2D FFT costs more than the native kernels.
_MIN_SUBSET_VIEWS = 32
# The cost of interpolating a sample, over that of transforming a cell of the spectrum.
_SAMPLE_COST = 3


@functools.cache
def _build_weight_table() -> Array:
    fractions = np.arange(TABLE_RESOLUTION + 1)[:, None] / TABLE_RESOLUTION
    distances = 2 * (np.arange(TAP_COUNT) - (TAP_COUNT // 2 - 1) - fractions) / TAP_COUNT
    weights = special.i0(_BETA * np.sqrt(np.maximum(1 - distances**2, 0)))
    # Zero at both ends, since asymmetric weights would mix the two slices of a transform.
    return np.where(np.abs(distances) < 1, weights, 0).astype(np.float32).ravel()


class FourierOperator:
    """`Operator` for parallel beam on the CPU, which approximates the native ray weights."""

    # In cycles per column. Edges alias into the measured band from above its limit of 0.5; leaving
    # that out costs up to 0.6 dB on sharp objects.
    _max_frequency = 0.9

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry, self.grid = geometry, grid
        self._grid_size = vector_fft.choose_length(max(math.ceil(_OVERSAMPLING * grid.size), 16), 8)
        # Dividing by the kernel's Fourier transform undoes the interpolation's apodization.
        positions = (np.arange(grid.size) - grid.size // 2) / self._grid_size
        root = np.sqrt(_BETA**2 - (np.pi * TAP_COUNT * positions) ** 2)
        self._scales = (root / (TAP_COUNT * np.sinh(root))).astype(np.float32)
        self._columns_per_voxel = grid.voxel_size / geometry.axis_pixel_size
        # A view is periodic. The period keeps the copies of the slice's shadow off the detector.
        shadow_radius = (grid.outer_radius / grid.voxel_size + 2) * self._columns_per_voxel
        farthest_column = max(geometry.center, geometry.columns - 1 - geometry.center)
        period = max(math.ceil(shadow_radius + farthest_column) + 8, geometry.columns)
        self._period = vector_fft.choose_length(period)
        self._max_harmonic = int((self._period - 1) * self._max_frequency)
        self._free_buffers: list[Array] = []  # All view subsets share them.

    def _compute_directions(self) -> Doubles:
        """Return each view's detector axis, as (y, x)."""
        angles = np.deg2rad(self.geometry.angles_deg)
        return np.stack([-np.sin(angles), np.cos(angles)], axis=1)

    @functools.cached_property
    def _samples(self) -> SampleTable:
        steps = self._compute_directions() * (self._columns_per_voxel / self._period)
        steps *= self._grid_size
        count = len(steps) * (2 * self._max_harmonic + 1)
        ranges = partition_range(len(steps), count)
        cells, taps = np.empty(count, np.int64), np.empty(2 * count, np.uint16)

        def run_pass(cursors: Indices, cells: Indices) -> None:
            shared = steps, self._max_harmonic, cells, taps
            arguments = [(*views, row, *shared) for views, row in zip(ranges, cursors, strict=True)]
            run_concurrently(gridding.sort_samples, arguments)

        counts = np.zeros((len(ranges), self._grid_size), np.int64)
        run_pass(counts, cells[:0])
        starts = np.r_[0, np.cumsum(counts.sum(axis=0))]
        run_pass(starts[:-1] + np.cumsum(counts, axis=0) - counts, cells)
        return SampleTable(starts, cells, taps)

    @functools.cached_property
    def _view_shapes(self) -> Doubles:
        """Each view's shift and footprint half-width, as phase steps from harmonic to harmonic."""
        directions, size = self._compute_directions(), self.grid.size
        # The spectrum's origin is voxel size // 2, and a view's is column 0.
        x, y = np.divide(self.grid.center, self.grid.voxel_size)
        origin = size // 2 - (size - 1) / 2 + np.array([-y, x])
        shifts = directions @ origin * self._columns_per_voxel
        shapes = -2 * (shifts + self.geometry.center), self._get_footprint_widths(directions)
        return np.stack(shapes, axis=1) * (np.pi / self._period)

    def _get_footprint_widths(self, directions: Doubles) -> Doubles:
        """Return the half-width of a voxel's triangular shadow in each view, in columns."""
        return np.abs(directions).max(axis=1) * self._columns_per_voxel

    def forward(self, volume: Array) -> Array:
        data = memory.allocate_empty((self.geometry.views, self.geometry.columns, volume.shape[2]))
        for first_slice, lanes in _group_slices(volume.shape[2]):
            with self._borrow_buffers(self._grid_size, self.grid.size, lanes) as (half, lines):
                self._run_row_stage(gridding.transform_rows, volume, first_slice, half, lanes)
                self._run_line_stage(gridding.sample_lines, half, lines, lanes)
                self._run_view_stage(gridding.transform_views, lines, data, first_slice, lanes)
        return data

    def add_adjoint(self, data: Array, volume: Array) -> None:
        for first_slice, lanes in _group_slices(volume.shape[2]):
            with self._borrow_buffers(self.grid.size, self._grid_size, lanes) as (half, lines):
                self._run_view_stage(
                    gridding.transform_views_to_lines, lines, data, first_slice, lanes
                )
                self._run_line_stage(gridding.spread_lines, half, lines, lanes)
                self._run_row_stage(gridding.add_transformed_rows, volume, first_slice, half, lanes)

    def subset(self, views: Indices) -> Operator:
        if len(views) < _MIN_SUBSET_VIEWS:
            return NativeOperator(self.geometry[views], self.grid)
        subset = copy.copy(self)
        subset.geometry = self.geometry[views]
        for name in "_samples", "_view_shapes":
            vars(subset).pop(name, None)
        return subset

    @contextlib.contextmanager
    def _borrow_buffers(
        self, row_count: int, column_count: int, lanes: simd.Lanes
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the half-transformed array and the radial lines, in memory that is reused."""
        # An odd number of cache lines in a row avoids cache conflicts along the columns.
        row_length = (_count_groups(column_count, lanes) | 1) * LANE_COUNT
        half_size = row_count * row_length
        total_size = half_size + self.geometry.views * (2 * self._max_harmonic + 1) * len(lanes)
        try:
            buffer = self._free_buffers.pop()
        except IndexError:
            buffer = memory.allocate_empty((0,))
        if len(buffer) < total_size:
            buffer = memory.allocate_empty((total_size,))
        lines = buffer[half_size:total_size].reshape(self.geometry.views, -1)
        yield buffer[:half_size].reshape(row_count, row_length), lines
        self._free_buffers.append(buffer)

    def _run_row_stage(
        self, stage: Callable[..., None], volume: Array, first_slice: int, half: Array,
        lanes: simd.Lanes,
    ) -> None:  # fmt: skip
        plan = vector_fft.create_plan(self._grid_size)
        arguments = volume, first_slice, self._scales, plan, half, lanes
        run_parallel_for(stage, _count_groups(len(volume), lanes), *arguments, work=half.size)

    def _run_line_stage(
        self, stage: Callable[..., None], half: Array, lines: Array, lanes: simd.Lanes
    ) -> None:
        """The samples crowd at low x frequencies, so the threads' ranges are of equal cost."""
        samples, group_size = self._samples, LANE_COUNT // len(lanes)
        costs = _SAMPLE_COST * samples.starts + np.arange(self._grid_size + 1) * self._grid_size
        thread_count = len(partition_range(self._grid_size // group_size, half.size))
        bounds = np.searchsorted(costs[::group_size], np.linspace(0, costs[-1], thread_count + 1))
        tap_count = {2: TAP_COUNT, 4: 2}.get(len(lanes), 1)  # Enough to fill a register.
        arguments = (
            half, self.grid.size, vector_fft.create_plan(self._grid_size), samples,
            _build_weight_table(), lines.reshape(-1), lanes, tap_count * lanes,
            simd.make_lanes(tap_count),
        )  # fmt: skip
        run_concurrently(stage, [(*groups, *arguments) for groups in pairwise(bounds.tolist())])

    def _run_view_stage(
        self, stage: Callable[..., None], lines: Array, data: Array, first_slice: int,
        lanes: simd.Lanes,
    ) -> None:  # fmt: skip
        gain, plan = self._columns_per_voxel / self._period, vector_fft.create_plan(self._period)
        arguments = lines, self._view_shapes, gain, plan, data, first_slice, lanes
        run_parallel_for(stage, _count_groups(len(data), lanes), *arguments, work=lines.size)


def _count_groups(cell_count: int, lanes: simd.Lanes) -> int:
    return -(-cell_count * len(lanes) // LANE_COUNT)


def _group_slices(slice_count: int) -> Iterator[tuple[int, simd.Lanes]]:
    """Yield the first slice and the lanes, a power of two, of each group of slices."""
    start = 0
    while (remaining := slice_count - start) > 0:
        lane_count = min(max(2 ** int(math.log2(remaining * 4 / 3)), 2), LANE_COUNT)
        yield start, simd.make_lanes(lane_count)
        start += lane_count


class FourierBackProjector(FourierOperator):
    """For FBP: `add_adjoint` interpolates the views linearly, without the aliasing of doing so.

    Its result is larger by the number of columns per voxel.
    """

    _max_frequency = 0.5

    def _get_footprint_widths(self, directions: Doubles) -> Doubles:
        return np.ones(len(directions))
