"""The display window of an image, and the orthogonal sections in the PNG preview of a volume."""

import math
from typing import NamedTuple, Self

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.io.writers.blocks import Volume, iter_slices

_MAX_SIDE_PIXELS = 1024
_GAP_PIXELS = 2


class DisplayWindow(NamedTuple):
    """The values at the two ends of a color scale."""

    low: float
    high: float

    @classmethod
    def from_image(cls, image: Array) -> Self:
        """Return the window from the 0.2% to the 99.8% quantile of the finite values."""
        sample = image.reshape(-1)[:: image.size // 500_000 | 1]
        sample = sample[np.isfinite(sample)]
        low, high = map(float, np.quantile(sample, [0.002, 0.998])) if sample.size else (0, 1)
        low = 0.0 if abs(low) < 1e-6 * abs(high) else low
        return cls(low, high) if high > low else cls(min(low, 0), max(high, 0) or float(low == 0))

    def with_level_and_width(self, level: float, width: float) -> Self:
        """Return a window centered `level` above `low`. Both arguments are in window widths."""
        span = self.high - self.low
        middle = self.low + level * span
        return type(self)(middle - width * span / 2, middle + width * span / 2)


def compose_preview(volume: Volume, slice_spacing: float) -> tuple[Array, DisplayWindow]:
    """Compose the middle slice with the central xz section below it and the yz section beside it.

    Only one slice is in memory at a time.

    Args:
        volume: A (y, x) image or a (z, y, x) volume. A single slice gets no sections.
        slice_spacing: The distance between slices, in voxel widths.

    Returns:
        The 2D montage and its display window.
    """
    if volume.ndim == 2 or volume.shape[0] == 1:
        (image,) = iter_slices(volume)
        return np.nan_to_num(image), DisplayWindow.from_image(image)
    slice_count, stride = volume.shape[0], math.ceil(max(volume.shape[1:]) / _MAX_SIDE_PIXELS)

    def read_slice(z: int) -> Array:
        return volume[z : z + 1][0, ::stride, ::stride]

    middle = read_slice(slice_count // 2)
    height, width = middle.shape
    depth = int(np.clip(round(slice_count * slice_spacing / stride), 1, 2 * _MAX_SIDE_PIXELS))
    z_indices = (2 * np.arange(depth) + 1) * slice_count // (2 * depth)
    montage = np.full(
        (height + _GAP_PIXELS + depth, width + _GAP_PIXELS + depth), np.nan, np.float32
    )
    montage[:height, :width] = middle
    xz_section, yz_section = montage[-depth:, :width], montage[:height, -depth:].T
    for z in np.unique(z_indices).tolist():
        values = read_slice(z)
        xz_section[z_indices == z] = values[height // 2]
        yz_section[z_indices == z] = values[:, width // 2]
    window = DisplayWindow.from_image(np.concatenate([middle, xz_section, yz_section], axis=None))
    return np.nan_to_num(montage, copy=False, nan=np.inf), window  # The gaps render as white.
