"""Rotate and translate frames, so that the rotation axis is vertical and stationary."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.runtime.jit import inline_function, kernel
from tomo_scmd.runtime.threads import run_parallel_for

_LANCZOS_RADIUS = 6


@dataclass(frozen=True)
class FrameWarp:
    """A rigid transform of each frame that corrects the axis tilt and the per-view shifts."""

    tilt_deg: float
    pivot: tuple[float, float]
    """The (row, column) about which the frames are rotated."""
    shifts: Doubles
    """The (row, column) displacement of each frame's content in pixels, shape (views, 2)."""
    is_smooth: bool = False
    """Whether the frames have no detail near the Nyquist frequency, so that bicubic suffices."""

    @property
    def _uses_lanczos(self) -> bool:
        """Without a tilt the transform is separable, and so a long kernel is affordable."""
        return not (self.tilt_deg or self.is_smooth)

    def compute_halo_rows(self, row_count: int, column_count: int) -> int:
        """Return the number of input rows on each side that an output row depends on."""
        tilt_rad = math.radians(self.tilt_deg)
        column_term = max(self.pivot[1], column_count - self.pivot[1]) * abs(math.sin(tilt_rad))
        row_term = max(self.pivot[0], row_count - self.pivot[0]) * (1 - math.cos(tilt_rad))
        max_row_shift = np.abs(self.shifts[:, 0]).max()
        if self._uses_lanczos:
            return math.ceil(max_row_shift) + _LANCZOS_RADIUS if max_row_shift else 0
        return math.ceil(column_term + row_term + max_row_shift) + 2

    def apply(
        self, data: Array, weights: Array | None, first_row: int, output_rows: Indices
    ) -> tuple[Array, Array]:
        """Resample a block of rows: Lanczos or bicubic for the data, nearest for the weights.

        Args:
            data: Consecutive detector rows including the halo, shape (views, rows, columns).
            weights: Ray weights with the shape of `data`, or None for unit weights.
            first_row: Detector row index of `data[:, 0]`.
            output_rows: Detector row indices to compute.

        Returns:
            The data and weights, each of shape (views, len(output_rows), columns). Samples more
            than one pixel outside `data` have zero weight.
        """
        shape = len(data), len(output_rows), data.shape[2]
        out, out_weights = np.empty(shape, np.float32), np.empty(shape, np.float32)
        if self._uses_lanczos:
            arguments = data, weights, self.shifts, output_rows - first_row, out, out_weights
            run_parallel_for(_translate_views, len(data), *arguments, work=8 * out.size)
            return out, out_weights
        input_weights = (
            np.ones((0, 0, 0), np.float32) if weights is None else np.ascontiguousarray(weights)
        )
        origins = self.shifts + np.array(self.pivot) - [first_row, 0]
        transform_arguments = (
            output_rows - float(self.pivot[0]),
            float(self.pivot[1]),
            origins,
            math.radians(self.tilt_deg),
        )
        run_parallel_for(
            _warp_views,
            len(data),
            np.ascontiguousarray(data),
            input_weights,
            *transform_arguments,
            out,
            out_weights,
            work=8 * out.size,
        )
        return out, out_weights


def _translate_views(
    start: int, stop: int, data: Array, weights: Array | None, shifts: Doubles, rows: Indices,
    out: Array, out_weights: Array,
) -> None:  # fmt: skip
    columns = np.arange(data.shape[2])
    for view in range(start, stop):
        frame, nearest, is_inside = data[view], [], []
        for axis, (indices, shift) in enumerate(zip((rows, columns), shifts[view], strict=True)):
            last = frame.shape[axis] - 1
            nearest.append(np.clip(indices + math.floor(shift + 0.5), 0, last))
            is_inside.append((indices + shift >= -1) & (indices + shift <= last + 1))
            frame = _interpolate_lanczos(frame, indices, shift, axis)
        out[view], out_weights[view] = frame, np.outer(*is_inside)
        if weights is not None:
            out_weights[view] *= weights[view][np.ix_(*nearest)]


def _interpolate_lanczos(frame: Array, indices: Indices, shift: float, axis: int) -> Array:
    """Sample `axis` of `frame` at the ascending `indices + shift`, repeating its edge values."""
    whole, radius = math.floor(shift), _LANCZOS_RADIUS
    if whole == shift:
        return frame.take(indices + whole, axis, mode="clip")
    distances = np.arange(-radius, radius + 1) - (shift - whole)
    taps = np.sinc(distances) * np.sinc(distances / radius) * (np.abs(distances) < radius)
    support = np.arange(indices[0] - radius, indices[-1] + radius + 1) + whole
    filtered = ndimage.correlate1d(frame.take(support, axis, mode="clip"), taps / taps.sum(), axis)
    return np.asarray(filtered.take(indices - indices[0] + radius, axis))


@kernel
def _warp_views(
    start: int, stop: int, data: Array, weights: Array, row_offsets: Doubles, center: float,
    origins: Doubles, tilt_rad: float, out: Array, out_weights: Array,
) -> None:  # fmt: skip
    _, row_count, column_count = data.shape
    cos, sin = math.cos(tilt_rad), math.sin(tilt_rad)
    for view in range(start, stop):
        for row in range(len(row_offsets)):
            for column in range(column_count):
                y = origins[view, 0] + row_offsets[row] * cos - (column - center) * sin
                x = origins[view, 1] + row_offsets[row] * sin + (column - center) * cos
                clamped_y, clamped_x = (
                    min(max(y, 0), row_count - 1),
                    min(max(x, 0), column_count - 1),
                )
                top, left = int(clamped_y), int(clamped_x)
                y_weights, x_weights = (
                    _compute_cubic_weights(clamped_y - top),
                    _compute_cubic_weights(clamped_x - left),
                )
                out[view, row, column] = _interpolate_bicubic(
                    data[view],
                    _get_tap_indices(top, row_count),
                    _get_tap_indices(left, column_count),
                    y_weights,
                    x_weights,
                )
                weight = (
                    weights[view, int(clamped_y + 0.5), int(clamped_x + 0.5)]
                    if len(weights)
                    else 1.0
                )
                is_inside = abs(y - clamped_y) <= 1 and abs(x - clamped_x) <= 1
                out_weights[view, row, column] = weight if is_inside else 0.0


@inline_function
def _get_tap_indices(index: int, size: int) -> tuple[np.uintp, ...]:
    """Return four clamped indices, unsigned so that Numba omits its negative-index check."""
    third, fourth = min(index + 1, size - 1), min(index + 2, size - 1)
    return np.uintp(max(index - 1, 0)), np.uintp(index), np.uintp(third), np.uintp(fourth)


@inline_function
def _interpolate_bicubic(
    frame: Array, y_indices: tuple[np.uintp, ...], x_indices: tuple[np.uintp, ...],
    y_weights: tuple[float, ...], x_weights: tuple[float, ...],
) -> float:  # fmt: skip
    total = 0.0
    for i in range(4):
        row_sum = 0.0
        for j in range(4):
            row_sum += x_weights[j] * frame[y_indices[i], x_indices[j]]
        total += y_weights[i] * row_sum
    return total


@inline_function
def _compute_cubic_weights(t: float) -> tuple[float, ...]:
    """Return the Catmull-Rom weights at fraction `t`, which blur much less than linear ones."""
    s = 1 - t
    return -t * s * s / 2, 1 + t * t * (1.5 * t - 2.5), 1 + s * s * (1.5 * s - 2.5), -s * t * t / 2
