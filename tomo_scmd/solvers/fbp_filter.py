"""The padding and the windowed ramp filter that all forms of filtered back projection share."""

import math
from collections.abc import Callable

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.operators.filters import apply_filter, choose_fft_length, compute_ramp_response
from tomo_scmd.runtime import memory

# Apodization windows, as functions of the frequency in cycles per column.
_WINDOWS: dict[str, Callable[[Doubles], Doubles]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hamming": lambda frequency: 0.54 + 0.46 * np.cos(2 * np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
    # For initial images: partly compensates the blur of the back projection's interpolation.
    "sharpened": lambda frequency: 1 / np.sinc(np.minimum(frequency, 0.5)),
}


def compute_response(geometry: Geometry, grid: Grid, window: str, padded_width: int) -> Doubles:
    """Return the frequency response of the windowed ramp filter, per column."""
    fft_size = choose_fft_length(padded_width + geometry.columns + geometry.columns // 2)
    # Frequencies above the Nyquist frequency of voxels wider than a column would alias.
    frequency = np.fft.rfftfreq(fft_size) * max(grid.voxel_size / geometry.axis_pixel_size, 1)
    window_values = np.where(frequency <= 0.5, _WINDOWS[window](frequency), 0)
    return compute_ramp_response(fft_size) * window_values


def pad_and_filter(data: Array, pads: tuple[int, int], response: Doubles) -> Array:
    """Return the filtered (views, columns, rows) `data`, with `pads` more columns on its sides."""
    return apply_filter(_pad_views(data, *pads), response.astype(np.float32))


def compute_padding(geometry: Geometry, grid: Grid) -> tuple[int, int]:
    """Return the columns to add on the left and right for the views to cover the grid's corners."""
    corner_radius = grid.outer_radius
    fan_cosine = math.sqrt(max(1 - (corner_radius * geometry.divergence) ** 2, 1e-6))
    radius = min(corner_radius / fan_cosine / geometry.axis_pixel_size, 4 * geometry.columns) + 2
    min_pad = geometry.columns // 4 + 1
    required_pads = radius - geometry.center, radius + geometry.center - geometry.columns
    left, right = (int(np.clip(pad, min_pad, 4 * geometry.columns)) for pad in required_pads)
    return left, right


def _pad_views(data: Array, left_pad: int, right_pad: int) -> Array:
    """Extend the edge columns with a cos² taper, which suppresses the bright truncation rim."""
    column_count = data.shape[1]
    taper = np.cos(np.linspace(0, np.pi / 2, column_count // 4 + 1, dtype=np.float32))[:, None] ** 2
    taper = np.asarray(taper, like=data)
    padded = memory.allocate_zeros(
        (len(data), left_pad + column_count + right_pad, data.shape[2]), data
    )
    padded[:, left_pad - len(taper) : left_pad] = data[:, :1] * taper[::-1]
    padded[:, left_pad : left_pad + column_count] = data
    padded[:, left_pad + column_count :][:, : len(taper)] = data[:, -1:] * taper
    return padded
